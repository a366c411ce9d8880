"""WIDER FACE (Yang et al., 2016): its validation labels, and average precision by its official protocol."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from milliface.arrays import Array
from milliface.errors import DataError, needs_extra
from milliface.overlap import ious

SUBSETS = ("easy", "medium", "hard")
THRESHOLDS = 1000
LEAST_IOU = 0.5

THRESHOLD = 0.02
"""A detector's. Low, so that the curves reach its whole recall."""

Predictions = Mapping[str, Array]
"""For each photo's name, without folder or extension: (n, 5) of x, y, width, height, score."""


@dataclass(frozen=True)
class Labels:
    event: str
    boxes: Array
    """(n, 4): x, y, width, height."""
    counted: Array
    """(subsets, n). Finding a face that a subset does not count is neither right nor wrong."""


@dataclass(frozen=True)
class Curve:
    recall: Array
    precision: Array

    @property
    def average_precision(self) -> float:
        best_from_here = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.diff(self.recall, prepend=0) @ best_from_here)


def read_labels(folder: Path, every: int = 1) -> dict[str, Labels]:
    """From the four .mat files of the benchmark's evaluation tools, anywhere under `folder`."""
    with needs_extra("evaluate", "reading WIDER's labels"):
        from scipy.io import loadmat
    found = min(folder.rglob("wider_easy_val.mat"), default=None)
    if found is None:
        raise DataError(f"{folder}: no wider_easy_val.mat under it; add ground_truth/ from WIDER's eval_tools")
    try:
        faces, *subsets = (loadmat(str(found.with_name(f"wider_{kind}_val.mat"))) for kind in ("face", *SUBSETS))
        labels = {}
        for index, event in enumerate(faces["event_list"].flat):
            columns = [faces["file_list"], faces["face_bbx_list"], *(subset["gt_list"] for subset in subsets)]
            for name, boxes, *numbers in zip(*(column[index, 0].flat for column in columns), strict=True):
                counted = np.array([np.isin(np.arange(len(boxes)) + 1, listed) for listed in numbers])
                labels[str(name[0])] = Labels(str(event[0]), boxes.astype(float), counted)
    except Exception as error:  # SciPy raises errors of many types on damaged files.
        raise DataError(f"{found.parent}: cannot read WIDER's four .mat files ({error})") from error
    return dict(list(labels.items())[::every])


def precision_recall(predictions: Predictions, labels: Mapping[str, Labels]) -> dict[str, Curve]:
    """A photo with no entry in `predictions` counts as one in which nothing was found."""
    found = {name: rows for name, rows in predictions.items() if name in labels and len(rows)}
    every_score = np.concatenate([rows[:, 4] for rows in found.values()] or [np.zeros(1)])
    lowest, span = every_score.min(), np.ptp(every_score) or 1
    thresholds = 1 - np.arange(THRESHOLDS, 0, -1) / THRESHOLDS
    proposed, correct = np.zeros((2, len(SUBSETS), THRESHOLDS))
    for name, rows in found.items():
        truth = labels[name]
        if not len(truth.boxes):
            continue
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        level = np.searchsorted(thresholds, (rows[:, 4] - lowest) / span, side="right") - 1
        face = matches(rows[:, :4], truth.boxes)
        is_first = np.zeros(len(rows), bool)
        is_first[np.unique(face, return_index=True)[1]] = True
        for subset, counted in enumerate(truth.counted):
            on_counted = (face >= 0) & counted[face]
            proposed[subset] += np.bincount(level[on_counted | (face < 0)], minlength=THRESHOLDS)
            correct[subset] += np.bincount(level[on_counted & is_first], minlength=THRESHOLDS)
    proposed, correct = proposed[:, ::-1].cumsum(1), correct[:, ::-1].cumsum(1)
    faces = np.sum([truth.counted.sum(1) for truth in labels.values()], axis=0)
    return {
        name: Curve(correct[subset] / max(faces[subset], 1), correct[subset] / proposed[subset].clip(min=1))
        for subset, name in enumerate(SUBSETS)
    }


def matches(boxes: Array, truth: Array, least_iou: float = LEAST_IOU) -> Array:
    """The face that each box overlaps most, or -1. The protocol counts both edges, so sides are one longer.

    Both are (n, 4): x, y, width, height.
    """
    if not len(truth):
        return np.full(len(boxes), -1)
    iou = ious(*(np.hstack([each[:, :2], each[:, :2] + each[:, 2:4] + 1]) for each in (boxes, truth)))
    return np.where(iou.max(1) >= least_iou, iou.argmax(1), -1)
