"""Dense convolutions of any size, as dot products over four input bytes at a time."""

from dataclasses import dataclass, replace

import numpy as np

from milliface.backends.native.finish import Finish, padded, wide_order
from milliface.backends.native.kernel import Kernel, Row, channel_runs, pitch_of
from milliface.codegen.emitter import I8, I32, Record, Value, Variable, offset_of, vector
from milliface.codegen.instruction_sets import InstructionSet
from milliface.graph import Conv, Graph, Window
from milliface.graph.arithmetic import LANE_BUDGET, in_lanes, in_quads, lane_load

MOST_QUADS_UNROLLED = 32


@dataclass(frozen=True)
class ConvKernel(Kernel):
    window: Window
    source_pitch: int
    source_channels: int
    pitch: int
    group: int
    """Quads that are summed in int16 before widening."""
    split: bool
    """The weights are too large even for that, so even and odd ones are multiplied apart."""
    finish: Finish

    @classmethod
    def of(cls, isa: InstructionSet, graph: Graph, node: Conv) -> "ConvKernel":
        source_pitch = pitch_of(graph, node.inputs[0])
        quads = in_quads(node.weight, source_pitch)
        safe = (size for size in (4, 2, 1) if lane_load(in_lanes(quads, size)).max() <= LANE_BUDGET)
        group = isa.dot_quads if isa.has_dot else next(safe, 0)
        pitch, finish = pitch_of(graph, node.name), Finish.of(isa, graph, node)
        if len(node.weight) <= 8 and isa.width >= 32 and finish.bits == 8 and not node.shortcut:
            finish = replace(finish, slim=True)
        return cls(isa, node.window, source_pitch, node.weight.shape[3], pitch, group or 1, not group, finish)

    @property
    def quads(self) -> int:
        """In one row of the kernel."""
        return -(-self.window.width * self.source_pitch // 4)

    def width(self, channels: int) -> int:
        """Bytes in the vectors of a tile of this many channels, which fills four of them or else two."""
        return min(self.isa.width, 2 * channels)

    def sums_width(self, channels: int) -> int:
        """Where one vector can hold the sums of two, it does until they are finished."""
        return self.width(channels) if self.finish.slim else min(self.isa.width, 4 * channels)

    def layout(self, channels: int) -> Record:
        weights = (self.window.height, self.quads, 1 + self.split, channels, 4)
        return np.dtype([("weights", "i1", weights), ("bias", "i4", channels), *self.finish.fields(channels)])

    def pack(self, node: Conv) -> bytes:
        quads = padded(in_quads(node.weight, self.source_pitch), self.pitch)
        bias = padded(node.bias, self.pitch) + self.isa.offset * quads.sum((1, 2, 3))
        masks = np.array([[1, 0, 1, 0], [0, 1, 0, 1]] if self.split else [[1, 1, 1, 1]], np.int8)
        runs = []
        for first, end, channels in channel_runs(self.pitch, self.isa.width):
            order = self.finish.order(channels, self.width(channels))
            lanes = np.arange(first, end, channels)[:, None] + wide_order(order).ravel()
            tiles = np.zeros(len(lanes), self.layout(channels))
            tiles["weights"] = quads[lanes].transpose(0, 2, 3, 1, 4)[:, :, :, None] * masks[:, None]
            tiles["bias"] = bias[lanes]
            self.finish.pack(node, tiles, first, order)
            runs.append(tiles.tobytes())
        return b"".join(runs)

    def _tile_pixels(self, channels: int) -> tuple[int, ...]:
        vectors = 4 * channels // self.sums_width(channels)
        # It takes eight sums at once to hide a multiplication's latency.
        return (8, 4, 1) if vectors == 1 else (min(self.isa.accumulators // vectors, 4), 1)

    def emit(self, row: Row, one_pixel: bool = False) -> None:
        parameters = row.parameters
        for first, end, channels in channel_runs(self.pitch, self.isa.width):
            size, count = self.layout(channels).itemsize, (end - first) // channels
            sizes = (1,) if one_pixel else self._tile_pixels(channels)
            with row.code.loop(0, count) as index:
                tile, channel = parameters + index * size, first + index * channels
                for x, pixels in row.code.tiles(row.start, row.stop, sizes):
                    self._emit_tile(row, tile, channel, channels, x, pixels)
            parameters += count * size

    def _unrolled(self) -> tuple[int, list[int]]:
        """The quads that one turn of the loop covers, and which of them are not just a pixel's padding."""
        unroll = self.quads
        if self.quads * self.window.height > MOST_QUADS_UNROLLED and self.quads % 4 == 0:
            sizes = [size for size in (16, 12, 8, 4) if self.quads % size == 0]
            padding = self.source_pitch - self.source_channels >= 4
            unroll = next((size for size in sizes if padding and 4 * size % self.source_pitch == 0), sizes[0])
        whole_pixels = 4 * unroll % self.source_pitch == 0
        return unroll, [
            q for q in range(unroll) if not whole_pixels or 4 * q % self.source_pitch < self.source_channels
        ]

    def _emit_tile(self, row: Row, tile: Value, channel: Value, channels: int, x: Value, pixels: int) -> None:
        width, layout = self.sums_width(channels), self.layout(channels)
        bias = [
            tile.load(vector(I32, width // 4), offset_of(layout, "bias") + at) for at in range(0, 4 * channels, width)
        ]
        sums = [[row.code.variable(value) for value in bias] for _ in range(pixels)]
        quad_bytes = 4 * channels * (1 + self.split)
        unroll, used = self._unrolled()
        column = (x * self.window.stride - self.window.padding[1]) * self.source_pitch
        for y, source in enumerate(row.sources[: self.window.height]):
            with row.code.loop(0, self.quads, unroll) as quad:
                weights = tile + (quad + y * self.quads) * quad_bytes
                for first in range(0, unroll, self.group):
                    if quads := [number for number in used if first <= number < first + self.group]:
                        self._accumulate(sums, source + column + quad * 4, weights, quads, quad_bytes)
        parts = np.arange(width // 4).reshape(-1, self.width(channels) // 4)
        for pixel, totals in enumerate(sums):
            vectors = [total.shuffle(lanes) for total in totals for lanes in parts]
            at = (x + pixel) * self.pitch + channel
            shortcut = self.finish.second_input(row, x + pixel, self.pitch) + channel
            halves = [
                self.finish.rescale(vectors[2 * half : 2 * half + 2], half, tile, layout, shortcut)
                for half in range(len(vectors) // 2)
            ]
            self.finish.store(halves, row.target + at * (self.finish.bits // 8))

    def _accumulate(
        self, sums: list[list[Variable]], source: Value, weights: Value, quads: list[int], quad_bytes: int
    ) -> None:
        width = 4 * sums[0][0].lanes
        slim = self.finish.slim
        inputs = [source + pixel * self.window.stride * self.source_pitch for pixel in range(len(sums))]
        self.isa.dot_tile(
            [(each[:1] if slim else each) * (1 + self.split) for each in sums],
            lambda pixel, quad: self.isa.broadcast_quad(inputs[pixel], 4 * quad, width),
            lambda index, quad: weights.load(vector(I8, width), quad * quad_bytes + index * (1 + slim) * width),
            quads,
        )
