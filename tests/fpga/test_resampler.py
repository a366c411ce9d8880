"""The resampler, aimed by its microcode, against the CPU's resizing."""

from collections import deque

import numpy as np
import pytest

from milliface.fpga import isa
from milliface.fpga.compiler import cropping
from milliface.fpga.compiler.assembler import Code
from milliface.fpga.gateware.engine import SAMPLE_LATENCY
from milliface.fpga.gateware.memories import SIDE
from milliface.fpga.gateware.resampler import Resampler
from milliface.fpga.isa import Busy, Port
from milliface.models.mtcnn import cut
from milliface.resize import resize
from tests.fpga.benches import Sequenced, receiver, simulate, until
from tests.pictures import noise

SIZE = 11, 14
FRAME = noise(*SIZE)


def _resampled(code, height, width, random):
    design, dut, words = Sequenced(), Resampler(), []
    design.module.submodules.resampler = dut
    design.module.d.comb += dut.bus.eq(design.sequencer.bus), design.sequencer.busy.eq(dut.busy * Busy.RESAMPLER)
    with code.loop(height):
        code.write(Port.RESAMPLE, isa.pack(isa.FILL, target=100, count=width - 2))
        code.wait(Busy.RESAMPLER)
    code.write(Port.STATUS)
    pixels = FRAME.reshape(-1, 3) @ [1, 1 << 8, 1 << 16]

    async def memory(ctx):
        answers, refusals = deque([0] * SAMPLE_LATENCY), deque([0, 0, 0])
        while True:
            refusals.append(random.random() < 0.3)
            asked, refused = ctx.get(dut.sampling), refusals.popleft()
            assert not (asked and refused)
            answers.append(int(pixels[ctx.get(dut.sample_address)]) if asked else 0xABCDEF)
            ctx.set(dut.will_read, refusals[-1])
            ctx.set(dut.sample, answers.popleft())
            await ctx.tick()

    async def bench(ctx):
        await design.start(ctx, code)
        await until(ctx, dut.bus.strobes[Port.STATUS])

    simulate(design.module, bench, memory, receiver(dut.side, words, random, longest_stall=2))
    sides = list(map(SIDE.from_bits, words))
    assert [side.address for side in sides] == list(range(100, 100 + width)) * height
    rows = np.array([list(side.data.as_bits().to_bytes(16, "little")) for side in sides]).reshape(height, width, 16)
    assert np.array_equal(rows[:, 1:, :6], rows[:, :-1, 3:9])
    return rows[..., 6:9]


@pytest.mark.parametrize("size", [(4, 9), (11, 7), (13, 3)])
def test_the_whole_frame_is_resized_exactly(random, size):
    code = Code()
    cropping.aim_at_frame(code, SIZE, *map(code.value, size))
    assert np.array_equal(_resampled(code, *size, random), resize(FRAME, *size))


@pytest.mark.parametrize(("left", "top", "side"), [(2, 3, 4), (-3, 4, 11), (13, 10, 1), (-9, -20, 27), (13, 0, 25)])
def test_a_square_is_cut_exactly_even_across_the_edges(random, left, top, side):
    code = Code()
    cropping.aim_at_square(code, SIZE, *map(code.value, (left, top, side)), 7)
    expected = cut(FRAME, np.array([[left, top, left + side, top + side]]), 7)[0]
    assert np.array_equal(_resampled(code, 7, 7, random), expected)
