import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from milliface.evaluate.wider import SUBSETS, Labels, precision_recall, read_labels
from tests.pictures import ASTRONAUT, FACE, iou


def protocol(predictions, labels, subset):
    """The benchmark's procedure, a detection and a threshold at a time."""
    scores = np.concatenate([rows[:, 4] for rows in predictions.values()])
    outcomes = []
    for name, rows in predictions.items():
        truth, taken = labels[name], set()
        corners = np.c_[truth.boxes[:, :2], truth.boxes[:, :2] + truth.boxes[:, 2:] + 1]
        for x, y, width, height, score in sorted(rows.tolist(), key=lambda row: -row[4]):
            overlaps = iou(corners, [x, y, x + width + 1, y + height + 1])
            face = overlaps.argmax() if overlaps.max() >= 0.5 else None
            if face is None or truth.counted[subset, face]:
                outcomes.append(((score - scores.min()) / np.ptp(scores), face is not None and face not in taken))
            taken.add(face)
    faces, points = max(sum(truth.counted[subset].sum() for truth in labels.values()), 1), [(0, 0)]
    for step in range(1, 1001):
        above = [right for score, right in outcomes if score >= 1 - step / 1000]
        points.append((sum(above) / faces, sum(above) / max(len(above), 1)))
    rises = [index for index in range(1, 1001) if points[index][0] > points[index - 1][0]]
    return sum((points[i][0] - points[i - 1][0]) * max(p for _, p in points[i:]) for i in rises)


@given(st.integers(0, 999))
def test_average_precision_follows_the_protocol(seed):
    random, labels, predictions = np.random.default_rng(seed), {}, {}
    for name in "abcd":
        boxes = np.c_[random.integers(0, 80, (6, 2)), random.integers(5, 30, (6, 2))].astype(float)
        labels[name] = Labels("event", boxes, random.random((3, 6)) < 0.7)
        predictions[name] = np.c_[random.choice(boxes, 9) + random.uniform(-3, 3, (9, 4)), random.random(9)]
    del predictions["d"]
    got = [curve.average_precision for curve in precision_recall(predictions, labels).values()]
    assert got == pytest.approx([protocol(predictions, labels, subset) for subset in range(3)])


def cells(*items):
    column = np.empty((len(items), 1), object)
    for index, item in enumerate(items):
        column[index, 0] = item
    return column


@pytest.fixture
def wider(tmp_path):
    """Two photos in the benchmark's layout. Only the hard subset counts a second face, which is not there."""
    boxes = np.array([[*FACE[:2], *(FACE[2:] - FACE[:2])], [400, 400, 20, 20]])
    (tmp_path / "ground_truth").mkdir()
    listing = {"event_list": cells("0--Space"), "file_list": cells(cells("one", "two"))}
    savemat(tmp_path / "ground_truth/wider_face_val.mat", listing | {"face_bbx_list": cells(cells(boxes, boxes))})
    for subset in SUBSETS:
        counted = np.array([[1], [2]] if subset == "hard" else [[1]])
        savemat(tmp_path / f"ground_truth/wider_{subset}_val.mat", {"gt_list": cells(cells(counted, counted))})
    (tmp_path / "WIDER_val/images/0--Space").mkdir(parents=True)
    for name in ("one", "two"):
        shutil.copy(ASTRONAUT, tmp_path / f"WIDER_val/images/0--Space/{name}.jpg")
    return tmp_path


def scores(output):
    return [json.loads(output)[subset] for subset in SUBSETS]


def test_a_model_and_its_saved_predictions_score_the_same(cli, wider):
    command = ("evaluate", "wider", wider, "--format", "jsonl")
    status, output, _ = cli(*command, "--size", 320, "--save", wider / "$found$", "--plot", wider / "curves.png")
    assert (status, scores(output)) == (0, [100, 100, 50])
    assert Image.open(wider / "curves.png").width > 1000
    assert scores(cli(*command, "--predictions", wider / "$found$")[1]) == [100, 100, 50]


@pytest.mark.parametrize(
    "text",
    ["one\n1\n180 62 93 115 0.9\n", "\ufeff0--Space/one.jpg\r\n1\r\n\r\n180\t62  93 115 9e-1 \r\n\r\n"],
)
def test_prediction_files_as_tools_write_them(cli, wider, text):
    (wider / "one.txt").write_bytes(text.encode())
    status, output, errors = cli("evaluate", "wider", wider, "--predictions", wider, "--format", "jsonl")
    assert (status, scores(output)) == (0, [50, 50, 25])
    assert "no file for 1 of 2 photos" in errors


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"one\n2\n1 2 3 4 0.9\n", "gives 2 faces, but 1 follow"),
        (b"one\n1\n1 2 3 4 0,9\n", "line 3"),
        (b"one\n1\n1 2 3 4 nan\n", "line 3"),
        (b"1 2 3 4 0.9\n", "first line"),
        ("one\n0\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_malformed_file_is_named(cli, wider, contents, message):
    (wider / "one.txt").write_bytes(contents)
    status, output, errors = cli("evaluate", "wider", wider, "--predictions", wider)
    assert (status, output) == (1, "") and "one.txt" in errors and message in errors


def test_the_real_labels_have_the_published_counts(data):
    labels = read_labels(data / "wider")
    assert len(labels) == 3226
    assert np.sum([truth.counted.sum(1) for truth in labels.values()], axis=0).tolist() == [
        7211,
        13319,
        31958,
    ]


def test_int8_keeps_the_float_models_accuracy_on_real_photos(cli, data):
    command = ("evaluate", "wider", data / "wider", "--format", "jsonl", "--model")
    integer, real = (np.array(scores(cli(*command, model)[1])) for model in ("milli", "milli-float"))
    assert (integer > real - 1).all() and integer.min() > 70
