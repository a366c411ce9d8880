"""Whatever a caller passes as a picture, as pixels."""

import os
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.contiguous import contiguous
from milliface.errors import ImageError

if TYPE_CHECKING:
    from PIL.Image import Image

Picture: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | Image | Array"

MAX_PIXELS = 256_000_000
MAX_SIDE = 200_000


def as_pixels(picture: Picture, bgr: bool = False) -> tuple[Pixels, bool]:
    """The pixels as they are displayed, and whether they are in BGR order. Only an array's can be."""
    if not isinstance(picture, np.ndarray):
        from milliface.media.images import read_image

        return read_image(picture), False
    if picture.ndim == 2:
        picture = picture[..., None]
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] not in (1, 3, 4) or not picture.size:
        raise ImageError(
            f"got a {picture.dtype} array of shape {picture.shape}; pass uint8 from 0 to 255, shaped "
            "(height, width, 3) for RGB, (height, width, 4) for RGBA or (height, width) for grey"
        )
    check_size("the array", picture.shape[1], picture.shape[0])
    if picture.shape[2] == 3 and picture.strides[1:] == (3, -1):  # frame[..., ::-1] needs no copy.
        return picture[..., ::-1], not bgr
    return contiguous(picture), bgr


def as_rgb(picture: Picture) -> Pixels:
    pixels, bgr = as_pixels(picture)
    return contiguous(pixels[..., ::-1]) if bgr else pixels


def check_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise ImageError(
            f"{name}: {width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels "
            f"or {MAX_SIDE:,} pixels a side; shrink it or cut it up"
        )
