"""The threshold: which cells of a head pass it, and their predictions."""

from typing import Any

from amaranth import Module, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.memories import PAIR, Activations
from milliface.fpga.gateware.parts import delayed, held, port_register
from milliface.fpga.gateware.queue import Queue
from milliface.fpga.isa import Port


class Hits(wiring.Component):
    """Queues the address of each cell whose logit reaches `Port.FLOOR`. `Port.NEXT_HIT` fetches the oldest.

    Ports:
        made, logit, target: The engine is writing a cell.
        free: The memory reads `address` in the next cycle, and gives `words`.
        address, prediction: The cell that was fetched, once `fetching` has fallen.
    """

    bus: In(isa.BUS)
    made: In(1)
    logit: In(signed(16))
    target: In(13)
    free: In(1)
    words: In(PAIR)
    waiting: Out(1)
    fetching: Out(1)
    address: Out(13)
    prediction: Out(ArrayLayout(signed(16), isa.LANES))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.queue = queue = Queue(len(self.target))
        floor, asked = port_register(m, self.bus, Port.FLOOR, signed(17)), self.bus.strobes[Port.NEXT_HIT]
        wanted = Signal()
        arrives = delayed(m, wanted & self.free, 1 + Activations.LATENCY)
        m.d.sync += wanted.eq(asked | wanted & ~self.free), self.fetching.eq(asked | self.fetching & ~arrives)
        m.d.comb += [
            queue.write.eq(delayed(m, delayed(m, self.made) & (delayed(m, self.logit) >= floor))),
            queue.data.eq(delayed(m, self.target, 2)),
            queue.o.ready.eq(asked),
            self.waiting.eq(queue.o.valid),
            self.address.eq(held(m, queue.o.payload, asked)),
            self.prediction.eq(held(m, self.words, arrives)),
        ]
        return m
