"""What a graph must satisfy. Generated kernels trust it, so nothing runs on a graph that fails here."""

import math

import numpy as np

from milliface.arrays import Array
from milliface.errors import ModelError
from milliface.graph.arithmetic import MOST_FRACTION_BITS
from milliface.graph.graph import IMAGE, Encoding, Graph
from milliface.graph.operators import Add, Concat, Conv, Filter, MaxPool, Node, Upsample

MAX_NODES = 512
MAX_CHANNELS = 2048
MAX_KERNEL = 11
MAX_CONCAT = 8
MAX_STRIDE = 128
MAX_VALUES_PER_PIXEL = 2048
"""Over all tensors. It bounds the memory that a file can ask for; milli has 28."""


def check(graph: Graph) -> None:
    """Raise `ModelError` unless every back end can run the graph safely."""
    require(0 < len(graph.nodes) <= MAX_NODES, f"it must have 1 to {MAX_NODES} layers")
    require(within(graph.size_multiple, 1, MAX_STRIDE), "its size multiple is out of range")
    require(len(graph.mean) == 3 and all(0 <= v <= 255 for v in graph.mean), "its mean is out of range")
    known = {IMAGE}
    for node in graph.nodes:
        require(isinstance(node.name, str) and node.name not in known, "has no name of its own", node)
        require(known.issuperset(node.inputs), "reads a tensor that no earlier layer makes", node)
        _check_fields(node)
        known.add(node.name)
    outputs = set(graph.outputs)
    require(0 < len(outputs) == len(graph.outputs) and outputs <= known - {IMAGE}, "its outputs are not layers")
    for node in graph.nodes:
        _check_connections(graph, node)
    values = sum(graph.channels[name] / graph.strides[name] ** 2 for name in known)
    require(values <= MAX_VALUES_PER_PIXEL, "its tensors are too large")
    require(math.lcm(*graph.strides.values()) <= MAX_STRIDE, f"its strides add up to over {MAX_STRIDE}")
    if graph.is_integer:
        require(graph.encodings.keys() == known, "some tensors have no encoding")
        for name, encoding in graph.encodings.items():
            require(_is_valid(encoding, graph.channels[name]), f"the encoding of {name!r} is out of range")
        require(graph.encodings[IMAGE].bits == 8, "its input is not 8 bits")
    for node in graph.nodes:
        (_check_integer if graph.is_integer else _check_float)(graph, node)


def require(condition: object, problem: str, node: Node | None = None) -> None:
    if not condition:
        raise ModelError(f"layer {node.name!r} {problem}" if node else problem)


def within(value: object, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high


def _is_array(array: Array | None, dtype: type, *shape: int) -> bool:
    if not isinstance(array, np.ndarray):
        return False
    return array.dtype == dtype and array.shape == shape and bool(np.isfinite(array).all())


def _is_valid(encoding: Encoding, channels: int) -> bool:
    return (
        _is_array(encoding.scale, np.float32, channels)
        and encoding.scale.min() > 0
        and encoding.bits in (8, 16)
        and type(encoding.bits) is int
        and within(encoding.zero_point, 0, 255 if encoding.bits == 8 else 0)
    )


def _check_fields(node: Node) -> None:
    fewest = 2 if isinstance(node, Add) else 1
    most = MAX_CONCAT if isinstance(node, Concat) else 2 if isinstance(node, Add | Filter) else 1
    require(fewest <= len(node.inputs) <= most, "has the wrong number of inputs", node)
    if isinstance(node, Filter):
        require(isinstance(node.weight, np.ndarray) and node.weight.ndim == 4, "has no 4-D weights", node)
        sloped = node.slope is not None or node.negative_rescale is not None
        require(not (sloped and node.shortcut), "has both a slope and a shortcut", node)
    if isinstance(node, Filter | MaxPool):
        require(within(node.stride, 1, MAX_KERNEL), "has a stride out of range", node)
    height, width, stride, padding = node.window
    require(within(height, 1, MAX_KERNEL) and within(width, 1, MAX_KERNEL), "has a size out of range", node)
    require(not isinstance(node, MaxPool) or stride <= width, "skips pixels between its windows", node)
    require(
        len(padding) == 4 and all(map(within, padding, [0] * 4, [height - 1, width - 1] * 2)),
        "has more padding than its kernel covers",
        node,
    )


def _check_connections(graph: Graph, node: Node) -> None:
    channels, strides, source = graph.channels, graph.strides, node.inputs[0]
    require(1 <= channels[node.name] <= MAX_CHANNELS, f"must have 1 to {MAX_CHANNELS} channels", node)
    require(graph.readers[node.name] or node.name in graph.outputs, "leads to no output", node)
    require(not isinstance(node, Upsample) or strides[source] % 2 == 0, "upsamples past the image", node)
    require(IMAGE not in node.inputs[isinstance(node, Conv) :], "reads the image, as only a convolution may", node)
    for other in node.inputs[1:]:
        require(strides[other] == strides[node.name], "joins tensors of different strides", node)
        require(
            isinstance(node, Concat) or channels[other] == channels[node.name],
            "adds tensors of different widths",
            node,
        )
    if isinstance(node, Filter):
        out, _, _, read = node.weight.shape
        fits = read == channels[source] if isinstance(node, Conv) else (out, read) == (channels[source], 1)
        require(fits, "has weights that do not fit its input", node)


def _check_float(graph: Graph, node: Node) -> None:
    if node.fraction_bits is not None:
        require(within(node.fraction_bits, -MOST_FRACTION_BITS, MOST_FRACTION_BITS), "has its point out of range", node)
    if isinstance(node, Filter):
        out = len(node.weight)
        require(
            _is_array(node.weight, np.float32, *node.weight.shape)
            and _is_array(node.bias, np.float32, out)
            and (node.slope is None or _is_array(node.slope, np.float32, out))
            and node.rescale is None
            and node.negative_rescale is None
            and node.shortcut_weight is None,
            "must hold finite float32 parameters, one set for each channel",
            node,
        )


def _check_integer(graph: Graph, node: Node) -> None:
    own, inputs = graph.encodings[node.name], [graph.encodings[name] for name in node.inputs]
    require(node.fraction_bits is None, "is in fixed point, in an int8 graph", node)
    require(all(encoding.bits == 8 for encoding in inputs), "reads a 16-bit tensor", node)
    require(
        own.bits == 8 or (isinstance(node, Conv) and not node.relu and not node.shortcut),
        "has 16 bits, as only a plain convolution may",
        node,
    )
    if isinstance(node, Filter):
        _check_integer_filter(node)
    elif isinstance(node, Add):
        require(all(np.array_equal(e.scale, own.scale) for e in inputs), "adds tensors of different scales", node)
    else:
        require(
            np.array_equal(np.concatenate([e.scale for e in inputs]), own.scale)
            and all(e.zero_point == own.zero_point for e in inputs),
            "must keep the encoding of its inputs",
            node,
        )


def _check_integer_filter(node: Filter) -> None:
    out = len(node.weight)
    require(
        _is_array(node.weight, np.int8, *node.weight.shape)
        and node.weight.min() > -128
        and _is_array(node.bias, np.int32, out)
        and node.slope is None,
        "must hold int8 weights above -128 and an int32 bias",
        node,
    )
    require(
        _is_array(node.shortcut_weight, np.int8, out) if node.shortcut else node.shortcut_weight is None,
        "must have int8 shortcut weights if, and only if, it has a shortcut",
        node,
    )
    largest = 255 * np.abs(node.weight.astype(np.int64)).sum((1, 2, 3)) + np.abs(node.bias.astype(np.int64))
    require(largest.max() < 2**31, "could overflow 32 bits", node)
    sides = [(node.rescale, 1)] + [(node.negative_rescale, -32767)] * (node.negative_rescale is not None)
    for rescale, least in sides:
        require(
            rescale is not None
            and _is_array(rescale, np.int16, 2, out)
            and rescale[0].min() >= least
            and 0 <= rescale[1].min() <= rescale[1].max() < 32,
            "has a multiplier or shift out of range",
            node,
        )
