"""The float graph that an integer graph stands for."""

from dataclasses import replace

import numpy as np

from milliface.arrays import Array
from milliface.graph import IMAGE, Depthwise, Encoding, Filter, Graph, Node

GAIN_TOLERANCE = 0.01
"""A shortcut's gain is 1 but for the rounding of a multiplier. Any other gain becomes a layer."""


def dequantize(graph: Graph, *, every_gain: bool = False) -> Graph:
    """Its tensors hold the real values of the integer graph's, but neither rounded nor clipped.

    With `every_gain`, each shortcut passes through a 1x1 depthwise filter, even where that changes nothing.
    """
    if not graph.is_integer:
        return graph
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes += _float_filter(node, graph, every_gain) if isinstance(node, Filter) else [node]
    black = graph.encodings[IMAGE].zero_point
    return Graph(tuple(nodes), graph.outputs, graph.size_multiple, (black, black, black))


def encode(real: Array, encoding: Encoding, channels: Array | slice = slice(None)) -> Array:
    """The integers nearest to some channels' real values."""
    steps = np.rint(real / encoding.scale[channels]) + encoding.zero_point
    return np.asarray(steps.clip(*encoding.limits), encoding.dtype)


def _steps(rescale: Array) -> Array:
    return np.asarray(rescale[0] * 2.0 ** -(15.0 + rescale[1]))


def _float_filter(node: Filter, graph: Graph, every_gain: bool) -> list[Node]:
    assert node.rescale is not None
    source, own = graph.encodings[node.inputs[0]], graph.encodings[node.name]
    unit, step = 2.0 ** node.rescale[1], _steps(node.rescale) * own.scale
    # Shifting rounds down, which the integer bias makes up for.
    bias = node.bias + source.zero_point * node.weight.sum((1, 2, 3), np.int64) - (unit - 1) / 2
    input_scale = source.scale[:, None, None, None] if isinstance(node, Depthwise) else source.scale
    weight = node.weight * step[:, None, None, None] / (1 if node.inputs[0] == IMAGE else input_scale)
    slope = None if node.negative_rescale is None else _steps(node.negative_rescale) / _steps(node.rescale)
    before, inputs = [], node.inputs
    if node.shortcut and node.shortcut_weight is not None:
        shortcut: Encoding = graph.encodings[node.shortcut]
        bias = bias + unit * node.shortcut_weight * shortcut.zero_point
        gain = (unit * node.shortcut_weight * step / shortcut.scale).astype(np.float32)
        if every_gain or np.abs(gain - 1).max() > GAIN_TOLERANCE:
            inputs = (inputs[0], f"{node.name}/shortcut")
            factors = gain.reshape(-1, 1, 1, 1)
            before.append(Depthwise(name=inputs[1], inputs=(node.shortcut,), weight=factors, bias=0 * gain))
    real = replace(
        node,
        inputs=inputs,
        weight=weight.astype(np.float32),
        bias=(bias * step).astype(np.float32),
        slope=None if slope is None else slope.astype(np.float32),
        rescale=None,
        negative_rescale=None,
        shortcut_weight=None,
    )
    return [*before, real]
