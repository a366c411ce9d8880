"""The skid buffer, the queue, and the RAM in both of its forms."""

import pytest
from amaranth import Fragment, Signal

from milliface.fpga.gateware import primitives
from milliface.fpga.gateware.parts import Skid, delayed
from milliface.fpga.gateware.primitives import RAM_LATENCY, Ram, attach_ram
from milliface.fpga.gateware.queue import Queue
from tests.fpga.benches import receiver, send, simulate


def test_the_skid_buffer_loses_and_repeats_nothing(random):
    dut, received = Skid(12), []

    async def bench(ctx):
        await send(ctx, dut.i, range(500), random)
        await ctx.tick().repeat(50)

    simulate(dut, bench, receiver(dut.o, received, random))
    assert received == list(range(500))


def test_the_queue_keeps_order_and_fills_no_further_than_it_can(random):
    dut, received, sent = Queue(12), [], []

    async def bench(ctx):
        while len(sent) < 900:
            ctx.set(dut.write, ctx.get(dut.room) and random.random() < 0.9)
            ctx.set(dut.data, len(sent))
            sent.extend([len(sent)] * ctx.get(dut.write))
            await ctx.tick()
        ctx.set(dut.write, 0)
        await ctx.tick().repeat(3500)

    simulate(dut, bench, receiver(dut.o, received, random))
    assert received == sent


class _Plain(Ram):
    def elaborate(self, platform):
        return super().elaborate(None)


class _Tiled(Ram):
    """Banked and sliced as for the ECP5, but of plain blocks."""

    blocks = 0

    def _block(self, m, bits, data, write):
        self.blocks += 1
        block, read = _Plain(len(data), 1 << bits), Signal(len(data))
        m.d.comb += read.eq(attach_ram(m, f"b{self.blocks}", block, self.read_address, write, self.write_address, data))
        return read


@pytest.mark.parametrize(("width", "depth", "blocks"), [(32, 4096, 8), (36, 5120, 10), (36, 1536, 3), (72, 512, 2)])
def test_a_tiled_ram_holds_every_word_in_the_fewest_blocks(random, monkeypatch, width, depth, blocks):
    monkeypatch.setattr(primitives, "local", lambda m, platform, value, domain: delayed(m, value))
    dut, found = _Tiled(width, depth), []
    addresses = [0, depth - 1, *random.permutation(depth - 2)[:100] + 1]
    words = [int.from_bytes(random.bytes(9)) % (1 << width) for _ in addresses]

    async def bench(ctx):
        for address, word in zip(addresses, words, strict=True):
            for signal, value in ((dut.write, 1), (dut.write_address, address), (dut.write_data, word)):
                ctx.set(signal, int(value))
            await ctx.tick()
        ctx.set(dut.write, 0)
        for address in addresses + [0] * RAM_LATENCY:
            ctx.set(dut.read_address, int(address))
            found.append(ctx.get(dut.read_data))
            await ctx.tick()

    simulate(Fragment.get(dut, object()), bench)
    assert (found[RAM_LATENCY:], dut.blocks) == (words, blocks)
