"""From any graph to what the ONNX and LiteRT writers write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from milliface.arrays import Array
from milliface.backends.portable.dequantize import dequantize
from milliface.backends.portable.per_tensor import Grid, fold
from milliface.backends.portable.splitting import HeadRanges, Output, Splitter
from milliface.errors import UsageError
from milliface.graph import Filter, Graph

PRECISIONS = ("float32", "float16", "int8")


@dataclass(frozen=True)
class Portable:
    graph: Graph
    """No filter has a shortcut or a slope: those are `Add`s and `Activation`s."""
    outputs: Sequence[Output]
    precision: str
    grids: Mapping[str, Grid] = field(default_factory=dict)
    """In int8, one for each tensor. Those that filters read have a scale of 1."""
    weight_scales: Mapping[str, Array] = field(default_factory=dict)
    """In int8, for each filter, a scale for each output channel."""


def lower(graph: Graph, precision: str, heads: HeadRanges | None = None) -> Portable:
    """With `heads`, each head becomes an output for each part."""
    int8 = precision == "int8"
    split = Splitter(dequantize(graph, every_gain=int8), split_heads=heads is not None, int8=int8)
    if precision == "float16":
        _check_float16(split.graph)
    if not int8:
        return Portable(split.graph, split.outputs, precision)
    if not graph.is_integer:
        raise UsageError("int8 needs calibration: make an int8 model with `milliface quantize`, and export that")
    nodes, grids, weight_scales = fold(graph, split, heads or {})
    return Portable(replace(split.graph, nodes=nodes), split.outputs, precision, grids, weight_scales)


def _check_float16(graph: Graph) -> None:
    arrays = (array for node in graph.nodes if isinstance(node, Filter) for array in (node.weight, node.bias))
    if max(np.abs(array).max() for array in arrays) > np.finfo(np.float16).max:
        raise UsageError("some of this model's weights are too large for float16; use float32")
