"""The smallest and the largest that a face can be and still be found (Tuokkola, 2020, section 5.3)."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.cost.frames import SIZES, padded
from milliface.detector import Detector
from milliface.evaluate.predictions import as_rows
from milliface.evaluate.wider import matches
from milliface.resize import scaled

SHRINK, GROW = 0.95, 1.25
"""From each step to the next."""

SMALLEST_FRAME, LARGEST_FRAME = SIZES["vga"], SIZES["4k"]
LEAST_HEIGHT = 3

CROWD_THRESHOLD = 0.1


def view(photo: Pixels, box: Array, height: float) -> tuple[Pixels, Array]:
    """The photo, scaled so that the face in `box` has this height, and where the face then is.

    It is cut down around the face to about the largest frame, and padded with black to the smallest.
    """
    scale, size = height / box[3], np.array(photo.shape[1::-1])
    window = np.minimum(size, np.ceil(np.divide(LARGEST_FRAME, scale)).astype(int))
    left, top = corner = np.rint(box[:2] + (box[2:] - window) / 2).astype(int).clip(0, size - window)
    pixels = scaled(photo[top : top + window[1], left : left + window[0]], scale)
    factors = np.tile(pixels.shape[1::-1] / window, 2)
    return padded(pixels, *SMALLEST_FRAME), (box - [*corner, 0, 0]) * factors


def face_range(detector: Detector, photo: Pixels, box: Array) -> dict[str, Any]:
    """Steps down, and then up, from the face's own size until it is first missed. `box` is x, y, width, height."""

    def is_found(height: float) -> bool:
        pixels, face = view(photo, box, height)
        return bool((matches(as_rows(detector(pixels))[:, :4], face[None]) == 0).any())

    def size(height: float) -> list[int]:
        return [round(height * box[2] / box[3]), round(height)]

    own, most = float(min(box[3], LARGEST_FRAME[1])), LARGEST_FRAME[1]
    if not is_found(own):
        return {"face": size(box[3]), "smallest": None, "largest": None, "fills_frame": None}
    smallest = min(takewhile(is_found, _steps(own, SHRINK, LEAST_HEIGHT)), default=own)
    largest = max(takewhile(is_found, _steps(own, GROW, most)), default=own)
    return {"face": size(box[3]), "smallest": size(smallest), "largest": size(largest), "fills_frame": largest == most}


def _steps(height: float, factor: float, limit: int) -> Iterator[float]:
    while (limit - height * factor) * (factor - 1) > 0:
        height *= factor
        yield height
    yield limit


def crowd_counts(detectors: Mapping[str, Detector], photo: Pixels) -> Iterator[dict[str, Any]]:
    """Detections at a low threshold, some of them false, and how many of the first model's each model has too."""
    first = None
    for name, detector in detectors.items():
        boxes = as_rows(detector.with_options(threshold=CROWD_THRESHOLD)(photo))[:, :4]
        first = boxes if first is None else first
        yield {
            "model": name,
            "detections": len(boxes),
            "shared_with_first": len(set(matches(boxes, first).tolist()) - {-1}),
            "threshold": detector.threshold,
            "faces": len(detector(photo)),
        }
