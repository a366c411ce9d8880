"""What the commands that train have in common: their arguments, and starting the run."""

import argparse
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from milliface.cli.measuring import above_zero
from milliface.cli.messages import complain
from milliface.cli.options import check_output, positive
from milliface.errors import UsageError
from milliface.graph.model_file import Model
from milliface.media.sources import PHOTO_SUFFIXES
from milliface.models import model_path
from milliface.models.checkpoints import checkpoint_files
from milliface.parallel import available_cpus

SETTINGS = ("epochs", "steps", "minutes", "seed", "rate", "batch", "size")


def add_training_arguments(parser: argparse.ArgumentParser, epochs: str) -> None:
    group = parser.add_argument_group("training")
    group.add_argument("--epochs", type=above_zero, help=f"each is 8 crops a photo (default: {epochs})")
    group.add_argument("--steps", type=positive, help="stop after this many")
    group.add_argument("--minutes", type=above_zero, help="a time budget, to which the learning rate is fitted")
    group.add_argument("--seed", type=int, help="default: 0")
    group.add_argument("--rate", type=above_zero, help="the peak learning rate")
    group.add_argument("--batch", type=positive, help="crops a step, in each process (default: 16, or 128 on CUDA)")
    group.add_argument("--size", type=positive, help="the side of a crop (default for milli: 256, or 448 on CUDA)")
    group.add_argument("--recipe", metavar="FILE", help="a TOML file of settings, or the name of a bundled one")
    group.add_argument("--classes", nargs="+", default=(), metavar="NAME", help="the labels' classes that are faces")
    group.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: cuda if there is one, else cpu)")
    group.add_argument("--threads", type=positive, help="cores to use (default: all)")


def check_model_output(output: Path, models: Iterable[str], data: Path | None) -> None:
    """A slip must not put a model in the place of a model that is read, of a photo or of its labels."""
    inputs = [file for name in models for file in checkpoint_files(model_path(name))]
    check_output(output, [*inputs, *filter(None, [data])])
    if output.suffix.lower() in {*PHOTO_SUFFIXES, ".txt", ".json", ".xml", ".toml", ".yaml"}:
        raise UsageError(f"{output}: is not a name for a model; try {output.stem}.safetensors")


def run_training(
    options: argparse.Namespace,
    data: Path,
    start: Model | None,
    teachers: Sequence[Model],
    defaults: Mapping[str, Any],
    **chosen: Any,
) -> None:
    """Options outrank the recipe, which takes the place of the command's `defaults`."""
    from milliface.train import Recipe, read_recipe, train
    from milliface.train.processes import dedicated
    from milliface.train.recipe import changed

    recipe = read_recipe(options.recipe) if options.recipe else changed(Recipe(), defaults)
    given = {name: getattr(options, name) for name in SETTINGS} | chosen
    if options.epochs or options.steps or options.minutes:
        recipe = changed(recipe, {"epochs": 0, "graph_epochs": {}, "steps": 0, "minutes": 0})
    recipe = changed(recipe, {name: value for name, value in given.items() if value is not None})
    how = {"classes": options.classes, "device": options.device, "say": complain}
    with dedicated(options.threads or max(available_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)):
        train(data, options.output, recipe, start=start, teachers=teachers, **how)
