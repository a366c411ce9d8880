"""The size, speed and accuracy of each of some models, on the back end that it runs on by default."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.timing import print_table, race
from milliface import Detector
from milliface.evaluate.predictions import predict
from milliface.evaluate.wider import THRESHOLD, precision_recall, read_labels
from milliface.media.images import read_image
from milliface.media.sources import photos_in
from milliface.models import model_path
from milliface.resize import resize


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wider", type=Path, help="holds WIDER_val/ and ground_truth/")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="score only every Nth photo")
    options = parser.parse_args()
    labels = dict(list(read_labels(options.wider).items())[:: options.every])
    photos = {path.stem: path for path in photos_in(options.wider) if path.stem in labels}
    frame = resize(read_image(next(iter(photos.values()))), 480, 640)
    times = race({name: partial(Detector(name, threads=1), frame) for name in options.models}, rounds=11)

    def row(name: str) -> list[str]:
        curves = precision_recall(predict(Detector(name, threshold=THRESHOLD), photos, 640), labels).values()
        accuracy = " / ".join(f"{100 * curve.average_precision:.1f}" for curve in curves)
        return [Path(name).stem, f"{model_path(name).stat().st_size / 1000:.0f}", f"{times[name]:.2f}", accuracy]

    print_table(["Model", "KB", "ms at 640x480", "AP at 640 px"], map(row, options.models))


if __name__ == "__main__":
    main()
