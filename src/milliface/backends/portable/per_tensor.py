"""Folding a scale for each channel into the weights, which leaves one scale for each tensor.

Nearly every tensor keeps its integers, and is declared to have a scale of 1. What a step of each channel really
stands for, its unit, goes into the per-channel scales of the filters that write and read it. An addition has no
weights, so a shortcut first passes through a 1x1 depthwise filter that brings it to the units of the sum.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from milliface.arrays import Array
from milliface.backends.portable.splitting import Activation, Halves, HeadRanges, Splitter
from milliface.graph import IMAGE, Depthwise, Filter, Graph, Node
from milliface.graph.arithmetic import LANE_BUDGET, lane_load

PRELU_REACH = 255
"""Steps below zero that the sum before a PReLU may have. Only channels with gentle slopes could need more, and
clipping those costs little."""

SHORTCUT_REACH = 2
"""A shortcut is clipped at this many times the range of the sum that it goes into."""

WHOLE_HEAD_RANGE = (-16, 16)


class Grid(NamedTuple):
    """A uint8 `value` stands for `(value - zero_point) * scale`."""

    scale: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Grid":
        scale = (max(high, 0) - min(low, 0)) / 255 or 1.0
        return cls(float(np.float32(scale)), round(-min(low, 0) / scale))

    def encode(self, real: Array) -> Array:
        return np.asarray((np.rint(real / self.scale) + self.zero_point).clip(0, 255), np.uint8)

    @property
    def ends(self) -> Array:
        return np.array([[(end - self.zero_point) * self.scale] for end in (0, 255)])


class Folded(NamedTuple):
    nodes: tuple[Node, ...]
    """With int8 weights and int32 biases."""
    grids: dict[str, Grid]
    weight_scales: dict[str, Array]


def fold(original: Graph, split: Splitter, heads: HeadRanges) -> Folded:
    """Quantize what was split from an integer graph. Its int16 outputs become real values, in 8 bits."""
    graph, grids, units = split.graph, {}, {}
    for name, encoding in original.encodings.items():
        if encoding.bits == 8:
            grids[split.names[name]] = Grid(1, encoding.zero_point)
            units[split.names[name]] = np.ones(3) if name == IMAGE else encoding.scale.astype(np.float64)
    for output in split.outputs:
        if output.tensor not in grids:
            span = heads.get(output.name) or heads.get(output.part or "", WHOLE_HEAD_RANGE)
            grids[output.tensor] = Grid.covering(*span)
            units[output.tensor] = np.ones(len(output.channels))
    calibrated = dict(units)
    for node in graph.nodes:
        if node.inputs[0] in grids:
            continue
        if isinstance(node, Activation):  # From here on, the node's inputs were inside a fused layer.
            ranges = [_before_activation(node, grids[node.name])]
        elif isinstance(node, Halves):
            ranges = [np.array([0, 255]), np.array([-255, 0])]
        else:
            units[node.name], ranges = _before_addition(graph, node, grids, calibrated)
        for name, ends in zip(node.inputs, ranges, strict=True):
            grids[name], units[name] = Grid.covering(ends.min(), ends.max()), units[node.name]
    nodes, weight_scales = list(graph.nodes), {}
    for index, node in enumerate(nodes):
        if isinstance(node, Filter):
            layer, channels = split.filters[node.name]
            source = original.producers.get(layer)
            peaks = np.abs(source.weight[channels]).max((1, 2, 3)) if isinstance(source, Filter) else np.array(127)
            nodes[index], weight_scales[node.name] = _in_integers(node, units, grids, peaks)
    return Folded(tuple(nodes), grids, weight_scales)


def _before_activation(node: Activation, own: Grid) -> Array:
    low, high = own.ends.ravel()
    below = np.where(node.slope > 0, -low, high) / np.abs(node.slope).clip(min=1e-3) * (node.slope != 0)
    return np.array([-below.max() if node.leak else -min(below.max(), PRELU_REACH * own.scale), high])


def _before_addition(
    graph: Graph, node: Node, grids: Mapping[str, Grid], calibrated: Mapping[str, Array]
) -> tuple[Array, list[Array]]:
    """The sum's units, and in those the ranges of the branch and the shortcut.

    The branch must be able to cancel the whole shortcut, so one channel whose shortcut is wider than its sum would
    make the branch coarse for all. Where only filters read the sum, that channel's unit is made larger instead.
    """
    gain, units = graph.producers[node.inputs[1]], calibrated[node.name]
    assert isinstance(gain, Depthwise)
    step = gain.weight.ravel() * calibrated[gain.inputs[0]]
    if node.name not in graph.outputs and all(isinstance(reader, Filter) for reader in graph.readers[node.name]):
        units = np.maximum(units, np.abs(step))
    shortcut = np.sort(grids[gain.inputs[0]].ends * (step / units).clip(-SHORTCUT_REACH, SHORTCUT_REACH), axis=0)
    return units, [grids[node.name].ends - shortcut[::-1], shortcut]


def _in_integers(
    node: Filter, units: Mapping[str, Array], grids: Mapping[str, Grid], peaks: Array
) -> tuple[Filter, Array]:
    """Scale each channel so that its largest weight is `peaks` again, which gives back the integers that it had.

    If its inputs' units have changed it is rounded anew, as finely as the lane budget lets two neighbours be:
    ONNX Runtime adds their products in int16 on AVX2.
    """
    source, own, depthwise = units[node.inputs[0]], units[node.name], isinstance(node, Depthwise)
    weight = (node.weight * (source[:, None, None, None] if depthwise else source)).reshape(len(own), -1) / own[:, None]
    bias = node.bias / own
    scales = np.abs(weight).max(1) / peaks.clip(min=1)
    if not depthwise:
        load = lane_load(np.pad(weight, ((0, 0), (0, weight.shape[1] % 2))).reshape(len(own), -1, 2)).max(1)
        steps = weight / scales.clip(min=1e-30)[:, None]
        fits = (np.abs(steps - np.rint(steps)).max(1) < 0.01) & (load < (LANE_BUDGET + 0.5) * scales)
        scales = np.where(fits, scales, load / (LANE_BUDGET - 1))
    scales = np.maximum(scales, np.maximum(np.abs(bias) / 2**30, grids[node.name].scale / 2**24)).astype(np.float32)
    integers = np.rint(weight / scales[:, None]).astype(np.int8).reshape(node.weight.shape)
    return replace(node, weight=integers, bias=np.rint(bias / scales).astype(np.int32)), scales
