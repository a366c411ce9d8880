"""The array's column and the requantizer, against NumPy."""

import numpy as np
import pytest

from milliface.fpga import isa
from milliface.fpga.gateware import column, requantizer
from milliface.graph.arithmetic import rescale
from tests.fpga.benches import poke, simulate


def test_a_column_keeps_the_two_pixels_of_each_multiplier_apart(random):
    cycles, dut, totals = 600, column.Column(), []
    pixels = np.where(np.arange(cycles)[:, None, None] % 100 < 50, random.integers(0, 256, (cycles, 8, 2)), 0)
    pixels[pixels == 0] = random.choice([0, 1, 254, 255], (pixels == 0).sum())
    weights = random.integers(-127, 128, (cycles, 8))
    weights[::3] = random.choice([-127, -1, 0, 127], weights[::3].shape)
    weights[:, isa.SHORTCUT_ROW] = random.integers(-1023, 1024, cycles)
    weights[:4, isa.SHORTCUT_ROW], pixels[:4] = [1023, -1023, -1023, -1023], 255
    ends = np.cumsum(random.integers(2, 9, 70)) - 1

    async def bench(ctx):
        for cycle in range(cycles):
            ctx.set(dut.pixels, pixels[cycle].tolist())
            ctx.set(dut.weights, {f"row{row}": weight for row, weight in enumerate(weights[cycle].tolist())})
            for signal in (dut.clear, dut.last):
                ctx.set(signal, cycle in ends)
            totals.append(ctx.get(dut.total))
            await ctx.tick()

    simulate(dut, bench)
    expected = np.add.reduceat((pixels * weights[..., None]).sum(1), [0, *ends + 1])[:-1]
    assert [totals[end + column.LATENCY :][:2] for end in ends] == expected.tolist()


@pytest.mark.parametrize(("relu", "wide"), [(0, 0), (1, 0), (0, 1)])
def test_the_requantizer_equals_the_specification_as_its_parameters_change(random, relu, wide):
    groups, period, dut, values = 40, isa.GROUP_CYCLES, requantizer.Requantizer(), []
    totals = random.integers(-(1 << 22), 1 << 22, (groups, period)) >> random.integers(0, 16, (groups, period))
    biases, zero_points = random.integers(-5000, 5000, groups), random.integers(0, 256, groups) * (1 - wide)
    multipliers = random.integers([1, -32767], 32768, (groups, 2)) >> random.integers(0, 8, (groups, 1))
    shifts = random.integers(0, 16, (groups, 2))
    given = np.pad(totals.ravel(), (column.LATENCY + 1, requantizer.LATENCY))

    async def bench(ctx):
        for cycle, total in enumerate([0, *given.tolist()], -1):
            group = cycle // period % groups
            fields = dict(zip(isa.CHANNEL.members, [biases[group], *multipliers[group], *shifts[group]], strict=False))
            opening = cycle % period == 0
            poke(ctx, dut.channel, isa.pack(isa.CHANNEL, **fields) if opening else -1)
            poke(ctx, dut.group, isa.pack(isa.GROUP, zero_point=zero_points[group], relu=relu, wide=wide) * opening)
            ctx.set(dut.opening, cycle % period == period - 1)
            ctx.set(dut.total, total)
            values.append(ctx.get(dut.value))
            await ctx.tick()

    simulate(dut, bench)
    sums = totals.T + biases
    sides = [rescale(sums, np.stack([multipliers[:, side], shifts[:, side]])) for side in (0, 1)]
    expected = np.where(sums < 0, sides[1], sides[0]) + zero_points
    found = np.array(values[-totals.size :], np.uint16).reshape(groups, period).T
    assert np.array_equal(
        found.view(np.int16) if wide else found & 255, expected if wide else expected.clip(zero_points * relu, 255)
    )
