"""A first-in, first-out queue in one block RAM, built for a fast clock rather than for fast reading."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from milliface.fpga.gateware.parts import delayed
from milliface.fpga.gateware.primitives import RAM_LATENCY, Ram, attach_ram

DEPTH, SLACK = 512, 8


class Queue(wiring.Component):
    """Takes a word in every cycle that has `write`, and gives one in four cycles at best.

    Ports:
        room: It falls a few cycles late, and while `SLACK` more words still fit.
    """

    def __init__(self, width: int) -> None:
        super().__init__({"write": In(1), "data": In(width), "room": Out(1), "o": Out(stream.Signature(width))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        head, tail, taken = Signal(range(DEPTH)), Signal(range(DEPTH)), self.o.valid & self.o.ready
        oldest = attach_ram(m, "words", Ram(len(self.data), DEPTH), tail, self.write, head, self.data)
        stale = taken | delayed(m, taken) | delayed(m, taken, RAM_LATENCY)
        m.d.sync += head.eq(head + self.write), tail.eq(tail + taken)
        m.d.sync += self.o.valid.eq(delayed(m, head != tail, RAM_LATENCY) & ~stale)
        m.d.comb += self.o.payload.eq(delayed(m, oldest))
        m.d.comb += self.room.eq(delayed(m, delayed(m, (head - tail)[: len(head)]) < DEPTH - 2 * SLACK))
        return m
