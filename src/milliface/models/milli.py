"""The milli family: one network that predicts a face from each cell, run on the picture and on shrunk copies."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from milliface.arrays import Array, Pixels, address
from milliface.backends.base import CANDIDATE, FRACTION_BITS, PREDICTION_SIZE, Backend
from milliface.boxes import FACE, LEVEL_SHIFT, LOGIT_SHIFT, SUBPIXEL_BITS, suppress
from milliface.codegen.emitter import I16, I32, I64, Code, offset_of
from milliface.codegen.instruction_sets import host
from milliface.codegen.library import Library
from milliface.graph import Graph
from milliface.graph.checks import require
from milliface.graph.model_file import Model
from milliface.resize import resize

NETWORK = "network"

SURE_UP_TO = 288
"""A picture whose shorter side is longer than this may hold a face too large for one pass, so it gets another."""

SOFT_FROM = 1200
"""The coarser pass is at an eighth of the size or, from this shorter side up, at a quarter: such pictures
have little detail in each pixel, and the quarter finds middling faces that the first pass misses."""

LARGEST = 448
"""Where there is a coarser pass, a box with a longer side than this is left to it."""

SMALLEST = 12
"""A coarser pass leaves a box with no side this long to the finer one."""

MAX_OUTPUTS = 8
_NO_LIMIT = 1 << 24
_SCALE_BITS = 16


class Milli:
    threshold = 0.5
    overlap = 102
    """Suppression's IoU, in 256ths."""
    reliable_face = 20
    """The size in pixels to which a picture's smallest wanted face may be shrunk."""

    def __init__(self, model: Model, open_backend: Callable[[Graph], Backend]) -> None:
        graph = model.graphs[NETWORK]
        self.backend = open_backend(graph)
        self._strides = np.array([graph.strides[name] for name in graph.outputs], np.int64)

    @staticmethod
    def check(model: Model) -> None:
        require(list(model.graphs) == [NETWORK], f"a milli model has one graph, named {NETWORK!r}")
        graph = model.graphs[NETWORK]
        require(len(graph.outputs) <= MAX_OUTPUTS, f"it has over {MAX_OUTPUTS} outputs")
        for name in graph.outputs:
            require(graph.channels[name] == PREDICTION_SIZE, f"output {name!r} must have 16 channels")
            if encoding := graph.encodings.get(name):
                fixed_point = encoding.bits == 16 and (encoding.scale == 2.0**-FRACTION_BITS).all()
                require(fixed_point, f"output {name!r} must be int16, in 256ths")

    def find(self, image: Pixels, size: tuple[int, int], floor: int, bgr: bool, threads: int) -> Array:
        """The `FACE`s, best first, in a picture of `size` (height, width), of which `image` may be a scaled copy."""
        found: list[Array] = []
        self._search(found, image, 0, size, floor, bgr, threads)
        return suppress(found, self.overlap, max(size))

    def _search(
        self, found: list[Array], image: Pixels, level: int, size: tuple[int, int], floor: int, bgr: bool, threads: int
    ) -> None:
        """Add this level's faces, and those of all coarser ones, which this thread does while others begin here."""
        seen = image.shape[0], image.shape[1]

        def search_coarser() -> None:
            self._search(found, _shrunk(image), level + 1, size, floor, bgr, 1)

        coarser = search_coarser if min(seen) > SURE_UP_TO else None
        candidates = self.backend.candidates(image, floor, bgr=bgr, threads=threads, meanwhile=coarser)
        if len(candidates):
            sides = (SMALLEST if level else 0, LARGEST if coarser else _NO_LIMIT)
            found.append(decode(candidates, self._strides, level, seen, size, sides))


def _shrunk(image: Pixels) -> Pixels:
    """Two rows are averaged for each new one. Reading all of them would take longer than the coarse pass does."""
    half = 2 if min(image.shape[:2]) >= SOFT_FROM else 4
    height, width = ((side + half) // (2 * half) for side in image.shape[:2])
    return resize(image[half // 2 :: half], height, width)


def decode(
    candidates: Array,
    strides: Array,
    level: int,
    seen: tuple[int, int],
    size: tuple[int, int],
    sides: tuple[int, int],
) -> Array:
    """`CANDIDATE`s from a picture of size `seen`, as `FACE`s in one of `size`.

    Boxes are clipped to the picture. Those that this leaves empty are dropped, as are those whose longer side,
    as seen, lies outside `sides`. `strides` has each output's stride.
    """
    faces = np.empty(len(candidates), FACE)
    scales = (((full << _SCALE_BITS) + part // 2) // part for full, part in zip(size, seen, strict=True))
    source = (address(candidates), len(candidates), address(strides))
    return faces[: _function()(*source, level, *scales, *size, *sides, address(faces))]


@cache
def _function() -> Callable[..., int]:
    return Library(host(), emit_decode, "milli").function("decode", 11)


def emit_decode(module: Any) -> None:
    code = Code(module, "decode", 11, exported=True)
    candidates, length, strides, level, scale_y, scale_x, height, width, smallest, largest, faces = code.arguments
    total, shift = code.variable(0), FRACTION_BITS + _SCALE_BITS - SUBPIXEL_BITS
    with code.loop(0, length) as index:
        cell, face = candidates.record(CANDIDATE, index), faces.record(FACE, total)
        logit, *offsets = (cell.at("values").load(I16, 2 * channel).cast(I64) for channel in range(15))
        stride = strides.load(I64, 8 * cell["output"])
        centre = [(2 * cell[name] + 1) << (FRACTION_BITS - 1) for name in ("column", "row")]
        points = []
        for number, offset in enumerate(offsets):
            axis = number % 2
            position = centre[axis] - offset if number < 2 else centre[axis] + offset
            point = (position * stride * (scale_x, scale_y)[axis] + (1 << shift - 1)) >> shift
            points.append(point.clamp(0, (width, height)[axis] << SUBPIXEL_BITS) if number < 4 else point)
            face.address.store(points[-1].cast(I32), offset_of(FACE, "points") + 4 * number)
        place = cell["output"] << 40 | cell["row"] << 20 | cell["column"]
        face["rank"] = logit << LOGIT_SHIFT | level << LEVEL_SHIFT | place
        side = ((offsets[0] + offsets[2]).max(offsets[1] + offsets[3]) * stride) >> FRACTION_BITS
        with code.when((points[2] > points[0]) & (points[3] > points[1]) & (side >= smallest) & (side <= largest)):
            total.set(total + 1)
    code.finish(total)
