import numpy as np
import pytest

from milliface.fpga import isa
from milliface.fpga.gateware.intake import Intake
from milliface.fpga.isa import Port
from milliface.fpga.protocol import pixel_words
from tests.fpga.benches import send, simulate, until, write
from tests.pictures import noise

PADDED = 8, 12


def _take(random, size, patches, frames, early=()):
    """What is stored when the intake is asked for one frame and offered these. Also whether it was short, and drops."""
    dut, writes, flags = Intake(), [], []
    rows, columns = PADDED if patches else size

    def words(pictures):
        return [
            word & 0xFFFFFF | (index == 0) << 24
            for each in pictures
            for index, word in enumerate(pixel_words(each).tolist())
        ]

    async def source(ctx):
        await until(ctx, dut.waiting)
        await send(ctx, dut.pixels, words(frames), random)

    async def bench(ctx):
        await send(ctx, dut.pixels, words(early), random)
        sides = {"height": size[0] - 2, "width": size[1] - 2, "padded_width": columns - 2}
        await write(ctx, dut.bus, Port.FRAME, isa.pack(isa.FRAME, patches=patches, **sides))
        for first in range(0, rows, 4 if patches else rows):
            fill = isa.pack(isa.FILL, target=first * columns * 3 // 16, count=(4 if patches else rows) - 2)
            await write(ctx, dut.bus, Port.FILL, fill)
            await until(ctx, ~dut.busy)
        await ctx.tick().repeat(400)
        flags.extend([ctx.get(dut.short), ctx.get(dut.dropped)])

    async def engine(ctx):
        rooms = [False] * 3
        while True:
            rooms.append(random.random() < 0.6)
            ctx.set(dut.room, rooms[-1])
            if ctx.get(dut.valid):
                assert rooms[-4]
                writes.append(ctx.get(dut.side))
            await ctx.tick()

    simulate(dut, bench, source, engine)
    memory = np.full((64, 4), 0x55555555, "<u4")
    for side in writes:
        memory[side.address, side.quads.bit_length() - 1] = side.data[side.quads.bit_length() - 1]
    stored = memory.view(np.uint8).ravel()
    if patches:
        stored = stored[: rows * columns * 3].reshape(rows // 4, 3, columns // 4, 4, 4).transpose(0, 3, 2, 1, 4)
    return stored.reshape(-1, 3 if patches else 4)[: rows * columns, :3].reshape(rows, columns, 3), *flags


@pytest.mark.parametrize("size", [(8, 12), (5, 9), (3, 2), (8, 11)])
def test_patches_hold_the_frame_padded_with_black(random, size):
    frame = noise(*size)
    stored, short, dropped = _take(random, size, True, [frame])
    assert np.array_equal(stored, np.pad(frame, [(0, PADDED[0] - size[0]), (0, PADDED[1] - size[1]), (0, 0)]))
    assert (short, dropped) == (0, 0)


def test_frames_that_were_not_asked_for_are_dropped_whole_and_counted(random):
    frames = [noise(5, 7, seed=seed) for seed in range(4)]
    stored, short, dropped = _take(random, (5, 7), False, frames[2:], early=frames[:2])
    assert np.array_equal(stored, frames[2])
    assert (short, dropped) == (0, 3)


def test_a_short_frame_is_finished_in_black_and_flagged(random):
    frame = noise(5, 7)
    stored, short, dropped = _take(random, (5, 7), False, [frame[:2], frame])
    assert np.array_equal(stored, np.pad(frame[:2], [(0, 3), (0, 0), (0, 0)]))
    assert (short, dropped) == (1, 1)
