import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milliface.datasets.records import Sample
from milliface.evaluate.occlusion import FALSE, FOUND, MISSED, QUIET, outcomes, rates
from tests.evaluate.labelled import labelled
from tests.pictures import ASTRONAUT, FACE


def test_the_thesis_confusion_matrices_give_its_rates():
    assert list(rates(96, 12, 0, 0).values())[:2] == pytest.approx([88.89, 11.11], abs=0.005)
    assert list(rates(103, 4, 5, 0).values())[:3] == pytest.approx([96.26, 3.74, 95.37], abs=0.005)
    assert rates(0, 0, 0, 3) == {"sensitivity": None, "false_negative_rate": None, "precision": None, "accuracy": 100}


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), max_size=6), st.integers(0, 2))
def test_each_face_and_each_box_is_counted_once(faces, strays):
    """Each face counts or is to be ignored, and has some boxes on it."""
    labels = np.zeros((len(faces), 15), np.float32)
    boxes = [[0, 500, 30, 30]] * strays
    for number, (counts, hits) in enumerate(faces):
        labels[number, :4], labels[number, 14] = (100 * number, 0, 100 * number + 40, 40), counts
        boxes += [[100 * number + 3, 2, 40, 40]] * hits
    judged = outcomes(np.reshape(boxes, (-1, 4)), Sample(Path(), (640, 640), labels), 0.5)
    hits = [hits for counts, hits in faces if counts]
    false = strays + hits.count(2)
    expected = {FOUND: len(hits) - hits.count(0), MISSED: hits.count(0), FALSE: false, QUIET: not hits and not false}
    assert Counter(outcome for outcome, _ in judged) == +Counter(expected)


def test_every_split_is_counted_by_class_and_folder(cli, tmp_path):
    labelled(tmp_path / "train", [("helmet", [0, 0, 50, 50]), ("face", [5, 5, 5, 5]), ("with_mask", FACE)])
    labelled(tmp_path / "test", [("bare_face", FACE), ("with_mask", [400, 400, 420, 420])])
    status, out, err = cli("evaluate", "occlusion", tmp_path, "--format", "jsonl")
    records = {(r["input"], r["by"], r["category"]): r for r in map(json.loads, out.splitlines())}
    assert status == 0 and "helmet" in err
    for kind in ("dynamic", "static"):
        assert [records[kind, "all", "all"][outcome] for outcome in (FOUND, MISSED, FALSE)] == [2, 1, 0]
        assert (
            records[kind, "class", "with_mask"]["sensitivity"] == records[kind, "folder", "test"]["sensitivity"] == 50
        )
        assert records[kind, "face size", "16 to 31 px"]["false_negative_rate"] == 100


def test_a_folder_without_labels_says_so(cli, tmp_path):
    shutil.copy(ASTRONAUT, tmp_path)
    status, _, err = cli("evaluate", "occlusion", tmp_path)
    assert status == 1 and "no labels there" in err and "--teacher" not in err
