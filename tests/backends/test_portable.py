"""The onnx, litert and torch back ends against the NumPy reference, on networks that use every operator."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milliface.backends import open_backend
from milliface.backends.base import FRACTION_BITS
from milliface.backends.portable import dequantize, lower
from milliface.backends.reference import ReferenceBackend, evaluate, trace
from milliface.compress.quantize import quantize_graph
from milliface.graph import IMAGE, Depthwise, Filter
from milliface.models import FAMILIES, open_model
from tests.networks import NETWORKS, FloatBuilder, IntegerBuilder, float_network, smallest_side
from tests.pictures import noise

RUNTIMES = ("onnx", "litert", "torch")


@cache
def quantized(name):
    return quantize_graph(float_network(name), [noise(32 + turn, 40) for turn in range(3)])


def real_outputs(graph, outputs):
    return [graph.encodings[name].decode(output) for name, output in zip(graph.outputs, outputs, strict=True)]


def relative_error(got, wanted):
    return np.sqrt(np.square(got - wanted).mean() / np.square(wanted).mean())


@pytest.mark.parametrize("runtime", ["litert", "torch"])
@pytest.mark.parametrize("name", NETWORKS)
def test_float_equals_the_reference_at_any_size(name, runtime):
    graph, least = float_network(name), smallest_side(name)
    backend = open_backend(graph, runtime)

    @settings(max_examples=12)
    @given(st.integers(least, 50), st.integers(least, 50))
    def any_shape(height, width):
        image = noise(height, width)
        for got, wanted in zip(backend.run(image), ReferenceBackend(graph).run(image), strict=True):
            np.testing.assert_allclose(got, wanted, atol=2e-4, strict=True)

    any_shape()


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", NETWORKS)
def test_int8_is_close_to_the_reference(name, runtime):
    graph, image = quantized(name), noise(33, 40)
    got, wanted = open_backend(graph, runtime).run(image), ReferenceBackend(graph).run(image)
    assert [(each.shape, each.dtype) for each in got] == [(each.shape, each.dtype) for each in wanted]
    assert max(map(relative_error, real_outputs(graph, got), real_outputs(graph, wanted))) < 0.12


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_batch_is_its_images_one_by_one(runtime):
    backend = open_backend(float_network("cascade"), runtime)
    images = noise(72, 24).reshape(3, 24, 24, 3)
    for number, image in enumerate(images):
        for together, alone in zip(backend.run_batch(images), backend.run(image), strict=True):
            np.testing.assert_allclose(together[number], alone, atol=1e-5)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_pooling_that_litert_cannot_pad_by_itself_and_a_relu_after_a_slope(runtime):
    net = FloatBuilder()
    net.pool(net.conv(IMAGE, 8, activation=None), 5, 4, ceil_mode=True)
    net.conv(IMAGE, 8, activation="prelu")
    net.nodes[-1] = replace(net.nodes[-1], relu=True)
    graph, image = net.graph(), noise(10, 14)
    for got, wanted in zip(open_backend(graph, runtime).run(image), ReferenceBackend(graph).run(image), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_dequantizing_keeps_a_shortcuts_gain_and_every_zero_point():
    net = IntegerBuilder(image_zero_point=117)
    source = net.conv(IMAGE, 16, (3, 3), activation="prelu", zero_point=90)
    net.conv(source, 16, shortcut=source, activation=None, zero_point=128)
    graph, image = net.graph(), noise(9, 9)
    real = dequantize(graph)
    # Give both the same input to the last layer, so that only its own rounding is left.
    stored = dict(trace(graph, image))
    values = {source: graph.encodings[source].decode(stored[source])}
    for node in real.nodes[1:]:
        values[node.name] = evaluate(node, [values[name] for name in node.inputs], {})
    (output,) = graph.outputs
    assert np.abs((values[output] + 128).clip(0, 255) - stored[output]).max() < 1
    first = dict(trace(real, image))[source]
    assert np.abs((first + 90).clip(0, 255) - stored[source]).max() < 1


def test_folding_scales_keeps_the_integer_weights_of_separable_blocks():
    graph = open_model("milli").graphs["network"]
    folded = {node.name.split(":")[1]: node for node in lower(graph, "int8").graph.nodes if isinstance(node, Filter)}
    for node in graph.nodes:
        if isinstance(node, Depthwise) or isinstance(graph.producers.get(node.inputs[0]), Depthwise):
            np.testing.assert_array_equal(folded[node.name].weight, node.weight)


@pytest.mark.parametrize("runtime", ["onnx", "litert"])
def test_logits_below_an_outputs_range_pass_no_threshold(runtime):
    graph, ranges = open_model("milli").graphs["network"], {**FAMILIES["milli"].head_ranges, "scores": (-1, 4)}
    backend = open_backend(graph, runtime, heads=ranges)
    assert not len(backend.candidates(np.zeros((64, 64, 3), np.uint8), -3 << FRACTION_BITS))
