"""The kernels that have no weights: the image coming in, candidates going out, and what lies between."""

from dataclasses import dataclass

from milliface.backends.base import CANDIDATE, PREDICTION_SIZE
from milliface.backends.native.finish import Finish
from milliface.backends.native.kernel import Kernel, Row, channel_runs
from milliface.codegen.emitter import I8, I16, Value, offset_of, vector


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
class SelectKernel(Kernel):
    """Lists the predictions of an output whose logit reaches the job's floor."""

    output: int
    per_cell: int

    def emit(self, row: Row) -> None:
        code, job, size = row.code, row.job, 2 * PREDICTION_SIZE
        floor = job["floor"]
        with code.loop(row.start * self.per_cell, row.stop * self.per_cell) as column:
            prediction = row.sources[0] + column * size
            with code.when(prediction.load(I16).cast(floor.type) >= floor):
                index = job.at("found").atomic_add(1)
                with code.when(index < job["capacity"]):
                    entry = job["candidates"].record(CANDIDATE, index)
                    entry["output"], entry["row"], entry["column"] = self.output, row.y, column
                    entry.address.store(prediction.load(vector(I8, size)), offset_of(CANDIDATE, "values"))


@dataclass(frozen=True)
class AddKernel(Kernel):
    pitch: int
    finish: Finish

    def emit(self, row: Row) -> None:
        isa, plain = self.isa, self.finish.constant == -self.isa.offset and self.finish.floor is None
        for at, size in row.code.tiles(0, row.stop * self.pitch, dict.fromkeys((isa.width, 16))):
            a, b = (isa.load_unsigned(source + at, size) for source in row.sources)
            if plain:
                row.target.store(a.elementwise("uadd.sat", b) ^ -isa.offset, at)
            else:
                self.finish.store([isa.widen(a, half) + isa.widen(b, half) for half in (0, 1)], row.target + at)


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
