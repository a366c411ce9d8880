"""Multipliers and block RAMs. For a platform, they are the ECP5's cells; without one, plain logic that acts alike.

Yosys would infer both, but not the registers inside them, and the clock depends on those.
"""

from collections.abc import Iterable
from typing import Any

from amaranth import Array, Cat, ClockSignal, Const, Elaboratable, Instance, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from milliface.fpga.gateware.parts import Wire, delayed

MULTIPLIER_BITS, MULTIPLIER_LATENCY = 18, 3
RAM_LATENCY = 2

_BLOCK_WIDTHS = {4096: 4, 2048: 9, 1024: 18, 512: 36}


def _pins(prefix: str, bits: Iterable[Wire]) -> dict[str, Wire]:
    return {f"{prefix}{number}": bit for number, bit in enumerate(bits)}


def local(m: Module, platform: Any, value: Wire, domain: str = "sync") -> Wire:
    """`delayed` by a cycle, in flip-flops that are never merged with their twins, so each can lie beside its loads."""
    if platform is None:
        return delayed(m, value, 1, domain)
    copy = Signal(value.shape(), name="local")
    for given, taken in zip(Cat(value), Cat(copy), strict=True):
        m.submodules += Instance("FD1S3AX", p_GSR="DISABLED", i_CK=ClockSignal(domain), i_D=given, o_Q=taken)
    return copy


def spread(m: Module, platform: Any, value: Wire, *branches: int) -> list[Wire]:
    """The leaves of a tree of `local` copies, with a level and a cycle for each of `branches`."""
    copies = [value]
    for count in branches:
        copies = [local(m, platform, copy) for copy in copies for _ in range(count)]
    return copies


class _Multiplier(Elaboratable):
    def __init__(self, a: Wire, b: Wire) -> None:
        assert max(len(a), len(b)) <= MULTIPLIER_BITS
        self.a, self.b, self.product = a, b, Signal((a * b).shape())

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        if platform is None:
            m.d.comb += self.product.eq(delayed(m, self.a * self.b, MULTIPLIER_LATENCY))
            return m
        a, b, product = Signal(MULTIPLIER_BITS), Signal(MULTIPLIER_BITS), Signal(2 * MULTIPLIER_BITS)
        m.d.comb += a.eq(self.a), b.eq(self.b), self.product.eq(product)
        m.submodules.cell = Instance(
            "MULT18X18D",
            **{f"p_REG_{stage}_CLK": "CLK0" for stage in ("INPUTA", "INPUTB", "PIPELINE", "OUTPUT")},
            p_GSR="DISABLED",
            i_CLK0=ClockSignal(),
            i_CE0=1,
            i_RST0=0,
            i_SIGNEDA=int(self.a.shape().signed),
            i_SIGNEDB=int(self.b.shape().signed),
            i_SOURCEA=0,
            i_SOURCEB=0,
            **_pins("i_A", a),
            **_pins("i_B", b),
            **_pins("o_P", product),
        )
        return m


def multiplied(m: Module, a: Wire, b: Wire) -> Wire:
    """The product, `MULTIPLIER_LATENCY` cycles later."""
    m.submodules += (multiplier := _Multiplier(a, b))
    return multiplier.product


def widely_multiplied(m: Module, a: Wire, b: Wire) -> Wire:
    """The low 36 bits of the product of unsigned numbers of up to 36 bits, two cycles later than `multiplied`."""
    low, bits = multiplied(m, a[:MULTIPLIER_BITS], b[:MULTIPLIER_BITS]), MULTIPLIER_BITS
    high = sum(multiplied(m, x[bits:], y[:bits])[:bits] for x, y in ((a, b), (b, a)) if len(x) > bits)
    low = delayed(m, low)
    return delayed(m, Cat(low[:bits], low[bits:] + delayed(m, high))[: 2 * bits])


class Ram(wiring.Component):
    """One write port, and one read port that answers `RAM_LATENCY` cycles later.

    Reading the word that is being written, or one past the end, gives anything.
    """

    def __init__(self, width: int, depth: int, domain: str = "sync") -> None:
        self.width, self.depth, self.domain = width, depth, domain
        address = In(range(depth))
        members = {"write_address": address, "write_data": In(width), "write": In(1)}
        super().__init__(members | {"read_address": address, "read_data": Out(width)})

    def _banks(self) -> list[int]:
        """The depth of each. Deep, narrow blocks need no multiplexer, but the deepest lose their parity bits."""
        depths = [depth for depth in _BLOCK_WIDTHS if depth < 4096 or -(-self.width // 4) <= 2 * -(-self.width // 9)]
        banks: list[int] = []
        while (left := self.depth - sum(banks)) > 0:
            banks.append(next((depth for depth in depths if depth <= left), depths[-1]))
        return banks

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        if platform is None:
            m.submodules.words = memory = Memory(shape=self.width, depth=self.depth, init=[])
            read, write = memory.read_port(domain=self.domain), memory.write_port(domain=self.domain)
            m.d.comb += write.addr.eq(self.write_address), write.data.eq(self.write_data), write.en.eq(self.write)
            m.d.comb += read.addr.eq(self.read_address), self.read_data.eq(delayed(m, read.data, 1, self.domain))
            return m
        banks, start, words = self._banks(), 0, []
        unit = banks[0].bit_length() - 1
        for depth in banks:
            bits, width = depth.bit_length() - 1, _BLOCK_WIDTHS[depth]
            write = self.write & (self.write_address[bits:] == start >> bits)
            parts = (self.write_data[first : first + width] for first in range(0, self.width, width))
            words.append(Cat(self._block(m, bits, part, write) for part in parts))
            start += depth
        assert len({*banks[:-1]}) <= 1, "only the last bank may be shallower"
        bank = local(m, platform, delayed(m, self.read_address[unit:], RAM_LATENCY - 1, self.domain), self.domain)
        m.d.comb += self.read_data.eq(Array(words)[bank])
        return m

    def _block(self, m: Module, bits: int, data: Wire, write: Wire) -> Wire:
        """Port A writes and port B reads. At 36 bits wide, each borrows the other's data pins."""
        width, spare = _BLOCK_WIDTHS[1 << bits], 14 - bits
        given, taken, write_address, read_address = Signal(36), Signal(36), Signal(14), Signal(14)
        byte_enables = Const((1 << width // 9) - 1 if width >= 18 else 0, spare)
        m.d.comb += given.eq(data), write_address.eq(Cat(byte_enables, self.write_address[:bits]))
        m.d.comb += read_address.eq(self.read_address[:bits] << spare)
        ports: dict[str, Any] = {}
        for side, half in (("A", slice(18)), ("B", slice(18, 36))):
            ports |= {f"p_DATA_WIDTH_{side}": width, f"p_REGMODE_{side}": "OUTREG", f"p_CSDECODE_{side}": "0b000"}
            ports |= {f"i_CLK{side}": ClockSignal(self.domain), f"i_OCE{side}": 1, f"i_RST{side}": 0}
            ports |= (
                _pins(f"i_CS{side}", [0] * 3) | _pins(f"i_DI{side}", given[half]) | _pins(f"o_DO{side}", taken[half])
            )
        ports |= _pins("i_ADA", write_address) | _pins("i_ADB", read_address)
        m.submodules += Instance("DP16KD", i_CEA=write, i_WEA=1, i_CEB=1, i_WEB=0, p_GSR="DISABLED", **ports)
        return (taken if width == 36 else taken[18:])[: len(data)]


def attach_ram(m: Module, name: str, ram: Ram, read_address: Wire, write: Wire, address: Wire, data: Wire) -> Wire:
    """Add a RAM to a module, and give its read data."""
    m.submodules[name] = ram
    m.d.comb += ram.read_address.eq(read_address), ram.write.eq(write)
    m.d.comb += ram.write_address.eq(address), ram.write_data.eq(data)
    return ram.read_data
