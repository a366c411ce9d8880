"""The kernels that have no weights: they bring the image in, add, pool and copy."""

from dataclasses import dataclass

from milliface.backends.native.finish import Finish
from milliface.backends.native.kernel import Kernel, Row, channel_runs
from milliface.codegen.emitter import I8, Value, vector


@dataclass(frozen=True)
class LoadKernel(Kernel):
    """Copies the image into the arena, as RGB and padded with black. It reads nothing past a row's end."""

    def emit(self, row: Row) -> None:
        code, job = row.code, row.job
        source = job["image"] + row.y * job["image_stride"]
        inside = (row.y < job["image_height"]).select(job["image_width"], 0)
        with code.when(job["bgr"].equals(0)):
            for at, size in code.tiles(3 * row.start, 3 * inside, (128, 16, 1)):
                self._store(row, source.load(vector(I8, size), at), at)
        with code.when(job["bgr"].differs(0)):
            # Five pixels are turned round in each 16 bytes; the next store overwrites the byte left over.
            turned = [3 * (lane // 3) + 2 - lane % 3 for lane in range(15)] + [15]
            x = code.variable(row.start)
            with code.repeat(lambda: x + 5 < inside):
                self._store(row, source.load(vector(I8, 16), 3 * x).shuffle(turned), 3 * x)
                x.set(x + 5)
            with code.loop(x.get(), inside) as last:
                self._store(row, source.load(vector(I8, 3), 3 * last).shuffle(turned[:3]), 3 * last)
        for at, size in code.tiles(3 * inside, 3 * row.stop, (32, 1)):
            self._store(row, code.constant(0, vector(I8, size)), at)

    def _store(self, row: Row, pixels: Value, at: Value) -> None:
        row.target.store(pixels ^ -self.isa.offset, at)


@dataclass(frozen=True)
class AddKernel(Kernel):
    pitch: int
    finish: Finish

    def emit(self, row: Row) -> None:
        isa, plain = self.isa, self.finish.constant == -self.isa.offset and self.finish.floor is None
        with row.code.loop(row.start, row.stop) as x:
            pixels = (row.sources[0] + x * self.pitch, self.finish.second_input(row, x, self.pitch))
            for first, end, size in channel_runs(self.pitch, isa.width):
                for channel in range(first, end, size):
                    a, b = (isa.load_unsigned(pixel, size, channel) for pixel in pixels)
                    target = row.target + x * self.pitch + channel
                    if plain:
                        target.store(a.elementwise("uadd.sat", b) ^ -isa.offset)
                    else:
                        self.finish.store([isa.widen(a, half) + isa.widen(b, half) for half in (0, 1)], target)


@dataclass(frozen=True)
class MaxPoolKernel(Kernel):
    pitch: int
    size: int
    stride: int

    def emit(self, row: Row) -> None:
        larger = "smax" if self.isa.offset else "umax"
        with row.code.loop(row.start, row.stop) as x:
            columns = [(x * self.stride + step).min(row.source_width - 1) for step in range(self.size)]
            for first, end, size in channel_runs(self.pitch, self.isa.width):
                with row.code.loop(first, end, size) as channel:
                    best, *others = (
                        source.load(vector(I8, size), column * self.pitch + channel)
                        for source in row.sources
                        for column in columns
                    )
                    for other in others:
                        best = best.elementwise(larger, other)
                    row.target.store(best, x * self.pitch + channel)


@dataclass(frozen=True)
class CopyKernel(Kernel):
    """Concatenates its sources, or upsamples one."""

    pitch: int
    sources: tuple[tuple[int, int], ...]
    """The channels and the pitch of each."""
    shift: int

    def emit(self, row: Row) -> None:
        with row.code.loop(row.start, row.stop) as x:
            target = row.target + x * self.pitch
            for source, (channels, pitch) in zip(row.sources, self.sources, strict=True):
                pixel = source + (x >> self.shift) * pitch
                for first in range(0, channels, 64):
                    target.store(pixel.load(vector(I8, min(channels - first, 64)), first), first)
                target += channels
