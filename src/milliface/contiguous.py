"""Copying any view of a picture, turned, grey or with alpha, into the layout that kernels read."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from milliface.arrays import Array, Pixels, address
from milliface.codegen.emitter import I8, Code
from milliface.codegen.instruction_sets import host
from milliface.codegen.library import Library

_TILE = 64
"""A turned picture is read down its columns. In tiles, each cache line is fetched once."""


def contiguous(image: Array) -> Pixels:
    """The first three channels of (height, width, channels) uint8, or the only one thrice. Copies if it must."""
    height, width, channels = image.shape
    assert image.dtype == np.uint8 and channels not in (0, 2)
    if channels == 3 and image.strides[1:] == (3, 1):
        return image
    result = np.empty((height, width, 3), np.uint8)
    _function()(address(image), *image.strides[:2], image.strides[2] * (channels > 1), height, width, address(result))
    return result


@cache
def _function() -> Callable[..., int]:
    return Library(host(), emit_gather, "gather").function("gather", 7)


def emit_gather(module: Any) -> None:
    code = Code(module, "gather", 7, exported=True)
    source, down, across, deeper, height, width, target = code.arguments
    with code.loop(0, height, _TILE) as top, code.loop(0, width, _TILE) as left:
        with code.loop(top, height.min(top + _TILE)) as y:
            row, out = source + y * down, target + 3 * y * width
            with code.loop(left, width.min(left + _TILE)) as x:
                for channel in range(3):
                    out.store(row.load(I8, x * across + channel * deeper), 3 * x + channel)
    code.finish()
