"""Decoding photos, the way up that they are displayed."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from milliface.arrays import Array, Pixels
from milliface.errors import ImageError
from milliface.media.pixels import Picture, as_pixels, check_size

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
"""Pillow loads the first five at once, and all its other readers only if none of those fits."""

ORIENTATION_TAG = 0x0112


def read_image(picture: Picture) -> Pixels:
    """RGB from a path, encoded bytes or a PIL image. Transparency is ignored."""
    if isinstance(picture, Image.Image):
        name = os.fsdecode(getattr(picture, "filename", "")) or "the PIL image"
        with _explained(name):
            return _decode(picture, name)
    if isinstance(picture, str | os.PathLike):
        name = os.fspath(picture)
    elif isinstance(picture, bytes | bytearray | memoryview):
        name = "the bytes"
    else:
        raise ImageError(f"got a {type(picture).__name__}; pass a path, encoded bytes, a PIL image or a uint8 array")
    with (
        _explained(name),
        _opened(picture) as file,
        _own_size_limit(),
        Image.open(file, formats=FORMATS) as image,
    ):
        return _decode(image, name, file)


def _opened(picture: str | os.PathLike[str] | bytes | bytearray | memoryview) -> IO[bytes]:
    return Path(picture).open("rb") if isinstance(picture, str | os.PathLike) else io.BytesIO(picture)


def _decode(image: Image.Image, name: str, file: IO[bytes] | None = None) -> Pixels:
    check_size(name, *image.size)
    pixels = None
    if file and image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
        file.seek(0)
        with suppress(ValueError):  # Pillow, slower, also reads JPEGs with harmless faults and rare layouts.
            pixels = simplejpeg.decode_jpeg(file.read())
    if pixels is None:
        pixels = _eight_bits(image, name)
    # Asked only now, because loading a TIFF turns it and drops the tag.
    return as_pixels(_upright(pixels, image.getexif().get(ORIENTATION_TAG)))[0]


def _eight_bits(image: Image.Image, name: str) -> Array:
    if image.mode == "F":
        raise ImageError(f"{name}: its pixels are floating point; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):
        return np.asarray(np.asarray(image).clip(0, 65535) >> 8, np.uint8)
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image)


def _upright(pixels: Array, orientation: object) -> Array:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError(f"{name}: not an image, or not one of {', '.join(FORMATS)}") from error
    except Exception as error:  # Pillow's readers raise errors of many types on damaged files.
        cause = getattr(error, "strerror", None) or f"the image is damaged ({error})"
        raise ImageError(f"{name}: {cause}") from error


_limit_lock, _saved_limits = threading.Lock(), list[int | None]()


@contextmanager
def _own_size_limit() -> Iterator[None]:
    """Lift Pillow's limit, which is lower than ours and global, while any thread is in here."""
    with _limit_lock:
        _saved_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _limit_lock:
            Image.MAX_IMAGE_PIXELS = _saved_limits.pop()
