"""Resizing, in integers.

Each output pixel is the mean of a box of the input, one output pixel or one input pixel wide, whichever is
more: area averaging when shrinking, bilinear when enlarging. Along each axis the weights are whole 256ths,
rounded so that they add to 256, and the result is rounded once, at the end.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from milliface.arrays import Pixels, address
from milliface.codegen.emitter import I8, I16, I32, I64, Code, Value, vector
from milliface.codegen.instruction_sets import host
from milliface.codegen.library import Library
from milliface.contiguous import contiguous

_PAIR_BYTES = 32
"""The weights of two neighbouring pixels: eight int32, three for each and two unused."""

_MOST_UNROLLED = 5

Number = TypeVar("Number", int, Value)


def resize(image: Pixels, height: int, width: int, sampling: str = "mean") -> Pixels:
    """With `sampling` "drop", each output pixel is instead the first input pixel of its box."""
    if image.shape[:2] == (height, width):
        return image
    assert image.dtype == np.uint8 and image.shape[2] == 3 and image.size and height > 0 and width > 0
    image = contiguous(image)
    pairs = (-(-image.shape[1] // width) + (image.shape[1] % width != 0) + 1) // 2
    result = np.empty(3 * height * width + 1, np.uint8)  # Pixels are stored four bytes at a time.
    table = np.empty(width * table_entry_bytes(pairs), np.uint8)
    sums = np.empty(3 * (image.shape[1] + 2 * pairs + 1), np.uint16)
    source = (address(image), image.strides[0], *image.shape[:2])
    _function(sampling)(*source, address(result), height, width, pairs, address(table), address(sums))
    return result[:-1].reshape(height, width, 3)


def emit_pairs(width_in: Value, width: Value) -> Value:
    """How many pairs of input pixels may lie under one output pixel."""
    return (width_in // width + 2 * (width_in % width).min(1) + 1) >> 1


def table_entry_bytes(pairs: Number) -> Number:
    return pairs * _PAIR_BYTES + 8


def scratch_bytes(width_in: int, width: int) -> int:
    """Enough for the table and the sums together, at these widths or any less."""
    return _PAIR_BYTES * (width_in // 2 + 2 * width + 1) + 8 * width + 12 * (width_in + 2)


def scaled(image: Pixels, scale: float) -> Pixels:
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    return resize(image, height, width)


@cache
def _function(sampling: str) -> Callable[..., int]:
    return Library(host(), EMITTERS[sampling], f"resize {sampling}").function("resize", 10)


class _Box:
    """The box of one output pixel along one axis. Lengths are in 1 / (2 * size out) of an input pixel."""

    def __init__(self, index: Value, size_in: Value, size_out: Value) -> None:
        self.size_in, self.pixel, self.half = size_in, 2 * size_out, size_in.max(size_out)
        self.start = (2 * index + 1) * size_in - self.half
        self.first = self.start.max(0) // self.pixel
        self.end = ((self.start + 2 * self.half + self.pixel - 1) // self.pixel).min(size_in)

    def weight_before(self, pixel: Value) -> Value:
        """For a pixel after the first. What hangs over an edge of the image goes to the pixel at that edge."""
        covered = (pixel * self.pixel - self.start).min(2 * self.half)
        return (pixel < self.size_in).select((256 * covered + self.half) // (2 * self.half), 256)


def emit_resize(module: Any) -> Code:
    code = Code(module, "resize", 10, exported=True)
    source, stride, height_in, width_in, target, height, width, pairs, table, sums = code.arguments
    entry_bytes, before = table_entry_bytes(pairs), code.variable(0)

    def weight(box: _Box, pixel: Value) -> Value:
        after = box.weight_before(pixel + 1)
        difference = after - before
        before.set(after)
        return difference

    with code.loop(0, width) as x:
        box, entry = _Box(x, width_in, width), table + x * entry_bytes
        entry.store(6 * box.first)
        before.set(0)
        with code.loop(0, pairs) as pair:
            left, right = (weight(box, box.first + 2 * pair + side).cast(I32).splat(8) for side in (0, 1))
            entry.store(left.shuffle([0, 0, 0, 8, 8, 8, 8, 8], right), 8 + pair * _PAIR_BYTES)

    with code.loop(0, height) as y:
        box = _Box(y, height_in, height)
        before.set(0)
        with code.loop(box.first, box.end, 2) as upper:
            rows = [(source + (upper + side).min(height_in - 1) * stride, weight(box, upper + side)) for side in (0, 1)]
            keep = upper.equals(box.first).select(code.value(0), -1)
            _add_rows(code, sums, keep, rows, 3 * width_in)
        for fixed in range(1, _MOST_UNROLLED + 1):
            with code.when(pairs.equals(fixed)):
                _emit_row(code, sums, table, target + 3 * y * width, width, fixed)
        with code.when(pairs > _MOST_UNROLLED):
            _emit_row(code, sums, table, target + 3 * y * width, width, pairs)
    return code.finish()


def emit_pick(module: Any) -> Code:
    """Resizing by dropping or repeating pixels, as the simplest hardware does. It stands in for `emit_resize`."""
    code = Code(module, "resize", 10, exported=True)
    source, stride, height_in, width_in, target, height, width, _, table, _ = code.arguments
    with code.loop(0, width) as x:
        table.store(3 * (x * width_in // width), 8 * x)
    with code.loop(0, height) as y:
        row = source + y * height_in // height * stride
        with code.loop(0, width) as x:
            target.store(row.load(vector(I8, 3), table.load(I64, 8 * x)), 3 * (y * width + x))
    return code.finish()


EMITTERS = {"mean": emit_resize, "drop": emit_pick}


def _emit_row(code: Code, sums: Value, table: Value, target: Value, width: Value, pairs: Value | int) -> None:
    with code.loop(0, width) as x:
        entry, total = (
            table + x * (8 + pairs * _PAIR_BYTES),
            code.variable(code.constant(1 << 14, vector(I32, 8))),
        )
        first = sums + entry.load(I64)

        def add(pair: Value | int) -> None:
            values = first.load(vector(I16, 8), 12 * pair).cast(I32, signed=False)
            total.set(total + values * entry.load(total.type, 8 + pair * _PAIR_BYTES))

        if isinstance(pairs, int):
            for number in range(pairs):
                add(number)
        else:
            with code.loop(0, pairs) as index:
                add(index)
        pixel = total.shuffle(range(4)) + total.shuffle(range(3, 7))
        target.store(pixel.view(I8).shuffle([2, 6, 10, 14]).view(I32), 3 * x)


def _add_rows(code: Code, sums: Value, keep: Value, rows: list[tuple[Value, Value]], count: Value) -> None:
    """sums = (sums & keep) + the weighted rows, in uint16."""
    factors = {size: [value.cast(I16).splat(size) for value in (keep, *(w for _, w in rows))] for size in (32, 8, 1)}
    for at, size in code.tiles(0, count, factors):
        mask, *weights = factors[size]
        total = sums.load(mask.type, 2 * at) & mask
        for (row, _), weight in zip(rows, weights, strict=True):
            total += row.load(vector(I8, size), at).cast(I16, signed=False) * weight
        sums.store(total, 2 * at)
