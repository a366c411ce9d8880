"""Families with one network that predicts faces from each cell, run on the picture and on shrunk copies."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from milliface.arrays import Array, Pixels, address
from milliface.backends.base import CANDIDATE, FRACTION_BITS
from milliface.boxes import FACE, LEVEL_SHIFT, LOGIT_SHIFT, suppress
from milliface.codegen.emitter import I64, Code, Fields, Value
from milliface.codegen.instruction_sets import host
from milliface.codegen.library import Library
from milliface.graph.checks import require
from milliface.graph.model_file import Model
from milliface.models.decoding import prediction, scale_factors, scaled_points, store_clipped
from milliface.models.family import Family, OpenBackend, Search, check_heads
from milliface.models.settings import choice, number, numbers, setting
from milliface.resize import resize

NETWORK = "network"

MAX_OUTPUTS = 8
NO_LIMIT = 1 << 24


class Passes(NamedTuple):
    """When a picture is searched again at a smaller size, and which pass a face belongs to. All are in pixels."""

    sure_up_to: int
    """A picture whose shorter side is longer than this may hold a face too large for one pass, so it gets another."""
    soft_from: int
    """The coarser pass is at an eighth of the size or, from this shorter side up, at a quarter: such pictures
    have little detail in each pixel, and the quarter finds middling faces that the first pass misses."""
    largest: int
    """Where there is a coarser pass, a box with a longer side than this is left to it."""
    smallest: int
    """A coarser pass leaves a box with no side this long to the finer one."""

    def coarser(self, seen: tuple[int, int]) -> tuple[slice, tuple[int, int]] | None:
        """If a copy of this size gets another pass: the rows of it that are read, and the size that they shrink to.

        Two rows are averaged for each new one. Reading all of them would take longer than the coarse pass does.
        """
        if min(seen) <= self.sure_up_to:
            return None
        half = 2 if min(seen) >= self.soft_from else 4
        return slice(half // 2, None, half), ((seen[0] + half) // (2 * half), (seen[1] + half) // (2 * half))

    def sides(self, level: int, seen: tuple[int, int]) -> tuple[int, int]:
        """The least and the most that the longer side of a box from this pass may be."""
        return self.smallest if level else 0, self.largest if self.coarser(seen) else NO_LIMIT


def _width_and_height(words: list[str]) -> tuple[int, ...]:
    return tuple(map(int, numbers([part for word in words for part in word.split("x")], 32, 8192, [2])))


@dataclass(frozen=True)
class Settings:
    nms: str = choice("iou", "giou")
    overlap: float | None = number(None, 0.01, 1)
    """In place of the family's own."""
    input: tuple[int, int] | None = setting(None, "a size such as 640x480, from 32 to 8192 a side", _width_and_height)
    """A static input: each picture is scaled to fit this width and height, padded to them, and searched once."""


class SingleShot(Family):
    threshold = 0.5
    reliable_face = 20
    settings_type = Settings
    passes: ClassVar[Passes]
    per_cell: ClassVar[int]
    """Predictions."""

    def __init__(self, model: Model, open_backend: OpenBackend) -> None:
        graph = model.graphs[NETWORK]
        self.backend = open_backend(graph)
        self.batch_pixels = self.backend.batch_pixels
        self._strides = np.array([graph.strides[name] for name in graph.outputs], np.int64)

    @classmethod
    def check(cls, model: Model) -> None:
        require(list(model.graphs) == [NETWORK], f"a {cls.name} model has one graph, named {NETWORK!r}")
        require(len(model.graphs[NETWORK].outputs) <= MAX_OUTPUTS, f"it has over {MAX_OUTPUTS} outputs")
        check_heads(model.graphs[NETWORK], cls.per_cell)

    def find(self, image: Pixels, search: Search) -> Array:
        settings: Settings = search.settings
        found: list[Array] = []
        if settings.input:
            found.append(self._search_static(image, search, *settings.input))
        else:
            self._search(found, image, 0, search, search.threads)
        return self._suppressed(found, search)

    def find_each(self, images: Sequence[Pixels], search: Search) -> list[Array]:
        if search.settings.input:
            return super().find_each(images, search)
        levels: list[list[Array]] = []
        while images:
            seen, level = (images[0].shape[0], images[0].shape[1]), len(levels)
            each = self.backend.candidates_of_each(images, search.floor, bgr=search.bgr)
            sides, coarser = self.passes.sides(level, seen), self.passes.coarser(seen)
            levels.append([self.decode(found, self._strides, level, seen, search.size, sides) for found in each])
            images = [_shrunk(image, *coarser) for image in images] if coarser else []
        return [self._suppressed(found, search) for found in zip(*levels, strict=True)]

    def _suppressed(self, found: Sequence[Array], search: Search) -> Array:
        settings: Settings = search.settings
        overlap = round(256 * settings.overlap) if settings.overlap else self.overlap
        return suppress(found, overlap, max(search.size), settings.nms)

    def _search(self, found: list[Array], image: Pixels, level: int, search: Search, threads: int) -> None:
        """Add this level's faces, and those of all coarser ones, which this thread does while others begin here."""
        seen = image.shape[0], image.shape[1]

        def coarser() -> None:
            if shrinking := self.passes.coarser(seen):
                self._search(found, _shrunk(image, *shrinking), level + 1, search, 1)

        candidates = self.backend.candidates(image, search.floor, bgr=search.bgr, threads=threads, meanwhile=coarser)
        if len(candidates):
            sides = self.passes.sides(level, seen)
            found.append(self.decode(candidates, self._strides, level, seen, search.size, sides))

    def _search_static(self, image: Pixels, search: Search, width: int, height: int) -> Array:
        scale = min(height / image.shape[0], width / image.shape[1])
        rows, columns = (max(round(side * scale), 1) for side in image.shape[:2])
        padded = np.pad(resize(image, rows, columns), ((0, height - rows), (0, width - columns), (0, 0)))
        candidates = self.backend.candidates(padded, search.floor, bgr=search.bgr, threads=search.threads)
        return self.decode(candidates, self._strides, 0, (rows, columns), search.size, (0, NO_LIMIT))

    @classmethod
    def decode(
        cls,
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
        source = (address(candidates), len(candidates), address(strides))
        return faces[: _function(cls)(*source, level, *scale_factors(size, seen), *size, *sides, address(faces))]

    @classmethod
    def emit_decode(cls, module: Any) -> None:
        code = Code(module, "decode", 11, exported=True)
        candidates, length, strides, level, scale_y, scale_x, height, width, smallest, largest, faces = code.arguments
        total = code.variable(0)
        with code.loop(0, length) as index:
            cell, face = candidates.record(CANDIDATE, index), faces.record(FACE, total)
            logit, *offsets = prediction(cell)
            positions = cls.positions(cell, offsets, strides.load(I64, 8 * cell["output"]))
            visible = store_clipped(face, scaled_points(positions, scale_y, scale_x), height, width)
            place = cell["output"] << 40 | cell["row"] << 20 | cell["column"]
            face["rank"] = logit << LOGIT_SHIFT | level << LEVEL_SHIFT | place
            side = (positions[2] - positions[0]).max(positions[3] - positions[1]) >> FRACTION_BITS
            with code.when(visible & (side >= smallest) & (side <= largest)):
                total.set(total + 1)
        code.finish(total)

    @staticmethod
    @abstractmethod
    def positions(cell: Fields, offsets: list[Value], stride: Value) -> list[Value]:
        """Generates x and y of the box's two corners and of the five landmarks, in 256ths of a pixel."""


@cache
def _function(family: type[SingleShot]) -> Callable[..., int]:
    return Library(host(), family.emit_decode, family.name).function("decode", 11)


def cell_centre(column: Value, row: Value, stride: Value) -> list[Value]:
    """In 256ths of a pixel."""
    return [(2 * index + 1) * stride << (FRACTION_BITS - 1) for index in (column, row)]


def _shrunk(image: Pixels, rows: slice, size: tuple[int, int]) -> Pixels:
    return resize(image[rows], *size)
