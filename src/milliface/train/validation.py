"""Measuring a model on photos that it does not train on, through the detector that users call."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from milliface.arrays import Array
from milliface.datasets.reading import DataSet
from milliface.datasets.records import CONFIDENCE, Sample
from milliface.detector import Detector
from milliface.errors import ImageError
from milliface.evaluate.predictions import as_rows
from milliface.evaluate.wider import SUBSETS, Labels, precision_recall
from milliface.graph.model_file import Model
from milliface.parallel import ordered_map
from milliface.train.pool import load

THRESHOLD = 0.1
SMALLEST = 10
HELD_OUT_SHARE = 0.1


def hold_out(data: DataSet, most: int) -> DataSet:
    """At most this many validation photos: the data set's own or, if it has none, a tenth of the labelled ones."""

    def shuffled(samples: Sequence[Sample]) -> list[Sample]:
        return sorted(samples, key=lambda sample: zlib.crc32(sample.path.name.encode(errors="replace")))

    if data.validation:
        return replace(data, validation=shuffled(data.validation)[:most])
    with_faces = shuffled([sample for sample in data.training if len(sample.labels)])
    held = with_faces[: min(int(HELD_OUT_SHARE * len(with_faces)), most)]
    return replace(data, training=[sample for sample in data.training if sample not in held], validation=held)


def average_precision(
    model: Model, samples: Sequence[Sample], threads: int, on_error: Callable[[ImageError], None]
) -> float:
    """In per cent, by WIDER's protocol, over the faces of at least `SMALLEST` pixels."""
    detector = Detector(model, threshold=THRESHOLD, threads=1)

    def one(sample: Sample) -> tuple[Array, Labels]:
        try:
            pixels, faces = load(sample)
        except ImageError as error:
            on_error(error)
            return np.zeros((0, 5)), Labels("", np.zeros((0, 4)), np.zeros((len(SUBSETS), 0), bool))
        boxes = np.column_stack([faces[:, :2], faces[:, 2:4] - faces[:, :2]]).astype(float)
        counted = (faces[:, CONFIDENCE] >= 0.5) & (faces[:, 3] - faces[:, 1] >= SMALLEST)
        labels = Labels("", boxes, np.tile(counted, (len(SUBSETS), 1)))
        return as_rows(detector.find(pixels)), labels

    results = dict(zip(map(str, range(len(samples))), ordered_map(one, samples, threads), strict=True))
    found, labels = {name: r[0] for name, r in results.items()}, {name: r[1] for name, r in results.items()}
    return 100 * precision_recall(found, labels)[SUBSETS[0]].average_precision
