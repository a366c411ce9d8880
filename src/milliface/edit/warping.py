"""Sampling a picture on a slanted grid, bilinearly. Pillow takes several times as long."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from milliface.arrays import Pixels, address
from milliface.codegen.emitter import I8, I32, Code, Value, vector
from milliface.codegen.instruction_sets import host
from milliface.codegen.library import Library
from milliface.contiguous import contiguous

_BITS = 24
"""After the point, in a position."""


def warp(image: Pixels, size: int, corner: complex, across: complex, down: complex) -> Pixels:
    """A square whose top left lies at `corner`, and whose pixels are these steps apart. Points are x + yj.

    A pixel whose middle lies outside the picture is black.
    """
    image, result = contiguous(image), np.zeros((size, size, 3), np.uint8)
    points = (corner + (across + down) / 2, across, down)
    grid = [round(part * (1 << _BITS)) for point in points for part in (point.real, point.imag)]
    _function()(address(image), image.strides[0], *image.shape[:2], address(result), size, *grid)
    return result


@cache
def _function() -> Callable[..., int]:
    return Library(host(), _emit_warp, "warp").function("warp", 12)


def _emit_warp(module: Any) -> None:
    code = Code(module, "warp", 12, exported=True)
    source, pitch, height, width, target, size, *grid = code.arguments

    def taps(position: Value, length: Value) -> tuple[list[Value], Value]:
        """The pixels on either side, and the second's weight in 256ths."""
        first, weight = (position - (1 << _BITS - 1) >> _BITS - bits for bits in (0, 8))
        return [first.max(0), (first + 1).min(length - 1)], (weight & 255).cast(I32).splat(4)

    def pixel(at: Value) -> Value:
        return at.load(vector(I8, 3)).shuffle([0, 1, 2, 2]).cast(I32, signed=False)

    def between(first: Value, second: Value, weight: Value) -> Value:
        return (first << 8) + (second - first) * weight

    with code.loop(0, size) as row, code.loop(0, size) as column:
        x, y = (grid[axis] + column * grid[2 + axis] + row * grid[4 + axis] for axis in (0, 1))
        with code.when((x >= 0) & (x < width << _BITS) & (y >= 0) & (y < height << _BITS)):
            (columns, right), (rows, lower) = taps(x, width), taps(y, height)
            pairs = [[pixel(source + r * pitch + 3 * c) for c in columns] for r in rows]
            top, bottom = (between(first, second, right) for first, second in pairs)
            mean = between(top, bottom, lower) + (1 << 15) >> 16
            target.store(mean.cast(I8).shuffle(range(3)), 3 * (row * size + column))
    code.finish()
