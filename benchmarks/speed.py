"""Whole detections, from an array to faces, beside the peers in one run."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.peers import PEERS, runtimes_of
from benchmarks.timing import print_table, race
from milliface import Detector
from milliface.arrays import Array
from milliface.codegen.instruction_sets import host
from milliface.media.images import read_image

SIZES = ("320x240", "640x480", "1920x1080", "4096x2160", "333x517", "1001x751", "1279x721")
PEER_THRESHOLD = 0.6
"""OpenCV's own default for YuNet is 0.9 and its sample's is 0.6. A higher one only saves a peer work."""


def frame_of(photo: Array, size: str) -> Array:
    """The middle of the photo, scaled to fill the size."""
    width, height = map(int, size.split("x"))
    scale = max(width / photo.shape[1], height / photo.shape[0])
    scaled = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    top, left = (len(scaled) - height) // 2, (scaled.shape[1] - width) // 2
    return np.ascontiguousarray(scaled[top : top + height, left : left + width])


def side_by_side(pool: ThreadPoolExecutor, detector: Detector, frame: Array) -> None:
    """Two frames that share nothing. On a shared machine even these may not run twice as fast as one."""
    other = pool.submit(detector, frame)
    detector(frame)
    other.result()


def against_peers(rgb: Array, options: argparse.Namespace) -> dict[str, str]:
    contenders = {"milliface": partial(Detector(threads=1), rgb)}
    for name in options.only:
        frame = np.ascontiguousarray(rgb[..., ::-1]) if PEERS[name].bgr else rgb
        for runtime in runtimes_of(name):
            contenders[f"{name}, {runtime}"] = partial(PEERS[name].open(options.peers, runtime, PEER_THRESHOLD), frame)
    times = race(contenders, options.rounds)
    column = {name: f"{time:.3g}" for name, time in times.items()}
    for peer in options.only:
        fastest = min(time for name, time in times.items() if name.startswith(peer))
        column[f"**Against {peer} at its fastest**"] = f"**{fastest / times['milliface']:.2f}x**"
    return column | {"Faces found": str(len(contenders["milliface"]()))}


def against_one_thread(rgb: Array, options: argparse.Namespace) -> dict[str, str]:
    """A race of its own: a virtual core left idle through the peers' turns often wakes on a busy physical one."""
    one = Detector(threads=1)
    with ThreadPoolExecutor(1) as pool:
        contenders = {"one": partial(one, rgb), "two": partial(Detector(threads=2), rgb)}
        times = race(contenders | {"apart": partial(side_by_side, pool, one, rgb)}, 2 * options.rounds)
    return {
        "**Two threads against one**": f"**{times['one'] / times['two']:.2f}x**",
        "Two separate frames at once, against one by one": f"{2 * times['one'] / times['apart']:.2f}x",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder of the peers' ONNX files")
    parser.add_argument("photo", type=Path, help="scaled to each size")
    parser.add_argument("--crowd", type=Path, help="a photo of a crowd, timed at its own size")
    parser.add_argument("--sizes", nargs="+", default=SIZES)
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()

    frames = {size: frame_of(read_image(options.photo), size) for size in options.sizes}
    if options.crowd:
        frames["crowd"] = read_image(options.crowd)
    columns = [against_peers(rgb, options) | against_one_thread(rgb, options) for rgb in frames.values()]
    print(f"Instruction set: {host().name}\n")
    print_table(["ms", *frames], ([row, *(column[row] for column in columns)] for row in columns[0]))


if __name__ == "__main__":
    main()
