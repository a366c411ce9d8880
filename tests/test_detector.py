import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import cv2
import numpy as np
import pytest
from PIL import Image

from milliface import Detector, Faces, ImageError, ModelError
from milliface.errors import UsageError
from tests.pictures import ASTRONAUT, FACE, iou, noise

LANDMARKS = [[203, 104], [247, 104], [225, 128], [204, 143], [243, 144]]
"""YuNet-n's."""


def scaled(image, scale):
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"backend": "reference"},
        {"model": "milli-float"},
        {"model": "milli-float", "backend": "reference"},
    ],
)
def test_finds_the_astronaut(options):
    faces = Detector(**options)(ASTRONAUT)
    assert len(faces) == 1 and faces.scores[0] > 0.75
    assert iou(faces.boxes[0], FACE) > 0.85
    assert np.abs(faces.landmarks[0] - LANDMARKS).max() < 6
    assert {faces.boxes.dtype, faces.scores.dtype, faces.landmarks.dtype} == {np.dtype(np.float32)}


def test_every_kind_of_input_gives_the_same(detector, astronaut):
    expected, bgr = detector(astronaut), astronaut[..., ::-1].copy()
    wider = np.pad(astronaut, ((3, 3), (5, 5), (0, 0)), constant_values=255)
    with Image.open(ASTRONAUT) as photo:
        pictures = [
            ASTRONAUT,
            str(ASTRONAUT),
            ASTRONAUT.read_bytes(),
            photo,
            bgr[..., ::-1],
            wider[3:-3, 5:-5],
        ]
        pictures += [
            np.asfortranarray(astronaut),
            astronaut[::-1].copy()[::-1],
            np.dstack([astronaut, bgr[..., 0]]),
        ]
        assert [detector(picture) == expected for picture in pictures] == [True] * len(pictures)
    assert detector(bgr, bgr=True) == expected
    assert iou(detector(astronaut[..., 1]).boxes[0], FACE) > 0.8


@pytest.mark.parametrize("height", [20, 24, 60, 150, 280, 330, 400, 480, 700, 1200, 2500, 3500])
def test_one_face_of_any_size_is_one_box(detector, astronaut, height):
    scale = height / (FACE[3] - FACE[1])
    left, top, side = (150, 40, 160) if height > 200 else (0, 0, 512)
    faces = detector(scaled(astronaut[top : top + side, left : left + side], scale))
    assert len(faces) == 1
    assert iou(faces.boxes[0], (FACE - [left, top] * 2) * scale) > 0.7


def test_a_face_of_ten_pixels_is_found_with_a_lower_score(astronaut):
    faces = Detector(threshold=0.25)(scaled(astronaut, 10 / 111))
    assert iou(faces.boxes[0], FACE * 10 / 111) > 0.5


def test_a_small_face_in_a_4k_frame(detector, astronaut):
    frame, small = np.full((2160, 4096, 3), 120, np.uint8), scaled(astronaut, 24 / 115)
    frame[2000 : 2000 + len(small), 3900 : 3900 + len(small)] = small
    (face,) = detector(frame)
    assert iou(face.boxes[0], FACE * 24 / 115 + [3900, 2000] * 2) > 0.7


def test_a_crowd_of_a_thousand(detector, astronaut):
    faces = detector(
        np.tile(cv2.resize(astronaut[20:220, 126:326], (50, 50), interpolation=cv2.INTER_AREA), (25, 40, 1))
    )
    cells = (faces.boxes[:, :2] + faces.boxes[:, 2:]) // 100
    assert len(faces) == len(np.unique(cells, axis=0)) == 1000
    assert (np.diff(faces.scores) <= 0).all()


@pytest.mark.parametrize("turns", range(4))
def test_turned_faces_are_found_where_they_lie(detector, astronaut, turns):
    picture, upright = astronaut[:400], detector(astronaut[:400])
    marks = np.zeros((400, 512), int)
    for number, (x, y) in enumerate([*upright.boxes.reshape(2, 2), *upright.landmarks[0]], 1):
        marks[int(y), int(x)] = number
    moved = np.array([np.argwhere(np.rot90(marks, turns) == number)[0, ::-1] for number in range(1, 8)])
    face = detector.with_options(turned=True)(np.rot90(picture, turns))[0]
    np.testing.assert_allclose(face.boxes.reshape(2, 2), np.sort(moved[:2], axis=0), atol=1)
    np.testing.assert_allclose(face.landmarks[0], moved[2:], atol=1)


def test_no_result_depends_on_the_picture_before(detector, astronaut):
    first = detector(astronaut[:300, :333])
    for size in ((700, 900), (301, 334), (1, 1), (64, 2000)):
        detector(noise(*size))
        assert detector(astronaut[:300, :333]) == first


def test_boxes_stay_inside_the_picture(detector, astronaut):
    (face,) = detector(astronaut[75:, 190:])
    assert face.boxes[0, :2].tolist() == [0, 0]


@pytest.mark.parametrize("size", [(1, 1), (10, 800), (800, 10), (300, 300)])
def test_no_face_is_the_same_type(detector, size):
    faces = detector(noise(*size, "white"))
    assert isinstance(faces, Faces) and not faces
    assert (faces.boxes.shape, faces.scores.shape, faces.landmarks.shape) == ((0, 4), (0,), (0, 5, 2))


def test_faces_can_be_indexed(astronaut):
    faces = Detector(threshold=0.02)(astronaut)
    assert faces[0] == faces[:1] == faces[[0]] == faces[faces.scores > 0.7] == next(iter(faces)) != faces[-1]
    assert faces[0].landmarks.shape == (1, 5, 2) and len(faces[[]]) == 0
    with pytest.raises(IndexError):
        faces[len(faces)]


def test_the_threshold_is_exact(detector, astronaut):
    score = float(detector(astronaut).scores[0])
    assert [len(Detector(threshold=t)(astronaut)) for t in (score - 1e-5, score + 1e-5, 1)] == [1, 0, 0]
    assert len(Detector(threshold=0)(astronaut)) > 100


def test_min_face_leaves_out_small_faces(detector, astronaut):
    both = astronaut.copy()
    both[384:, 384:] = scaled(astronaut, 0.25)
    assert len(detector(both)) == len(Detector(min_face=20)(both)) == 2
    (face,) = Detector(min_face=100)(both)
    assert iou(face.boxes[0], FACE) > 0.75
    assert iou(Detector(min_face=100)(ASTRONAUT).boxes[0], FACE) > 0.75  # Decoded at reduced size.
    assert len(Detector(min_face=10**6)(both)) == 0


@pytest.fixture(scope="module")
def frames(astronaut):
    return [scaled(astronaut, scale) for scale in np.linspace(0.3, 1.6, 12)]


def test_threads_may_share_a_detector(detector, frames):
    expected = [Detector(threads=1)(frame) for frame in frames]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(detector, frames * 10)) == expected * 10


def test_pickling_keeps_the_settings(astronaut):
    original = Detector(threshold=0.1, min_face=30)
    assert pickle.loads(pickle.dumps(original))(astronaut) == original(astronaut) != Detector()(astronaut)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("model", ["milli", "milli-float"])
def test_after_a_fork(model, astronaut):
    detector = Detector(model, threads=2)
    expected = detector(astronaut)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(detector(astronaut) != expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_map_is_lazy_and_in_order(detector, frames):
    taken = count()
    endless = (frames[number % len(frames)] for number in taken)
    assert list(islice(detector.map(endless), 12)) == [detector(frame) for frame in frames]
    assert next(taken) <= 12 + 4


def test_map_copes_with_a_buffer_that_is_filled_again(detector, astronaut):
    def camera(buffer):
        for number in range(20):
            buffer[:] = astronaut * (number % 2)
            yield buffer

    assert [len(faces) for faces in detector.map(camera(astronaut.copy()))] == [0, 1] * 10


@pytest.mark.parametrize(
    "picture",
    [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8), np.zeros((0, 9, 3), np.uint8), None, [[0]]],
)
def test_a_wrong_picture_says_what_to_pass(detector, picture):
    with pytest.raises(ImageError, match=r"pass .*uint8"):
        detector(picture)


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 50},
        {"threshold": float("nan")},
        {"min_face": 0},
        {"threads": 0},
        {"backend": "cuda"},
        {"device": "cuda"},
        {"model": "milli-float", "backend": "native"},
    ],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError):
        Detector(**options)


def test_an_unknown_model_lists_the_bundled_ones():
    with pytest.raises(ModelError, match="milli, milli-float"):
        Detector("yunet")


def test_the_core_needs_no_extra():
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "scipy", "matplotlib", "cv2"]))
        from milliface.cli import main
        assert main(["detect", sys.argv[1]]) == 0
        assert main(["detect", sys.argv[1], "--model", "milli-float"]) == 1
    """
    result = subprocess.run([sys.executable, "-c", script, ASTRONAUT], capture_output=True, text=True, check=True)
    assert (
        result.stderr == 'the onnx back end needs onnx: pip install ".[onnx]" in a clone, or else "milliface[onnx]"\n'
    )
