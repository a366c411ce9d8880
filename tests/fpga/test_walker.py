"""The engine's loops, against plain ones and against the compiler's model of their timing."""

from itertools import product

import pytest

from milliface.fpga import isa
from milliface.fpga.compiler.layers import Lowering
from milliface.fpga.gateware.walker import Walker
from milliface.fpga.isa import Port
from tests.fpga.benches import simulate, until, write
from tests.fpga.models import every_layer

ROWS, TARGET, PAUSE = (1000, 2000, 3000), 4000, 5
LAYERS = Lowering(every_layer().graphs["network"], patches=True).layers(32, 56)


def _expected(layer):
    """For each step that reads: its time, and the address of each pixel or None for padding."""
    loops, shape, width = layer.loops, layer.shape, layer.source.width
    for group, pair in product(range(loops["groups"]), range(loops["pairs"])):
        time = group * layer.group_cycles + 1 + pair * loops["steps"]
        taps = list(product(*(range(loops[name]) for name in ("rows", "columns", "halves"))))
        for step, (ky, kx, half) in enumerate(taps):
            start = ROWS[ky] + width * (group if shape["channelwise"] else half // 2)
            columns = [2 * pair + kx + lane - shape["inset"] for lane in (0, 1)]
            if half % 2 == 0:
                yield time + step, [start + x if 0 <= x < width else None for x in columns]
        for step in range(len(taps), loops["steps"]):
            start = ROWS[2] + group * layer.shortcut.width
            yield time + step, [start + (2 * pair + lane >> shape["upsampled"]) for lane in (0, 1)]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.node.name)
def test_steps_come_when_and_where_the_compiler_expects(layer):
    dut, steps = Walker(), []
    words = [0, *layer.words(), isa.pack(isa.SOURCES, second=ROWS[1], third=ROWS[2], pause=PAUSE - 1)]

    async def bench(ctx):
        for port, word in enumerate(words, Port.WEIGHTS):
            await write(ctx, dut.bus, port, word)
        await write(ctx, dut.bus, Port.RUN, isa.pack(isa.RUN, target=TARGET, first=ROWS[0]))
        await until(ctx, dut.step.opening)
        for _ in range(layer.last_step + 20):
            steps.append(ctx.get(dut.step))
            await ctx.tick()
        assert not ctx.get(dut.working)

    simulate(dut, bench)
    reads = [
        (time, [None if step.padded >> lane & 1 else step.address + lane * (1 - step.twice) for lane in (0, 1)])
        for time, step in enumerate(steps)
        if step.reads
    ]
    assert reads == list(_expected(layer))
    size, delay = 1 + layer.is_head, isa.RESULT_DELAY if layer.filters else isa.POOL_DELAY
    writes = [
        (step.target + lane * size, time + lane + delay)
        for time, step in enumerate(steps)
        for lane in range(step.writes * (1 + step.both))
    ]
    assert writes == list(enumerate(layer.ready.tolist(), TARGET))[::size]
