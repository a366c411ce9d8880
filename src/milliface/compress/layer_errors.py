"""How far each layer of a quantized model strays from the float model's, when both run from the same pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from milliface.arrays import Array
from milliface.backends.reference import trace
from milliface.compress.calibration import Crops
from milliface.compress.ranges import can_move, is_only_pooled
from milliface.graph import Graph
from milliface.graph.model_file import Model


@dataclass(frozen=True)
class LayerError:
    graph: str
    layer: str
    mean: float
    """The mean absolute error, in the float model's units."""
    largest: float
    decibels: float
    """The float values' power over the errors'."""


def layer_errors(original: Model, quantized: Model, crops: Crops) -> Iterator[LayerError]:
    """A layer that is only pooled is left out: what it clips does not survive the pooling, which is listed."""
    for name, graph in original.graphs.items():
        for layer, sums in _sums(graph, quantized.graphs[name], crops[name]).items():
            count, absolute, noise, signal, _ = np.sum(sums, axis=0)
            decibels = 10 * np.log10(signal / noise) if noise and signal else np.inf
            yield LayerError(name, layer, absolute / count, max(each[-1] for each in sums), decibels)


def _sums(original: Graph, quantized: Graph, crops: Sequence[Array]) -> dict[str, list[tuple[float, ...]]]:
    sums: dict[str, list[tuple[float, ...]]] = {n.name: [] for n in original.nodes if not is_only_pooled(original, n)}
    for crop in crops:
        for (name, wanted), (_, got) in zip(trace(original, crop), trace(quantized, crop), strict=True):
            if name not in sums:
                continue
            errors = (quantized.encodings[name].decode(got) if quantized.is_integer else got) - wanted
            errors = errors.reshape(-1, errors.shape[-1]).astype(np.float64)
            if quantized.is_integer and can_move(original, original.producers[name]):
                errors -= errors.mean(0)  # It may be stored from another origin, which the next bias makes up for.
            sizes, power = np.abs(errors), np.square(wanted, dtype=np.float64).sum()
            sums[name].append((sizes.size, sizes.sum(), np.square(sizes).sum(), power, sizes.max()))
    return sums
