"""Any graph as a trainable PyTorch module, and back again."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from milliface.arrays import Array
from milliface.backends.torch_graph import run_graph, without_weights
from milliface.graph import Filter, Graph, Node
from milliface.train.integer import IntegerLayer, integer_without_weights
from milliface.train.layers import FloatLayer, FreshLayer, Layer


class Network(nn.Module):
    """Takes (batch, height, width, 3) pixels from 0 to 255. Gives each output as real numbers, channels last.

    Args:
        means: Of each tensor's channels, in the values that it stores. None starts from random weights.
    """

    mean: Tensor
    scales: Tensor

    def __init__(self, graph: Graph, means: Mapping[str, Array] | None) -> None:
        super().__init__()
        self.graph = graph
        filters = [node for node in graph.nodes if isinstance(node, Filter)]
        self.named: dict[str, Layer] = {node.name: _layer(graph, node, means) for node in filters}
        self.layers = nn.ModuleList(self.named.values())
        self.register_buffer("mean", torch.tensor(graph.mean, dtype=torch.float32), persistent=False)
        if graph.is_integer:
            scales = np.concatenate([graph.encodings[name].scale for name in graph.outputs])
            self.register_buffer("scales", torch.tensor(scales), persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        centred = images - self.mean if any(self.graph.mean) and not self.graph.is_integer else images
        outputs = run_graph(self.graph, centred, self._evaluate)
        if not self.graph.is_integer:
            return [output.float() for output in outputs]
        encodings = (self.graph.encodings[name] for name in self.graph.outputs)
        scales = torch.split(self.scales, [output.shape[3] for output in outputs])
        return [(value - e.zero_point) * scale for value, e, scale in zip(outputs, encodings, scales, strict=True)]

    def _evaluate(self, node: Node, inputs: list[Tensor]) -> Any:
        if isinstance(node, Filter):
            return self.named[node.name](inputs)
        if self.graph.is_integer:
            return integer_without_weights(node, inputs, self.graph.encodings)
        return without_weights(node, inputs)

    def freeze(self, prefixes: tuple[str, ...]) -> None:
        """Keep the layers whose names begin so as they are."""
        for name, layer in self.named.items():
            if name.startswith(prefixes):
                layer.requires_grad_(False)

    @torch.no_grad()
    def blend(self, start: Iterable[Tensor], share: float) -> None:
        """Keep only this share of each parameter's change. It loses less of what was learnt than of the noise."""
        for value, first in zip(self.parameters(), start, strict=True):
            value.lerp_(first, 1 - share)

    @torch.no_grad()
    def constrain(self) -> None:
        for layer in self.named.values():
            layer.constrain()

    @torch.no_grad()
    def to_graph(self) -> Graph:
        nodes = (self.named[node.name].to_node() if node.name in self.named else node for node in self.graph.nodes)
        return replace(self.graph, nodes=tuple(nodes))


def _layer(graph: Graph, node: Filter, means: Mapping[str, Array] | None) -> Layer:
    if means is None:
        return FreshLayer(node, is_head=node.name in graph.outputs)
    if graph.is_integer:
        return IntegerLayer(node, means[node.inputs[0]], graph.encodings)
    return FloatLayer(node, means[node.inputs[0]])


def fixed(graph: Graph) -> Network:
    """One that only predicts."""
    return Network(graph, {name: np.zeros(count) for name, count in graph.channels.items()}).requires_grad_(False)
