"""The engine's two memories."""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout, StructLayout
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.parts import Wire, delayed
from milliface.fpga.gateware.primitives import RAM_LATENCY, Ram, attach_ram, local, spread

PAIR = ArrayLayout(ArrayLayout(8, isa.LANES), 2)
"""Two words of activations."""

READ = StructLayout({"address": 13, "twice": 1, "padded": 2, "fill": 8})

SIDE = StructLayout({"address": 13, "quads": 4, "data": ArrayLayout(32, 4)})
"""A write to some of the four-byte quads of a word, from outside the engine."""

LOADED = StructLayout({"address": 13, "data": isa.WORD, "chunks": isa.FULL_CHUNKS, "program": 1})
"""The loader's write, to one chunk of a weight word or to the program."""

_TREE = (4, 2)
"""A branch for each quad of columns, and a leaf for each pair."""


class Activations(wiring.Component):
    """Even and odd words lie in separate banks, so any two in a row can be read at once.

    Ports:
        words: `LATENCY` cycles after `read`.
        write_row, write_quads, write_data: Half the address, and an enable and data for each quad of both banks.
            They take effect a cycle later.
    """

    LATENCY = 2 + RAM_LATENCY

    read: In(READ)
    words: Out(PAIR)
    write_row: In(12)
    write_quads: In(8)
    write_data: In(ArrayLayout(32, 8))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        address, early = self.read.address, delayed(m, self.read, RAM_LATENCY)
        rows, quads = [(address[1:] + address[0])[:12], address[1:]], []
        for n in range(8):
            write = delayed(m, self.write_quads[n]), local(m, platform, self.write_row), delayed(m, self.write_data[n])
            ram = Ram(32, isa.ACTIVATION_WORDS // 2)
            quads.append(attach_ram(m, f"quad{n}", ram, local(m, platform, rows[n // 4]), *write))
        odd = delayed(m, Cat(address[0], address[0] ^ ~self.read.twice), RAM_LATENCY)
        for n in range(4):
            swapped, padded, fill = (local(m, platform, each) for each in (odd, early.padded, early.fill))
            for lane, word in enumerate(self.words):
                quad = Mux(padded[lane], fill.replicate(4), Mux(swapped[lane], quads[4 + n], quads[n]))
                m.d.comb += word.as_value().word_select(n, 32).eq(delayed(m, quad))
        return m


class Weights(wiring.Component):
    """`columns` and `group` come `LATENCY` cycles after `address`. See `isa.COLUMN_BITS`.

    The memory is as large as the chip, so addresses and data reach each part of it through a tree of registers.
    """

    LATENCY = len(_TREE) + RAM_LATENCY

    loaded: In(LOADED)
    address: In(11)
    columns: Out(ArrayLayout(isa.COLUMN_BITS, isa.LANES))
    group: Out(isa.GROUP)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        given = (self.address, self.loaded.address[:11], self.loaded.data)
        drivers = list(zip(*(spread(m, platform, each, *_TREE) for each in given), strict=True))
        writes = iter(delayed(m, self.loaded.chunks, len(_TREE)))

        def part(name: str, chunks: int, depth: int) -> Wire:
            words = []
            for chunk in range(chunks):
                read, *write = drivers[(2 * chunk + 1) * len(drivers) // (2 * chunks)]
                words.append(attach_ram(m, f"{name}{chunk}", Ram(isa.WORD, depth), read, next(writes), *write))
            return Cat(words)

        narrow = part("narrow", isa.NARROW_CHUNKS, isa.WEIGHT_WORDS)
        wide, rest = (
            part("wide", isa.FULL_CHUNKS - isa.NARROW_CHUNKS, isa.FULL_WORDS),
            isa.COLUMN_BITS - isa.NARROW_BITS,
        )
        for lane, column in enumerate(self.columns):
            m.d.comb += column.eq(Cat(narrow.word_select(lane, isa.NARROW_BITS), wide.word_select(lane, rest)))
        m.d.comb += self.group.eq(wide[isa.LANES * rest :])
        return m
