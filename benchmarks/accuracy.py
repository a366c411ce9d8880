"""WIDER FACE average precision at three sizes, and false alarms, for milliface and the peers."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.peers import PEERS
from benchmarks.timing import print_table
from milliface import Detector
from milliface.arrays import Array
from milliface.evaluate.predictions import predict, with_long_side, write_predictions
from milliface.evaluate.wider import THRESHOLD, Predictions, precision_recall, read_labels
from milliface.media.images import read_image
from milliface.media.sources import photos_in
from milliface.models import BUNDLED
from milliface.parallel import available_cpus

SIZES = (320, 640, None)


def peer_predictions(
    name: str, folder: Path, photos: dict[str, Path], size: int | None, as_published: bool
) -> Predictions:
    """YuNet's published figures take the product of its two scores, where OpenCV takes the root of that."""
    power = 2 if as_published else 1
    detect: Callable[[Array], Array] = PEERS[name].open(
        folder, "ONNX Runtime", THRESHOLD ** (1 / power), available_cpus()
    )
    predictions = {}
    for key, path in photos.items():
        photo = read_image(path)
        frame = with_long_side(photo, size)
        rows = detect(np.ascontiguousarray(frame[..., ::-1]) if PEERS[name].bgr else frame)
        scale = np.tile(np.divide(photo.shape[1::-1], frame.shape[1::-1]), 2)
        predictions[key] = np.column_stack([rows[:, :4] * scale, rows[:, -1] ** power])
    return predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder of the peers' ONNX files")
    parser.add_argument("wider", type=Path, help="holds WIDER_val/ and ground_truth/")
    parser.add_argument("--models", nargs="+", default=[*BUNDLED, "YuNet-n"], help=f"also: {', '.join(PEERS)}")
    parser.add_argument("--face-free", type=Path, help="photos with no faces, to count false alarms on")
    parser.add_argument("--save", type=Path, help="write each model's predictions under this folder")
    options = parser.parse_args()
    labels = read_labels(options.wider)
    photos = {path.stem: path for path in photos_in(options.wider) if path.stem in labels}

    def row(name: str, as_published: bool = False) -> Iterator[str]:
        yield f"{name}, scored as published" if as_published else name
        for size in SIZES:
            if name in PEERS:
                predictions = peer_predictions(name, options.peers, photos, size, as_published)
            else:
                predictions = predict(Detector(name, threshold=THRESHOLD), photos, size)
            if options.save and not as_published:
                write_predictions(predictions, labels, options.save / f"{Path(name).stem}-{size or 'full'}")
            curves = precision_recall(predictions, labels).values()
            yield " / ".join(f"{100 * curve.average_precision:.2f}" for curve in curves)

    rows = [*map(row, options.models), *(row(name, True) for name in options.models if name == "YuNet-n")]
    print_table(["Easy / medium / hard", "320 px", "640 px", "Full size"], rows)
    if options.face_free:
        empty, thresholds = list(photos_in(options.face_free)), (0.3, 0.4, 0.5, 0.6)
        scores = np.concatenate([faces.scores for faces in Detector(threshold=thresholds[0]).map(empty)])
        alarms = [f"{100 * (scores >= threshold).sum() / len(empty):.1f}" for threshold in thresholds]
        print_table(["Threshold", *thresholds], [[f"False alarms per 100 of {len(empty)} photos", *alarms]])


if __name__ == "__main__":
    main()
