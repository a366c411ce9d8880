import numpy as np
import pytest

from milliface import Tracker, track
from tests.clips import panning
from tests.pictures import iou


@pytest.mark.parametrize("every", [1, 5])
def test_two_moving_faces_keep_their_ids(detector, astronaut, every):
    frames, boxes = panning(astronaut, 30, step=5)
    both = [np.vstack([frame, other]) for frame, other in zip(frames, frames[::-1], strict=True)]
    ids = set()
    for (_, faces), upper, lower in zip(track(both, detector, every=every), boxes, boxes[::-1], strict=True):
        top, bottom = faces[np.argsort(faces.boxes[:, 1])]
        assert iou(top.boxes[0], upper) > 0.7 and iou(bottom.boxes[0], lower + np.array([0, 240] * 2)) > 0.7
        ids.add((top.tracks[0], bottom.tracks[0]))
    assert ids in ({(1, 2)}, {(2, 1)})


def test_between_detections_only_small_windows_are_searched(detector, astronaut, monkeypatch):
    watched, widths = detector.with_options(), []
    monkeypatch.setattr(
        watched, "find", lambda pixels, *a, **k: widths.append(pixels.shape[1]) or detector.find(pixels, *a, **k)
    )
    assert [len(faces) for _, faces in track([astronaut] * 6, watched, every=3)] == [1] * 6
    assert widths == [512, 96, 96] * 2


def test_boxes_are_steadier_than_detections(detector, astronaut):
    random = np.random.default_rng(0)
    frames = [
        (astronaut[:240, 80:400] + random.normal(0, 8, (240, 320, 3))).clip(0, 255).astype("u1") for _ in range(40)
    ]
    raw, steady = ([faces.boxes[0] for faces in map(call, frames)] for call in (detector, Tracker(detector)))
    assert np.abs(np.diff(steady, axis=0)).mean() < 0.4 * np.abs(np.diff(raw, axis=0)).mean()


def test_an_id_outlasts_a_short_gap_but_not_a_long_one(detector, astronaut):
    face, blank = astronaut[:240, 80:400], np.zeros((240, 320, 3), np.uint8)
    frames = [face] + [blank] * 8 + [face] + [blank] * 40 + [face]
    assert [id_ for _, faces in track(frames, detector) for id_ in faces.tracks] == [1, 1, 2]
