"""From sums to stored activations: the part that convolutions and depthwise filters share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from milliface.arrays import Array
from milliface.codegen.emitter import I8, I16, I32, Record, Value, offset_of, vector
from milliface.codegen.instruction_sets import InstructionSet, half_lanes
from milliface.graph import Add, Filter, Graph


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
    shifted: bool
    sloped: bool
    constant: int
    """Added with the shortcut, to account for zero points."""
    floor: int | None
    """Where a ReLU clamps, unless saturation does that."""

    @classmethod
    def of(cls, isa: InstructionSet, graph: Graph, node: Filter | Add) -> "Finish":
        own = graph.encodings[node.name]
        added = [graph.encodings[name].zero_point for name in node.inputs[isinstance(node, Filter) :]]
        rescales = _rescales(node) if isinstance(node, Filter) else []
        return cls(
            isa,
            own.bits,
            shifted=any(shift.any() for _, shift in rescales),
            sloped=len(rescales) > 1,
            constant=0 if own.bits == 16 else own.zero_point - sum(added) + isa.offset * (len(added) - 1),
            floor=own.zero_point - isa.offset if node.relu and own.zero_point else None,
        )

    def order(self, channels: int, width: int) -> Array:
        """(halves, lanes), chosen so that narrowing leaves the channels in order with no shuffle."""
        if self.bits == 8 and channels == width:
            return np.array([half_lanes(width, half) for half in (0, 1)])
        return np.arange(channels).reshape(-1, width // 2)

    def fields(self, channels: int) -> list[Any]:
        """What it needs in a tile's record of parameters."""
        sides = 1 + self.sloped
        return [("multipliers", "i2", (sides, channels)), ("shifts", "i4", (sides * self.shifted, channels))]

    def pack(self, node: Filter, tiles: Array, first: int, order: Array) -> None:
        """Fill in those fields, for consecutive tiles that start at channel `first`."""
        starts = first + order.size * np.arange(len(tiles))[:, None]
        for side, rescale in enumerate(_rescales(node)):
            values = padded(rescale.T, max(first + order.size * len(tiles), rescale.shape[1]))
            tiles["multipliers"][:, side] = values[starts + order.ravel(), 0]
            if self.shifted:
                tiles["shifts"][:, side] = values[starts + wide_order(order).ravel(), 1]

    def rescale(self, sums: list[Value], half: int, tile: Value, layout: Record) -> Value:
        """One half, from its int16 sums or from its two vectors of int32 sums."""
        lanes, channels, result = sums[0].view(I16).lanes, layout["multipliers"].shape[1], []
        for side in range(1 + self.sloped):
            first, parts = side * channels + half * lanes, sums
            if self.shifted:
                at = offset_of(layout, "shifts") + 4 * first
                parts = [v >> tile.load(vector(I32, v.lanes), at + 2 * lanes * i) for i, v in enumerate(sums)]
            value = self.isa.narrow(*parts) if len(parts) == 2 else parts[0]
            if self.sloped:
                value = value.min(0) if side else value.max(0)
            multipliers = tile.load(value.type, offset_of(layout, "multipliers") + 2 * first)
            result.append(self.isa.round_multiply(value, multipliers))
        return sum(result[1:], result[0])

    def store(self, halves: list[Value], target: Value, shortcut: Value | None) -> None:
        width = 2 * halves[0].lanes
        if self.bits == 16:
            for index, half in enumerate(halves):
                target.store(half, index * width)
            return
        if shortcut is not None:
            stored = shortcut.load(vector(I8, width // 2 * len(halves)))
            whole = len(halves) == 2
            added = [self.isa.widen(stored, h) for h in (0, 1)] if whole else [stored.cast(I16, signed=False)]
            added = [value + self.constant if self.constant else value for value in added]
            halves = [half.elementwise("sadd.sat", value) for half, value in zip(halves, added, strict=True)]
        elif self.constant:
            halves = [half.elementwise("sadd.sat", self.constant) for half in halves]
        if self.floor is not None:
            halves = [half.max(self.floor) for half in halves]
        packed = self.isa.narrow(halves[0], halves[-1])
        target.store(packed if len(halves) == 2 else packed.shuffle(half_lanes(width, 0)))


def _rescales(node: Filter) -> list[Array]:
    return [side for side in (node.rescale, node.negative_rescale) if side is not None]
