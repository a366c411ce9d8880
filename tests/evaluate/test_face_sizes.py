import json

import numpy as np
import pytest
from PIL import Image

from milliface import Faces
from milliface.evaluate.face_sizes import GROW, SHRINK, face_range
from tests.pictures import ASTRONAUT


def square_finder(least, most):
    """Finds a white square whose height is within limits."""

    def detect(pixels):
        rows, columns = (np.flatnonzero(pixels[..., 0].max(axis) > 127) for axis in (1, 0))
        boxes = [[columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]] if least <= len(rows) <= most else []
        return Faces(np.reshape(boxes, (-1, 4)), np.ones(len(boxes)), np.zeros((len(boxes), 5, 2)))

    return detect


@pytest.mark.parametrize(("least", "most"), [(30, 200), (12, 9999)])
def test_the_range_of_a_detector_with_known_limits(least, most):
    photo = np.zeros((300, 400, 3), np.uint8)
    photo[190:290, 10:90] = 255
    found = face_range(square_finder(least, most), photo, np.array([10.0, 190, 80, 100]))
    assert least - 1 <= found["smallest"][1] <= least / SHRINK + 1
    assert min(most, 2160) / GROW < found["largest"][1] <= most and found["fills_frame"] == (most > 2160)
    assert found["smallest"][0] == pytest.approx(0.8 * found["smallest"][1], abs=1)


def test_milli_beats_the_thesis_smallest_face_and_a_photo_without_one_is_skipped(cli, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "empty.png")
    status, out, err = cli("evaluate", "range", ASTRONAUT, tmp_path, "--model", "milli", "--format", "jsonl")
    found = json.loads(out)
    assert status == 1 and "empty.png: no face" in err
    assert found["smallest"][0] < 25 and found["smallest"][1] < 30 and found["largest"][1] > 1000


def test_int8_keeps_floats_detections_in_the_selfie(cli, data, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "empty.png")
    _, out, _ = cli("evaluate", "range", tmp_path, "--crowd", data / "media/selfie.jpg", "--format", "jsonl")
    floating, integer = map(json.loads, out.splitlines())
    assert floating["shared_with_first"] == floating["detections"] > 737
    assert integer["shared_with_first"] > 0.9 * floating["detections"]
