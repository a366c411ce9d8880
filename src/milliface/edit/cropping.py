"""Cutting faces out."""

import numpy as np
from PIL import Image

from milliface.arrays import Array, Pixels
from milliface.errors import UsageError
from milliface.faces import Faces
from milliface.media.pixels import Picture, as_rgb
from milliface.resize import resize

MARGIN = 0.2

TEMPLATE_SIZE = 112
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
"""Where ArcFace (Deng et al., 2019) and most recognisers since expect the landmarks, as pixel indices."""


def crop(picture: Picture, faces: Faces, *, margin: float = MARGIN) -> list[Pixels]:
    """Each box, widened on every side by `margin` times its size, as far as the picture goes."""
    if not 0 <= margin <= 10:
        raise UsageError(f"the margin is a share of the face's size, from 0 to 10, not {margin!r}")
    pixels, corners = as_rgb(picture), faces.boxes.reshape(-1, 2, 2)
    extra = margin * (corners[:, 1] - corners[:, 0])
    edges = np.column_stack([np.floor(corners[:, 0] - extra), np.ceil(corners[:, 1] + extra)]).clip(0).astype(int)
    return [pixels[top:bottom, left:right].copy() for left, top, right, bottom in edges]


def align(picture: Picture, faces: Faces, *, size: int = TEMPLATE_SIZE) -> list[Pixels]:
    """Each face turned, scaled and moved onto the five-point template. Black fills what the picture lacks."""
    pixels = as_rgb(picture)
    return [_aligned(pixels, landmarks, size) for landmarks in faces.landmarks]


def _aligned(pixels: Pixels, landmarks: Array, size: int) -> Pixels:
    """Points are complex numbers here, so a similarity is `turn * point + shift`."""
    found, wanted = landmarks @ [1, 1j], (TEMPLATE + 0.5) @ [1, 1j] * size / TEMPLATE_SIZE
    spread = found - found.mean()
    turn = 1 / (np.vdot(spread, wanted) / np.vdot(spread, spread)) if spread.any() else 1 + 0j
    shift = found.mean() - turn * wanted.mean()  # From the crop to the picture.
    corners = (turn * size * np.array([0, 1, 1j, 1 + 1j]) + shift).view(float).reshape(4, 2)
    (left, top), (right, bottom) = (corners.min(0) - 2).clip(0).astype(int), (corners.max(0) + 2).clip(0).astype(int)
    part = pixels[top:bottom, left:right]
    if not part.size:
        return np.zeros((size, size, 3), np.uint8)
    # Interpolation reads four pixels, so a large face is first averaged down to within 1.5 times the crop's scale.
    height, width = (max(round(side / max(abs(turn) / 1.5, 1)), 1) for side in part.shape[:2])
    matrix = np.array([[turn.real, -turn.imag, shift.real - left], [turn.imag, turn.real, shift.imag - top]])
    matrix *= [[width / part.shape[1]], [height / len(part)]]
    image = Image.fromarray(resize(part, height, width))
    return np.array(
        image.transform((size, size), Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BILINEAR)
    )
