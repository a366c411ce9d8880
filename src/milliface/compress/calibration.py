"""Choosing what to calibrate on: crops around the faces that the float model finds, at every size."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.detector import Detector
from milliface.errors import DataError, ImageError
from milliface.graph.model_file import Model
from milliface.media.images import read_image
from milliface.progress import progress
from milliface.resize import scaled

CROP = 256
SEARCH_SIDE = 640
FACE_SIZES = (8, 320)
MOST_ENLARGEMENT = 1.5


def calibration_crops(
    model: Model, photos: Sequence[Path], count: int, on_error: Callable[[ImageError], None], seed: int = 0
) -> list[Pixels]:
    """`count` crops: one each from that many photos, or several from each if there are fewer."""
    random, detector = np.random.default_rng(seed), Detector(model, backend="reference")
    chosen, crops, any_faces = random.permutation(len(photos))[:count], [], False
    for turn, index in enumerate(progress(chosen, "photos")):
        try:
            photo = read_image(photos[index])
        except ImageError as error:
            on_error(error)
            continue
        searched = scaled(photo, min(SEARCH_SIDE / max(photo.shape), 1))
        boxes = detector.find(searched, size=(photo.shape[0], photo.shape[1])).boxes
        any_faces |= len(boxes) > 0
        crops += [_crop(photo, boxes, random) for _ in range(turn, count, len(chosen))]
    if not any_faces:
        raise DataError("no faces in the calibration photos; give photos like those that the model will see")
    return crops


def _crop(photo: Pixels, boxes: Array, random: np.random.Generator) -> Pixels:
    """Where the photo ends, black fills the right and the bottom, as it does in a detection."""
    size = np.array(photo.shape[1::-1])
    corners = random.choice(boxes).reshape(2, 2) if len(boxes) else np.array([0 * size, size])
    wanted = np.exp(random.uniform(*np.log(FACE_SIZES)))
    scale = np.clip(wanted / np.ptp(corners, axis=0).max(), CROP / size.max(), None)
    scale = min(scale, MOST_ENLARGEMENT)
    side = round(CROP / scale)
    corner = corners.mean(0) - side * random.uniform(0.3, 0.7, 2)
    left, top = np.minimum(corner, size - side * 7 // 8).clip(0).astype(int)
    part = scaled(photo[top : top + side, left : left + side], scale)[:CROP, :CROP]
    return np.pad(part, ((0, CROP - part.shape[0]), (0, CROP - part.shape[1]), (0, 0)))
