"""Writing photos. Only pixels are written: no EXIF, thumbnail, comment, colour profile or second image."""

import io
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from milliface.errors import ImageError
from milliface.files import written_whole
from milliface.media.frames import Frame
from milliface.media.images import register_heif

WRITERS: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {
    (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"): ("JPEG", {"quality": 95}),
    (".png", ".apng"): ("PNG", {"compress_level": 2}),
    (".webp",): ("WEBP", {"quality": 92, "method": 2}),
    (".avif",): ("AVIF", {"quality": 85, "speed": 9}),
    (".heic", ".heif"): ("HEIF", {"quality": 70, "enc_params": {"preset": "ultrafast"}}),
    (".tif", ".tiff"): ("TIFF", {"compression": "tiff_lzw"}),
    (".gif",): ("GIF", {}),
    (".bmp",): ("BMP", {}),
    (".ppm", ".pgm", ".pnm"): ("PPM", {}),
}
WRITER_OF_SUFFIX = {suffix: writer for suffixes, writer in WRITERS.items() for suffix in suffixes}


def with_suffix_among(path: Path, suffixes: Collection[str], otherwise: str) -> Path:
    """The suffix is added, not swapped, so that two names never become one."""
    return path if path.suffix.lower() in suffixes else path.with_name(path.name + otherwise)


def as_image(frame: Frame, profile: bytes | None = None) -> Image.Image:
    image = Image.fromarray(frame.pixels)
    if profile:
        image = _in_srgb(image, profile)
    if frame.alpha is not None:
        image.putalpha(Image.fromarray(np.ascontiguousarray(frame.alpha)))
    return image


def save_image(image: Image.Image, path: Path, **extra: Any) -> None:
    """In the format that the path's suffix names."""
    kind, options = WRITER_OF_SUFFIX[path.suffix.lower()]
    if kind == "HEIF":
        register_heif()
    if kind in ("JPEG", "PPM") and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    with written_whole(path) as draft:
        try:
            image.save(draft, kind, **options, **extra)
        except (RuntimeError, ValueError) as error:
            raise ImageError(f"{path}: cannot be written as {kind} ({error})") from error


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """A profile can name a device or its owner, so its colours are applied and it is left behind."""
    from PIL import ImageCms

    with suppress(OSError, ImageCms.PyCMSError):  # Viewers, too, ignore a profile that is damaged or not for RGB.
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" not in ImageCms.getProfileDescription(source):
            ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), inPlace=True)
            image.info.clear()
    return image
