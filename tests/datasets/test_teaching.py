import numpy as np
import pytest

from milliface import Faces
from milliface.datasets.reading import read_data
from milliface.datasets.teaching import Teacher, label
from tests.pictures import iou
from tests.scenes import scenes


def bright_spots(*scores):
    """A detector of the one white rectangle, which gives each view in turn the next score."""
    scores = iter(scores)

    def detect(pixels):
        rows, columns = np.nonzero(pixels[..., 0] > 127)
        box = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], np.float32)
        landmarks = box[:, None, :2] + np.array([[1, 1], [3, 1], [2, 2], [1, 3], [3, 3]]) / 4 * (
            box[0, 2:] - box[0, :2]
        )
        return Faces(box, np.array([next(scores)]), landmarks)

    return Teacher(detect, 0.5)


@pytest.mark.parametrize(("scores", "confidence"), [((0.6, 0.5), [1]), ((0.45, 0.3), [0]), ((0.26, 0.25), [])])
def test_views_vote(scores, confidence):
    photo = np.zeros((60, 100, 3), np.uint8)
    photo[20:40, 10:50] = 255
    faces = label(photo, [bright_spots(*scores)])
    assert faces[:, 14].tolist() == confidence
    for face in faces:
        np.testing.assert_allclose(face[:14], [10, 20, 50, 40, 20, 25, 40, 25, 30, 30, 20, 35, 40, 35], atol=0.01)


def test_label_writes_what_train_reads(cli, tmp_path):
    samples, output = scenes(tmp_path / "photos", 4, sides=(50, 70)), tmp_path / "elsewhere/labels.json"
    (tmp_path / "photos/broken.jpg").write_text("no")
    status, _, errors = cli("label", tmp_path / "photos", "-o", output, "--model", "milli", "--model", "milli-float")
    assert status == 1 and "broken.jpg" in errors and "6 faces in 4 photos" in errors
    for read, written in zip(read_data(output).training, samples, strict=True):
        assert read.path == written.path
        for face in written.faces:
            best = read.faces[iou(read.faces[:, :4], face[:4]).argmax()]
            assert iou(best[:4], face[:4]) > 0.6 and np.abs(best[4:] - face[4:]).max() < 4
    assert cli("label", tmp_path / "photos", "-o", output)[0] == 2
