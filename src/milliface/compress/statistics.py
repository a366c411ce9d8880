"""The mean and spread of every channel of a graph, on real inputs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.reference import trace
from milliface.graph import Graph


class Statistics(NamedTuple):
    mean: Array
    deviation: Array


def channel_statistics(graph: Graph, images: Iterable[Pixels]) -> dict[str, Statistics]:
    """Of the values as they are stored: an integer graph's are not decoded."""
    moments = defaultdict(list)
    for image in images:
        for name, tensor in trace(graph, image):
            values = tensor.reshape(-1, tensor.shape[2]).astype(np.float64)
            moments[name].append([values.mean(0), np.square(values).mean(0)])
    means = {name: np.mean(each, axis=0) for name, each in moments.items()}
    return {name: Statistics(mean, np.sqrt((square - mean**2).clip(min=0))) for name, (mean, square) in means.items()}
