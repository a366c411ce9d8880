"""Following faces through a video: ids that last, and boxes that hold still."""

import os
from collections.abc import Iterable, Iterator

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.detector import Detector
from milliface.errors import UsageError
from milliface.faces import Faces
from milliface.media.frames import Frame
from milliface.media.pixels import Picture, as_pixels, as_rgb
from milliface.media.sources import open_source
from milliface.resize import resize

PATIENCE = 20
"""Frames for which a face may go unseen and keep its id."""

REACH = 1.0
"""How far a face may be from where it was expected, in its own sizes. A doubling of size counts as 0.7."""

STEADINESS = 0.15
"""A box that seems to move by this share of its size, or more, is believed at once. Less is partly jitter."""

WINDOW = 96
WINDOW_FACES = 2.5
"""Between detections, each face is looked for in a square this many times its size, scaled to `WINDOW` pixels."""

TRACK = np.dtype([("id", "i8"), ("seen", "i8"), ("points", "f4", (7, 2)), ("velocity", "f4", 2)])


def track(
    source: "str | os.PathLike[str] | Iterable[Frame | Picture]", detector: Detector | None = None, *, every: int = 1
) -> Iterator[tuple[Frame, Faces]]:
    """Each frame of a video, an animation, a camera, a stream or a sequence of pictures, with its faces.

    `faces.tracks` holds an id for each. With `every`, whole frames are searched only that often; in between,
    the faces already known are followed.
    """
    tracker = Tracker(detector or Detector(), every=every)
    if isinstance(source, str | os.PathLike):
        opened = open_source(os.fspath(source), threads=tracker.detector.threads)
        source = [opened] if isinstance(opened, Frame) else opened
    for index, each in enumerate(source):
        frame = each if isinstance(each, Frame) else Frame(as_rgb(each), index)
        yield frame, tracker(frame.pixels)


class Tracker:
    """Call it with each frame of one video in turn, as you would a `Detector`."""

    def __init__(self, detector: Detector, *, every: int = 1) -> None:
        if every < 1 or every != int(every):
            raise UsageError(f"`every` must be a whole number of frames, at least 1, not {every!r}")
        self.detector = detector
        self.every: int = every
        self._tracks: Array = np.zeros(0, TRACK)
        self._frame = self._last_id = 0

    def __call__(self, image: Picture, *, bgr: bool = False) -> Faces:
        pixels, bgr = as_pixels(image, bgr)
        known = self._tracks = self._tracks[self._frame - self._tracks["seen"] <= PATIENCE + self.every]
        gap = (self._frame - known["seen"])[:, None]
        expected = known["points"] + (known["velocity"] * np.minimum(gap, PATIENCE // 2))[:, None]
        if self._frame % self.every == 0 or 2 * len(known) * WINDOW**2 > pixels[..., 0].size * self.detector.scale**2:
            faces = self.detector.find(pixels, bgr)
        else:
            faces = self._look_near(pixels, bgr, expected)
        ids, points = self._update(faces, expected)
        self._frame += 1
        boxes = points[:, :2].clip(0, pixels.shape[1::-1]).reshape(-1, 4).astype(np.float32)
        return Faces(boxes, faces.scores, points[:, 2:], ids)

    def _look_near(self, pixels: Pixels, bgr: bool, expected: Array) -> Faces:
        points, scores = np.zeros((0, 7, 2), np.float32), np.zeros(0, np.float32)
        for centre, size in zip(*_centres_and_sizes(expected), strict=True):
            reach = max(WINDOW_FACES * size, WINDOW) / 2
            left, top = np.rint(centre - reach).clip(0).astype(int)
            right, bottom = np.rint(centre + reach).clip(0).astype(int)
            window = pixels[top:bottom, left:right]
            if not window.size:
                continue
            height, width = (max(round(side * WINDOW / (2 * reach)), 1) for side in window.shape[:2])
            found = self.detector.find(resize(window, height, width), bgr, size=(len(window), window.shape[1]))
            near = _points(found) + np.array([left, top], np.float32)
            best = [face for face, _ in _pairs(near, np.array([[centre - size / 2, centre + size / 2]]))]
            if best and not _pairs(near[best], points, REACH / 3):  # Two windows may see one face.
                points, scores = np.concatenate([points, near[best]]), np.append(scores, found.scores[best])
        order = np.argsort(-scores, kind="stable")
        return Faces(points[order, :2].reshape(-1, 4), scores[order], points[order, 2:])

    def _update(self, faces: Faces, expected: Array) -> tuple[Array, Array]:
        """The id and the steadied points of each face."""
        seen = np.zeros(len(faces), TRACK)
        seen["points"], seen["seen"] = _points(faces), self._frame
        new, old = np.array(_pairs(seen["points"], expected), int).reshape(-1, 2).T
        before, surprise = self._tracks[old], seen["points"][new] - expected[old]
        belief = (
            np.abs(surprise[:, :2]).max((1, 2), initial=0) / _centres_and_sizes(expected[old])[1] / STEADINESS
        ) ** 2
        belief = belief.clip(0.25, 1)[:, None, None]
        seen["id"][new], seen["points"][new] = before["id"], expected[old] + belief * surprise
        speeding = (belief**2 / 2 * surprise[:, :2]).mean(1) / (self._frame - before["seen"])[:, None]
        seen["velocity"][new] = before["velocity"] + speeding
        fresh = np.flatnonzero(seen["id"] == 0)
        seen["id"][fresh] = self._last_id + 1 + np.arange(len(fresh))
        self._last_id += len(fresh)
        self._tracks = np.concatenate([seen, np.delete(self._tracks, old)])
        return seen["id"].copy(), seen["points"].copy()


def _points(faces: Faces) -> Array:
    return np.concatenate([faces.boxes.reshape(-1, 2, 2), faces.landmarks], axis=1)


def _centres_and_sizes(points: Array) -> tuple[Array, Array]:
    return (points[:, 0] + points[:, 1]) / 2, (points[:, 1] - points[:, 0]).max(1, initial=1)


def _pairs(faces: Array, expected: Array, reach: float = REACH) -> list[tuple[int, int]]:
    """(face, track), nearest first, each used once."""
    (centres, sizes), (places, spans) = _centres_and_sizes(faces), _centres_and_sizes(expected)
    order = np.argsort(centres[:, 0])  # In a crowd, each track is compared only with the faces in its own columns.
    first, last = np.searchsorted(centres[order, 0], places[:, 0] + [[-reach], [reach]] * spans)
    old = np.repeat(np.arange(len(places)), last - first)
    new = order[np.arange(len(old)) + (last - np.cumsum(last - first))[old]]
    distances = np.hypot(*(centres[new] - places[old]).T) / spans[old] + np.abs(np.log(sizes[new] / spans[old]))
    close = np.column_stack([new, old])[distances < reach]
    partners: dict[int, int] = {}
    taken = set()
    for face, known in close[np.argsort(distances[distances < reach], kind="stable")].tolist():
        if face not in partners and known not in taken:
            partners[face] = known
            taken.add(known)
    return list(partners.items())
