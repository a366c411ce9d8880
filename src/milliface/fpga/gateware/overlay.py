"""The video output: the live picture, with the last boxes that were found drawn over it. In the `camera` domain."""

from itertools import accumulate
from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from milliface.boxes import SUBPIXEL_BITS
from milliface.fpga import isa
from milliface.fpga.gateware.camera import DOMAIN, PICTURE, Raster, kept, later
from milliface.fpga.gateware.parts import Wire, register

VIDEO = StructLayout({"colour": 24, "active": 1, "hsync": 1, "vsync": 1})

BOXES = 8
"""The best faces are drawn."""

GREEN = 0x00FF00
LATENCY = 6


class Overlay(wiring.Component):
    """Outlines are one of the detector's pixels wide. The sync pulses run freely, and line up with each new frame.

    Ports:
        valid, result: The core's results. Only the boxes and the ends of frames matter.
        video: `LATENCY` cycles after `picture`.
    """

    picture: In(PICTURE)
    valid: In(1)
    result: In(isa.RESULT)
    video: Out(VIDEO)

    def __init__(self, raster: Raster) -> None:
        self.raster = raster
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        picture, result, valid = later(m, self.picture), later(m, self.result), later(m, self.valid)
        edges = [later(m, valid & (result.field == field)) for field in range(1, 5)]
        ends = later(m, valid & (result.field == isa.STATUS_FIELD))
        pixel = later(m, (result.value - (result.field > 2))[SUBPIXEL_BITS:][:9])
        turn, shown = Signal(BOXES + 1, init=1), Signal(BOXES)
        with m.If(ends):
            m.d[DOMAIN] += turn.eq(1), shown.eq(Cat(turn[box + 1 :].any() for box in range(BOXES)))
        with m.Elif(edges[-1] & ~turn[-1]):
            m.d[DOMAIN] += turn.eq(turn << 1)

        inside, first, outlines = later(m, picture.inside), later(m, picture.first), []
        for box in range(BOXES):
            x1, y1, x2, y2 = (kept(m, pixel, edge & turn[box]) for edge in edges)
            on_x, between_x = _between(m, picture.column, x1, x2, inside, ~inside)
            on_y, between_y = _between(m, picture.row, y1, y2, inside, first)
            outlines.append(later(m, shown[box] & (on_x & (on_y | between_y) | on_y & between_x)))
        drawn = later(m, Cat(outlines).any() & later(m, inside, 2))
        late = later(m, picture, LATENCY - 2)
        m.d.comb += self.video.colour.eq(later(m, Mux(late.active, Mux(drawn, GREEN, late.colour), 0)))
        m.d.comb += self.video.active.eq(later(m, late.active))

        restart = later(m, picture.first, LATENCY - 3)
        line_ends, hsync = self._sync(m, self.raster.across, restart, 1)
        _, vsync = self._sync(m, self.raster.down, restart, line_ends)
        m.d.comb += self.video.hsync.eq(hsync), self.video.vsync.eq(vsync)
        return m

    def _sync(self, m: Module, parts: tuple[int, ...], restart: Wire, step: Wire) -> tuple[Wire, Wire]:
        _, start, stop, total = accumulate(parts)
        count, last, pulse = register(range(total)), register(1), register(1)
        with m.If(restart):
            m.d[DOMAIN] += count.eq(0), last.eq(0), pulse.eq(0)
        with m.Elif(step):
            m.d[DOMAIN] += count.eq(Mux(last, 0, count + 1)), last.eq(count == total - 2)
            m.d[DOMAIN] += pulse.eq((count == start - 1) | pulse & (count != stop - 1))
        return last, later(m, pulse == self.raster.positive_sync)


def _between(m: Module, position: Wire, low: Wire, high: Wire, counts: Wire, restart: Wire) -> tuple[Wire, Wire]:
    """Two cycles later: whether a position that only rises is on either edge, and whether it lies between them."""
    on_low, on_high, between = later(m, position == low), later(m, position == high), register(1)
    m.d[DOMAIN] += between.eq((between & ~restart | counts & on_low) & ~(counts & on_high))
    return later(m, on_low | on_high), between
