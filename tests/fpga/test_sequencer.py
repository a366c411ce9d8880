"""The sequencer with its assembler, against Python's integers."""

import operator

import pytest
from amaranth import Cat

from milliface.fpga import isa
from milliface.fpga.compiler.assembler import Code, ProgramTooLongError
from milliface.fpga.gateware.parts import delayed
from milliface.fpga.isa import Busy, Port
from tests.fpga.benches import Sequenced, simulate, until

OPERATORS = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_]


def _outputs(code, count, random):
    """What it writes to a port that stays busy for a random time, where source n reads as -n."""
    design, found = Sequenced(), []
    sequencer = design.sequencer
    design.module.d.comb += sequencer.value.eq(delayed(design.module, -sequencer.source, 2))

    async def bench(ctx):
        await design.start(ctx, code)
        while len(found) < count:
            await until(ctx, sequencer.bus.strobes[Port.RESULT])
            found.append(ctx.get(sequencer.bus.data.as_signed()))
            await ctx.tick()
            for _ in range(random.integers(0, 12)):
                ctx.set(sequencer.busy, Busy.RESULT | Busy.HEAD)
                assert not ctx.get(Cat(sequencer.bus.strobes))
                await ctx.tick()
            ctx.set(sequencer.busy, Busy.HEAD)

    simulate(design.module, bench)
    return found


def _give(code, value):
    code.write(Port.RESULT, value)
    code.wait(Busy.RESULT)


def _wrapped(value, bits=isa.WORD):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def test_every_operator_on_small_and_large_numbers(random):
    code, expected = Code(), []
    numbers = random.integers(-(1 << 35), 1 << 35, (12, 2)) >> random.integers(0, 35, (12, 2))
    for a, b in [*numbers.tolist(), (-(1 << 35), (1 << 35) - 1), (7, -1), (7, 2), (7, 1), (0, 0)]:
        value, shift = code.value(a), abs(b) % isa.WORD
        results = [
            *(apply(value, b) for apply in OPERATORS),
            value.min(b),
            value.max(b),
            value << shift,
            value >> shift,
        ]
        for result in [*results, b - value, *value.halves()]:
            _give(code, result)
        expected += [*(apply(a, b) for apply in OPERATORS), min(a, b), max(a, b), a << shift, a >> shift]
        expected += [b - a, _wrapped(a, 16), a >> 16]
    assert _outputs(code, len(expected), random) == list(map(_wrapped, expected))


def test_loops_branches_and_memory_sort_a_list(random):
    code, numbers = Code(), random.integers(-9, 9, 8).tolist()
    base = code.table(numbers)
    with code.loop(len(numbers)), code.loop(len(numbers) - 1) as index:
        a, b = code.load(base, index), code.load(base + 1, index)
        with code.when(a > b):
            code.store(b, base, index)
            code.store(a, base + 1, index)
    with code.loop(len(numbers)) as index, code.when(~code.load(base, index).equals(numbers[0])):
        _give(code, code.load(base, index))
    _give(code, code.read(5))
    expected = [*(number for number in sorted(numbers) if number != numbers[0]), -5]
    assert _outputs(code, len(expected), random) == expected


def test_code_that_would_run_into_its_data_is_refused():
    code = Code()
    code.reserve(isa.PROGRAM_WORDS - 1)
    _give(code, 0)
    with pytest.raises(ProgramTooLongError):
        code.assemble()
