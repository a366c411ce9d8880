"""Depthwise filters, alone or fused with the pointwise convolution that follows."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from milliface.arrays import CACHE_LINE, round_up
from milliface.backends.native.convolution import ConvKernel
from milliface.backends.native.finish import Finish, padded, wide_order
from milliface.backends.native.kernel import Kernel, Row, channel_runs, pitch_of
from milliface.backends.native.records import SCRATCH_BYTES, SOURCE_LIST_BYTES
from milliface.codegen.emitter import I8, I16, I32, Record, Value, offset_of, vector
from milliface.codegen.instruction_sets import InstructionSet
from milliface.graph import Conv, Depthwise, Graph, Window
from milliface.graph.arithmetic import LANE_BUDGET, lane_load

PIXELS = 4
"""Made together, so that they share the work of loading and interleaving their inputs."""

Tap = tuple[int, int]


@dataclass(frozen=True)
class DepthwiseKernel(Kernel):
    window: Window
    pitch: int
    narrow: bool
    """The weights keep to the budget and nothing is shifted, so sums are made in int16."""
    finish: Finish

    @classmethod
    def of(cls, isa: InstructionSet, graph: Graph, node: Depthwise) -> "DepthwiseKernel":
        finish = Finish.of(isa, graph, node)
        fits = lane_load(node.weight.reshape(len(node.weight), -1)).max() <= LANE_BUDGET
        narrow = bool(fits and np.abs(node.bias).max() < 2**15 and not finish.shifts)
        return cls(isa, node.window, pitch_of(graph, node.name), narrow, finish)

    @property
    def taps(self) -> list[tuple[Tap, ...]]:
        """The (row, column)s that each multiplication takes. One past the last column has no weight."""
        height, width = self.window[:2]
        if not self.narrow or self.isa.taps_at_once == 1:
            return [((y, x),) for x in range(width) for y in range(height)]
        upright = [((y, x), (y + 1, x)) for x in range(width) for y in range(0, height - 1, 2)]
        flat = [((height - 1, x), (height - 1, x + 1)) for x in range(0, width, 2) if height % 2]
        return [*upright, *flat]

    def layout(self, channels: int) -> Record:
        weights = (len(self.taps), channels, len(self.taps[0]))
        kinds = ("i1", "i2") if self.narrow else ("i4", "i4")
        starts = channels if self.narrow and self.isa.offset else 0
        own = [("weights", kinds[0], weights), ("bias", kinds[1], channels), ("start", "i2", (starts,))]
        return np.dtype([*own, *self.finish.fields(channels)])

    @property
    def size(self) -> int:
        """Bytes of parameters."""
        runs = channel_runs(self.pitch, self.isa.width)
        return sum((end - first) // size * self.layout(size).itemsize for first, end, size in runs)

    def pack(self, node: Depthwise) -> bytes:
        filters = np.zeros((self.pitch, self.window.height, self.window.width + 1), np.int32)
        filters[: len(node.weight), :, :-1] = node.weight[..., 0]
        taps = np.array(self.taps)
        weights, bias = filters[:, taps[..., 0], taps[..., 1]], padded(node.bias, self.pitch)
        offset = self.isa.offset * filters.sum((1, 2))
        runs = []
        for first, end, channels in channel_runs(self.pitch, self.isa.width):
            order = self.finish.order(channels, channels)
            lanes = np.arange(first, end, channels)[:, None] + (order if self.narrow else wide_order(order)).ravel()
            tiles = np.zeros(len(lanes), self.layout(channels))
            tiles["weights"] = weights[lanes].swapaxes(1, 2)
            tiles["bias"] = bias[lanes]
            if tiles["start"].size:
                tiles["start"] = offset[lanes]
            self.finish.pack(node, tiles, first, order)
            runs.append(tiles.tobytes())
        return b"".join(runs)

    def emit(self, row: Row) -> None:
        parameters = row.parameters
        for first, end, channels in channel_runs(self.pitch, self.isa.width):
            size, count = self.layout(channels).itemsize, (end - first) // channels
            with row.code.loop(0, count) as index:
                tile, channel = parameters + index * size, first + index * channels
                sizes = (PIXELS, 1) if self.narrow and len(self.taps) <= 25 else (1,)
                for x, pixels in row.code.tiles(row.start, row.stop, sizes):
                    self._emit_tile(row, tile, channel, channels, x, pixels)
            parameters += count * size

    def _emit_tile(self, row: Row, tile: Value, channel: Value, channels: int, x: Value, pixels: int) -> None:
        column = (x * self.window.stride - self.window.padding[1]) * self.pitch + channel
        sources = [source + column for source in row.sources[: self.window.height]]
        summed = self._narrow_sums if self.narrow else self._wide_sums
        shortcuts = [self.finish.second_input(row, x + pixel, self.pitch) + channel for pixel in range(pixels)]
        halves = [
            [
                self.isa.pin(self.finish.rescale(sums, half, tile, self.layout(channels), shortcut))
                for shortcut, sums in zip(shortcuts, summed(sources, tile, channels, half, pixels), strict=True)
            ]
            for half in (0, 1)
        ]
        for pixel, both in enumerate(zip(*halves, strict=True)):
            self.finish.store(both, row.target + (x + pixel) * self.pitch + channel)

    def _narrow_sums(
        self, sources: list[Value], tile: Value, channels: int, half: int, pixels: int
    ) -> list[list[Value]]:
        layout, lanes, isa = self.layout(channels), channels // 2, self.isa

        @cache
        def load(y: int, x: int) -> Value:
            return sources[y].load(vector(I8, channels), x * self.pitch)

        @cache
        def gather(*taps: Tap) -> Value:
            return isa.gather_taps([load(*tap) for tap in taps], half)

        def field(name: str) -> Value:
            return tile.load(vector(I16, lanes), offset_of(layout, name) + 2 * half * lanes)

        size = lanes * isa.taps_at_once
        weights = [tile.load(vector(I8, size), (2 * index + half) * size) for index in range(len(self.taps))]
        sums = []
        for pixel in range(pixels):
            products = [field("start")] if isa.offset else []
            for taps, weight in zip(self.taps, weights, strict=True):
                moved = [(y, x + pixel * self.window.stride) for y, x in taps]
                products.append(isa.tap_products(gather(*moved), weight))
            sums.append([isa.pin(sum(products[1:], products[0]).elementwise("sadd.sat", field("bias")))])
        return sums

    def _wide_sums(self, sources: list[Value], tile: Value, channels: int, half: int, pixels: int) -> list[list[Value]]:
        kind, bias, sums = vector(I32, channels // 4), offset_of(self.layout(channels), "bias"), []
        for quarter, lanes in enumerate(wide_order(np.arange(channels // 2)[None]), 2 * half):
            total = tile.load(kind, bias + quarter * channels)
            for index, ((y, x),) in enumerate(self.taps):
                values = self.isa.widen(self.isa.load_unsigned(sources[y], channels, x * self.pitch), half)
                total += values.shuffle(lanes).cast(I32) * tile.load(kind, (4 * index + quarter) * channels)
            sums.append(total)
        return [sums]


@dataclass(frozen=True)
class SeparableKernel(Kernel):
    """A depthwise filter whose output goes, through the first-level cache, into a pointwise convolution."""

    depthwise: DepthwiseKernel
    pointwise: ConvKernel

    def pack(self, depthwise: Depthwise, pointwise: Conv) -> bytes:
        return self.depthwise.pack(depthwise).ljust(self._pointwise_at, b"\0") + self.pointwise.pack(pointwise)

    @property
    def _pointwise_at(self) -> int:
        return round_up(self.depthwise.size, CACHE_LINE)

    def emit(self, row: Row) -> None:
        pitch = self.depthwise.pitch
        chunk = (SCRATCH_BYTES - SOURCE_LIST_BYTES - CACHE_LINE) // pitch // PIXELS * PIXELS
        with row.code.loop(row.start, row.stop, chunk) as start:
            part = replace(row, start=start, stop=row.stop.min(start + chunk))
            between = row.scratch - start * pitch
            self.depthwise.emit(replace(part, target=between))
            sources, parameters = [between, row.sources[-1]], row.parameters + self._pointwise_at
            self.pointwise.emit(replace(part, sources=sources, parameters=parameters))
