"""Decoding photos, the way up that they are displayed."""

import io
import math
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from milliface.arrays import Array, Pixels
from milliface.errors import ImageError
from milliface.media.frames import Frame, upright
from milliface.media.pixels import Picture, as_rgb, check_size

Encoded: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
"""Pillow loads the first five at once, and all its other readers only if none of those fits."""

ORIENTATION_TAG = 0x0112


class NotAnImageError(ImageError):
    """It may still be a video."""


@dataclass(eq=False)
class Photo(Frame):
    size: tuple[int, int] = (0, 0)
    """The height and width as displayed. `pixels` is smaller if it was decoded at a reduced scale."""
    profile: bytes | None = None
    """ICC."""


def read_image(picture: Picture) -> Pixels:
    return read_photo(picture).pixels


def read_photo(picture: Picture, scale: float = 1) -> Photo:
    """From a path, encoded bytes or a PIL image. A JPEG may come out as small as `scale` times its size."""
    if isinstance(picture, Image.Image):
        name = os.fsdecode(getattr(picture, "filename", "")) or "the PIL image"
        with explained(name):
            return decode(picture, name)
    if not isinstance(picture, str | os.PathLike | bytes | bytearray | memoryview):
        raise ImageError(f"got a {type(picture).__name__}; pass a path, encoded bytes, a PIL image or a uint8 array")
    with opened(picture) as (image, name, file):
        return decode(image, name, file, scale)


@contextmanager
def opened(source: Encoded) -> Iterator[tuple[Image.Image, str, IO[bytes]]]:
    """The image with only its header read, its name, and its file. Errors in the block become `ImageError`s."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the bytes"
    with explained(name), _own_size_limit():
        with Path(source).open("rb") if isinstance(source, str | os.PathLike) else io.BytesIO(source) as file:
            try:
                image = Image.open(file, formats=FORMATS)
            except UnidentifiedImageError:
                register_heif()
                image = Image.open(file, formats=["HEIF"])
            yield image, name, file


def register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def decode(image: Image.Image, name: str, file: IO[bytes] | None = None, scale: float = 1) -> Photo:
    check_size(name, *image.size)
    stored = None
    if file and image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
        width, height = (math.ceil(side * max(scale, 1 / 8)) if scale <= 0.5 else 0 for side in image.size)
        with suppress(ValueError):  # Pillow, slower, also reads pipes, rare layouts and JPEGs with harmless faults.
            file.seek(0)
            stored = simplejpeg.decode_jpeg(file.read(), min_height=height, min_width=width)
    if stored is None:
        stored = _eight_bits(image, name)
    orientation = orientation_of(image)  # Only now: loading a TIFF turns it and drops the tag.
    shown, turned = upright(stored, orientation), orientation >= 5
    return Photo(
        as_rgb(shown),
        alpha=shown[..., 3] if shown.shape[2:] == (4,) else None,
        size=image.size if turned else (image.height, image.width),
        profile=image.info.get("icc_profile"),
    )


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. Viewers show a picture whose EXIF is damaged as it is stored."""
    with suppress(SyntaxError, struct.error):
        if (orientation := image.getexif().get(ORIENTATION_TAG)) in range(1, 9):
            return int(orientation or 1)
    return 1


def _eight_bits(image: Image.Image, name: str) -> Array:
    if image.mode == "F":
        raise ImageError(f"{name}: its pixels are floating point; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):
        return np.asarray(np.asarray(image).clip(0, 65535) >> 8, np.uint8)
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise NotAnImageError(f"{name}: not an image, or not one of {', '.join(FORMATS)}, HEIC") from error
    except Exception as error:  # Pillow's readers raise errors of many types on damaged files.
        cause = getattr(error, "strerror", None) or f"the image is damaged ({str(error).strip()})"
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
