"""Removing the weights, or the whole channels, that add least to each layer's output.

What a removed weight added on average moves into the bias.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from milliface.arrays import Array
from milliface.compress.statistics import Statistics, is_compressible, sensitivity, with_weight
from milliface.graph import IMAGE, Concat, Conv, Filter, Graph, Node
from milliface.graph.arithmetic import CHANNEL_MULTIPLE


def prune_weights(graph: Graph, statistics: Mapping[str, Statistics], share: float) -> Graph:
    """Zero that share of each inner convolution's weights. The file shrinks; the speed stays."""

    def pruned(node: Filter) -> Filter:
        inputs = statistics[node.inputs[0]]
        order, weight = np.argsort(node.weight**2 * sensitivity(node, inputs), axis=None), node.weight.flatten()
        weight[order[: round(share * len(order))]] = 0
        return with_weight(node, weight.reshape(node.weight.shape), inputs)

    return replace(graph, nodes=tuple(pruned(n) if is_compressible(n, graph) else n for n in graph.nodes))


def prune_channels(graph: Graph, statistics: Mapping[str, Statistics], share: float) -> Graph:
    """Drop about that share of each layer's channels, leaving a multiple of 16: kernels work on that many at once."""
    ids = _channel_ids(graph)
    worth = np.zeros(1 + max(map(np.max, ids.values())))
    for node in graph.nodes:
        if isinstance(node, Conv):
            used = node.weight**2 * sensitivity(node, statistics[node.inputs[0]])
            np.add.at(worth, ids[node.inputs[0]], used.sum((0, 1, 2)))
    kept = np.zeros(len(worth), bool)
    for name in (IMAGE, *graph.outputs):
        kept[ids[name]] = True
    for own in (ids[node.name] for node in graph.nodes if isinstance(node, Conv)):
        count = CHANNEL_MULTIPLE * max(int(len(own) * (1 - share) / CHANNEL_MULTIPLE + 0.5), 1)
        kept[own[np.argsort(-worth[own], kind="stable")[:count]]] = True

    def narrowed(node: Node) -> Node:
        if not isinstance(node, Filter):
            return node
        if isinstance(node, Conv):
            read = kept[ids[node.inputs[0]]]
            node = with_weight(node, node.weight * read, statistics[node.inputs[0]])
            node = replace(node, weight=node.weight[..., read])
        rows: dict[str, Any] = {name: values[kept[ids[node.name]]] for name, values in node.parameters.items()}
        return replace(node, **rows)

    return replace(graph, nodes=tuple(map(narrowed, graph.nodes)))


def _channel_ids(graph: Graph) -> dict[str, Array]:
    """A number for each channel of each tensor. Channels that can only be removed together share theirs."""
    ids, made = {IMAGE: np.arange(3)}, 3
    for node in graph.nodes:
        if isinstance(node, Concat):
            ids[node.name] = np.concatenate([ids[name] for name in node.inputs])
            continue
        ids[node.name] = made + np.arange(len(node.weight)) if isinstance(node, Conv) else ids[node.inputs[0]].copy()
        made += graph.channels[node.name]
        for other in node.inputs[1:]:
            for channel in range(graph.channels[other]):
                old, new = ids[node.name][channel], ids[other][channel]
                for each in ids.values():
                    each[each == old] = new
    return ids
