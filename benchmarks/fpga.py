"""The gateware's cycles on real photos, each checked against the reference back end.

python -m benchmarks.fpga PHOTOS [--mtcnn MODEL] [--count 12] [--board BOARD]
"""

import argparse
import math
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from milliface import Detector
from milliface.arrays import Pixels
from milliface.backends import open_backend
from milliface.fpga.boards import BOARDS, Board
from milliface.fpga.compiler import compile_model
from milliface.fpga.framing import framed
from milliface.fpga.simulator import BOOT_CYCLES, Bench, Channel, Setting, Simulator
from milliface.graph.model_file import Model
from milliface.media.images import read_image
from milliface.models import open_model
from milliface.models.mtcnn import Mtcnn
from tests.fpga import cameras

SMALL, USUAL = (120, 160), (240, 320)
THESIS_PROPOSALS = 870, 120
THESIS_SETTINGS = {"scales": (0.5, 0.25, 0.125), "nms": "none"}


def measure(model: Model, frames: Sequence[Pixels], **options: object) -> list[tuple[int, int]]:
    """The faces and the cycles of each frame."""
    reference, results = Detector(model, backend="reference", **options), []
    with Simulator(compile_model(model, frames[0].shape[:2], **options)) as simulator:
        for frame in frames:
            report, cycles = simulator(frame)
            assert not report.overflow and report.faces == reference(frame), "the gateware differs from the reference"
            results.append((len(report.faces), cycles))
    return results


def show(name: str, results: list[tuple[int, int]]) -> None:
    cycles = [each for _, each in results]
    print(
        f"{name}: median {np.median(cycles):,.0f}, most {max(cycles):,}; faces and cycles {sorted(results)}", flush=True
    )


def like_for_like(model: Model, frame: Pixels) -> None:
    """The thesis's counts overflow the table, so the total is worked out from the cost of a proposal, as its is."""
    family = Mtcnn(model, open_backend)

    def count(threshold: float, stage: int = 1) -> int:
        return len(family.proposals(frame, stage, thresholds=(threshold, 0), **THESIS_SETTINGS))

    def cycles(first: float, second: float) -> int:
        settings = THESIS_SETTINGS | {"thresholds": (first, second)}
        return measure(model, [frame], threshold=1, settings=settings)[0][1]

    thresholds = np.linspace(1, 0, 10001).tolist()
    few, many = (thresholds[bisect_left(thresholds, wanted, key=count)] for wanted in (48, 150))
    base = cycles(few, 1)
    rnet, onet = (cycles(many, 1) - base) / (count(many) - count(few)), (cycles(few, 0) - base) / count(few, 2)
    total = base + (THESIS_PROPOSALS[0] - count(few)) * rnet + THESIS_PROPOSALS[1] * onet
    print(f"R-Net {rnet:,.0f} and O-Net {onet:,.0f} a proposal; {total:,.0f} for {THESIS_PROPOSALS}")


def live(board: Board, pictures: Sequence[Pixels]) -> None:
    """Frames one after another from the board's camera, at its own timing."""
    raster, reference = board.raster, Detector(backend="reference")
    size, rate = (raster.down[0], raster.across[0]), math.ceil(100 * raster.megahertz / board.megahertz)
    bench = Bench(compile_model(open_model("milli")).flash, raster=raster)
    assert bench.run(BOOT_CYCLES, until_waiting=True)
    bench.set(Setting.CAMERA_RATE, rate)
    frames = [cameras.mosaic(framed(picture, size)[0]) for picture in pictures]
    bench.push(Channel.RAW, np.concatenate([cameras.raw_words(frame, raster) for frame in frames]))
    last_line, samples, lags, number = raster.corner[1] + raster.seen[1] * raster.binning, 0, [], 0
    while number < len(frames):
        report, _ = bench.report()
        assert report.faces == reference(cameras.binned(frames[number], raster)) and not report.short
        samples += len(bench.pull(Channel.VIDEO))
        lags.append((samples - (number * sum(raster.down) + last_line) * sum(raster.across)) / raster.megahertz / 1e3)
        number = len(lags) + report.dropped
    print(f"{len(lags)} of {len(frames)} frames; their faces are out at most {max(lags):.2f} ms after the last line")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--mtcnn", help="an int8 model, which is measured in place of milli")
    parser.add_argument("--count", type=int, default=12, help="of photos for milli, spread evenly (default: 12)")
    parser.add_argument("--board", choices=BOARDS, help="give milli the photos through this board's camera")
    options = parser.parse_args()
    paths = sorted(options.photos.rglob("*.jpg"))
    if not options.mtcnn:
        pictures = [read_image(path) for path in paths[:: max(len(paths) // options.count, 1)][: options.count]]
        if options.board:
            return live(BOARDS[options.board], pictures)
        for size in (USUAL, SMALL):
            show(f"milli at {size[1]}x{size[0]}", measure(open_model("milli"), [framed(p, size)[0] for p in pictures]))
        return
    model = open_model(options.mtcnn)
    detector, first_with = Detector(model), {}
    for frame in (framed(read_image(path), SMALL)[0] for path in paths):
        first_with.setdefault(len(detector(frame)), frame)
        if set(first_with) >= set(range(6)):
            break
    frames = [first_with[faces] for faces in range(6) if faces in first_with]
    show("MTCNN at 160x120", measure(model, frames))
    like_for_like(model, frames[-1])


if __name__ == "__main__":
    main()
