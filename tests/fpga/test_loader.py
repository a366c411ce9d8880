import pytest

from milliface.fpga import isa
from milliface.fpga.compiler.image import Record, as_bytes, segment
from milliface.fpga.gateware.loader import Loader
from tests.fpga.benches import send, simulate, until

WEIGHTS = [Record(7, [3 << 400 | 5, 9], isa.NARROW_CHUNKS)]
WORDS = segment(WEIGHTS, {5000: [1, 2, (1 << 36) - 1], 0: [4]})


def _loaded(random, flash=(), host=()):
    dut, written, running = Loader(), {}, []

    async def chip(ctx):
        """A flash, as its pins see it."""
        nibbles = as_bytes(flash).hex() + "f" * 100
        command = 0
        for _ in range(32):
            await ctx.posedge(dut.flash.clock)
            assert ctx.get(dut.flash.select) and ctx.get(dut.flash.oe) == 0b1101
            command = command << 1 | ctx.get(dut.flash.o) & 1
        assert command == 0x6B << 24 | isa.FLASH_OFFSET
        for _ in range(8):
            await ctx.posedge(dut.flash.clock)
        for nibble in nibbles:
            await ctx.tick()
            if not ctx.get(dut.flash.select):
                return
            assert not ctx.get(dut.flash.clock) and not ctx.get(dut.flash.oe)
            ctx.set(dut.flash.i, int(nibble, 16))
            await ctx.tick()

    async def memory(ctx):
        while True:
            write = ctx.get(dut.loaded)
            if write.program or write.chunks:
                key = "program" if write.program else "weights", write.address
                written[key] = written.get(key, 0) | write.data << isa.WORD * max(write.chunks.bit_length() - 1, 0)
            await ctx.tick()

    async def bench(ctx):
        await until(ctx, ~dut.busy)
        await send(ctx, dut.load, [word | (index == 0) << isa.WORD for index, word in enumerate(host)], random)
        await ctx.tick().repeat(25)
        running.append(ctx.get(dut.running))
        assert ctx.get(dut.flash.select) == (not host and not running[0]), "only a bad flash is read again"

    simulate(dut, bench, chip, memory)
    return running[0], written


@pytest.mark.parametrize("source", ["flash", "host"])
def test_a_segment_fills_both_memories_and_starts_the_core(random, source):
    program = {("program", address): word for address, word in {5000: 1, 5001: 2, 5002: (1 << 36) - 1, 0: 4}.items()}
    assert _loaded(random, **{source: WORDS}) == (1, {("weights", 7): 3 << 400 | 5, ("weights", 8): 9} | program)


@pytest.mark.parametrize("damaged", [0, 5, len(WORDS) - 1])
def test_a_damaged_segment_leaves_the_core_stopped(random, damaged):
    words = [word ^ 16 * (index == damaged) for index, word in enumerate(WORDS)]
    assert _loaded(random, flash=words)[0] == 0
    assert _loaded(random, flash=WORDS, host=words)[0] == 0
