"""Finding the photos in folders."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".tif", ".tiff"}
PHOTO_SUFFIXES |= {".bmp", ".gif", ".pgm", ".pnm", ".ppm"}


def photos_in(path: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[Path]:
    """The photos in a folder and its subfolders, sorted, passing over hidden ones. A file gives itself."""
    if not path.is_dir():
        yield path
        return
    for folder, subfolders, names in os.walk(path, onerror=on_error):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and Path(name).suffix.lower() in PHOTO_SUFFIXES:
                yield Path(folder, name)
