"""Accuracy and speed beside the detectors of Tuokkola's Figure 38, at his two smaller input sizes."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.blazeface import BLAZEFACES, open_blazeface
from benchmarks.peers import PEERS, RUNTIMES, Detect
from benchmarks.speed import PEER_THRESHOLD
from benchmarks.timing import print_table, race
from milliface import Detector
from milliface.cli.evaluate_wider import photos_for
from milliface.cost.frames import PHOTO, SIZES, frame_of
from milliface.evaluate.predictions import as_rows, with_short_side
from milliface.evaluate.wider import THRESHOLD, precision_recall, read_labels
from milliface.media.images import read_image

FRAMES = (SIZES["qvga"], SIZES["vga"])
ULTRA_LIGHT = ("RFB", "slim")


def accuracy(options: argparse.Namespace, blazefaces: list[str]) -> None:
    def ours(model: str) -> Detect:
        detector = Detector(model, threshold=THRESHOLD, threads=1)
        return lambda frame: as_rows(detector(frame))

    detectors = {Path(model).stem: ours(model) for model in options.models}
    detectors |= {name: PEERS[name].for_rgb(options.peers, THRESHOLD) for name in ULTRA_LIGHT}
    detectors |= {name: open_blazeface(name, options.peers, THRESHOLD) for name in blazefaces}
    labels, sides = read_labels(options.wider, options.every), [height for _, height in FRAMES]
    photos = photos_for(options.wider, labels)
    labels, found = {key: labels[key] for key in photos}, {(name, side): {} for name in detectors for side in sides}
    for key, path in photos.items():
        photo = read_image(path)
        for side in sides:
            frame = with_short_side(photo, side)
            scale = np.tile(np.divide(photo.shape[1::-1], frame.shape[1::-1]), 2)
            for name, detect in detectors.items():
                rows = detect(frame)
                found[name, side][key] = np.column_stack([rows[:, :4] * scale, rows[:, -1]])

    def scores(name: str, side: int) -> str:
        curves = precision_recall(found[name, side], labels).values()
        return " / ".join(f"{100 * curve.average_precision:.1f}" for curve in curves)

    headings = [f"Easy / medium / hard, {len(photos)} photos", *(f"Short side {side}" for side in sides)]
    print_table(headings, ([name, *(scores(name, side) for side in sides)] for name in detectors))


def speed(options: argparse.Namespace, blazefaces: list[str]) -> None:
    detectors = {Path(model).stem: Detector(model, threads=1) for model in options.models}
    for name in ULTRA_LIGHT:
        detectors |= {f"{name}, {on}": PEERS[name].open(options.peers, on, PEER_THRESHOLD) for on in RUNTIMES}
    detectors |= {f"{name}, LiteRT": open_blazeface(name, options.peers, PEER_THRESHOLD) for name in blazefaces}
    frames = [frame_of(read_image(PHOTO), *size) for size in FRAMES]
    columns = [
        race({name: partial(each, frame) for name, each in detectors.items()}, options.rounds) for frame in frames
    ]
    rows = (
        [name, *(f"{times[name]:.3g} ({times[name] / next(iter(times.values())):.1f}x)" for times in columns)]
        for name in detectors
    )
    print_table(["ms", *(f"{width}x{height}" for width, height in FRAMES)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder of the peers' files; BlazeFace's may be absent")
    parser.add_argument("--wider", type=Path, help="measure accuracy on this, in place of speed")
    parser.add_argument("--models", nargs="+", default=["milli"])
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    blazefaces = [name for name, (file, _) in BLAZEFACES.items() if (options.peers / file).exists()]
    (accuracy if options.wider else speed)(options, blazefaces)


if __name__ == "__main__":
    main()
