from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.peers import PEERS, decode_retinaface
from milliface import Detector, ModelError
from milliface.backends.base import CANDIDATE
from milliface.media.images import read_image
from milliface.models.checkpoints import import_model
from milliface.models.milli import Milli
from milliface.models.retinaface import STRIDES, RetinaFace
from tests.pictures import iou


@given(st.integers(0, 999))
def test_decoding_is_the_float_formula(seed):
    random, side = np.random.default_rng(seed), 64
    places = [(o, y, x) for o, s in enumerate(STRIDES) for y in range(side // s) for x in range(2 * side // s)]
    cells = np.zeros(len(places), CANDIDATE)
    cells["output"], cells["row"], cells["column"] = np.transpose(places)
    cells["values"] = random.integers(-1500, 1500, (len(cells), 16))
    values = cells["values"][None] / 256
    rows = decode_retinaface([values[..., 1:5], np.ones((1, len(cells), 2)), values[..., 5:15]], side, side, 0)
    expected = np.c_[np.c_[rows[:, :2], rows[:, :2] + rows[:, 2:4]].clip(0, side), rows[:, 4:14]] * 3
    visible = (expected[:, 2:4] - expected[:, :2]).min(1) > 0

    faces = RetinaFace.decode(cells, np.array(STRIDES), 0, (side, side), (3 * side, 3 * side), (0, 10**6))
    place = cells["output"] << 40 | cells["row"] << 20 | cells["column"]
    kept = np.isin(place, faces["rank"] & (1 << 44) - 1)
    assert (kept != visible).sum() <= 1  # A sliver may round away.
    np.testing.assert_allclose(faces["points"].reshape(-1, 14) / 16, expected[kept], atol=0.2)


@pytest.mark.parametrize("value", [-32768, 32767])
def test_the_most_extreme_sizes_do_not_overflow(value):
    cells = np.zeros(1, CANDIDATE)
    cells["output"], cells["column"], cells["values"][:, 3:5] = 2, 1, value
    (face,) = RetinaFace.decode(cells, np.array(STRIDES), 0, (99, 99), (99, 99), (0, 10**6))
    assert (face["points"][:2] / 16).tolist() == ([[0, 0], [99, 99]] if value > 0 else [[15, 15], [17, 17]])


def test_another_familys_graph_is_refused():
    with pytest.raises(ModelError, match="32 channels"):
        RetinaFace.check(replace(Milli.untrained(), family="retinaface"))


def test_a_crowd_is_what_the_authors_export_finds(data):
    crowd = read_image(data / "media/selfie.jpg")[500:980, 600:1240]
    rows = PEERS["RetinaFace-0.25"].open(data / "peers", "ONNX Runtime", 0.6)(crowd[..., ::-1].copy())
    faces = Detector(import_model(str(data / "weights/mobilenet0.25_Final.pth")), threshold=0.6)(crowd)
    assert len(faces) == len(rows) > 20
    for row in rows:
        overlaps = iou(faces.boxes, np.r_[row[:2], row[:2] + row[2:4]].clip(0, [640, 480] * 2))
        face = faces[int(overlaps.argmax())]
        assert overlaps.max() > 0.98 and abs(face.scores[0] - row[-1]) < 0.002
        np.testing.assert_allclose(face.landmarks.ravel(), row[4:14], atol=0.1)
