"""What a name stands for: a folder of files, a photo, a clip, a camera or a stream."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from milliface.media.animations import Animation, is_animation
from milliface.media.frames import Clip
from milliface.media.images import NotAnImageError, Photo, decode, opened
from milliface.media.saving import WRITER_OF_SUFFIX

PHOTO_SUFFIXES = frozenset(WRITER_OF_SUFFIX)
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".mxf", ".dv"}
VIDEO_SUFFIXES |= {".mpg", ".mpeg", ".mts", ".m2ts", ".h264", ".y4m"}
"""Not .ts, which in a folder is more often TypeScript."""

CAMERA = "camera:"


def is_device(source: str) -> bool:
    return source.startswith((CAMERA, "/dev/video", "/dev/v4l/"))


def is_stream(source: str) -> bool:
    return is_device(source) or bool(re.match(r"[a-z][a-z0-9+]+://", source))


def without_password(source: str) -> str:
    """A source's name as it may be shown: a camera's URL often holds its login."""
    return re.sub(r"^(\w+://)[^/]*@", r"\1", source)


def open_source(source: str, scale: float = 1, threads: int = 1) -> Photo | Clip:
    """Told apart by content, whatever the suffix. A JPEG may come out as small as `scale` times its size."""
    if not is_stream(source):
        try:
            with opened(source) as (image, name, file):
                return Animation(source, image) if is_animation(image) else decode(image, name, file, scale)
        except NotAnImageError:
            pass
    from milliface.media.video import Video

    return Video(source, threads)


def photos_in(
    path: Path, on_error: Callable[[OSError], None] | None = None, suffixes: Collection[str] = PHOTO_SUFFIXES
) -> Iterator[Path]:
    """The photos in a folder and its subfolders, sorted, passing over hidden ones. A file gives itself."""
    if not path.is_dir():
        yield path
        return
    for folder, subfolders, names in os.walk(path, onerror=on_error):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and Path(name).suffix.lower() in suffixes:
                yield Path(folder, name)
