"""Splitting fused layers into single operators, and detection heads into scores, boxes and landmarks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from milliface.arrays import Array
from milliface.backends.base import FRACTION_BITS, PREDICTION_SIZE
from milliface.graph import IMAGE, Add, Conv, Filter, Graph, Node

PARTS = {"scores": range(1), "boxes": range(1, 5), "landmarks": range(5, 15)}
"""The channels of a prediction."""

HeadRanges: TypeAlias = Mapping[str, tuple[float, float]]
"""For each part, the lowest and highest value that an 8-bit output must be able to hold."""

FEW_WEIGHTS = 256
"""The sum before a leaky ReLU spans far more than the result, and 8 bits round it coarsely. That hurts most in the
narrow first layers, so those with no more weights than this are done as `Halves`."""

SLOPE_TOLERANCE = 0.002
"""Slopes this close together were one number before their multipliers were rounded."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Activation(Node):
    """Negative values are multiplied by their channel's slope."""

    slope: Array

    @property
    def leak(self) -> float | None:
        """The slope, if this is a leaky ReLU, which more devices have than PReLU."""
        shared = float(np.median(self.slope))
        return shared if 0 < shared < 1 and np.abs(self.slope - shared).max() <= SLOPE_TOLERANCE else None


class Halves(Add):
    """A leaky ReLU in int8, as the sum of two copies of a filter: one clipped below at zero, and one above."""


class Output(NamedTuple):
    name: str
    """As the file has it."""
    tensor: str
    source: int
    """The number of the original graph's output of which this is a part, or the whole."""
    channels: Array
    """Which channels of that."""
    part: str | None = None


class Splitter:
    """Tensors are renamed by their place, so that no layer's name can clash with one made here."""

    def __init__(self, graph: Graph, *, split_heads: bool, int8: bool) -> None:
        self._int8 = int8
        self.nodes: list[Node] = []
        self.names = {IMAGE: IMAGE}
        """What each of the original tensors is now called."""
        self.filters: dict[str, tuple[str, Array]] = {}
        """The layer, and the channels of it, that each filter came from."""
        self.outputs: list[Output] = []
        for node in graph.nodes:
            if not (split_heads and self._is_head(graph, node)):
                self._split(node)
        for index, name in enumerate(graph.outputs):
            if name in self.names:
                self.outputs.append(Output(f"output_{index}", self.names[name], index, np.arange(graph.channels[name])))
            else:
                self._split_head(graph, index)
        self.graph = replace(graph, nodes=tuple(self.nodes), outputs=tuple(o.tensor for o in self.outputs))

    @staticmethod
    def _is_head(graph: Graph, node: Node) -> bool:
        plain = isinstance(node, Conv) and not (node.relu or node.shortcut) and node.slope is None
        return plain and not graph.readers[node.name] and graph.channels[node.name] % PREDICTION_SIZE == 0

    @staticmethod
    def _is_narrow_and_leaky(node: Filter, slope: Array) -> bool:
        return node.weight.size <= FEW_WEIGHTS and slope.min() > 0 and not node.relu

    def _append(self, node: Node) -> str:
        self.nodes.append(replace(node, name=f"{len(self.nodes)}:{node.name}"))
        return self.nodes[-1].name

    def _append_filter(self, node: Filter, channels: Array, relu: bool = False) -> str:
        inputs, weight, bias = (self.names[node.inputs[0]],), node.weight[channels], node.bias[channels]
        name = self._append(replace(node, inputs=inputs, weight=weight, bias=bias, slope=None, relu=relu))
        self.filters[name] = node.name, channels
        return name

    def _split(self, node: Node) -> None:
        if not isinstance(node, Filter):
            result = self._append(replace(node, inputs=tuple(self.names[name] for name in node.inputs)))
        elif node.shortcut:
            branch = self._append_filter(node, np.arange(len(node.weight)))
            result = self._append(Add(name=node.name, inputs=(branch, self.names[node.shortcut]), relu=node.relu))
        elif node.slope is not None and self._int8 and self._is_narrow_and_leaky(node, node.slope):
            channels = np.arange(len(node.weight))
            sloped = replace(node, weight=node.weight * node.slope[:, None, None, None], bias=node.bias * node.slope)
            halves = self._append_filter(node, channels), self._append_filter(sloped, channels)
            result = self._append(Halves(name=node.name, inputs=halves))
        elif node.slope is not None:
            total = self._append_filter(node, np.arange(len(node.weight)))
            slope = node.slope.clip(max=0) if node.relu else node.slope  # A ReLU leaves only what a slope turns over.
            result = self._append(Activation(name=node.name, inputs=(total,), slope=slope))
        else:
            result = self._append_filter(node, np.arange(len(node.weight)), node.relu)
        self.names[node.name] = result

    def _split_head(self, graph: Graph, index: int) -> None:
        head, strides = graph.producers[graph.outputs[index]], [graph.strides[name] for name in graph.outputs]
        assert isinstance(head, Conv)
        suffix = "" if len(strides) == 1 else f"_{strides[index] if len(set(strides)) == len(strides) else index}"
        for part, places in PARTS.items():
            channels = np.arange(len(head.weight)).reshape(-1, PREDICTION_SIZE)[:, places].ravel()
            is_zero = not head.weight[channels].any() and np.abs(head.bias[channels]).max() < 2.0**-FRACTION_BITS
            if not (part == "landmarks" and is_zero):  # P-Net and R-Net have none.
                self.outputs.append(Output(part + suffix, self._append_filter(head, channels), index, channels, part))
