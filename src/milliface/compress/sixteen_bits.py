"""Float16 weights, and 16-bit fixed point. Both are kept in a float graph, whose float32 holds them exactly."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from milliface.arrays import Array
from milliface.backends.reference import trace
from milliface.errors import ModelError
from milliface.graph import Add, Filter, Graph, Node
from milliface.graph.arithmetic import MOST_FRACTION_BITS, to_fixed_point
from milliface.progress import progress

HEADROOM = 2
"""A fixed-point tensor has room for this many times the largest value that calibration saw."""


def to_float16(graph: Graph) -> Graph:
    def convert(node: Node) -> Node:
        if not isinstance(node, Filter):
            return node
        if any(np.abs(array).max() > np.finfo(np.float16).max for array in node.parameters.values()):
            raise ModelError(f"layer {node.name!r} has weights too large for float16; use another precision")
        return _with_parameters(node, lambda _, array: array.astype(np.float16))

    return replace(graph, nodes=tuple(map(convert, graph.nodes)))


def to_fixed16(graph: Graph, crops: Sequence[Array]) -> Graph:
    """Each layer's weights, slopes and outputs get a binary point of their own. A bias has its output's."""
    largest: dict[str, float] = {}
    for crop in progress(crops, "crops"):
        for name, values in trace(graph, crop):
            largest[name] = max(largest.get(name, 0), np.abs(values).max())

    def convert(node: Node) -> Node:
        if not isinstance(node, Filter | Add):
            return node
        reach = HEADROOM * largest[node.name]
        if isinstance(node, Add):
            return replace(node, fraction_bits=_fraction_bits(reach))
        bits = _fraction_bits(max(reach, np.abs(node.bias).max()))

        def rounded(name: str, array: Array) -> Array:
            return to_fixed_point(array, bits if name == "bias" else _fraction_bits(np.abs(array).max()))

        return replace(_with_parameters(node, rounded), fraction_bits=bits)

    return replace(graph, nodes=tuple(map(convert, graph.nodes)))


def _fraction_bits(largest: float) -> int:
    """The most that leave room for this value in a signed 16-bit number."""
    return int(np.clip(15 - math.frexp(largest)[1], -MOST_FRACTION_BITS, MOST_FRACTION_BITS))


def _with_parameters(node: Filter, convert: Callable[[str, Array], Array]) -> Filter:
    arrays = {name: convert(name, array).astype(np.float32) for name, array in node.parameters.items()}
    return replace(node, weight=arrays["weight"], bias=arrays["bias"], slope=arrays.get("slope"))
