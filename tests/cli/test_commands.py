import csv
import io
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from milliface import Detector
from tests.pictures import ASTRONAUT, FACE, iou


def test_jsonl_is_what_python_gives(cli, detector):
    status, output, errors = cli("detect", ASTRONAUT, "--format", "jsonl")
    faces = detector(ASTRONAUT)
    face = {
        "box": faces.boxes[0].tolist(),
        "score": round(float(faces.scores[0]), 4),
        "landmarks": faces.landmarks[0].tolist(),
    }
    assert (status, errors) == (0, "")
    assert json.loads(output) == {"source": str(ASTRONAUT), "width": 512, "height": 512, "faces": [face]}


def test_the_table(cli):
    heading, row = cli("detect", ASTRONAUT)[1].splitlines()
    assert heading.split() == ["score", "x1", "y1", "x2", "y2", "source"]
    assert iou([int(value) for value in row.split()[1:5]], FACE) > 0.85
    assert "no faces" in cli("detect", ASTRONAUT, "--threshold", 0.99)[1]


def test_coco(cli, tmp_path):
    assert cli("detect", ASTRONAUT, ASTRONAUT, "-o", tmp_path / "faces.json") == (0, "", "")
    coco = json.loads((tmp_path / "faces.json").read_text())
    assert [image["id"] for image in coco["images"]] == [face["image_id"] for face in coco["annotations"]] == [1, 2]
    x, y, width, height = coco["annotations"][0]["bbox"]
    assert iou([x, y, x + width, y + height], FACE) > 0.85


def test_names_stay_text_in_a_csv(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ASTRONAUT, "=1+1, é.JPG")
    (row,) = csv.DictReader(io.StringIO(cli("detect", ".", "--format", "csv")[1]))
    assert row["source"] == "./=1+1, é.JPG"
    assert iou([float(row[name]) for name in ("x1", "y1", "x2", "y2")], FACE) > 0.85


def test_a_broken_file_is_named_and_the_rest_are_done(cli, tmp_path):
    (tmp_path / "deeper").mkdir()
    for name in ("a.jpg", "deeper/c.png", ".hidden.jpg"):
        shutil.copy(ASTRONAUT, tmp_path / name)
    for name in ("b.jpg", "notes.txt"):
        (tmp_path / name).write_text("no picture")
    status, output, errors = cli("detect", tmp_path, tmp_path / "missing.jpg", "--format", "jsonl")
    assert status == 1
    assert [json.loads(line)["source"] for line in output.splitlines()] == [
        f"{tmp_path}/a.jpg",
        f"{tmp_path}/deeper/c.png",
    ]
    broken, missing = errors.splitlines()
    assert broken.startswith(f"{tmp_path}/b.jpg: not an image")
    assert missing == f"{tmp_path}/missing.jpg: No such file or directory; skipped"


@pytest.mark.parametrize("command", [("detect", ASTRONAUT, "--model"), ("info",)])
def test_a_file_that_is_no_model_gets_one_line(cli, command):
    status, output, errors = cli(*command, ASTRONAUT)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert errors.startswith(f"{ASTRONAUT}: not a milliface model file")


@pytest.mark.parametrize("arguments", [(), ("detect",), ("detect", ASTRONAUT, "--threshold", 7), ("evaluate", "x")])
def test_a_wrong_call_exits_with_2(cli, arguments):
    assert cli(*arguments)[:2] == (2, "")


def test_the_output_never_replaces_a_photo(cli, tmp_path):
    photo = shutil.copy(ASTRONAUT, tmp_path / "a.jpg")
    assert cli("detect", photo, "-o", photo)[0] == cli("detect", ASTRONAUT, "-o", photo)[0] == 2
    assert photo.read_bytes() == ASTRONAUT.read_bytes()


def test_info(cli):
    status, output, _ = cli("info", "--layers")
    assert status == 0 and "int8" in output and "instruction set" in output and "80x60x16" in output
    assert "float32" in cli("info", "milli-float")[1]


def test_import(cli, data, tmp_path):
    checkpoint = data / "weights/milli.safetensors"
    assert "milliface import" in cli("info", checkpoint)[2]
    assert cli("import", checkpoint, "-o", tmp_path / "m") == (0, "", "")
    imported, bundled = (Detector(model)(ASTRONAUT).boxes for model in (tmp_path / "m", "milli-float"))
    np.testing.assert_allclose(imported, bundled, atol=3)  # The bundled model is this one, fine-tuned.


def test_importing_other_weights_says_what_is_missing(cli, tmp_path):
    safetensors.numpy.save_file({"stem.other": np.zeros(3)}, tmp_path / "w")
    assert (
        "not a milli checkpoint: it has no tensor 'stem.pw'" in cli("import", tmp_path / "w", "-o", tmp_path / "m")[2]
    )
