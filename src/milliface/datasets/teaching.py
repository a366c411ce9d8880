"""Labelling photos with models. Each sees several views of a photo, and what they find is put to a vote."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.datasets.records import COLUMNS, CONFIDENCE, LANDMARKS, Sample, mirrored
from milliface.detector import Detector
from milliface.errors import ImageError
from milliface.faces import Faces
from milliface.media.images import read_image
from milliface.overlap import ious
from milliface.parallel import ordered_map
from milliface.progress import progress
from milliface.resize import scaled

DOUBT = 0.6
"""A face that scores between this share of the teacher's threshold and the threshold is marked to be ignored."""

SAME_FACE = 0.35
SECOND_VIEW_PIXELS = 1_000_000
"""The mirrored view is half as large again or, in a photo with more pixels than this, two thirds the size."""

AVERAGE_FACE = np.array([[0.30, 0.40], [0.70, 0.40], [0.50, 0.59], [0.33, 0.75], [0.67, 0.75]])
"""Where the landmarks lie in the box."""


@dataclass(frozen=True)
class Teacher:
    detect: Callable[[Pixels], Faces]
    """Any detector. It should report faces down to half of `threshold`."""
    threshold: float
    """The score from which its faces can be trusted."""

    @classmethod
    def of(cls, detector: Detector) -> "Teacher":
        return cls(detector.with_options(threshold=detector.threshold / 2, threads=1), detector.threshold)


def label(photo: Pixels, teachers: Sequence[Teacher]) -> Array:
    """(n, 15), with a confidence of 1 or, where the vote is in doubt, 0."""
    height, width = photo.shape[:2]
    other = scaled(photo, 1.5 if height * width <= SECOND_VIEW_PIXELS else 2 / 3)[:, ::-1]
    views, back = [], (width / other.shape[1], height / len(other))
    for teacher in teachers:
        views += [_rows(teacher, photo), mirrored(_rows(teacher, other), width, back)]
    rows, view = np.concatenate(views), np.repeat(np.arange(len(views)), list(map(len, views)))
    faces, free = [], np.ones(len(rows), bool)
    for best in np.argsort(-rows[:, CONFIDENCE], kind="stable"):
        if free[best]:
            iou = ious(rows[best, None], rows)[0] * free
            voters = [np.argmax(iou * (view == number)) for number in np.unique(view[iou > SAME_FACE])]
            free[voters], scores = False, rows[voters, CONFIDENCE]
            vote = (scores.sum() / len(views) + scores.max()) / 2  # One view alone can carry it, if it is sure.
            if vote >= DOUBT:
                faces.append([*np.average(rows[voters, :14], axis=0, weights=scores**2), vote >= 1])
    return np.array(faces, np.float32).reshape(-1, COLUMNS)


def _rows(teacher: Teacher, pixels: Pixels) -> Array:
    found = teacher.detect(pixels)
    return np.column_stack([found.boxes, found.landmarks.reshape(-1, 10), found.scores / teacher.threshold])


def taught(
    samples: Sequence[Sample], teachers: Sequence[Teacher], threads: int, on_error: Callable[[ImageError], None]
) -> Iterator[Sample]:
    """Unlabelled photos get the teachers' faces. Where no face of a photo has landmarks, they get the teachers'."""

    def teach(sample: Sample) -> Iterable[Sample]:
        own = sample.faces
        if own is not None and (not len(own) or np.isfinite(own[:, LANDMARKS]).any()):
            return [sample]
        try:
            found = label(read_image(sample.path), teachers)
        except ImageError as error:
            on_error(error)
            return []
        if own is None:
            return [replace(sample, faces=found)]
        sure, faces = found[found[:, CONFIDENCE] > 0], own.copy()
        for face, iou in zip(faces, ious(own, sure), strict=True):
            if iou.max(initial=0) > SAME_FACE:
                face[LANDMARKS] = sure[iou.argmax(), LANDMARKS]
        return [replace(sample, faces=faces)]

    for results in progress(ordered_map(teach, samples, threads), "photos", len(samples)):
        yield from results


def with_average_landmarks(sample: Sample) -> Sample:
    faces = sample.labels.copy()
    low, high = faces[:, None, :2], faces[:, None, 2:4]
    faces[:, LANDMARKS] = (low + AVERAGE_FACE * (high - low)).reshape(-1, 10)
    return replace(sample, faces=faces)
