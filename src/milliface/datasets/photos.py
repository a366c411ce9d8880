"""Finding the photo that a label file means, and putting its labels in the pixels that are displayed."""

import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np

from milliface.arrays import Array
from milliface.datasets.records import BOX, Entry
from milliface.errors import DataError
from milliface.media.images import opened, orientation_of

SHAPE_TOLERANCE = 0.02


def _parts(name: str | Path) -> list[str]:
    """As Windows and macOS compare names, and whatever spaces were typed."""
    return " ".join(normalize("NFC", os.fspath(name)).casefold().split()).replace("\\", "/").split("/")


class PhotoIndex:
    def __init__(self, photos: Iterable[Path]) -> None:
        self._named: defaultdict[str, list[Path]] = defaultdict(list)
        for path in photos:
            for name in (path.name, f"{path.stem}.*"):
                self._named[_parts(name)[-1]].append(path)

    def __contains__(self, name: str) -> bool:
        return _parts(name)[-1] in self._named

    def find(self, entry: Entry) -> Path | None:
        """Label files hold paths from other machines, so a photo is found by the end of its path."""
        beside = Path(os.path.normpath(entry.source.parent / entry.names[0]))
        leads_out = entry.names[0].startswith("../") and beside.is_file()
        for name in () if leads_out else (*entry.names, unquote(entry.names[-1])):
            wanted = _parts(name)
            ranked = sorted((_likeness(path, wanted, entry.source), path) for path in self._named.get(wanted[-1], ()))
            if len(ranked) > 1 and ranked[-1][0] == ranked[-2][0]:
                raise DataError(f"{entry.source}: {name} could be {ranked[-2][1]} or {ranked[-1][1]}; rename one")
            if ranked:
                return ranked[-1][1]
        return beside if beside.is_file() else None


def _likeness(photo: Path, wanted: list[str], source: Path) -> tuple[int, ...]:
    """How much of the end of its path is as written, and then how near it lies to the label file."""
    folders, near = _parts(photo.parent), _parts(source.parent)
    as_written = _in_common(folders[::-1], wanted[-2::-1])
    mentioned = sum(folder in near or folder in source.stem.casefold() for folder in folders)
    return as_written, _in_common(folders, near), mentioned, -len(folders)


def _in_common(a: list[str], b: list[str]) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, a, b)))


def measure(photo: Path) -> tuple[tuple[int, int], int]:
    """The width and height as displayed, and the EXIF orientation, from the header alone."""
    with opened(photo) as (image, _, _):
        if image.format == "TIFF":
            image.load()  # Pillow turns a TIFF as it loads it.
        orientation = orientation_of(image) if image.format != "PNG" or "exif" in image.info else 1
        return (image.height, image.width) if orientation >= 5 else image.size, orientation


def as_displayed(faces: Array, stated: tuple[float, float] | None, size: tuple[int, int], orientation: int) -> Array:
    """Follows a photo that was resized after it was labelled, or labelled by a tool that ignores EXIF.

    Raises `ValueError` if the labels are for a picture of another shape.
    """
    points = faces[:, :14].reshape(-1, 7, 2) / (stated or size)
    if stated and stated != (1, 1) and not _same_shape(stated, size):
        if orientation < 5 or not _same_shape(stated[::-1], size):
            raise ValueError
        points = np.where([orientation in (6, 7), orientation in (7, 8)], 1 - points[..., ::-1], points[..., ::-1])
        points[:, :2].sort(axis=1)
    return np.column_stack([(points * size).reshape(-1, 14), faces[:, 14:]]).astype(np.float32)


def _same_shape(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    return abs(a[0] * b[1] - a[1] * b[0]) <= SHAPE_TOLERANCE * a[0] * b[1]


def is_usable(faces: Array, size: tuple[int, int]) -> Array:
    """Which boxes have at least a pixel each way inside the photo."""
    inside = faces[:, BOX].reshape(-1, 2, 2).clip(0, size)
    return np.asarray((inside[:, 1] - inside[:, 0] >= 0.999).all(1) & np.isfinite(faces[:, BOX]).all(1))
