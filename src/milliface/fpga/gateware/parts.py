"""Small pieces that most blocks use."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any, TypeAlias

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from milliface.fpga.isa import WORD

Wire: TypeAlias = Any
"""An Amaranth value, or a view of one."""


def register(shape: Any, name: str = "held") -> Wire:
    """A register that reset leaves alone, as nearly all do: only a block's state is reset, never its data."""
    return Signal(shape, name=name, reset_less=True)


def delayed(m: Module, value: Wire, cycles: int = 1, domain: str = "sync") -> Wire:
    """Call it outside any `If`, or the stages move only while that holds."""
    for _ in range(cycles):
        earlier, value = value, register(value.shape(), "stage")
        m.d[domain] += value.eq(earlier)
    return value


def held(m: Module, value: Wire, when: Wire, domain: str = "sync") -> Wire:
    copy = register(value.shape())
    with m.If(when):
        m.d[domain] += copy.eq(value)
    return copy


def port_register(m: Module, bus: Wire, port: int, shape: Any) -> Wire:
    """What the sequencer last wrote to a port."""
    copy = register(shape, "port")
    with m.If(bus.strobes[port]):
        m.d.sync += copy.eq(bus.data)
    return copy


def countdown(m: Module, count: Wire, restart: Wire, step: Wire = 1, last: Wire = 0) -> Wire:
    """Whether a loop is in its last turn, after which it starts again. `count` is two less than its turns.

    It also starts again after a step that is marked `last`.
    """
    left = register(signed(len(count)), "left")
    with m.If(restart | step):
        m.d.sync += left.eq(Mux(restart | last | left[-1], count, left - 1))
    return left[-1]


def lingering(m: Module, event: Wire, cycles: int) -> Wire:
    """High from the cycle after `event` until `cycles` after it."""
    left = Signal(range(-1, cycles), init=-1)
    with m.If(event):
        m.d.sync += left.eq(cycles - 1)
    with m.Elif(~left[-1]):
        m.d.sync += left.eq(left - 1)
    return ~left[-1]


def one_of(choices: Sequence[tuple[Wire, Wire]]) -> Wire:
    """The value whose condition holds, where no two do, as a whole word."""
    return reduce(or_, (Mux(chosen, value, 0) for chosen, value in choices))[:WORD]


class Skid(wiring.Component):
    """Passes a stream on at full rate, a cycle later, with every signal in both directions from a register."""

    def __init__(self, shape: Any) -> None:
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        full, spare = Signal(), held(m, self.i.payload, self.i.ready)
        moves = self.o.ready | ~self.o.valid
        m.d.comb += self.i.ready.eq(~full), self.o.payload.eq(held(m, Mux(full, spare, self.i.payload), moves))
        m.d.sync += full.eq(~moves & (full | self.i.valid))
        with m.If(moves):
            m.d.sync += self.o.valid.eq(full | self.i.valid)
        return m
