"""The frames that costs are measured on."""

from pathlib import Path
from typing import Literal

import numpy as np

from milliface.arrays import Pixels
from milliface.resize import scaled

SIZES = {"qvga": (320, 240), "vga": (640, 480), "fhd": (1920, 1080), "4k": (4096, 2160)}
"""Width and height."""

PHOTO = Path(__file__).with_name("astronaut.jpg")
"""NASA's portrait of Eileen Collins, which is in the public domain."""


def fitted(photo: Pixels, width: int, height: int) -> Pixels:
    """As large as fits, in its own shape."""
    return scaled(photo, min(height / photo.shape[0], width / photo.shape[1]))


def padded(photo: Pixels, width: int, height: int, mode: Literal["constant", "symmetric"] = "constant") -> Pixels:
    """To at least this size, on the right and below: with black, or with mirror images."""
    return np.pad(photo, ((0, max(height - photo.shape[0], 0)), (0, max(width - photo.shape[1], 0)), (0, 0)), mode)


def frame_of(photo: Pixels, width: int, height: int) -> Pixels:
    """The whole photo, and mirror images of it in the rest: a cascade would pass over plain black too quickly."""
    return padded(fitted(photo, width, height), width, height, "symmetric")
