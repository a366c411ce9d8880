"""Folders, video and large photos, as users run them, beside OpenCV and deface. Linux only; needs two cores."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median

import av
import cv2
from PIL import Image

from benchmarks.timing import print_table, race
from milliface import Detector
from milliface.media.images import read_photo
from milliface.media.sources import photos_in

MILLIFACE = Path(sys.executable).with_name("milliface")

NO_TELEMETRY = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}

OPENCV = """
import sys, cv2
detector = cv2.FaceDetectorYN.create(sys.argv[1], "", (320, 320), 0.6)
for path in sys.argv[2:]:
    photo = cv2.imread(path)
    detector.setInputSize(photo.shape[1::-1])
    print(detector.detect(photo)[1])
"""

# Left alone, ONNX Runtime starts a thread for every core of the machine, which on one core halves deface's speed.
DEFACE = """
import functools, onnxruntime, deface.deface
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession = functools.partial(onnxruntime.InferenceSession, sess_options=options)
deface.deface.main()
"""


def seconds(commands: Mapping[str, tuple[int, list[object]]], rounds: int) -> dict[str, float]:
    """The median time of each whole process, held to so many cores. They take turns."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, (cores, command) in commands.items():
            cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:]))
            start = time.perf_counter()
            pinned = ["taskset", "-c", cpus, *map(str, command)]
            subprocess.run(pinned, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=NO_TELEMETRY)
            times[name].append(time.perf_counter() - start)
    return {name: median(values) for name, values in times.items()}


def print_rates(unit: str, count: int, times: Mapping[str, float]) -> None:
    peer = next(iter(times.values()))
    print_table(
        ["", unit, "Against the first"], ([n, f"{count / t:.1f}", f"{peer / t:.1f}x"] for n, t in times.items())
    )


def folder(options: argparse.Namespace, scratch: Path) -> None:
    photos = list(photos_in(options.photos))[:: options.every]
    opencv = [sys.executable, "-c", OPENCV, options.peers / "yunet_n_dynamic.onnx", *photos]
    ours = [MILLIFACE, "detect", *photos, "--format", "jsonl"]
    commands = {"`cv2.imread` and `FaceDetectorYN`, one core": (1, opencv), "`detect`, one core": (1, ours)}
    commands["`detect`, two cores"] = 2, ours
    times = seconds(commands, options.rounds)
    print_rates(f"Photos a second, of {len(photos)}", len(photos), times)


def video(options: argparse.Namespace, scratch: Path) -> None:
    with av.open(options.clip) as source, av.open(scratch / "in.mp4", "w") as output:
        pictures = [frame.reformat(1280, 720, "yuv420p").to_ndarray() for frame in source.decode(video=0)]
        stream = output.add_stream("libx264", 30, width=1280, height=720)
        for number in range(options.frames):  # Forwards and backwards, so that there is no cut.
            picture = pictures[abs((number + len(pictures) - 1) % (2 * len(pictures) - 2) - len(pictures) + 1)]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "yuv420p")))
        output.mux(stream.encode())
    files = [scratch / "in.mp4", "-o", scratch / "out.mp4"]
    ours = [MILLIFACE, "anonymize", *files]
    commands = {"deface, one core": (1, [options.deface, "-c", DEFACE, *files])} if options.deface else {}
    commands["`anonymize`, one core"] = 1, ours
    commands["`anonymize --method blur`, one core"] = 1, [*ours, "--method", "blur"]
    commands["`anonymize --every 5`, one core"] = 1, [*ours, "--every", 5]
    commands["`anonymize`, two cores"] = 2, ours
    print_rates(f"720p frames a second, of {options.frames}", options.frames, seconds(commands, options.rounds))


def large_photos(options: argparse.Namespace, scratch: Path) -> None:
    with Image.open(next(photos_in(options.photos))) as photo:
        for megapixels in (12, 30, 60, 120):
            height = round((megapixels * 750_000) ** 0.5)
            photo.resize((height * 4 // 3, height)).save(scratch / f"{megapixels}.jpg", quality=92)
    path = scratch / "12.jpg"
    contenders = {"`cv2.imread`": partial(cv2.imread, str(path)), "Our decoding": partial(read_photo, path)}
    contenders["Our decoding, `min_face=80`"] = partial(read_photo, path, Detector(min_face=80).scale)
    for min_face in (None, 80):
        contenders[f"Decoding and detection, `min_face={min_face}`"] = partial(
            Detector(min_face=min_face, threads=1), path
        )
    print_table(["A 12-megapixel JPEG", "ms"], ([n, f"{t:.0f}"] for n, t in race(contenders, 5).items()))

    def row(megapixels: int) -> Iterator[object]:
        yield megapixels
        for command, *output in (["detect"], ["anonymize", "-o", scratch / "out.jpg"]):
            timed = ["/usr/bin/time", "-f", "%e %M", MILLIFACE, command, scratch / f"{megapixels}.jpg", *output]
            elapsed, peak = subprocess.run(timed, check=True, capture_output=True, text=True).stderr.split()
            yield f"{elapsed} s, {int(peak) * 1024 / 1e6:.0f} MB"

    print_table(["Megapixels", "`detect`", "`anonymize`"], map(row, (12, 30, 60, 120)))


def many_sizes(options: argparse.Namespace, scratch: Path) -> None:
    detector, photo = Detector(), cv2.resize(read_photo(next(photos_in(options.photos))).pixels, (1280, 1280))
    resident = {}
    for number in range(1, 1001):
        detector(photo[: 200 + number * 389 % 1080, : 200 + number * 617 % 1080])
        if number in (100, 250, 500, 1000):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            resident[number] = f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f}"
    print_table(["Different sizes so far", *resident], [["Resident MB", *resident.values()]])


PARTS = {"sizes": many_sizes, "folder": folder, "video": video, "large": large_photos}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder of the peers' ONNX files")
    parser.add_argument("photos", type=Path, help="a folder of photos")
    parser.add_argument("clip", type=Path, help="a short video, which is scaled to 720p and looped")
    parser.add_argument("--deface", type=Path, help="a Python that has deface, onnx and onnxruntime")
    parser.add_argument("--every", type=int, default=3, help="use every Nth photo")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            PARTS[name](options, Path(scratch))


if __name__ == "__main__":
    main()
