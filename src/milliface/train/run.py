"""A whole training run, from a folder of photos to a model file."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch

from milliface.arrays import Array
from milliface.compress.quantize import quantize
from milliface.datasets.teaching import Teacher
from milliface.detector import Detector
from milliface.errors import ImageError, UsageError
from milliface.graph import Filter
from milliface.graph.model_file import Model, save_model
from milliface.models.checkpoints import import_model
from milliface.train.checkpoint import RunFolder
from milliface.train.loop import Run
from milliface.train.objective import Material
from milliface.train.preparation import OBJECTIVES, completed, first_model, gather
from milliface.train.processes import joined
from milliface.train.recipe import Recipe
from milliface.train.validation import average_precision

Source = str | os.PathLike[str] | Model


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


def train(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    start: Source | None = None,
    teachers: Sequence[Source | Teacher] = (),
    classes: Collection[str] = (),
    device: str | None = None,
    say: Callable[[str], None] = _to_stderr,
) -> Model:
    """Train a model and write it to `output`. The same call again goes on from where an interrupted one stopped.

    Args:
        data: A folder of labelled photos, or a label file.
        start: The model to fine-tune, whose precision the result keeps. With none, weights start at random.
        teachers: They label what has no labels. The first of the same family is also imitated, cell by cell.
        classes: Those of the labels that are faces.
        say: Is given each line of progress.
    """
    began, output, first = time.monotonic(), Path(output), None if start is None else _opened(start)
    tutors = [teacher if isinstance(teacher, Teacher) else _opened(teacher) for teacher in teachers]
    with joined(device) as processes:
        tell, damaged = say if processes.leads else lambda _: None, set[str]()

        def on_error(error: ImageError) -> None:
            if str(error) not in damaged:
                damaged.add(str(error))
                tell(f"{error}; skipped")

        recipe = completed(recipe or Recipe(), first, processes.device)
        objective = OBJECTIVES[recipe.arch](recipe)
        model = first_model(recipe, first, objective)
        labellers = [Teacher.of(Detector(tutor)) if isinstance(tutor, Model) else tutor for tutor in tutors]
        samples, weights, held_out = gather(Path(data), recipe, classes, labellers, first, tell, on_error)
        imitated = next((t for t in tutors if isinstance(t, Model) and _can_imitate(model, t)), None)

        settings = {name: json.dumps(value) for name, value in asdict(recipe).items()} | {
            "data": _digest(part for s in samples for part in (np.array(s.size), s.labels)),
            "start": _digest(_weights(first)),
            "teacher": _digest(_weights(imitated)),
            "processes": str(processes.count),
        }
        folder = RunFolder(output.with_name(f"{output.name}.run"))
        position, state = folder.open(settings)
        if position.history:
            tell(f"going on from step {position.steps_before + position.step:,}")
        else:
            position.seconds = time.monotonic() - began
        validate = partial(average_precision, samples=held_out, threads=torch.get_num_threads(), on_error=on_error)
        material = Material(samples, weights, recipe, processes, on_error)
        run = Run(objective, material, folder, position, not first, imitated, validate if held_out else None, tell)
        tell(f"plots and checkpoints go to {folder.path}; if the run stops, the same command resumes it")
        try:
            model = run.train(model, state)
        except torch.OutOfMemoryError as error:
            raise UsageError(f"{processes.device} is out of memory; lower --batch, or the recipe's memory") from error

        if first and all(graph.precision == "float16" for graph in first.graphs.values()):
            model = quantize(model, {}, "float16")
        how = f"{position.steps_before:,} steps of {recipe.batch * processes.count} crops, on {len(samples):,} photos"
        origin = ("fine-tuned" if first else "from random weights") + (", with a teacher" if teachers else "")
        model = model.noted("training", f"{origin}: {how}")
        if processes.leads:
            save_model(model, output)
            folder.finish(len(objective.graphs))
        tell(f"wrote {output}" + ("" if model.is_integer else "; `milliface quantize` makes it fast"))
        return model


def _opened(source: Source) -> Model:
    return source if isinstance(source, Model) else import_model(os.fspath(source))


def _can_imitate(student: Model, teacher: Model) -> bool:
    def shape(model: Model) -> list[list[int]]:
        return [[graph.strides[name] for name in graph.outputs] for graph in model.graphs.values()]

    runs = not any(graph.is_fixed_point for graph in teacher.graphs.values())
    return runs and teacher.family == student.family and shape(teacher) == shape(student)


def _weights(model: Model | None) -> Iterable[Array]:
    graphs = model.graphs.values() if model else ()
    return (node.weight for graph in graphs for node in graph.nodes if isinstance(node, Filter))


def _digest(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
