import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from milliface import Detector
from milliface.errors import UsageError
from milliface.graph.model_file import load_model
from milliface.models import model_path
from milliface.train import Recipe, read_recipe, train
from milliface.train.recipe import Augmentation, bundled_recipes
from milliface.train.validation import average_precision
from tests.pictures import iou
from tests.scenes import as_retinaface, as_voc, scenes

QUICK = Recipe(size=64, batch=4, steps=6, validation_photos=0, stages=((16,), (16,), (16,), (16,)))
PLAIN = Augmentation(scales=(0.8, 1.2), colour=0, turn=0, blur=0, jpeg=0, noise=0)


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    as_retinaface(scenes(folder, 20, sides=(45, 70)), folder)
    return folder


def quiet(_):
    pass


def parameters(path):
    nodes = (node for graph in load_model(path).graphs.values() for node in graph.nodes if hasattr(node, "weight"))
    return np.concatenate([array.ravel() for node in nodes for array in (node.weight, node.bias)])


@pytest.mark.parametrize(
    "recipe",
    [
        replace(QUICK, steps=150, batch=8, rate=0.01),
        Recipe(arch="retinaface", size=64, batch=8, steps=90, rate=0.01),
        Recipe(arch="mtcnn", batch=40, graph_epochs={"pnet": 4, "rnet": 1, "onet": 0.5}, validation_photos=0),
    ],
    ids=lambda recipe: recipe.arch or "milli",
)
def test_every_family_learns_from_nothing(recipe, photos, tmp_path):
    train(photos, tmp_path / "m", replace(recipe, augmentation=PLAIN), say=quiet)
    unseen = scenes(tmp_path / "unseen", 10, sides=(45, 70), seed=1)
    assert average_precision(load_model(tmp_path / "m"), unseen, 1, pytest.fail) > 70


def test_fine_tuning_on_twenty_photos_with_no_landmarks_does_no_harm(cli, astronaut, tmp_path):
    as_voc(scenes(tmp_path / "set", 20, size=(320, 240), sides=(45, 120)), tmp_path / "set")
    status, output, errors = cli("train", tmp_path / "set", "-o", tmp_path / "m", "--from", "milli", "--epochs", 1)
    assert (status, output) == (0, "") and "training on 18 photos" in errors and "average precision" in errors
    tuned = Detector(tmp_path / "m")
    before, after = Detector()(astronaut), tuned(astronaut)
    assert tuned.model.is_integer and "fine-tuned: 9 steps" in list(tuned.model.provenance.values())[-1]
    assert len(after) == 1 and iou(after.boxes, before.boxes[0]) > 0.9
    assert np.abs(after.landmarks - before.landmarks).max() < 3
    assert not np.array_equal(parameters(tmp_path / "m"), parameters(model_path("milli")))
    assert sorted(path.name for path in (tmp_path / "m.run").iterdir()) == ["history.jsonl", "progress.png"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("recipe", "start", "last_words"),
    [
        (replace(QUICK, memory=0.001, crops_a_photo=2), None, "step 4"),
        (replace(QUICK, stages=(), optimiser="sgd", rate=0.01), "milli", "step 4"),
        (Recipe(arch="mtcnn", batch=10, steps=4, validation_photos=0), None, "rnet  75%"),
    ],
)
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(recipe, start, last_words, photos, tmp_path):
    def die(line):
        if last_words in line:
            raise Killed

    train(photos, tmp_path / "whole", recipe, start=start, say=quiet)
    with pytest.raises(Killed):
        train(photos, tmp_path / "broken", recipe, start=start, say=die)
    with pytest.raises(UsageError, match=r"other settings \(seed\)"):
        train(photos, tmp_path / "broken", replace(recipe, seed=1), start=start, say=quiet)
    said = []
    train(photos, tmp_path / "broken", recipe, start=start, say=said.append)
    assert any(line.startswith("going on from step") for line in said)
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "broken").read_bytes()


def test_a_checkpoint_in_format_1_still_resumes(photos, tmp_path):
    """The file was written once, and must never be written again."""
    (tmp_path / "m.run").mkdir()
    shutil.copy(Path(__file__).parent / "checkpoint1.safetensors", tmp_path / "m.run/checkpoint.safetensors")
    said, stored = [], safetensors.numpy.load_file(tmp_path / "m.run/checkpoint.safetensors")
    model = train(photos, tmp_path / "m", QUICK, say=said.append)
    assert "going on from step 5" in said
    np.testing.assert_allclose(model.graphs["network"].nodes[1].weight, stored["layers.1.direction"], atol=0.01)


def test_blending_keeps_a_share_of_the_change(photos, tmp_path):
    for share in (1, 0.25):
        train(photos, tmp_path / str(share), replace(QUICK, stages=(), blend=share), start="milli-float", say=quiet)
    whole, part = (parameters(tmp_path / name) - parameters(model_path("milli-float")) for name in ("1", "0.25"))
    assert np.linalg.norm(part - whole / 4) < 0.01 * np.linalg.norm(whole)


@pytest.mark.parametrize("activation", ["relu", "leaky"])
def test_the_thesis_s_variants(activation, photos, tmp_path):
    recipe = Recipe(arch="mtcnn", batch=10, steps=2, activation=activation, landmarks=False, validation_photos=0)
    said = []
    first = train(photos, tmp_path / "m", recipe, say=said.append).graphs["onet"].nodes[0]
    assert first.relu and first.slope is None if activation == "relu" else (first.slope == np.float32(0.1)).all()
    assert any("average face" in line for line in said)


def test_the_seed_matters_and_a_time_budget_ends_the_run(photos, tmp_path):
    for seed in (0, 1):
        train(photos, tmp_path / str(seed), replace(QUICK, seed=seed, steps=10**9, minutes=1e-6), say=quiet)
    assert json.loads((tmp_path / "0.run/history.jsonl").read_text())["step"] == 1
    assert not np.array_equal(parameters(tmp_path / "0"), parameters(tmp_path / "1"))


WORKER = """
import os, sys
from milliface.graph.model_file import save_model
from pathlib import Path
from milliface.train import Recipe, train
recipe = Recipe(size=64, batch=2, steps=4, minutes=60, validation_photos=0)
save_model(train(sys.argv[1], "model", recipe, start="milli-float"), Path(os.environ.get("RANK", "alone")))
"""


def test_two_processes_keep_the_same_weights(photos, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [*launch, f"--master-port={port}", "worker.py", photos]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | loopback, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("100%") == 1, done.stderr
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes() == (tmp_path / "model").read_bytes()
    alone = Recipe(size=64, batch=2, steps=4, validation_photos=0)
    train(photos, tmp_path / "alone", alone, start="milli-float", say=quiet)
    assert not np.array_equal(parameters(tmp_path / "alone"), parameters(tmp_path / "0")), (
        "the second process must count"
    )


@pytest.mark.parametrize("arch", ["milli", "retinaface"])
def test_a_teacher_of_any_family_stands_in_for_labels(arch, cli, tmp_path):
    scenes(tmp_path / "plain", 4, sides=(50, 70))
    command = "train", tmp_path / "plain", "-o", tmp_path / "m", "--arch", arch, "--steps", 2, "--size", 64
    status, _, errors = cli(*command)
    assert status == 1 and "--teacher milli" in errors
    status, _, errors = cli(*command, "--teacher", "milli")
    assert status == 0 and "4 photos with 6 faces, 6 of them with landmarks" in errors
    assert Detector(tmp_path / "m").model.family == arch


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "milli", "--arch", "mtcnn"], "is a milli model"),
        (["--size", 100], "multiple of 32"),
        (["--device", "tpu"], "choose from cpu"),
        (["--recipe", "nothing"], "the bundled ones are"),
        (["--from", "milli", "-o", model_path("milli")], "also an input"),
        (["-o", "label.txt"], "not a name for a model"),
    ],
)
def test_wrong_calls(arguments, message, cli, photos, tmp_path):
    status, _, errors = cli("train", photos, "-o", tmp_path / "m", *arguments)
    assert status == 2 and message in errors and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "no setting 'epoch'"),
        ("steps = 1.5", "whole number"),
        ("rate = nan", "from 0 to 1"),
        ("optimiser = 'adam'", "muon or sgd"),
        ("[augmentation]\nscales = [1]", "scales must be"),
        ("rate = 0,1", "line 1"),
    ],
)
def test_a_wrong_recipe_is_explained(text, message, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_recipe(str(tmp_path / "r.toml"))


@pytest.mark.parametrize("name", bundled_recipes())
def test_bundled_recipes_are_valid(name):
    assert read_recipe(name) != Recipe()
