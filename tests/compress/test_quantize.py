import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milliface import Detector
from milliface.backends.native.program import Program
from milliface.backends.reference import ReferenceBackend
from milliface.codegen.instruction_sets import INSTRUCTION_SETS
from milliface.compress.quantize import quantize_graph
from milliface.compress.rounding import fitting_steps, round_weights
from milliface.graph.arithmetic import LANE_BUDGET, lane_load
from milliface.graph.checks import check
from milliface.models import open_model
from tests.networks import NETWORKS, float_network
from tests.pictures import ASTRONAUT, iou


@pytest.mark.parametrize("name", NETWORKS)
def test_any_graph_stays_close_to_float(name, astronaut):
    graph, corners = float_network(name), range(0, 512, 64)
    integer = quantize_graph(graph, [astronaut[y : y + 64, x : x + 64] for y in corners for x in corners])
    check(integer)
    image = cv2.resize(astronaut, (128, 128), interpolation=cv2.INTER_AREA)
    outputs = zip(graph.outputs, ReferenceBackend(integer).run(image), ReferenceBackend(graph).run(image), strict=True)
    tolerance = 0.1 if name == "pyramid" else 0.06  # Up to 12 layers of random weights, each adding its noise.
    for output, got, wanted in outputs:
        error = integer.encodings[output].decode(got) - wanted
        assert np.sqrt((error**2).mean()) < tolerance * wanted.std(), output


@given(st.integers(0, 999))
def test_rounding_keeps_the_budget_and_beats_rounding_to_nearest(seed):
    random, lanes = np.random.default_rng(seed), np.arange(32) // 8
    inputs = random.normal(size=(500, 12)) @ random.normal(size=(12, 32)) + 0.3 * random.normal(size=(500, 32))
    weights, covariance = random.normal(size=(20, 32)), np.cov(inputs.T)
    steps = fitting_steps(weights, lanes)[:, None] * [1, 0.8, 0.1]
    integers, best = round_weights(weights, covariance[None], lanes, steps)
    assert lane_load(integers.reshape(20, 4, 8)).max() <= LANE_BUDGET
    ours, nearest = (
        integers * steps[np.arange(20), best, None],
        np.rint(weights / steps[:, :1]) * steps[:, :1],
    )
    assert (inputs @ (ours - weights).T).var() < 0.5 * (inputs @ (nearest - weights).T).var()


def assert_on_the_fast_path(model):
    for kernel in Program(model.graphs["network"], INSTRUCTION_SETS["avx2"]).kernels:
        assert getattr(getattr(kernel, "pointwise", kernel), "group", 4) == 4
        assert getattr(getattr(kernel, "depthwise", kernel), "narrow", True)


def test_the_bundled_model_is_on_the_fast_path():
    assert_on_the_fast_path(open_model("milli"))


def test_the_command_makes_a_model_that_detects(cli, tmp_path):
    status, _, errors = cli(
        "quantize", "milli-float", "--calibration", ASTRONAUT.parent, "--crops", 24, "-o", tmp_path / "m"
    )
    assert (status, errors) == (0, "")
    assert_on_the_fast_path(open_model(tmp_path / "m"))
    got, wanted = Detector(tmp_path / "m")(ASTRONAUT), Detector("milli-float")(ASTRONAUT)
    assert len(got) == 1 and iou(got.boxes[0], wanted.boxes[0]) > 0.9 and abs(got.scores - wanted.scores) < 0.05


def test_the_command_refuses_what_cannot_work(cli, tmp_path):
    arguments = ("--calibration", tmp_path, "-o", tmp_path / "m")
    assert cli("quantize", "milli", *arguments)[0] == 2
    assert "no photos" in cli("quantize", "milli-float", *arguments)[2]
    cv2.imwrite(str(tmp_path / "blank.png"), np.zeros((64, 64), np.uint8))
    assert "no faces" in cli("quantize", "milli-float", *arguments)[2]
    assert not (tmp_path / "m").exists()
