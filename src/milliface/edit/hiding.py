"""Hiding heads so that they cannot be brought back."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.detector import Detector
from milliface.errors import UsageError
from milliface.faces import Faces
from milliface.media.frames import Frame
from milliface.media.pixels import Picture, as_rgb
from milliface.overlap import areas, shared_areas

Cover = list[float]
"""x1, y1, x2, y2. In a crowd there are too many for each to be an array."""

METHODS = ("fill", "mosaic", "blur")

THRESHOLD = 0.25
"""Lower than for detection: a missed face does harm, and a false alarm only spoils a patch."""

DOUBTFUL, SURE = 0.35, 0.6
BODY_AREA = 6

HEAD = 0.85
"""From the middle of a head to the edge of its cover, in lengths of the face's longer side."""

CELLS = 4
"""A mosaic keeps this many means along each side of a cover, two or three of them on the face. A blur is those
same means, interpolated: it holds nothing more for deblurring to find."""

HOLD = 10
"""Frames before and after a sighting in which its place stays covered."""

DRIFT = 0.04
"""Unseen, a cover grows by this share of its size for every frame."""


def anonymize(picture: Picture, faces: Faces | None = None, *, method: str = "fill") -> Pixels:
    """A copy, as RGB, with every head hidden. Without `faces`, it searches as `milliface anonymize` does."""
    frame = Frame(as_rgb(picture))
    hide(frame, heads(without_bodies(_detector()(frame.pixels)) if faces is None else faces), method)
    return frame.pixels


@cache
def _detector() -> Detector:
    return Detector(threshold=THRESHOLD, turned=True)


def without_bodies(faces: Faces) -> Faces:
    """A doubtful box that lies over a sure face, and is several times its size, is that person's body.

    Its cover would be no patch, but most of a portrait.
    """
    sure, doubtful = faces.boxes[faces.scores >= SURE], faces.scores < DOUBTFUL
    boxes, theirs, bodies = faces.boxes[doubtful], areas(sure), doubtful.copy()
    bodies[doubtful] = ((2 * shared_areas(boxes, sure) > theirs) & (areas(boxes)[:, None] > BODY_AREA * theirs)).any(1)
    return faces[~bodies]


def heads(faces: Faces) -> Array:
    """(n, 4) squares that hold hair, ears and chin, whichever way up each face is."""
    corners, points = faces.boxes.reshape(-1, 2, 2), faces.landmarks
    half = HEAD * (corners[:, 1] - corners[:, 0]).max(1, initial=0)[:, None]
    upward = points[:, :2].mean(1) - points[:, 3:].mean(1)
    centres = corners.mean(1) + (0.4 * upward).clip(-half / 5, half / 5)
    return np.concatenate([centres - half, centres + half], axis=1)


def hide(frame: Frame, covers: Array, method: str) -> None:
    if method not in METHODS:
        raise UsageError(f"there is no method {method!r}; choose from {', '.join(METHODS)}")
    size = np.array(frame.pixels.shape[1::-1])
    for plane in frame.planes():
        corners, values = covers.reshape(-1, 2, 2) * plane.values.shape[1::-1] / size, np.atleast_3d(plane.values)
        edges = np.hstack([np.floor(corners[:, 0]), np.ceil(corners[:, 1])]).clip(0).astype(int)
        for (left, top, right, bottom), whole in zip(
            edges.tolist(), np.diff(corners, axis=1)[:, 0].tolist(), strict=True
        ):
            patch = values[top:bottom, left:right]
            patch[:] = plane.blank if method == "fill" or not patch.size else _coarse(patch, whole, method)


def _coarse(patch: Array, whole: list[float], method: str) -> Array:
    """`whole` is the cover's width and height. Where the picture's edge cuts it, it gets fewer cells."""
    (down, spread_down), (across, spread_across) = (
        _cells(length, min(max(round(CELLS * length / side), 1), max(length // 3, 1)), method)
        for length, side in zip(patch.shape[:2], whole[::-1], strict=True)
    )
    rows = (down @ patch.reshape(len(patch), -1)).reshape(len(down), *patch.shape[1:])
    means = rows.transpose(2, 0, 1) @ across.T
    return np.asarray(np.rint(spread_down @ means @ spread_across.T).transpose(1, 2, 0))


@lru_cache(maxsize=1024)
def _cells(length: int, cells: int, method: str) -> tuple[Array, Array]:
    """The matrices that take a side's pixels to the means of its cells, and those means back to pixels."""
    place = (np.arange(length) + 0.5) * cells / length
    members = (place.astype(int)[:, None] == np.arange(cells)).astype(np.float32)
    nearness = np.exp(-2 * (place[:, None] - np.arange(cells) - 0.5) ** 2, dtype=np.float32)
    return (members / members.sum(0)).T, members if method == "mosaic" else nearness / nearness.sum(1, keepdims=True)


def with_covers(tracked: Iterable[tuple[Frame, Faces]], hold: int = HOLD) -> Iterator[tuple[Frame, Array]]:
    """Each frame, `hold` frames late, with covers for the faces seen in it or within `hold` frames of it."""
    waiting: deque[Frame] = deque()
    sightings: deque[dict[int, Cover]] = deque([{}] * hold, maxlen=2 * hold + 1)
    for each in chain(tracked, [None] * hold):
        if each is None:
            sightings.append({})
        else:
            frame, faces = each
            assert faces.tracks is not None
            waiting.append(frame)
            sightings.append(dict(zip(faces.tracks.tolist(), heads(faces).tolist(), strict=True)))
        if len(sightings) == sightings.maxlen:
            now = sightings[hold]
            unseen = sorted(set().union(*sightings) - now.keys())
            guesses = [_guess([(at - hold, s[id_]) for at, s in enumerate(sightings) if id_ in s]) for id_ in unseen]
            yield waiting.popleft(), np.reshape([*now.values(), *guesses], (-1, 4))


def _guess(sightings: Sequence[tuple[int, Cover]]) -> Cover:
    """A cover for wherever a head may be now, given where it is so many frames away."""
    before, after = [s for s in sightings if s[0] < 0], [s for s in sightings if s[0] > 0]
    places = [cover for _, cover in before[-1:] + after[:1]]
    gap, nearest = min(sightings, key=lambda sighting: abs(sighting[0]))
    if len(places) == 1 and len(sightings) > 1:  # It may have kept moving.
        (first_at, first), (last_at, last) = sightings[0], sightings[-1]
        speed = [(last[i] + last[i + 2] - first[i] - first[i + 2]) / 2 / (last_at - first_at) for i in (0, 1)]
        places.append([edge - gap * step for edge, step in zip(nearest, 2 * speed, strict=True)])
    margin = DRIFT * abs(gap) * (nearest[2] - nearest[0]) / 2
    lefts, tops, rights, bottoms = zip(*places, strict=True)
    return [min(lefts) - margin, min(tops) - margin, max(rights) + margin, max(bottoms) + margin]
