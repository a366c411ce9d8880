"""Drives single blocks in Amaranth's own simulator."""

from amaranth import Cat, Module, ResetInserter, Signal
from amaranth.sim import Simulator

from milliface.fpga import isa
from milliface.fpga.gateware.sequencer import Sequencer


def simulate(design, bench, *background, domain="sync"):
    simulator = Simulator(design)
    simulator.add_clock(1e-8, domain=domain)
    simulator.add_testbench(bench)
    for each in background:
        simulator.add_testbench(each, background=True)
    simulator.run()


def poke(ctx, signal, value):
    ctx.set(Cat(signal), int(value))


def peek(ctx, signal):
    return ctx.get(Cat(signal))


async def write(ctx, bus, port, value=0):
    """As the sequencer does, and as fast."""
    poke(ctx, bus, isa.pack(isa.BUS, data=int(value) % (1 << isa.WORD), strobes=1 << port))
    await ctx.tick()
    poke(ctx, bus, 0)
    await ctx.tick().repeat(2)


async def until(ctx, condition, limit=20000):
    for _ in range(limit):
        if ctx.get(condition):
            return
        await ctx.tick()
    raise AssertionError("the block hangs")


async def send(ctx, stream, words, random):
    for word in words:
        while random.random() < 0.3:
            await ctx.tick()
        poke(ctx, stream.payload, word)
        ctx.set(stream.valid, 1)
        await until(ctx, stream.ready)
        await ctx.tick()
        ctx.set(stream.valid, 0)


def receiver(stream, received, random, longest_stall=100):
    async def bench(ctx):
        stalled = 0
        while True:
            stalled = stalled + 1 if stalled < longest_stall and random.random() < 0.5 else 0
            ctx.set(stream.ready, not stalled)
            if not stalled and ctx.get(stream.valid):
                received.append(peek(ctx, stream.payload))
            await ctx.tick()

    return bench


class Sequenced:
    """A sequencer, in a module to which a test adds the blocks that it drives."""

    def __init__(self):
        self.module, self.sequencer, self._stopped = Module(), Sequencer(), Signal(init=1)
        self.module.submodules.sequencer = ResetInserter(self._stopped)(self.sequencer)

    async def start(self, ctx, code):
        for start, words in code.assemble().items():
            for address, word in enumerate(words, start):
                ctx.set(self.sequencer.loaded, {"address": address, "data": word, "program": 1})
                await ctx.tick()
        poke(ctx, self.sequencer.loaded, 0)
        await ctx.tick().repeat(4)
        ctx.set(self._stopped, 0)
