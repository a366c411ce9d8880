"""The UART and I2C."""

import numpy as np

from milliface.fpga import isa, protocol
from milliface.fpga.gateware.i2c import I2cWriter
from milliface.fpga.gateware.serial import Receiver, Transmitter
from tests.fpga.benches import receiver, send, simulate, until

DIVISOR = 8


def _levels(line):
    return "".join(f"0{f'{byte:08b}'[::-1]}1" for byte in line)


def test_the_transmitter_sends_the_bytes_that_the_reader_expects(random):
    dut, levels, words = Transmitter(isa.RESULT, DIVISOR), [], random.integers(0, 1 << 20, 6, np.uint64)

    async def listen(ctx):
        while True:
            await until(ctx, ~dut.line)
            await ctx.tick().repeat(DIVISOR // 2)
            for bit in range(10):
                levels.append(str(ctx.get(dut.line)))
                await ctx.tick().repeat(DIVISOR if bit < 9 else 1)

    async def bench(ctx):
        await send(ctx, dut.words, words, random)
        await ctx.tick().repeat(40 * DIVISOR)

    simulate(dut, bench, listen)
    line = protocol.to_line(words, isa.RESULT)
    assert "".join(levels) == _levels(line)
    assert list(protocol.from_line(line[1:], isa.RESULT)) == words[1:].tolist()


def test_the_receiver_finds_the_next_word_after_a_lost_byte(random):
    dut, received, words = Receiver(isa.HOST, DIVISOR), [], random.integers(0, 1 << 38, 5, np.uint64)
    line = protocol.to_line(words, isa.HOST)

    async def bench(ctx):
        for level in f"11{_levels(line[:8] + line[9:])}1111":
            ctx.set(dut.line, int(level))
            await ctx.tick().repeat(DIVISOR)

    simulate(dut, bench, receiver(dut.words, received, random))
    assert received == np.delete(words, 1).tolist()


def test_i2c_writes_reach_a_device_that_stretches_the_clock_and_refuses_at_first(random):
    writes, heard = [[0x10, 0x01, 0x00, 0xA5], [0x3B, 0xFF]], []
    dut = I2cWriter(writes, quarter=8)

    async def device(ctx):
        scl, sda, bits, pulling, stretching, starts = 1, 1, "", False, 0, 0
        while True:
            stretching = max(stretching - 1, 0)
            was_scl, was_sda = scl, sda
            scl, sda = ctx.get(dut.scl) and not stretching, ctx.get(dut.sda) and not pulling
            if was_scl and scl and was_sda != sda:
                if sda:
                    heard.append([int(bits[first : first + 8], 2) for first in range(0, len(bits) - 1, 9)])
                bits, starts = "", starts + (not sda)
            elif scl and not was_scl:
                bits += str(int(sda))
            elif was_scl and not scl:
                pulling, stretching = len(bits) % 9 == 8 and starts > 1, random.choice([0, 60])
            ctx.set(dut.scl_in, scl)
            ctx.set(dut.sda_in, sda)
            await ctx.tick()

    async def bench(ctx):
        await until(ctx, dut.done)
        await ctx.tick().repeat(200)

    simulate(dut, bench, device)
    assert heard == [[0x20], *([address << 1, *data] for address, *data in writes)]
