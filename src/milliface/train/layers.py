"""Float filters in the forms that train well.

Each row of weights is a gain times a direction of about unit length, so one learning rate suits every layer.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from milliface.arrays import Array
from milliface.backends.torch_graph import activate, weighted_sum
from milliface.graph import Conv, Filter
from milliface.graph.packing import shared_values

PRUNED_FROM = 0.05
"""A layer with this share of zeros has been pruned."""

LEAKY_SLOPE = 0.1
"""A layer with this slope in every channel keeps it. Any other is a PReLU, whose slopes are trained."""

HEAD_GAIN = 0.1
RESIDUAL_GAIN = 0.5


def as_tensor(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).contiguous()


def as_array(values: Tensor, dtype: Any = np.float32) -> Array:
    return values.detach().cpu().numpy().astype(dtype)


def per_row(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def row_lengths(weight: Array) -> Tensor:
    return as_tensor(weight).flatten(1).square().sum(1).sqrt().clamp(min=1e-12)


class Layer(nn.Module):
    def __init__(self, node: Filter) -> None:
        super().__init__()
        self.node = node
        self.slope = None
        if node.slope is not None:
            self.slope = nn.Parameter(as_tensor(node.slope), not np.allclose(node.slope, LEAKY_SLOPE, atol=1e-4))

    def folded(self) -> tuple[Tensor, Tensor]:
        """The node's weight and bias."""
        raise NotImplementedError

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return activate(self.node, weighted_sum(self.node, inputs[0], *self.folded()), self.slope, inputs)

    def constrain(self) -> None:
        """Called after each step."""

    def to_node(self) -> Filter:
        weight, bias = map(as_array, self.folded())
        return replace(self.node, weight=weight, bias=bias, slope=None if self.slope is None else as_array(self.slope))


class CentredLayer(Layer):
    """The bias follows the weights, so that changing them leaves the mean output where it is.

    That is the part of batch norm that a trained network needs, and it costs no pass over the activations.
    """

    centre: Tensor
    start: Tensor

    def __init__(self, node: Filter, mean: Array) -> None:
        super().__init__(node)
        centre = as_tensor(mean)
        self.register_buffer("centre", centre if isinstance(node, Conv) else per_row(centre))
        self.register_buffer("start", as_tensor(node.weight), persistent=False)

    def drift(self, weight: Tensor) -> Tensor:
        return ((weight - self.start) * self.centre).sum((1, 2, 3))


class FloatLayer(CentredLayer):
    """Goes on from trained weights. Those that were pruned stay zero, and those that share a value go on sharing."""

    length: Tensor
    kept: Tensor | None
    choice: Tensor | None

    def __init__(self, node: Filter, mean: Array) -> None:
        super().__init__(node, mean)
        shared, pruned = shared_values(node.weight), (node.weight == 0).mean() >= PRUNED_FROM
        self.register_buffer("length", row_lengths(node.weight), persistent=False)
        self.register_buffer("kept", as_tensor(node.weight != 0) if pruned else None, persistent=False)
        self.register_buffer("choice", None if shared is None else torch.tensor(shared[1]).long(), persistent=False)
        if shared is None:
            self.direction = nn.Parameter(self.start / per_row(self.length))
            self.gain = nn.Parameter(torch.ones(len(node.weight)))
        else:
            self.table = nn.Parameter(as_tensor(shared[0]) / self.length.mean())
        self.bias = nn.Parameter(as_tensor(node.bias))

    def folded(self) -> tuple[Tensor, Tensor]:
        if self.choice is None:
            weight = self.direction * per_row(self.gain * self.length)
        else:
            weight = (self.table * self.length.mean()).gather(0, self.choice.ravel()).view_as(self.start)
        if self.kept is not None:
            weight = weight * self.kept
        return weight, self.bias - self.drift(weight)


class FreshLayer(Layer):
    """Random weights, with batch norm before the activation, if there is one. A head starts at its node's bias."""

    def __init__(self, node: Filter, is_head: bool) -> None:
        super().__init__(node)
        self.direction = nn.Parameter(torch.randn(node.weight.shape) / node.weight[0].size ** 0.5)
        self.is_head = is_head
        self.norm, self.bias = None, nn.Parameter(as_tensor(node.bias * is_head), is_head)
        if is_head:
            self.direction.data *= HEAD_GAIN
        elif node.relu or node.slope is not None or isinstance(node, Conv):
            self.norm = nn.BatchNorm2d(len(node.weight), momentum=0.05)
            nn.init.constant_(self.norm.weight, RESIDUAL_GAIN if node.shortcut else 1)

    def folded(self) -> tuple[Tensor, Tensor]:
        if self.norm is None:
            return self.direction, self.bias
        assert self.norm.running_var is not None and self.norm.running_mean is not None
        gain = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        return self.direction * per_row(gain), self.norm.bias - gain * self.norm.running_mean

    def forward(self, inputs: list[Tensor]) -> Tensor:
        total = weighted_sum(self.node, inputs[0], self.direction, self.bias if self.is_head else None)
        return activate(self.node, total if self.norm is None else self.norm(total), self.slope, inputs)
