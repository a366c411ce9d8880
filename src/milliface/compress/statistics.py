"""The mean and spread of every channel of a graph, and from those, how much each weight matters."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from milliface.arrays import Array
from milliface.backends.reference import trace
from milliface.graph import IMAGE, Conv, Filter, Graph, Node


class Statistics(NamedTuple):
    mean: Array
    variance: Array


def channel_statistics(graph: Graph, images: Iterable[Array]) -> dict[str, Statistics]:
    """Of the values as they are stored, over images or stacks of them. With no images, every channel is alike."""
    moments = defaultdict(list)
    for image in images:
        for name, tensor in trace(graph, image):
            values = tensor.reshape(-1, tensor.shape[-1]).astype(np.float64)
            moments[name].append([values.mean(0), np.square(values).mean(0)])
    statistics = {}
    for name, count in graph.channels.items():
        mean, square = np.mean(moments[name], axis=0) if moments else (np.zeros(count), np.ones(count))
        statistics[name] = Statistics(mean, (square - mean**2).clip(min=0))
    return statistics


def is_compressible(node: Node, graph: Graph) -> TypeGuard[Conv]:
    """The first layer, the heads and the depthwise filters have few weights, and each of those matters."""
    return isinstance(node, Conv) and node.inputs[0] != IMAGE and node.name not in graph.outputs


def sensitivity(node: Filter, inputs: Statistics) -> Array:
    """(out, 1, 1, in): the share of an output's variance that a squared change of 1 in a weight amounts to."""
    variance = inputs.variance + 1e-12
    return np.asarray(variance / ((node.weight**2 * variance).sum((1, 2, 3), keepdims=True) + 1e-20))


def with_weight(node: Filter, weight: Array, inputs: Statistics) -> Filter:
    """A convolution with other weights, and the bias that keeps its mean output as it was."""
    bias = node.bias + ((node.weight - weight) * inputs.mean).sum((1, 2, 3))
    return replace(node, weight=weight.astype(np.float32), bias=bias.astype(np.float32))
