"""Quantization-aware training: the forward pass is the integer arithmetic, bit for bit, in float32 tensors.

Gradients pass straight through each rounding, and stop where a value is clamped. Encodings stay as they are.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from milliface.arrays import Array
from milliface.backends.torch_graph import weighted_sum, without_weights
from milliface.graph import Add, Conv, Encoding, Filter, Node
from milliface.graph.arithmetic import LANE_BUDGET, in_lanes, in_quads, lane_load, pixel_pitch
from milliface.train.layers import CentredLayer, as_array, as_tensor, per_row, row_lengths

GROUPS = (4, 2, 1)


def _limits(node: Filter | Add, encoding: Encoding) -> tuple[int, int]:
    return encoding.zero_point if node.relu else encoding.limits[0], encoding.limits[1]


def _straight_through(exact: Tensor, smooth: Tensor) -> Tensor:
    return exact + (smooth - smooth.detach())


def integer_without_weights(node: Node, inputs: list[Tensor], encodings: Mapping[str, Encoding]) -> Tensor:
    if not isinstance(node, Add):
        return without_weights(node, inputs)
    offset = encodings[node.name].zero_point - sum(encodings[name].zero_point for name in node.inputs)
    return (inputs[0] + inputs[1] + offset).clamp(*_limits(node, encodings[node.name]))


class IntegerLayer(CentredLayer):
    """Weights that kept to the lane budget go on keeping to it, so the model stays as fast as it was."""

    length: Tensor
    rescales: Tensor
    """(1, or 2 with a slope; 2; channels, 1, 1): the multiplier and the shift."""
    steps: Tensor
    shortcut_weight: Tensor | None
    scale: Tensor
    first_bias: Tensor
    lanes: Tensor | None

    def __init__(self, node: Filter, mean: Array, encodings: Mapping[str, Encoding]) -> None:
        super().__init__(node, mean)
        self.encoding, self.padding_value = encodings[node.name], encodings[node.inputs[0]].zero_point
        sides = np.array([side for side in (node.rescale, node.negative_rescale) if side is not None], np.int32)
        lanes = _lanes(node)
        constants = {
            "length": row_lengths(node.weight).clamp(min=1),
            "rescales": torch.tensor(sides)[..., None, None],
            "steps": as_tensor(sides[:, 0] * 2.0 ** (-15 - sides[:, 1]))[..., None, None],
            "shortcut_weight": None if node.shortcut_weight is None else as_tensor(node.shortcut_weight)[:, None, None],
            "scale": as_tensor(self.encoding.scale),
            "first_bias": torch.tensor(node.bias),
            "lanes": None if lanes is None else torch.tensor(lanes),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)
        self.direction = nn.Parameter(self.start / per_row(self.length))
        self.offset = nn.Parameter(torch.zeros(len(node.weight)))

    def folded(self) -> tuple[Tensor, Tensor]:
        """The integer weights, and what to add to the first bias."""
        smooth = self.direction * per_row(self.length)
        weight = _straight_through(self._within_budget(smooth.detach().round().clamp(-127, 127)), smooth)
        change = (self.offset / (self.steps[0].ravel() * self.scale)).clamp(-(2**22), 2**22) - self.drift(weight)
        return weight, _straight_through(change.detach().round(), change)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        weight, change = self.folded()
        node, source = self.node, inputs[0]
        if self.padding_value and any(node.padding):
            top, left, bottom, right = node.padding
            source = functional.pad(source, (left, right, top, bottom), value=self.padding_value)
            node = replace(node, padding=(0, 0, 0, 0))
        sums = weighted_sum(node, source, weight, change)
        output: Tensor = _Requantize.apply(sums, inputs[1] if node.shortcut else None, self)  # type: ignore[no-untyped-call]
        return output

    def constrain(self) -> None:
        weight = (self.direction * per_row(self.length)).clamp(-127.4, 127.4).flatten(1)
        if self.lanes is not None:
            members = functional.pad(weight, (1, 0))[:, self.lanes]
            for sign in (1, -1):
                side = (sign * members).clamp(min=0)
                members = members - sign * side * (1 - (LANE_BUDGET + 0.5) / side.sum(2, keepdim=True)).clamp(min=0)
            weight = self._from_lanes(members)
        self.direction.copy_(weight.view_as(self.direction) / per_row(self.length))

    def _within_budget(self, weight: Tensor) -> Tensor:
        """Rounding can take a lane a little over. Its largest weight gives that back."""
        if self.lanes is None:
            return weight
        members = functional.pad(weight.flatten(1), (1, 0))[:, self.lanes]
        for sign in (1, -1):
            side = (sign * members).clamp(min=0)
            excess = (side.sum(2, keepdim=True) - LANE_BUDGET).clamp(min=0)
            members = members.scatter_add(2, side.argmax(2, keepdim=True), -sign * excess)
        return self._from_lanes(members).view_as(weight)

    def _from_lanes(self, members: Tensor) -> Tensor:
        assert self.lanes is not None
        rows = members.new_zeros(len(members), self.start[0].numel() + 1)
        return rows.index_add_(1, self.lanes.ravel(), members.flatten(1))[:, 1:]

    def to_node(self) -> Filter:
        weight, change = self.folded()
        return replace(self.node, weight=as_array(weight, np.int8), bias=self.node.bias + as_array(change, np.int32))


def _lanes(node: Filter) -> Array | None:
    """(lanes, members): each weight's place in its row, plus one, in the widest grouping that the weights fit."""
    places = np.arange(1, node.weight[0].size + 1).reshape(1, *node.weight.shape[1:])
    choices = [places.reshape(1, -1)]
    if isinstance(node, Conv):
        quads = in_quads(places, pixel_pitch(node.inputs[0], node.weight.shape[3]))
        choices = [in_lanes(quads, group)[0] for group in GROUPS]
    rows = np.pad(node.weight.reshape(len(node.weight), -1).astype(int), ((0, 0), (1, 0)))
    return next((lanes for lanes in choices if lane_load(rows[:, lanes]).max() <= LANE_BUDGET), None)


class _Requantize(torch.autograd.Function):
    """From sums to output values, as `graph.arithmetic.rescale` and the reference back end do it."""

    @staticmethod
    def forward(context: Any, sums: Tensor, shortcut: Tensor | None, layer: IntegerLayer) -> Tensor:
        whole, sides = sums.round().int().add_(layer.first_bias[:, None, None]), []
        for multiplier, shift in layer.rescales:
            narrowed = (whole >> shift).clamp_(-32768, 32767)
            if shortcut is not None and layer.shortcut_weight is not None:
                narrowed.add_((shortcut * layer.shortcut_weight).int()).clamp_(-32768, 32767)
            sides.append(narrowed.mul_(multiplier).add_((1 << 14) + (layer.encoding.zero_point << 15)) >> 15)
        total, steps = sides[0], layer.steps[0]
        if len(sides) > 1:
            total, steps = torch.where(whole < 0, sides[1], total), torch.where(whole < 0, layer.steps[1], steps)
        output: Tensor = total.clamp(*_limits(layer.node, layer.encoding))
        context.layer = layer
        context.save_for_backward(output == total, steps)
        return output.float()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (unclamped, steps), layer = context.saved_tensors, context.layer
        passed = gradients[0] * unclamped
        if layer.shortcut_weight is None:
            return passed * steps, None, None
        return passed * steps, passed * (layer.shortcut_weight * layer.rescales[0, 0] * 2.0**-15), None
