"""Which labelled faces are found, by category (Tuokkola, 2020, section 5.2)."""

import os
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.cost.frames import fitted, padded
from milliface.datasets.records import CONFIDENCE, Sample
from milliface.detector import Detector
from milliface.errors import ImageError
from milliface.evaluate.predictions import as_rows
from milliface.evaluate.wider import LEAST_IOU, matches
from milliface.media.images import read_image
from milliface.models import FAMILIES
from milliface.models.single_shot import SingleShot
from milliface.parallel import ordered_map
from milliface.progress import progress

Detect = Callable[[Pixels], Array]
"""From RGB pixels to (n, 4 or more): x, y, width and height, best first."""

Category = tuple[str, str]

OUTCOMES = ("true_positives", "false_negatives", "false_positives", "true_negatives")
FOUND, MISSED, FALSE, QUIET = OUTCOMES

BY = ("all", "class", "folder", "face size", "image size")
FACE_SIZES = ((16, 32, 96), ("under 16 px", "16 to 31 px", "32 to 95 px", "96 px and up"))
IMAGE_SIZES = ((321, 481), ("up to 320 px", "321 to 480 px", "over 480 px"))
"""Where each category after the first begins, and their names. Faces go by height, and photos by their longer side."""


def with_static_input(detect: Detect, width: int, height: int) -> Detect:
    """Each photo is scaled to fit one size, and padded to it with black."""

    def static(photo: Pixels) -> Array:
        scaled = fitted(photo, width, height)
        factors = np.tile(np.divide(photo.shape[1::-1], scaled.shape[1::-1]), 2)
        return np.asarray(detect(padded(scaled, width, height))[:, :4] * factors)

    return static


def both_inputs(detector: Detector, width: int, height: int) -> dict[str, Detect]:
    """A one-network model is run just once on its static input, as an exported file would be."""
    dynamic = static = detector.with_options(threads=1)
    if issubclass(FAMILIES[detector.model.family], SingleShot):
        static = dynamic.with_options(settings=detector.settings | {"input": (width, height)})
    return {
        "dynamic": lambda photo: as_rows(dynamic(photo)),
        "static": with_static_input(lambda photo: as_rows(static(photo)), width, height),
    }


def confusion(
    inputs: Mapping[str, Detect],
    samples: Sequence[Sample],
    on_error: Callable[[ImageError], None],
    least_iou: float = LEAST_IOU,
    threads: int = 1,
) -> list[dict[str, Any]]:
    """A record for each of `inputs` and each category."""
    root = os.path.commonpath([sample.path.resolve().parent for sample in samples])

    def judge(sample: Sample) -> list[tuple[str, Category, str]]:
        try:
            photo = read_image(sample.path)
        except ImageError as error:
            on_error(error)
            return []
        folder = Path(os.path.relpath(sample.path.resolve().parent, root)).as_posix()
        whole = [("all", "all"), ("folder", folder), ("image size", _named(max(sample.size), IMAGE_SIZES))]
        return [
            (name, category, outcome)
            for name, detect in inputs.items()
            for outcome, own in outcomes(detect(photo)[:, :4], sample, least_iou)
            for category in (*whole, *own)
        ]

    counts: dict[str, dict[Category, Counter[str]]] = {name: defaultdict(Counter) for name in inputs}
    for judged in progress(ordered_map(judge, samples, threads), "photos", len(samples)):
        for name, category, outcome in judged:
            counts[name][category][outcome] += 1
    return [{"input": name, **record} for name in inputs for record in _records(counts[name])]


def outcomes(boxes: Array, sample: Sample, least_iou: float) -> Iterator[tuple[str, list[Category]]]:
    """For each face and each false box, with its categories. A second box on one face is false.

    A true negative is a photo with no face in which none was found.
    """
    labels = sample.labels
    truth, counted = np.hstack([labels[:, :2], labels[:, 2:4] - labels[:, :2]]), labels[:, CONFIDENCE] > 0
    found, false = set(), []
    for box, face in zip(boxes, matches(boxes, truth, least_iou), strict=True):
        if face < 0 or (face in found and counted[face]):
            false.append(box)
        found.add(face)
    for face in np.flatnonzero(counted):
        kind = [("class", sample.classes[face] or "face")] if sample.classes else []
        yield FOUND if face in found else MISSED, [*kind, ("face size", _named(truth[face, 3], FACE_SIZES))]
    for box in false:
        yield FALSE, [("face size", _named(box[3], FACE_SIZES))]
    if not counted.any() and not false:
        yield QUIET, []


def rates(found: int, missed: int, false: int | None, quiet: int | None) -> dict[str, float | None]:
    """Equations 23, 25 and 26, in percent. None where there is nothing to divide by."""

    def percent(part: int, whole: int) -> float | None:
        return 100 * part / whole if whole else None

    return {
        "sensitivity": percent(found, found + missed),
        "false_negative_rate": percent(missed, found + missed),
        "precision": None if false is None else percent(found, found + false),
        "accuracy": None if false is None or quiet is None else percent(found + quiet, found + quiet + false + missed),
    }


def _named(pixels: float, sizes: tuple[Sequence[int], Sequence[str]]) -> str:
    return sizes[1][bisect(sizes[0], round(pixels))]


def _records(counts: Mapping[Category, Counter[str]]) -> Iterator[dict[str, Any]]:
    """A way of dividing that makes only one category is left out. A false box has no class."""
    for by in BY:
        order = [*FACE_SIZES[1], *IMAGE_SIZES[1]].index if by.endswith("size") else str
        names = sorted((name for kind, name in counts if kind == by), key=order)
        for name in names if len(names) > 1 or by == "all" else ():
            count = counts[by, name]
            cells = (
                count[FOUND],
                count[MISSED],
                None if by == "class" else count[FALSE],
                None if by in ("class", "face size") else count[QUIET],
            )
            yield {"by": by, "category": name, **dict(zip(OUTCOMES, cells, strict=True)), **rates(*cells)}
