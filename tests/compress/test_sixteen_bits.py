from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from milliface import Detector, ModelError
from milliface.backends.reference import ReferenceBackend, trace
from milliface.compress.sixteen_bits import to_fixed16, to_float16
from milliface.errors import UsageError
from milliface.graph import IMAGE
from milliface.graph.checks import check
from milliface.models import open_model
from tests.networks import NETWORKS, FloatBuilder, float_network
from tests.pictures import ASTRONAUT, iou, noise


def as_integers(array):
    """The integers that an array holds with the fewest bits after the point, and how many that is."""
    bits = next(bits for bits in range(40) if (array * 2.0**bits % 1 == 0).all())
    assert np.abs(array).max() * 2.0**bits <= 32768
    return torch.tensor(array * 2.0**bits).long(), bits


def test_fixed_point_is_integer_arithmetic_and_saturates():
    net = FloatBuilder()
    name = net.conv(IMAGE, 12, (3, 3), padding=(0,) * 4, activation="prelu")
    graph = to_fixed16(net.graph(mean=(127.5,) * 3), [noise(20, 20) // 8 + 112])
    node, image = graph.producers[name], noise(30, 30, "extremes")
    (weight, weight_bits), (slope, slope_bits) = as_integers(node.weight), as_integers(node.slope)
    pixels = 2 * torch.tensor(image).long().permute(2, 0, 1)[None] - 255
    sums = functional.conv2d(pixels, weight.permute(0, 3, 1, 2))[0].permute(1, 2, 0)
    sums += torch.tensor(node.bias * 2.0 ** (weight_bits + 1)).long()
    shift = weight_bits + 1 + slope_bits - node.fraction_bits
    expected = ((torch.where(sums < 0, sums * slope, sums << slope_bits) + (1 << shift - 1)) >> shift).clip(
        -32768, 32767
    )
    assert expected.max() == 32767
    np.testing.assert_array_equal(ReferenceBackend(graph).run(image)[0] * 2.0**node.fraction_bits, expected)


@pytest.mark.parametrize("name", NETWORKS)
def test_both_stay_close_to_float_in_every_layer(name):
    graph, image = float_network(name), noise(48, 48)
    for precision, converted in (
        ("float16", to_float16(graph)),
        ("fixed16", to_fixed16(graph, [noise(64, 64, seed=1)])),
    ):
        check(converted)
        assert (graph.precision, converted.precision) == ("float32", precision)
        for (layer, wanted), (_, got) in zip(trace(graph, image), trace(converted, image), strict=True):
            assert np.abs(got - wanted).max() < 0.003 * np.abs(wanted).max(), layer


def test_weights_that_float16_cannot_hold_are_refused():
    graph = float_network("cascade")
    large = replace(graph.nodes[0], bias=graph.nodes[0].bias + np.float32(70_000))
    with pytest.raises(ModelError, match="too large for float16"):
        to_float16(replace(graph, nodes=(large, *graph.nodes[1:])))


@pytest.mark.parametrize("precision", ["float16", "fixed16"])
def test_the_command_reports_each_layer(precision, cli, tmp_path):
    arguments = ("--precision", precision, "--calibration", ASTRONAUT.parent, "--crops", 3, "-o", tmp_path / "m")
    status, output, errors = cli("quantize", "milli-float", *arguments, "--report")
    rows = [line.split() for line in output.splitlines()[1:]]
    assert (status, errors) == (0, "") and precision in cli("info", tmp_path / "m")[1]
    assert [row[1] for row in rows] == [node.name for node in open_model("milli-float").graphs["network"].nodes]
    assert all(35 < float(row[-1]) < 100 for row in rows)
    assert iou(Detector(tmp_path / "m")(ASTRONAUT).boxes[0], Detector("milli-float")(ASTRONAUT).boxes[0]) > 0.98
    if precision == "fixed16":
        assert "already fixed16" in cli("quantize", tmp_path / "m", *arguments[:-1], tmp_path / "again")[2]
        with pytest.raises(UsageError, match="only on the reference"):
            Detector(tmp_path / "m", backend="onnx")


def test_only_float16_needs_no_photos(cli, tmp_path):
    status, _, errors = cli("quantize", "milli-float", "-o", tmp_path / "m")
    assert status == 2 and "--calibration" in errors
    assert cli("quantize", "milli-float", "--precision", "float16", "-o", tmp_path / "m") == (0, "", "")
