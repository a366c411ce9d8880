"""Crops a second: whole training steps from random weights, and the augmentation alone."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from milliface.datasets.reading import read_data
from milliface.parallel import available_cpus
from milliface.train import Recipe, train
from milliface.train.objective import Material
from milliface.train.preparation import OBJECTIVES, completed
from milliface.train.processes import dedicated, joined


def whole_steps(data: Path, recipe: Recipe, start: str | None, device: str | None) -> float:
    """From the run's own record, leaving out its first fifth, in which photos are loaded and kernels compiled."""
    with tempfile.TemporaryDirectory() as folder:
        train(data, Path(folder, "model"), recipe, start=start, device=device, say=lambda _: None)
        rows = [json.loads(line) for line in Path(folder, "model.run/history.jsonl").read_text().splitlines()]
    first, last = rows[len(rows) // 5], rows[-1]
    return recipe.batch * (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


def augmentation(material: Material) -> float:
    recipe = material.recipe
    with OBJECTIVES["milli"](recipe).batches("network", None, material) as batches:
        batches(0).images.sum().item()
        began = time.perf_counter()
        for step in range(recipe.steps):
            images = batches(step).images
        images.sum().item()
        return recipe.batch * recipe.steps / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="labelled photos")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--device")
    options = parser.parse_args()
    with joined(options.device) as processes:
        recipe = completed(Recipe(steps=options.steps, validation_photos=0), None, processes.device)
    samples = read_data(options.data).training

    def rows():
        yield "Augmentation alone", augmentation(Material(samples, np.ones(len(samples)), recipe, processes, print))
        yield "Training from nothing", whole_steps(options.data, recipe, None, options.device)
        yield "Fine-tuning `milli-float`", whole_steps(options.data, recipe, "milli-float", options.device)
        yield "Fine-tuning `milli`, in integers", whole_steps(options.data, recipe, "milli", options.device)

    headings = [f"On {processes.device}", f"Crops of {recipe.size} px a second"]
    print_table(headings, ((name, f"{rate:,.0f}") for name, rate in rows()))


if __name__ == "__main__":
    with dedicated(available_cpus()):
        main()
