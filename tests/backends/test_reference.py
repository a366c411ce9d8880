"""The specification against outside references: ONNX Runtime for floats, and plain loops for integers."""

import itertools

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milliface.backends.onnx import OnnxBackend
from milliface.backends.reference import ReferenceBackend, evaluate, trace
from milliface.graph import Depthwise, Filter, MaxPool
from milliface.models.checkpoints import import_model
from tests.networks import NETWORKS, float_network, integer_network, smallest_side
from tests.pictures import noise


@pytest.mark.parametrize("name", NETWORKS)
def test_float_equals_onnx_runtime(name):
    graph, least = float_network(name), smallest_side(name)
    runtime = OnnxBackend(graph)

    @given(st.integers(least, 50), st.integers(least, 50))
    def any_shape(height, width):
        image = noise(height, width)
        for got, wanted in zip(ReferenceBackend(graph).run(image), runtime.run(image), strict=True):
            np.testing.assert_allclose(got, wanted, atol=2e-4, strict=True)

    any_shape()


@pytest.mark.parametrize(("side", "size", "expected"), [(22, 3, 11), (9, 3, 4), (10, 2, 5), (11, 2, 6)])
def test_ceil_mode_gives_pytorchs_sizes(side, size, expected):
    pool = MaxPool(name="pool", inputs=("x",), size=size, stride=2, ceil_mode=True)
    pooled = evaluate(pool, [-np.ones((side, side, 1), np.float32)], {})
    np.testing.assert_array_equal(pooled, -np.ones((expected, expected, 1)))


def saturated(value):
    return max(-32768, min(32767, value))


def one_value(graph, node, tensors, y, x, channel):
    """The formula in docs/graph.md, in Python's own integers."""
    source, own = tensors[node.inputs[0]], graph.encodings[node.name]
    total = int(node.bias[channel])
    for i, j, k in itertools.product(*map(range, node.weight.shape[1:])):
        row, column = y * node.stride + i - node.padding[0], x * node.stride + j - node.padding[1]
        value = graph.encodings[node.inputs[0]].zero_point
        if 0 <= row < source.shape[0] and 0 <= column < source.shape[1]:
            value = int(source[row, column, channel if isinstance(node, Depthwise) else k])
        total += int(node.weight[channel, i, j, k]) * value
    side = node.negative_rescale if total < 0 and node.negative_rescale is not None else node.rescale
    narrowed = saturated(total >> int(side[1, channel]))
    if node.shortcut:
        narrowed = saturated(narrowed + int(node.shortcut_weight[channel]) * int(tensors[node.shortcut][y, x, channel]))
    result = ((narrowed * int(side[0, channel]) + 2**14) >> 15) + own.zero_point
    return result if own.bits == 16 else max(own.zero_point if node.relu else 0, min(255, result))


@pytest.mark.parametrize("name", NETWORKS)
def test_integers_follow_the_documented_formula(name):
    graph, random = integer_network(name), np.random.default_rng(0)
    tensors = dict(trace(graph, noise(smallest_side(name) + 4, smallest_side(name) + 5)))
    for node in (node for node in graph.nodes if isinstance(node, Filter)):
        for place in random.integers(0, tensors[node.name].shape, (30, 3)).tolist():
            assert tensors[node.name][tuple(place)] == one_value(graph, node, tensors, *place)


def test_the_imported_checkpoint_equals_pytorchs_export(data, astronaut):
    session = onnxruntime.InferenceSession(data / "weights/milli.onnx")
    expected = session.run(None, {"input": astronaut.transpose(2, 0, 1)[None] / np.float32(255)})
    model = import_model(str(data / "weights/milli.safetensors"))
    for got, wanted in zip(ReferenceBackend(model.graphs["network"]).run(astronaut), expected, strict=True):
        np.testing.assert_allclose(got, wanted[0].transpose(1, 2, 0), atol=2e-4)
