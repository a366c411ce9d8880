"""One picture of a photo, an animation or a video, in a form that can be edited and written again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from milliface.arrays import Array, Pixels

GREY = 128


class Plane(NamedTuple):
    """Some of a picture's channels, upright, at any resolution. Writing to `values` changes the picture."""

    values: Array
    blank: int
    """The value that shows nothing: mid-grey, or opaque."""


@dataclass(eq=False)
class Frame:
    pixels: Pixels
    """RGB, the way up that it is displayed."""
    index: int = 0
    time: float = 0
    """Seconds, by the file's own timestamps."""
    alpha: Array | None = None

    def planes(self) -> list[Plane]:
        """Everything that will be written."""
        self.pixels = self.pixels.copy()
        if self.alpha is None:
            return [Plane(self.pixels, GREY)]
        self.alpha = self.alpha.copy()
        return [Plane(self.pixels, GREY), Plane(self.alpha, 255)]

    def paint(self, pixels: Pixels) -> None:
        """Write these in its place."""
        self.pixels = pixels


class Clip(ABC):
    """A video, an animation or a stream. It can be read once."""

    length: int | None = None
    """The number of frames, if the file tells."""

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    @abstractmethod
    def copy_name(self, path: Path) -> Path:
        """`path`, with a suffix added if a copy cannot be written under the one that it has."""

    @abstractmethod
    def writer(self, path: Path) -> AbstractContextManager[Callable[[Frame], None]]:
        """Takes this clip's frames in order. The file appears when the block ends, and has no metadata."""


def upright(stored: Array, orientation: object) -> Array:
    """A view of a picture the way up that its EXIF orientation, 1 to 8, says to display it."""
    if orientation in (5, 6, 7, 8):
        stored = stored.swapaxes(0, 1)
    return stored[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
