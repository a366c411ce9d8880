"""From a sensor's parallel RAW10 to RGB video, and to a small copy for the detector. All in the `camera` domain."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from amaranth import Array, Cat, Const, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.parts import Wire, delayed, held, register
from milliface.fpga.gateware.primitives import RAM_LATENCY, Ram, attach_ram

DOMAIN = "camera"
later, kept = partial(delayed, domain=DOMAIN), partial(held, domain=DOMAIN)

RAW = StructLayout({"data": 10, "line": 1, "frame": 1})
"""A sample counts while both `line` and `frame` are high."""

PICTURE = StructLayout({"colour": 24, "active": 1, "first": 1, "inside": 1, "column": 9, "row": 9})
"""A pixel at the sensor's size and, if it is `inside` the window, the detector's pixel that it is part of."""

BLACK_LEVEL, GAMMA = 64, 2.2


@dataclass(frozen=True)
class Raster:
    """A sensor's timing, which is also the video output's, and the part of its picture that the detector sees."""

    across: tuple[int, int, int, int]
    """The pixels of a line: visible, front porch, sync and back porch."""
    down: tuple[int, int, int, int]
    megahertz: float
    positive_sync: bool
    binning: int
    """2 or 4: a detector pixel is the mean of this many sensor pixels a side, or of twice as many at half size."""
    seen: tuple[int, int] = (320, 240)
    """The width and height of the detector's frame, at full size. It is cut from the middle."""
    red: tuple[int, int] = (0, 0)
    """The column and row of red in the Bayer pattern."""

    @property
    def corner(self) -> tuple[int, int]:
        sides = zip((self.across[0], self.down[0]), self.seen, strict=True)
        left, top = ((whole - part * self.binning) // 4 * 2 for whole, part in sides)
        return left, top


FULL_HD = Raster((1920, 88, 44, 148), (1080, 4, 5, 36), 148.5, positive_sync=True, binning=4)
VGA = Raster((640, 16, 96, 48), (480, 10, 2, 33), 25.175, positive_sync=False, binning=2)


def tone_curve() -> list[int]:
    """From the top eight bits of a sample, which is linear, to the encoding of the photos that models learn from."""
    black = BLACK_LEVEL >> 2
    return [round(255 * (max(level - black, 0) / (255 - black)) ** (1 / GAMMA)) for level in range(256)]


class Camera(wiring.Component):
    """Tone curve, demosaicing from each pixel's 2x2 neighbourhood, and binning. It takes a sample every cycle.

    Ports:
        halved: Make frames of half of `Raster.seen`. Change it between frames.
        valid, pixel: The detector's frame. It cannot wait.
    """

    raw: In(RAW)
    halved: In(1)
    picture: Out(PICTURE)
    valid: Out(1)
    pixel: Out(isa.PIXEL)

    def __init__(self, raster: Raster) -> None:
        self.raster = raster
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        raster, raw = self.raster, later(m, self.raw)
        active = later(m, raw.line & raw.frame)
        x, y = register(12, "x"), register(12, "y")
        m.d[DOMAIN] += x.eq(Mux(active, x + 1, 0))
        m.d[DOMAIN] += y.eq(Mux(raw.frame, y + (active & ~raw.line), 0))

        curve, level = tone_curve(), raw.data[2:]
        tones = [later(m, Array(Const(tone, 8) for tone in curve[low::16])[level[4:]]) for low in range(16)]
        tones = [later(m, Array(tones[low::4])[later(m, level[2:4])]) for low in range(4)]
        here = later(m, Array(tones)[later(m, level[:2], 2)])
        line = Ram(8, 2048, DOMAIN)
        above = attach_ram(m, "line", line, x, later(m, active, RAM_LATENCY), later(m, x, RAM_LATENCY), here)
        right = [later(m, here), later(m, above)]
        samples = [[right[0], later(m, right[0])], [right[1], later(m, right[1])]]
        back, up = (later(m, position[0] ^ red, 3) for position, red in zip((x, y), raster.red, strict=True))

        def sample(back: Wire, up: Wire) -> Wire:
            return later(m, Mux(up, Mux(back, *samples[1][::-1]), Mux(back, *samples[0][::-1])))

        green = (sample(~back, up) + sample(back, ~up))[1:]
        colour = later(m, Cat(sample(back, up), green, sample(~back, ~up)))

        u, v = (later(m, (position - start)[:12], 3) for position, start in zip((x, y), raster.corner, strict=True))
        inside = later(m, active, 3) & (u < raster.seen[0] * raster.binning) & (v < raster.seen[1] * raster.binning)
        inside, u, v = later(m, inside, 2), later(m, u), later(m, v)
        bits = raster.binning.bit_length() - 1
        column, row = (later(m, Mux(self.halved, each[bits + 1 :], each[bits:])[:9]) for each in (u, v))
        m.d.comb += [
            self.picture.colour.eq(colour),
            self.picture.active.eq(later(m, active, 5)),
            self.picture.first.eq(later(m, active & (x == 0) & (y == 0), 5)),
            self.picture.inside.eq(inside),
            self.picture.column.eq(column),
            self.picture.row.eq(row),
        ]
        self._bin(m, u, v, bits)
        return m

    def _bin(self, m: Module, u: Wire, v: Wire, bits: int) -> None:
        """Each 2x2 cell of the sensor counts once, at its last pixel. `u` and `v` are a cycle ahead of `picture`."""
        picture, mask = self.picture, Cat([1] * (bits - 1), self.halved)
        counts = picture.inside & later(m, u[0] & v[0])
        opens, closes = (
            [later(m, (each[1:][:bits] & mask) == edge) for each in (u, v)] for edge in (Const(0, bits), mask)
        )
        across = [register(10) for _ in range(3)]
        with m.If(counts):
            for channel, total in enumerate(across):
                m.d[DOMAIN] += total.eq(Mux(opens[0], 0, total) + picture.colour.word_select(channel, 8))
        sums, done = register(36), later(m, counts & closes[0], RAM_LATENCY + 2)
        write = (done, later(m, picture.column, RAM_LATENCY + 2), sums)
        above = attach_ram(m, "sums", Ram(36, 512, DOMAIN), picture.column, *write)
        above = later(m, Mux(later(m, opens[1], RAM_LATENCY), 0, above))
        parts = [(above.word_select(n, 12) + later(m, total, RAM_LATENCY))[:12] for n, total in enumerate(across)]
        m.d[DOMAIN] += sums.eq(Cat(parts))
        means = [Mux(self.halved, sums[12 * n + 2 * bits :], sums[12 * n + 2 * bits - 2 :])[:8] for n in range(3)]
        first = later(m, (picture.column == 0) & (picture.row == 0), RAM_LATENCY + 2)
        m.d.comb += self.pixel.eq(later(m, Cat(means, first)))
        m.d.comb += self.valid.eq(later(m, done & later(m, closes[1], RAM_LATENCY + 2)))
