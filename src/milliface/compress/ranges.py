"""Choosing each tensor's encoding from the values that it takes.

Every channel gets its own scale, which equalises them: each then fills its 8 bits, and the next layer's
weights absorb the differences.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.base import FRACTION_BITS
from milliface.backends.reference import trace
from milliface.graph import IMAGE, Add, Concat, Conv, Encoding, Filter, Graph, MaxPool, Node
from milliface.parallel import on_few_cores
from milliface.progress import progress

CLIPPING_COST = 4
"""A crop's extreme value stands for this many cells: its neighbours are extreme too, and it may mark a face."""

SHARES = np.linspace(0.3, 1.1, 33)
"""The ends to try for a range, as shares of the most extreme value seen."""

SMALLEST_SHARE = 1e-3
"""No channel's scale is below this share of its tensor's largest: one that was silent may not stay so."""

Ranges = Mapping[str, tuple[Array, Array]]


def measure_ranges(graph: Graph, crops: Sequence[Pixels]) -> Ranges:
    """The low and high end of each channel of each tensor, where clipping costs as much as it saves in rounding."""
    extremes, cells = defaultdict(list), Counter[str]()
    for tensors in progress(on_few_cores(partial(_extremes, graph), crops), "crops", len(crops)):
        for name, ends, count in tensors:
            extremes[name].append(ends)
            cells[name] += count
    ranges = {}
    for name, seen in extremes.items():
        ends = np.concatenate(seen)
        limits = np.array([ends[:, 0].min(0).clip(max=0), ends[:, 1].max(0).clip(min=0)])
        tried = SHARES[:, None, None] * limits
        beyond = np.array([(((ends - each) * np.sign(limits)).clip(min=0) ** 2).sum(0) for each in tried])
        rounding = ((np.abs(tried) + np.abs(limits[::-1])) / 255) ** 2 / 12
        best = (rounding + CLIPPING_COST * beyond / cells[name]).argmin(0)
        low, high = SHARES[best] * limits
        ranges[name] = low, high
    return ranges | {n.name: ranges[graph.readers[n.name][0].name] for n in graph.nodes if is_only_pooled(graph, n)}


def _extremes(graph: Graph, crop: Pixels) -> list[tuple[str, Array, int]]:
    """For each tensor: its name, (images, 2, channels) lowest and highest values, and its number of cells."""
    stacks = ((name, values.reshape(-1, *values.shape[-3:])) for name, values in trace(graph, crop))
    return [(name, np.stack([s.min(1).min(1), s.max(1).max(1)], axis=1), s[..., 0].size) for name, s in stacks]


def is_only_pooled(graph: Graph, node: Node) -> bool:
    """Such a tensor needs only the range of the values that survive the pooling."""
    return node.name not in graph.outputs and [type(reader) for reader in graph.readers[node.name]] == [MaxPool]


def choose_encodings(graph: Graph, ranges: Ranges) -> tuple[dict[str, Encoding], dict[str, Array]]:
    """The encodings, and for some tensors an origin: a value per channel that is subtracted before encoding."""
    origins = {node.name: ranges[node.name][0] for node in graph.nodes if can_move(graph, node)}
    spans = {name: (low - origins.get(name, 0), high - origins.get(name, 0)) for name, (low, high) in ranges.items()}
    groups = {name: [name] for name in spans}
    for node in graph.nodes:
        if not isinstance(node, Filter | Add):  # It only moves bytes about, so its zero point is its inputs'.
            joined = sorted({member for name in (node.name, *node.inputs) for member in groups[name]})
            groups |= dict.fromkeys(joined, joined)
    zero_points = {
        name: _zero_point(*(np.concatenate(ends) for ends in zip(*(spans[m] for m in group), strict=True)))
        for name, group in groups.items()
    }
    scales = {name: _scale(*spans[name], zero_points[name]) for name in spans}
    pairs = list(_shared_scales(graph, scales))
    while unequal := [(a, b) for a, b in pairs if not np.array_equal(a, b)]:
        for a, b in unequal:
            a[:] = b[:] = np.maximum(a, b)
    encodings = {name: Encoding(scales[name], zero_points[name]) for name in spans}
    encodings[IMAGE] = Encoding(np.ones(3, np.float32), round(sum(graph.mean) / 3))
    for node in graph.nodes:
        if isinstance(node, Conv) and not (graph.readers[node.name] or node.relu or node.shortcut):
            encodings[node.name] = Encoding(np.full(len(node.weight), 2.0**-FRACTION_BITS, np.float32), bits=16)
    return encodings, origins


def can_move(graph: Graph, node: Node) -> bool:
    """A linear layer's output can start at its lowest value if its readers' biases can undo the move."""
    linear = isinstance(node, Filter) and not node.relu and node.slope is None and not node.shortcut
    return (
        linear
        and node.name not in graph.outputs
        and all(
            isinstance(reader, Filter) and not any(reader.padding) and reader.shortcut != node.name
            for reader in graph.readers[node.name]
        )
    )


def _scale(low: Array, high: Array, zero_point: int) -> Array:
    scale = np.maximum(high / (255 - zero_point), -low / max(zero_point, 1e-9))
    return np.asarray(np.maximum(scale, max(scale.max() * SMALLEST_SHARE, 1e-12)), np.float32)


def _zero_point(low: Array, high: Array) -> int:
    if low.min() >= 0:
        return 0
    return min(range(1, 255), key=lambda zero_point: np.log(_scale(low, high, zero_point)).sum())


def _shared_scales(graph: Graph, scales: Mapping[str, Array]) -> Iterator[tuple[Array, Array]]:
    """Views of the scales that must be equal."""
    for node in graph.nodes:
        first = 0
        for name in () if isinstance(node, Filter) else node.inputs:
            yield scales[node.name][first : first + len(scales[name])], scales[name]
            first += len(scales[name]) if isinstance(node, Concat) else 0
