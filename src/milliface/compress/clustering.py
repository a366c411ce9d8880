"""Weight sharing: each layer keeps a few values, found by k-means, and each weight is stored as the number of one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from milliface.arrays import Array
from milliface.compress.statistics import Statistics, is_compressible, sensitivity, with_weight
from milliface.graph import Filter, Graph
from milliface.graph.packing import LEAST_REPEATS

ROUNDS = 100


def cluster_weights(graph: Graph, statistics: Mapping[str, Statistics], clusters: int) -> Graph:
    """In each inner convolution that is large enough to gain by it. Pruned weights stay zero, as one of the values."""

    def clustered(node: Filter) -> Filter:
        if node.weight.size < LEAST_REPEATS * clusters or not node.weight.any():
            return node
        inputs, kept, weight = statistics[node.inputs[0]], node.weight != 0, node.weight.copy()
        importance = np.broadcast_to(sensitivity(node, inputs), weight.shape)
        weight[kept] = k_means(weight[kept], importance[kept], clusters - (not kept.all()))
        return with_weight(node, weight, inputs)

    return replace(graph, nodes=tuple(clustered(n) if is_compressible(n, graph) else n for n in graph.nodes))


def k_means(values: Array, importance: Array, count: int) -> Array:
    """Each value's centre, by Lloyd's algorithm.

    Centres start as dense as the cube root of the values' density, which is the best spacing when there are many.
    """
    density, edges = np.histogram(values, 4 * count, weights=importance)
    spread = np.cumsum([0, *np.cbrt(density) + 1e-12])
    centres = np.interp((np.arange(count) + 0.5) / count * spread[-1], spread, edges)
    for _ in range(ROUNDS):
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
        mass = np.bincount(nearest, importance, count)
        np.divide(np.bincount(nearest, importance * values, count), mass, out=centres, where=mass > 0)
    return np.asarray(centres[nearest])
