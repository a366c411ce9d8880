"""The result of a detection."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Faces:
    """The faces in one picture, best first, in pixels of the picture as it is displayed.

    Any index, whether a number, a slice, a list or a mask, gives `Faces` again.
    """

    boxes: NDArray[np.float32]
    """(n, 4): x1, y1, x2, y2, inside the picture."""
    scores: NDArray[np.float32]
    """(n,), from 0 to 1."""
    landmarks: NDArray[np.float32]
    """(n, 5, 2): x, y of the eyes, the nose and the mouth's corners, left in the picture first.
    Those of a face that the edge cuts off may lie outside the picture."""
    tracks: NDArray[np.int64] | None = None
    """(n,): in a video, an id from 1 up that stays with each face."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[np.integer | np.bool_]) -> Faces:
        rows = [index] if isinstance(index, int | np.integer) else index
        tracks = None if self.tracks is None else self.tracks[rows]
        return Faces(self.boxes[rows], self.scores[rows], self.landmarks[rows], tracks)

    def __iter__(self) -> Iterator[Faces]:
        return (self[row] for row in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Faces):
            return NotImplemented
        return all(np.array_equal(value, vars(other)[name]) for name, value in vars(self).items())
