"""The serial video, against the encoding flowchart of the DVI 1.0 specification."""

import pytest
from amaranth.sim import Simulator

from milliface.fpga.gateware import camera, dvi
from tests.fpga.benches import peek, poke

CONTROLS = ["0010101011", "1101010100", "0010101010", "1101010101"]
"""In the order that they are sent."""


def _symbols(levels, controls, active):
    count = 0
    for level, control, shown in zip(levels, controls, active, strict=True):
        if not shown:
            count = 0
            yield CONTROLS[control]
            continue
        d = [level >> n & 1 for n in range(8)]
        xnor, q = sum(d) > 4 or (sum(d) == 4 and not d[0]), [d[0]]
        for bit in d[1:]:
            q.append(q[-1] ^ bit ^ xnor)
        surplus = 2 * sum(q) - 8
        if count == 0 or surplus == 0:
            inverted, count = xnor, count + (-surplus if xnor else surplus)
        elif (count > 0) == (surplus > 0):
            inverted, count = True, count + 2 * (not xnor) - surplus
        else:
            inverted, count = False, count - 2 * xnor + surplus
        yield "".join(str(int(bit)) for bit in [*(bit ^ inverted for bit in q), not xnor, inverted])


@pytest.mark.parametrize("phase", [0.1, 0.9])
def test_each_lane_carries_the_specified_symbols_in_step_with_the_clock(random, phase):
    colours = random.permuted([range(256)] * 3, axis=1).T.tolist() + [[255, 0, 16]] * 24
    active, syncs = [n % 140 > 15 for n in range(len(colours))], random.integers(0, 4, len(colours)).tolist()
    dut, lanes = dvi.Dvi(), [""] * 4

    async def send(ctx):
        await ctx.tick(camera.DOMAIN).repeat(3)
        for (red, green, blue), shown, sync in zip(colours, active, syncs, strict=True):
            poke(ctx, dut.video, red | green << 8 | blue << 16 | shown << 24 | sync << 25)
            await ctx.tick(camera.DOMAIN)
        await ctx.tick(camera.DOMAIN).repeat(4)

    async def listen(ctx):
        while True:
            await ctx.tick(dvi.DOMAIN)
            lanes[:] = [bits + f"{peek(ctx, lane):02b}"[::-1] for bits, lane in zip(lanes, dut.lanes, strict=True)]

    simulator = Simulator(dut)
    simulator.add_clock(40e-9, domain=camera.DOMAIN)
    simulator.add_clock(8e-9, phase=8e-9 * phase, domain=dvi.DOMAIN)
    simulator.add_testbench(send)
    simulator.add_testbench(listen, background=True)
    simulator.run()
    red, green, blue = zip(*colours, strict=True)
    quiet = [0] * len(colours)
    expected = ["".join(_symbols(*each, active)) for each in ((blue, syncs), (green, quiet), (red, quiet))]
    start = lanes[0].index(expected[0])
    assert [lane[start:][: 10 * len(colours)] for lane in lanes] == [*expected, "1111100000" * len(colours)]
