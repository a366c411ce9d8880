"""Milliseconds for a VGA frame on each back end, on one thread of the CPU."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.timing import print_table, race
from milliface import Detector
from milliface.media.images import read_image
from milliface.models import open_model
from milliface.resize import resize

BACKENDS = ("native", "onnx", "litert", "torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--models", nargs="+", default=["milli", "milli-float"])
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    frame = resize(read_image(options.photo), 480, 640)
    contenders = {
        f"{name} {backend}": partial(Detector(name, backend=backend, threads=1), frame)
        for name in options.models
        for backend in BACKENDS[not open_model(name).is_integer :]
    }
    times = {key: f"{value:.1f}" for key, value in race(contenders, options.rounds).items()}
    rows = ([name, *(times.get(f"{name} {backend}", "") for backend in BACKENDS)] for name in options.models)
    print_table(["Model", *BACKENDS], rows)


if __name__ == "__main__":
    main()
