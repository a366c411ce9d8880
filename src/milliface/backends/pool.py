"""Networks that are compiled for one size of image, kept for the next image of that size."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

Compiled = TypeVar("Compiled")

MOST_KEPT = 64
PIXELS_KEPT = 1 << 24
"""Their memory grows with the image. The latest is always kept, and older ones up to this many pixels in all."""


class Pool(Generic[Compiled]):
    """Each is lent to one thread at a time."""

    def __init__(self, make: Callable[[tuple[int, int], int], Compiled]) -> None:
        """`make` takes a height and width, and a number of threads."""
        self._make, self._lock = make, threading.Lock()
        self._idle: dict[int, list[tuple[tuple[int, int], int, Compiled]]] = {}
        """By process, oldest first. A parent's have lost their threads, so a child can neither use nor free them."""

    @contextmanager
    def borrowed(self, size: tuple[int, int], threads: int) -> Iterator[Compiled]:
        with self._lock:
            idle = self._idle.setdefault(os.getpid(), [])
            place = next((index for index, kept in enumerate(idle) if kept[:2] == (size, threads)), None)
            entry = None if place is None else idle.pop(place)
        entry = entry or (size, threads, self._make(size, threads))
        yield entry[2]
        with self._lock:
            while len(idle) >= MOST_KEPT or sum(height * width for (height, width), *_ in idle) > PIXELS_KEPT:
                del idle[0]
            idle.append(entry)
