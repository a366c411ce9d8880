"""Cutting faces out."""

import numpy as np

from milliface.arrays import Pixels
from milliface.edit.warping import warp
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
    # Points are complex numbers here, so a similarity from the crop to the picture is `turn * point + shift`.
    pixels, found = as_rgb(picture), faces.landmarks @ [1, 1j]
    wanted, spread = (TEMPLATE + 0.5) @ [1, 1j] * size / TEMPLATE_SIZE, found - found.mean(1, keepdims=True)
    fits = spread.conj() @ wanted
    turns = np.divide((np.abs(spread) ** 2).sum(1), fits, out=np.ones_like(fits), where=fits != 0)
    shifts = found.mean(1) - turns * wanted.mean()
    return [_aligned(pixels, *each, size) for each in zip(turns.tolist(), shifts.tolist(), strict=True)]


def _aligned(pixels: Pixels, turn: complex, shift: complex, size: int) -> Pixels:
    corners = [turn * size * corner + shift for corner in (0, 1, 1j, 1 + 1j)]
    xs, ys = [corner.real for corner in corners], [corner.imag for corner in corners]
    left, top, right, bottom = (max(int(edge), 0) for edge in (min(xs) - 2, min(ys) - 2, max(xs) + 2, max(ys) + 2))
    part = pixels[top:bottom, left:right]
    if not part.size:
        return np.zeros((size, size, 3), np.uint8)
    # Interpolation reads four pixels, so a large face is first averaged down to within 1.5 times the crop's scale.
    height, width = (max(round(side / max(abs(turn) / 1.5, 1)), 1) for side in part.shape[:2])
    grid = shift - complex(left, top), turn, turn * 1j
    shrunk = [complex(point.real * width / part.shape[1], point.imag * height / len(part)) for point in grid]
    return warp(resize(part, height, width), size, *shrunk)
