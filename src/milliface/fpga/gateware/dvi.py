"""Video as the four serial lanes of DVI 1.0, which an HDMI monitor also takes."""

from itertools import accumulate
from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In, Out

from milliface.fpga.gateware import camera
from milliface.fpga.gateware.camera import later
from milliface.fpga.gateware.overlay import VIDEO
from milliface.fpga.gateware.parts import Wire, delayed, register

DOMAIN, TURNS = "dvi", 5
"""Its clock is locked to the camera's, at any phase, and has this many cycles to a pixel."""

_CONTROLS = 0b1101010100, 0b0010101011, 0b0101010100, 0b1010101011
_CLOCK = 0b0000011111


class Dvi(wiring.Component):
    """`lanes` are blue, green, red and the clock. Each has two bits in every cycle, the earlier in bit 0."""

    video: In(VIDEO)
    lanes: Out(ArrayLayout(2, 4))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        video, controls = self.video, (Cat(self.video.hsync, self.video.vsync), Const(0, 2), Const(0, 2))
        words = [_encoded(m, video.colour.word_select(2 - n, 8), controls[n], video.active) for n in range(3)]

        # The turns are counted from one pixel's edge, so that each word is taken in the middle of its time.
        beat, heard, turn = register(1), register(1), Signal(TURNS)
        m.d[camera.DOMAIN] += beat.eq(~beat)
        m.submodules.beat = FFSynchronizer(beat, heard, o_domain=DOMAIN)
        m.d[DOMAIN] += turn.eq(Cat(Mux(turn.any(), turn[-1], heard ^ delayed(m, heard, 1, DOMAIN)), turn))
        for lane, word in zip(self.lanes, [*words, _CLOCK], strict=True):
            bits = register(2 * TURNS)
            m.d[DOMAIN] += bits.eq(Mux(turn[-1], word, bits[2:]))
            m.d.comb += lane.eq(delayed(m, bits[:2], 1, DOMAIN))
        return m


def _encoded(m: Module, level: Wire, control: Wire, active: Wire) -> Wire:
    """Transition-minimised, and then inverted wherever that keeps ones and zeros in balance."""
    flipped, inverts, ones = Signal(), Signal(), Signal(4)
    m.d.comb += flipped.eq(sum(level) + ~level[0] > 4)
    few = later(m, Cat(*accumulate(level, lambda last, bit: last ^ bit ^ flipped), ~flipped))
    active, excess = later(m, active), register(signed(5))
    m.d.comb += ones.eq(sum(few[:8])), inverts.eq(Mux((excess == 0) | (ones == 4), ~few[8], excess[-1] == (ones < 4)))
    word = Cat(few[:8] ^ inverts.replicate(8), few[8], inverts)
    m.d[camera.DOMAIN] += excess.eq(Mux(active, excess + sum(word) - 5, 0))
    return later(m, Mux(active, word, Array(Const(each, 10) for each in _CONTROLS)[later(m, control)]))
