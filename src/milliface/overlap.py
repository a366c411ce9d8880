"""How much boxes overlap. Each is a row that begins with x1, y1, x2, y2."""

import numpy as np

from milliface.arrays import Array


def areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


def shared_areas(a: Array, b: Array) -> Array:
    """(len(a), len(b))."""
    width, height = (np.minimum(a[:, None, i + 2], b[:, i + 2]) - np.maximum(a[:, None, i], b[:, i]) for i in (0, 1))
    return np.asarray(width.clip(0) * height.clip(0))


def ious(a: Array, b: Array) -> Array:
    """(len(a), len(b)): intersection over union."""
    shared = shared_areas(a, b)
    return np.asarray(shared / np.maximum(areas(a)[:, None] + areas(b) - shared, 1e-9))
