"""The microcoded sequencer, which gives the other blocks their commands and does the arithmetic on single boxes."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.memories import LOADED
from milliface.fpga.gateware.parts import Wire, delayed, held, one_of, register
from milliface.fpga.gateware.primitives import Ram, attach_ram, widely_multiplied
from milliface.fpga.isa import Op

CYCLES = dict.fromkeys(Op, 3) | {
    Op.MIN: 4,
    Op.MAX: 4,
    Op.WAIT: 4,
    Op.SHL: 5,
    Op.SAR: 5,
    Op.IN: 5,
    Op.LOAD: 7,
    Op.MUL: 8,
}
"""A branch that is taken needs three more."""

_BRANCHES = (Op.BEQ, Op.BNE, Op.BLT, Op.BGE)


class Sequencer(wiring.Component):
    """Runs `isa.INSTRUCTION`s from address 0, one at a time, fetching each while the one before it runs.

    The operands stay put for the whole of an instruction, so every unit is a free-running pipeline.

    Ports:
        loaded: Writes the program, during reset.
        bus: A block has one cycle to raise its `busy` flag, if a `WAIT` straight after the write is to see it.
        source, value: `value` must follow `source` by two cycles.
    """

    loaded: In(LOADED)
    bus: Out(isa.BUS)
    busy: In(len(isa.Busy))
    source: Out(4)
    value: In(isa.WORD)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # Reset ends in the middle of a taken branch to address 0.
        cycle, ending, address = Signal(8, init=1 << 3), Signal(), Signal(13)
        ops = Signal(len(Op), init=1 << Op.BEQ)

        def doing(*names: Op) -> Wire:
            return Cat(ops[name] for name in names).any()

        write, write_address, write_data = register(1), register(13), register(isa.WORD)
        ram = Ram(isa.WORD, isa.PROGRAM_WORDS)
        word = delayed(m, isa.INSTRUCTION(attach_ram(m, "program", ram, address, write, write_address, write_data)))

        def decoded(*names: Op) -> Wire:
            return held(m, word.op.matches(*names), cycle[0])

        m.submodules.registers = registers = Memory(shape=signed(isa.WORD), depth=32, init=[])
        left, right, result = *(registers.read_port(domain="comb") for _ in "ab"), registers.write_port()
        m.d.comb += left.addr.eq(word.left), right.addr.eq(word.right)
        a, b = held(m, left.data, cycle[0]), held(m, Mux(word.literal, word.value, right.data), cycle[0])
        stored, instruction = held(m, right.data, cycle[0]), held(m, word, cycle[0])
        with m.If(cycle[0]):
            m.d.sync += ops.eq(Cat(word.op == op for op in Op))

        subtracts = decoded(Op.SUB, Op.MIN, Op.MAX, Op.BLT, Op.BGE)
        operand = b ^ subtracts.replicate(isa.WORD).as_signed()
        total = delayed(m, (Cat(subtracts, a).as_signed() + Cat(subtracts, operand).as_signed())[1:])
        less, equal = total[-1], delayed(m, a == b)
        coarse, fine = Cat(Const(0, 3), b[3:6]), b[:3]
        choices = {
            Op.AND: a & b,
            Op.OR: a | b,
            Op.LOW: a[:16].as_signed(),
            Op.SHL: delayed(m, (delayed(m, (a << coarse)[: isa.WORD]) << fine)[: isa.WORD]),
            Op.SAR: delayed(m, delayed(m, a >> coarse) >> fine),
            Op.MUL: widely_multiplied(m, a.as_unsigned(), b.as_unsigned()),
            Op.IN: self.value,
        }
        extremes = [(Mux(less, ops[Op.MIN], ops[Op.MAX]), a), (Mux(less, ops[Op.MAX], ops[Op.MIN]), b)]
        other = delayed(m, one_of([(ops[op], value) for op, value in choices.items()] + extremes))
        m.d.comb += [
            result.addr.eq(instruction.target),
            result.data.eq(Mux(decoded(Op.ADD, Op.SUB), total, Mux(ops[Op.LOAD], word, other))),
            result.en.eq(ending & ~decoded(Op.STORE, Op.OUT, Op.WAIT, *_BRANCHES)),
            self.source.eq(instruction.value[:4]),
        ]

        stores = cycle[2] & ops[Op.STORE]
        m.d.sync += write.eq(stores | self.loaded.program), write_data.eq(Mux(stores, stored, self.loaded.data))
        m.d.sync += write_address.eq(Mux(stores, total, self.loaded.address))
        port, sends = delayed(m, instruction.value[:6]), delayed(m, cycle[1] & ops[Op.OUT])
        m.d.comb += self.bus.data.eq(delayed(m, a, 2))
        m.d.comb += self.bus.strobes.eq(delayed(m, Cat(sends & (port == n) for n in range(len(self.bus.strobes)))))

        tests = {op: delayed(m, cycle[1] & ops[op]) for op in _BRANCHES}
        taken = Mux(equal, tests[Op.BEQ], tests[Op.BNE]) | Mux(less, tests[Op.BLT], tests[Op.BGE])
        blocked = delayed(m, ops[Op.WAIT] & ~cycle[0] & (delayed(m, self.busy) & b).any())
        finishes = ending & ~taken & ~blocked
        due = [cycle[length - 2] & doing(*(op for op in Op if CYCLES[op] == length)) for length in {*CYCLES.values()}]
        m.d.sync += ending.eq(Cat(due, cycle[4] & doing(*_BRANCHES), ending & blocked).any())
        m.d.sync += cycle.eq(Cat(finishes, cycle[0], cycle[1], cycle[2:] & ~finishes.replicate(6)))
        loading, returning = (delayed(m, cycle[number] & ops[Op.LOAD]) for number in (1, 2))
        resumed = delayed(m, address)
        with m.If(taken):
            m.d.sync += address.eq(instruction.value)
        with m.Elif(loading | returning | ending & ~blocked):
            m.d.sync += address.eq(Mux(loading, total, Mux(returning, resumed, address + 1)))
        return m
