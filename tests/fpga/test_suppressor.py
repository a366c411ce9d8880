import numpy as np
import pytest

from milliface.boxes import FACE, LOGIT_SHIFT, suppress
from milliface.fpga import isa
from milliface.fpga.gateware.suppressor import Suppressor
from milliface.fpga.isa import Port
from tests.fpga.benches import simulate, until, write

COUNT = 40


@pytest.mark.parametrize(("overlap", "measure"), [(102, "iou"), (128, "iou"), (179, "smaller")])
def test_sweeps_keep_what_the_cpu_keeps_in_the_same_order(random, overlap, measure):
    corners, sides = random.integers(-2, 6, (COUNT, 2)) * 400, random.integers(2, 9, (COUNT, 2)) * 400
    boxes, logits = np.hstack([corners, corners + sides]), random.choice([-32768, -1, 0, 5, 32767], COUNT)
    tags, dut, found = random.choice([2, 2, 2, 5], COUNT), Suppressor(), []

    async def sweep(ctx, **fields):
        await write(ctx, dut.bus, Port.SWEEP, isa.pack(isa.SWEEP, count=COUNT, **fields))
        await until(ctx, ~dut.busy)
        slot, rank = ctx.get(dut.slot), ctx.get(dut.rank)
        if slot >= 0:
            assert (rank.logit, rank.place, list(ctx.get(dut.box))) == (logits[slot], slot, boxes[slot].tolist())
            found.append(slot)
        return slot >= 0

    async def bench(ctx):
        for slot in range(COUNT):
            rank = isa.pack(isa.RANK, tag=tags[slot], place=slot, logit=logits[slot])
            for port, word in enumerate([*boxes[slot], rank, slot], Port.LEFT):
                await write(ctx, dut.bus, port, word)
        suppressing = False
        while await sweep(ctx, tag=2, overlap=overlap, smaller=measure == "smaller", suppress=suppressing):
            suppressing = True
        await sweep(ctx, tag=5, worst=1)

    simulate(dut, bench)
    faces = np.zeros(COUNT, FACE)
    faces["rank"], faces["points"][:, :2] = logits << LOGIT_SHIFT | np.arange(COUNT), boxes.reshape(-1, 2, 2)
    kept = suppress([faces[tags == 2]], overlap, 400, measure)["rank"] & 255
    assert 3 < len(kept) < (tags == 2).sum()
    assert found == [*kept, faces[tags == 5]["rank"].min() & 255]
