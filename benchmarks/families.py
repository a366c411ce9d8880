"""RetinaFace and MTCNN in int8, beside the same networks as they are usually run. Everything is on one thread."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.facenet import open_facenet
from benchmarks.peers import PEERS, on_onnxruntime
from benchmarks.speed import frame_of
from benchmarks.timing import print_table, race
from milliface import Detector
from milliface.arrays import Array
from milliface.media.images import read_image


def retinaface(options: argparse.Namespace, frame: Array) -> list[str]:
    peer, bgr = PEERS["RetinaFace-0.25"], np.ascontiguousarray(frame[..., ::-1])
    planes = np.ascontiguousarray((bgr - np.array(peer.mean, np.float32)).transpose(2, 0, 1)[None])
    contenders = {
        "milliface": partial(Detector(options.retinaface, threads=1), frame),
        "ONNX Runtime": partial(peer.open(options.peers, "ONNX Runtime", 0.5), bgr),
        "ONNX Runtime, network alone": partial(on_onnxruntime(options.peers / peer.file, 1), planes),
    }
    times = race(contenders, options.rounds)
    return [f"{name}: {time:.3g} ms ({time / times['milliface']:.2f}x)" for name, time in times.items()]


def mtcnn(options: argparse.Namespace, frame: Array, rounds: int) -> list[str]:
    contenders = {
        "milliface": partial(Detector(options.mtcnn, threads=1), frame),
        "peer": partial(open_facenet(), frame),
    }
    ours, theirs = race(contenders, rounds).values()
    faces = " / ".join(str(len(call())) for call in contenders.values())
    return [f"{frame.shape[1]}x{len(frame)}", faces, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder of the peers' ONNX files")
    parser.add_argument("photo", type=Path, help="scaled to 640x480")
    parser.add_argument("--crowds", type=Path, nargs="+", default=[], help="photos that are timed at their own size")
    parser.add_argument("--retinaface", type=Path, help="an int8 model")
    parser.add_argument("--mtcnn", type=Path, help="an int8 model")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()

    frame = frame_of(read_image(options.photo), "640x480")
    if options.retinaface:
        print(*retinaface(options, frame), "", sep="\n")
    if options.mtcnn:
        rows = [mtcnn(options, frame, options.rounds)]
        rows += [mtcnn(options, read_image(crowd), max(options.rounds // 3, 1)) for crowd in options.crowds]
        print_table(["Picture", "Faces, ours / its", "milliface, ms", "facenet-pytorch, ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
