"""What label files say, and the photos with faces that come of it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from milliface.arrays import Array
from milliface.errors import DataError

BOX, LANDMARKS, CONFIDENCE = slice(0, 4), slice(4, 14), 14
"""The columns of a face: x1, y1, x2, y2; five points, NaN where unknown; and how sure the label is.
A confidence of 0 marks a region to ignore, in which finding a face is neither right nor wrong."""

COLUMNS = 15
MIRRORED = [1, 0, 2, 4, 3]
"""The order in which a mirror shows the landmarks."""

Point = Sequence[float] | None


@dataclass
class Entry:
    """One photo, as a label file describes it."""

    source: Path
    names: tuple[str, ...]
    """What the photo may be called, likeliest first. A name that ends in `.*` stands for any suffix."""
    size: tuple[float, float] | None = None
    """The width and height that the coordinates refer to, if the file says. (1, 1) means fractions."""
    faces: list[list[float]] = field(default_factory=list)
    classes: list[str | None] = field(default_factory=list)

    def add(
        self, corners: Iterable[float], points: Sequence[Point] = (), confidence: float = 1, kind: str | None = None
    ) -> None:
        landmarks = [value for point in points or [None] * 5 for value in point or (math.nan, math.nan)]
        self.faces.append([*corners, *landmarks, confidence])
        self.classes.append(kind)


@dataclass(frozen=True, eq=False)
class Sample:
    """A photo and its faces, in pixels of the photo as it is displayed."""

    path: Path
    size: tuple[int, int]
    """Width and height."""
    faces: Array | None
    """(n, 15) float32, or None if nobody has labelled the photo."""
    classes: tuple[str | None, ...] = ()
    """Each face's class, if it came from a label file."""

    @property
    def labels(self) -> Array:
        return np.zeros((0, COLUMNS), np.float32) if self.faces is None else self.faces


def mirrored(faces: Array, width: float, scale: tuple[float, float] = (1, 1)) -> Array:
    """The faces, scaled, as a mirror shows them in a picture that is then `width` across."""
    points = faces[:, :14].reshape(-1, 7, 2) * [-scale[0], scale[1]] + [width, 0]
    box, landmarks = np.sort(points[:, :2], axis=1), points[:, 2:][:, MIRRORED]
    return np.column_stack([box.reshape(-1, 4), landmarks.reshape(-1, 10), faces[:, CONFIDENCE]]).astype(faces.dtype)


def corners(x: float, y: float, width: float, height: float) -> tuple[float, float, float, float]:
    return x, y, x + width, y + height


def in_fives(values: Sequence[float]) -> list[Sequence[float]]:
    """Each landmark's numbers: x, y and, if there are fifteen in all, a flag."""
    step = len(values) // 5
    return [values[at : at + step] for at in range(0, len(values), step)] if values else []


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


def numbers(line: str) -> list[float]:
    """Empty if anything on the line is not a number."""
    try:
        return [float(word) for word in line.split()]
    except ValueError:
        return []


def malformed(path: Path, number: int, line: str, expected: str) -> DataError:
    return DataError(f"{path}: line {number} is {line[:60]!r}; expected {expected}")
