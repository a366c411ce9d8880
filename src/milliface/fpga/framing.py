"""Pictures of any size as the gateware's frames, and a frame's faces back in the picture."""

import numpy as np

from milliface.arrays import Pixels
from milliface.faces import Faces
from milliface.resize import scaled


def framed(picture: Pixels, size: tuple[int, int]) -> tuple[Pixels, tuple[int, int]]:
    """Scaled to fit, and padded with black on the right and below. Also gives the size of the part that is picture."""
    copy = scaled(picture, min(size[0] / picture.shape[0], size[1] / picture.shape[1]))
    rows, columns = copy.shape[:2]
    return np.pad(copy, ((0, size[0] - rows), (0, size[1] - columns), (0, 0))), (rows, columns)


def in_picture(faces: Faces, seen: tuple[int, int], size: tuple[int, int]) -> Faces:
    """From the copy of size `seen` to the picture of `size`. Boxes are clipped to it, and dropped if outside it."""
    corner = np.array(size[::-1], np.float32)
    scale = corner / np.array(seen[::-1], np.float32)
    corners = (faces.boxes.reshape(-1, 2, 2) * scale).clip(0, corner)
    moved = Faces(corners.reshape(-1, 4), faces.scores, np.asarray(faces.landmarks * scale, np.float32))
    return moved[np.flatnonzero((corners[:, 1] > corners[:, 0]).all(1))]
