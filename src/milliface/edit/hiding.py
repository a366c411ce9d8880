"""Hiding heads so that they cannot be brought back."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.detector import Detector
from milliface.errors import UsageError
from milliface.faces import Faces
from milliface.media.frames import Frame, Plane
from milliface.media.pixels import Picture, as_rgb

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
    sure, boxes = faces.boxes[faces.scores >= SURE], faces.boxes[:, None]
    shared = (np.minimum(boxes[..., 2:], sure[:, 2:]) - np.maximum(boxes[..., :2], sure[:, :2])).clip(0).prod(-1)
    own, theirs = ((each[..., 2:] - each[..., :2]).prod(-1) for each in (boxes, sure))
    return faces[(faces.scores >= DOUBTFUL) | ~((2 * shared > theirs) & (own > BODY_AREA * theirs)).any(1)]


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
        for cover in covers:
            _hide_in(plane, cover.reshape(2, 2) * plane.values.shape[1::-1] / size, method)


def _hide_in(plane: Plane, corners: Array, method: str) -> None:
    (left, top), (right, bottom) = np.floor(corners[0]).clip(0).astype(int), np.ceil(corners[1]).clip(0).astype(int)
    patch = np.atleast_3d(plane.values[top:bottom, left:right])
    if method == "fill" or not patch.size:
        patch[:] = plane.blank
        return
    means, spreads = patch.astype(np.float32), []
    for axis, whole in enumerate((corners[1] - corners[0])[::-1]):
        length = patch.shape[axis]
        cells = int(np.clip(round(CELLS * length / whole), 1, max(length // 3, 1)))  # Fewer where the edge cuts it.
        place = (np.arange(length) + 0.5) * cells / length
        members = (place.astype(int)[:, None] == np.arange(cells)).astype(np.float32)
        means = np.moveaxis(np.tensordot(members / members.sum(0), means, (0, axis)), 0, axis)
        nearness = np.exp(-2 * (place[:, None] - np.arange(cells) - 0.5) ** 2, dtype=np.float32)
        spreads.append(members if method == "mosaic" else nearness / nearness.sum(1, keepdims=True))
    patch[:] = np.rint(spreads[0] @ means.transpose(2, 0, 1) @ spreads[1].T).transpose(1, 2, 0)


def with_covers(tracked: Iterable[tuple[Frame, Faces]], hold: int = HOLD) -> Iterator[tuple[Frame, Array]]:
    """Each frame, `hold` frames late, with covers for the faces seen in it or within `hold` frames of it."""
    waiting: deque[Frame] = deque()
    sightings: deque[dict[int, Array]] = deque([{}] * hold, maxlen=2 * hold + 1)
    for each in chain(tracked, [None] * hold):
        if each is None:
            sightings.append({})
        else:
            frame, faces = each
            assert faces.tracks is not None
            waiting.append(frame)
            sightings.append(dict(zip(faces.tracks.tolist(), heads(faces), strict=True)))
        if len(sightings) == sightings.maxlen:
            now = sightings[hold]
            unseen = sorted(set().union(*sightings) - now.keys())
            guesses = [_guess([(at - hold, s[id_]) for at, s in enumerate(sightings) if id_ in s]) for id_ in unseen]
            yield waiting.popleft(), np.reshape([*now.values(), *guesses], (-1, 4))


def _guess(sightings: Sequence[tuple[int, Array]]) -> Array:
    """A cover for wherever a head may be now, given where it is so many frames away."""
    before, after = [s for s in sightings if s[0] < 0], [s for s in sightings if s[0] > 0]
    places = [cover for _, cover in before[-1:] + after[:1]]
    gap, nearest = min(sightings, key=lambda sighting: abs(sighting[0]))
    if len(places) == 1 and len(sightings) > 1:  # It may have kept moving.
        (first_at, first), (last_at, last) = sightings[0], sightings[-1]
        places.append(nearest - gap * np.tile((last - first).reshape(2, 2).mean(0) / (last_at - first_at), 2))
    margin = DRIFT * abs(gap) * (nearest[2] - nearest[0]) / 2
    return np.concatenate([np.min(places, 0)[:2] - margin, np.max(places, 0)[2:] + margin])
