"""What a run starts from: its photos, its first model, and the settings that were left to the trainer."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from milliface.arrays import Array
from milliface.datasets.reading import DataSet, read_data
from milliface.datasets.records import LANDMARKS, Sample
from milliface.datasets.teaching import Teacher, taught, with_average_landmarks
from milliface.detector import Detector
from milliface.errors import DataError, ImageError, UsageError
from milliface.graph import Filter, Graph, Node
from milliface.graph.model_file import Model
from milliface.models import FAMILIES
from milliface.models.milli import Milli
from milliface.train.layers import LEAKY_SLOPE
from milliface.train.milli import MilliObjective
from milliface.train.mtcnn import MtcnnObjective
from milliface.train.objective import Objective
from milliface.train.recipe import Recipe
from milliface.train.retinaface import RetinaFaceObjective
from milliface.train.validation import hold_out

OBJECTIVES: dict[str, type[Objective]] = {
    "milli": MilliObjective,
    "retinaface": RetinaFaceObjective,
    "mtcnn": MtcnnObjective,
}

FRESH = {"epochs": 100, "rate": 4e-3}
FINE_TUNING = {"epochs": 10, "rate": 2e-4}


def completed(recipe: Recipe, start: Model | None, device: torch.device) -> Recipe:
    family = start.family if start else recipe.arch or "milli"
    if family not in OBJECTIVES:
        raise UsageError(f"there is no architecture {family!r}; choose from {', '.join(OBJECTIVES)}")
    if recipe.arch not in ("", family):
        raise UsageError(f"the model to start from is a {family} model, not {recipe.arch}; leave out --arch")
    if recipe.stages and (start or family != "milli"):
        raise UsageError(
            "stages gives the shape of a new milli network, so it does not go with --from or another --arch"
        )
    if recipe.blend < 1 and not start:
        raise UsageError("blend mixes the result with the model that it started from, so it needs --from")
    if recipe.size % 32:
        raise UsageError(f"size must be a multiple of 32, not {recipe.size}")
    if recipe.augmentation.scales[0] > recipe.augmentation.scales[1]:
        raise UsageError("scales must give the smaller factor first")
    objective, on_gpu, defaults = OBJECTIVES[family], device.type == "cuda", FINE_TUNING if start else FRESH
    if unknown := set(recipe.graph_epochs) - set(objective.graphs):
        raise UsageError(f"{family} has no graph {min(unknown)!r}; its graphs are {', '.join(objective.graphs)}")
    return replace(
        recipe,
        arch=family,
        epochs=recipe.epochs or (0 if recipe.steps or recipe.minutes else defaults["epochs"]),
        rate=recipe.rate or defaults["rate"],
        batch=recipe.batch or (128 if on_gpu else 16) * objective.examples_a_crop,
        size=recipe.size or objective.sizes[on_gpu],
        memory=recipe.memory
        or (math.floor(torch.cuda.get_device_properties(device).total_memory / 2e9) if on_gpu else 2),
    )


def first_model(recipe: Recipe, start: Model | None, objective: Objective) -> Model:
    model = start or (Milli.untrained(recipe.stages) if recipe.stages else FAMILIES[recipe.arch].untrained())
    if any(graph.is_fixed_point for graph in model.graphs.values()):
        raise UsageError("a 16-bit fixed-point model cannot be trained; start from the float one")
    if recipe.activation and model.is_integer:
        raise UsageError("an int8 model's activations cannot be changed; start from the float one")
    layers = [node.name for graph in model.graphs.values() for node in graph.nodes if isinstance(node, Filter)]
    for prefix in recipe.frozen:
        if not any(name.startswith(prefix) for name in layers):
            raise UsageError(f"no layer's name begins with {prefix!r}; `milliface info --layers` lists them")
    if any(all(name.startswith(recipe.frozen) for name in _filters(graph)) for graph in model.graphs.values()):
        raise UsageError("every layer is frozen, so there is nothing to train")

    def prepared(graph: Graph, node: Node) -> Node:
        if isinstance(node, Filter) and node.name in graph.outputs and not start:
            return replace(node, bias=np.resize(np.array(objective.first_prediction(), np.float32), len(node.bias)))
        if isinstance(node, Filter) and node.slope is not None and recipe.activation:
            relu = recipe.activation == "relu"
            return replace(node, relu=relu, slope=None if relu else np.full_like(node.slope, LEAKY_SLOPE))
        return node

    graphs = {key: replace(g, nodes=tuple(prepared(g, node) for node in g.nodes)) for key, g in model.graphs.items()}
    return replace(model, graphs=graphs)


def _filters(graph: Graph) -> list[str]:
    return [node.name for node in graph.nodes if isinstance(node, Filter)]


def gather(
    data: Path,
    recipe: Recipe,
    classes: Collection[str],
    teachers: Sequence[Teacher],
    start: Model | None,
    say: Callable[[str], None],
    on_error: Callable[[ImageError], None],
) -> tuple[list[Sample], Array, list[Sample]]:
    """The training photos, how often to draw each, and the validation photos."""
    samples, weights, validation = list[Sample](), [], list[Sample]()
    for name, share in (recipe.shares or {"": 1}).items():
        found = read_data(data / name, classes, unlabelled=bool(teachers))
        for line in found.report():
            say(line)
        found = _taught(found, teachers, start, say, on_error)
        found = hold_out(found, -(-recipe.validation_photos // max(len(recipe.shares), 1)))
        often = np.array([len(sample.labels) + 2 for sample in found.training]) ** 0.25
        samples, validation = samples + found.training, validation + found.validation
        weights.append(often * share / often.sum())
    faces = np.concatenate([sample.labels for sample in samples])
    if not faces[:, -1].any():
        raise DataError(f"{data}: there is not one face in its {len(samples):,} photos")
    marked = int(np.isfinite(faces[:, LANDMARKS]).any(1).sum())
    say(f"training on {len(samples):,} photos with {len(faces):,} faces, {marked:,} of them with landmarks")
    if not (marked and recipe.landmarks):
        say("with no landmarks to learn from, the model will put them where the average face has them")
        samples = [with_average_landmarks(sample) for sample in samples]
    say(f"validating on {len(validation):,} other photos" if validation else "no photos are held out for validation")
    return samples, np.concatenate(weights), validation


def _taught(
    data: DataSet,
    teachers: Sequence[Teacher],
    start: Model | None,
    say: Callable[[str], None],
    on_error: Callable[[ImageError], None],
) -> DataSet:
    """A model fine-tuned on boxes alone would lose its landmarks, so it first labels them itself."""
    marked = any(np.isfinite(sample.labels[:, LANDMARKS]).any() for sample in data.training)
    if not teachers and start and not marked:
        teachers = [Teacher.of(Detector(start))]
    if not teachers or (marked and not data.unlabelled):
        return data
    wanted = f"the faces in {len(data.unlabelled):,} photos" if data.unlabelled else "the missing landmarks"
    say(f"labelling {wanted} with a model")
    samples = [*data.training, *data.unlabelled]
    return replace(data, training=list(taught(samples, teachers, torch.get_num_threads(), on_error)), unlabelled=[])
