"""From sums to stored activations: the part that convolutions and depthwise filters share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from milliface.arrays import Array
from milliface.backends.native.kernel import Row, is_read_in_place
from milliface.codegen.emitter import I16, Record, Value, offset_of, vector
from milliface.codegen.instruction_sets import InstructionSet, half_lanes
from milliface.graph import Add, Filter, Graph
from milliface.graph.arithmetic import pixel_pitch

SLIM_ORDER: Array = np.r_[0:4, 8:12, 4:8, 12:16]
"""Channels 0 to 7 come from one vector of sums. The order is its own inverse."""


def wide_order(order: Array) -> Array:
    """The lanes of the two int32 vectors that `narrow` turns into each int16 vector of `order`."""
    halves, lanes = order.shape
    return order.reshape(halves, -1, 2, 4).swapaxes(1, 2).reshape(2 * halves, lanes // 2)


def padded(values: Array, channels: int) -> Array:
    """Zeros for the channels that exist only in memory, along the first axis."""
    result = np.zeros((channels, *values.shape[1:]), values.dtype)
    result[: len(values)] = values
    return result


@dataclass(frozen=True)
class Finish:
    """A tile of channels is one or two "halves": int16 vectors, whose lanes hold the channels of `order`."""

    isa: InstructionSet
    bits: int
    shifts: int
    """How many different sets there are: none, one, or another for negative sums."""
    sloped: bool
    has_shortcut: bool
    halved: bool
    """The second input is upsampled as it is read."""
    constant: int
    """Added last, to account for zero points."""
    floor: int | None
    """Where a ReLU clamps, unless saturation does that."""
    slim: bool = False
    """It has only the channels that the first of a tile's two vectors of 8 sums can hold."""

    @classmethod
    def of(cls, isa: InstructionSet, graph: Graph, node: Filter | Add) -> "Finish":
        own, is_filter = graph.encodings[node.name], isinstance(node, Filter)
        rescales = _rescales(node) if isinstance(node, Filter) else []
        summed = [] if is_filter else [graph.encodings[name].zero_point for name in node.inputs]
        return cls(
            isa,
            own.bits,
            shifts=len({shift.tobytes() for _, shift in rescales}) * any(shift.any() for _, shift in rescales),
            sloped=len(rescales) > 1,
            has_shortcut=is_filter and len(node.inputs) > 1,
            halved=any(is_read_in_place(graph, graph.producers[name]) for name in node.inputs[1:]),
            constant=0 if own.bits == 16 else own.zero_point - isa.offset - sum(summed),
            floor=own.zero_point - isa.offset if node.relu and own.zero_point else None,
        )

    def second_input(self, row: Row, x: Value, pitch: int) -> Value:
        """The address of the pixel that is added to pixel `x`."""
        return row.sources[-1] + (x >> int(self.halved)) * pitch

    def order(self, channels: int, width: int) -> Array:
        """(halves, lanes), chosen so that narrowing leaves the channels in order with no shuffle."""
        if self.slim:
            return SLIM_ORDER[None]
        if self.bits == 8 and channels == width:
            return np.array([half_lanes(width, half) for half in (0, 1)])
        return np.arange(channels).reshape(-1, width // 2)

    def fields(self, channels: int) -> list[Any]:
        """What it needs in a tile's record of parameters."""
        sides = 1 + self.sloped
        return [
            ("multipliers", "i2", (sides, channels)),
            ("shifts", "i4", (self.shifts, channels)),
            ("shortcut", "i2", (channels * self.has_shortcut,)),
        ]

    def pack(self, node: Filter, tiles: Array, first: int, order: Array) -> None:
        """Fill in those fields, for consecutive tiles that start at channel `first`."""
        starts = first + order.size * np.arange(len(tiles))[:, None]
        channels = pixel_pitch(node.name, len(node.weight))
        for side, (multipliers, shifts) in enumerate(_rescales(node)):
            tiles["multipliers"][:, side] = padded(multipliers, channels)[starts + order.ravel()]
            if side < self.shifts:
                tiles["shifts"][:, side] = padded(shifts * self.isa.shift_sign, channels)[
                    starts + wide_order(order).ravel()
                ]
        if node.shortcut_weight is not None:
            tiles["shortcut"] = padded(node.shortcut_weight, channels)[starts + order.ravel()]

    def rescale(self, sums: Sequence[Value], half: int, tile: Value, layout: Record, shortcut: Value) -> Value:
        """One half, from its int16 sums or its two vectors of int32 sums. `shortcut` is that tile's address."""
        lanes, channels = sums[0].view(I16).lanes, layout["multipliers"].shape[1]

        def field(name: str, side: int = 0) -> Value:
            return tile.load(vector(I16, lanes), offset_of(layout, name) + 2 * (side * channels + half * lanes))

        def narrowed(side: int) -> Value:
            parts, at = sums, offset_of(layout, "shifts") + 4 * (side * channels + half * lanes)
            if self.shifts:
                parts = [self.isa.shift_right(v, tile.load(v.type, at + 2 * lanes * i)) for i, v in enumerate(sums)]
            return self.isa.narrow(*parts) if len(parts) == 2 else parts[0]

        value, multipliers = narrowed(0), field("multipliers")
        if self.has_shortcut:
            stored = self.isa.load_unsigned(shortcut, channels)
            wide = stored.cast(I16, signed=False) if channels == lanes else self.isa.widen(stored, half)
            value = value.elementwise("sadd.sat", wide * field("shortcut"))
        if self.sloped:
            negative = value < 0
            multipliers = negative.select(field("multipliers", 1), multipliers)
            value = negative.select(narrowed(1), value) if self.shifts > 1 else value
        return self.isa.round_multiply(value, multipliers)

    def store(self, halves: Sequence[Value], target: Value) -> None:
        width = 2 * halves[0].lanes
        if self.bits == 16:
            for index, half in enumerate(halves):
                target.store(half, index * width)
            return
        if self.constant:
            halves = [half.elementwise("sadd.sat", self.constant) for half in halves]
        if self.floor is not None:
            halves = [half.max(self.floor) for half in halves]
        packed = self.isa.narrow(halves[0], halves[-1])
        lanes = np.array(half_lanes(width, 0))
        target.store(packed if len(halves) == 2 else packed.shuffle(lanes[SLIM_ORDER] if self.slim else lanes))


def _rescales(node: Filter) -> list[Array]:
    return [side for side in (node.rescale, node.negative_rescale) if side is not None]
