"""What each of the simplifications in Cappalà's hardware MTCNN costs on WIDER FACE, and the proposals at each stage."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from milliface.backends import open_backend
from milliface.boxes import as_faces
from milliface.evaluate.predictions import as_rows
from milliface.evaluate.wider import Predictions, precision_recall, read_labels
from milliface.media.images import read_image
from milliface.media.sources import photos_in
from milliface.models import open_model
from milliface.models.family import Search, least_logit
from milliface.models.mtcnn import Mtcnn

THESIS = {"thresholds": (0.5, 0.5), "factor": 0.79, "last": 0.3}
OCTAVES = {"scales": (1 / 2, 1 / 4, 1 / 8)}
HARDWARE = OCTAVES | {"sampling": "drop", "last": 0.5, "nms": "none"}
EVERY_NMS = {"nms": "scale,pnet,rnet,onet"}

ROWS = {
    "thesis": {},
    "defaults": {"thresholds": (0.6, 0.7), "factor": 0.709, "last": 0.7},
    "three-scales": OCTAVES,
    "every-octave": {"factor": 0.5},
    "dropped-pixels": {"sampling": "drop"},
    "three-dropped-scales": OCTAVES | {"sampling": "drop"},
    "thresholds-0.5": {"last": 0.5},
    "no-nms": {"nms": "none"},
    "hardware": HARDWARE,
    "hardware-last-nms": HARDWARE | {"nms": "onet"},
    "hardware-two-nms": HARDWARE | {"nms": "scale,onet"},
    "hardware-every-nms": HARDWARE | EVERY_NMS,
    "hardware-last-nms-every-octave": HARDWARE | {"nms": "onet", "scales": [2**-n for n in range(1, 8)]},
}
"""Each is the thesis's settings with these changes. `last` is O-Net's threshold."""


def run(family: Mtcnn, photos: dict[str, Path], changes: dict) -> tuple[Predictions, np.ndarray]:
    """The faces, and the mean numbers of proposals to R-Net, of proposals to O-Net and of faces."""
    given = THESIS | changes
    floor, predictions, counts = least_logit(given.pop("last")), {}, []
    for name, path in photos.items():
        photo = read_image(path)
        stages = list(family.stages(photo, Search(photo.shape[:2], floor, Mtcnn.settings(given))))
        predictions[name] = as_rows(as_faces(stages[-1]))
        counts.append([len(stage) for stage in stages])
    return predictions, np.mean(counts, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wider", type=Path, help="holds WIDER_val/ and ground_truth/")
    parser.add_argument("models", nargs="*", type=Path, help="MTCNN models")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--peer", action="store_true", help="add facenet-pytorch, with the thesis's settings")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use only every Nth photo")
    options = parser.parse_args()
    labels = dict(list(read_labels(options.wider).items())[:: options.every])
    photos = {path.stem: path for path in photos_in(options.wider) if path.stem in labels}

    def scores(predictions: Predictions) -> str:
        return " / ".join(f"{100 * c.average_precision:.1f}" for c in precision_recall(predictions, labels).values())

    def rows() -> Iterator[list[str]]:
        for path in options.models:
            family = Mtcnn(open_model(path), open_backend)
            for row in options.rows:
                predictions, counts = run(family, photos, ROWS[row])
                yield [path.stem, row, scores(predictions), *(f"{count:,.1f}" for count in counts)]
        if options.peer:
            from benchmarks.facenet import open_facenet

            detect = open_facenet((*THESIS["thresholds"], THESIS["last"]), THESIS["factor"])
            found = {name: detect(read_image(path))[:, [0, 1, 2, 3, -1]] for name, path in photos.items()}
            yield ["facenet-pytorch", "thesis", scores(found), "", "", f"{np.mean([*map(len, found.values())]):.1f}"]

    print_table(["Model", "Settings", "Easy / medium / hard", "To R-Net", "To O-Net", "Faces"], rows())


if __name__ == "__main__":
    main()
