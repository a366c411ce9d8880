"""Words over a UART: 8 data bits, no parity, one stop bit.

A word goes as bytes of seven bits each, the lowest first. The first byte has its top bit set and no other does, so
either end finds the words again after a lost byte.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from milliface.fpga.gateware.parts import countdown, delayed, register

BAUD = 1_000_000
BITS = 7


def byte_count(layout: Any) -> int:
    return int(-(-layout.size // BITS))


class Transmitter(wiring.Component):
    def __init__(self, layout: Any, divisor: int) -> None:
        self.count, self.divisor = byte_count(layout), divisor
        super().__init__({"words": In(stream.Signature(layout)), "line": Out(1, init=1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word = Cat(self.words.payload, Const(0, BITS))
        framed = Cat(Cat(0, word.word_select(n, BITS), int(n == 0), 1) for n in range(self.count))
        bits, busy = register(len(framed)), Signal()
        tick = countdown(m, Const(self.divisor - 2, range(-1, self.divisor)), ~busy)
        last = countdown(m, Const(len(framed) - 2, range(-1, len(framed))), ~busy, tick)
        with m.If(~busy | tick):
            m.d.sync += bits.eq(Mux(busy, bits[1:], framed)), busy.eq(Mux(busy, ~last, self.words.valid))
        m.d.sync += self.line.eq(~busy | bits[0])
        m.d.comb += self.words.ready.eq(~busy)
        return m


class Receiver(wiring.Component):
    """A word that is not taken before the next byte has arrived is lost: the line has no flow control."""

    def __init__(self, layout: Any, divisor: int) -> None:
        self.count, self.divisor = byte_count(layout), divisor
        super().__init__({"line": In(1, init=1), "words": Out(stream.Signature(layout))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        line, busy, byte, timer = Signal(init=1), Signal(), register(10), register(range(-1, self.divisor))
        m.submodules.line = FFSynchronizer(self.line, line, init=1)
        tick = busy & timer[-1]
        m.d.sync += timer.eq(Mux(busy, Mux(tick, self.divisor - 2, timer - 1), self.divisor // 2 - 2))
        last = countdown(m, Const(8, signed(5)), ~busy, tick)
        with m.If(~busy | tick):
            m.d.sync += byte.eq(Cat(byte[1:], line)), busy.eq(Mux(busy, ~last, delayed(m, line) & ~line))
        word, seen = register(BITS * self.count), Signal(self.count)
        with m.If(self.words.ready):
            m.d.sync += self.words.valid.eq(0)
        with m.If(delayed(m, tick & last)):
            whole, first = ~byte[0] & byte[9], byte[8]
            m.d.sync += word.eq(Cat(word[BITS:], byte[1:8])), seen.eq(Mux(whole, Mux(first, 1, seen << 1), 0))
            m.d.sync += self.words.valid.eq(whole & ~first & seen[-2])
        m.d.comb += self.words.payload.eq(word)
        return m
