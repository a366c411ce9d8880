import cv2
import numpy as np
import pytest
from PIL import Image

from milliface import Faces, align, crop, draw
from milliface.edit.cropping import TEMPLATE
from milliface.edit.warping import warp
from tests.clips import panning, write_clip
from tests.pictures import ASTRONAUT, noise


def one_face(box, landmarks=((0, 0),) * 5):
    return Faces(np.array([box], "f4"), np.ones(1, "f4"), np.array([landmarks], "f4"))


def test_the_margin_is_a_share_of_the_box_and_stops_at_the_edge(astronaut):
    np.testing.assert_array_equal(
        crop(astronaut, one_face([100, 10, 200, 210]), margin=0.25)[0], astronaut[:260, 75:225]
    )


def test_alignment_equals_opencvs(detector, astronaut):
    faces = detector(astronaut)
    matrix, _ = cv2.estimateAffinePartial2D(faces.landmarks[0] - 0.5, TEMPLATE, ransacReprojThreshold=1000)
    assert np.abs(align(astronaut, faces)[0].astype(int) - cv2.warpAffine(astronaut, matrix, (112, 112))).mean() < 1


@pytest.mark.parametrize(("degrees", "scale"), [(25, 0.8), (-100, 1), (180, 7)])
def test_alignment_undoes_turning_and_scaling(detector, astronaut, degrees, scale):
    faces, matrix = detector(astronaut), cv2.getRotationMatrix2D((225, 120), degrees, scale)
    matrix[:, 2] += 700
    moved = one_face([0, 0, 1, 1], cv2.transform(faces.landmarks - 0.5, matrix)[0] + 0.5)
    (got,), (wanted,) = align(cv2.warpAffine(astronaut, matrix, (1800, 1800)), moved), align(astronaut, faces)
    assert np.abs(got.astype(int) - wanted).mean() < 4


@pytest.mark.parametrize("seed", range(8))
def test_warping_equals_pillows_inside_and_outside_the_picture(seed):
    random = np.random.default_rng(seed)
    image = noise(40, 50)[: random.integers(1, 40), 3 : random.integers(4, 50)]
    (a, b, c), (d, e, f) = random.uniform(-1.5, 1.5, (2, 3)) * [1, 1, 4] + [0, 0, 3]
    wanted = Image.fromarray(image).transform((31, 31), Image.AFFINE, (a, b, c, d, e, f), Image.BILINEAR)
    assert np.abs(warp(image, 31, complex(c, f), complex(a, d), complex(b, e)).astype(int) - wanted).max() <= 2


def test_the_command_names_crops_after_their_source(cli, astronaut, tmp_path):
    Image.fromarray(np.hstack([astronaut, astronaut])).save(tmp_path / "two.png")
    write_clip(tmp_path / "clip.mp4", panning(astronaut, 2)[0])
    assert cli("crop", tmp_path, "-o", tmp_path / "out", "--align") == (0, "", "")
    files = sorted(path for path in (tmp_path / "out").rglob("*") if path.is_file())
    names = ["clip.mp4/track_1/000000.jpg", "clip.mp4/track_1/000001.jpg", "two_1.png", "two_2.png"]
    assert files == [tmp_path / "out" / name for name in names]
    assert {Image.open(path).size for path in files} == {(112, 112)}


def test_drawing_marks_the_box_on_a_copy(cli, detector, astronaut, tmp_path):
    faces = detector(astronaut)
    drawn, (left, _, right, bottom) = draw(astronaut, faces), faces.boxes[0].astype(int)
    assert (drawn[bottom, left:right] == (0, 230, 118)).all() and (drawn[200:] == astronaut[200:]).all()
    cli("detect", ASTRONAUT, "--draw", tmp_path)
    assert np.abs(np.asarray(Image.open(tmp_path / ASTRONAUT.name)).astype(int) - drawn).mean() < 3
