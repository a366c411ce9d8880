"""The few vector operations that kernels are written in, and how each instruction set does them.

Vectors wider than 16 bytes behave as they do on x86: `interleave` and `narrow` work within each 16 bytes.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from llvmlite import binding, ir

from milliface.codegen.emitter import I8, I16, I32, VOID, Code, Operand, Type, Value, Variable, vector
from milliface.errors import UsageError

Loader = Callable[[int, int], Value]


def half_lanes(width: int, half: int) -> list[int]:
    """The bytes of a vector that `interleave` takes for half 0 or 1, and where `narrow` puts them back."""
    return [start + 8 * half + lane for start in range(0, width, 16) for lane in range(8)]


@dataclass(frozen=True)
class InstructionSet:
    """Portable vector code, which LLVM lowers to whatever the CPU has. Subclasses do better."""

    name: str = "portable"
    architecture: str = ""
    features: tuple[str, ...] = ()
    """What the CPU must have, by LLVM's names."""
    width: int = 16
    """Bytes in the widest vector."""
    accumulators: int = 8
    """Vectors of sums that a convolution keeps in registers."""
    has_dot: bool = False
    """Whether `dot` sums in int32 throughout, so that any weights will do."""

    offset = 0
    """Activations are stored with this subtracted."""
    taps_at_once = 1
    """Depthwise taps that one multiplication takes."""
    dot_quads = 1
    """Quads that `dot` takes at once, where it sums in int32."""
    shift_sign = 1
    """`shift_right` wants its amounts multiplied by this."""
    register_class = ""

    def broadcast_quad(self, address: Value, offset: int, width: int) -> Value:
        """Four bytes, repeated across a vector."""
        return address.load(I32, offset).splat(width // 4).view(I8)

    def pair_products(self, activations: Value, weights: Value) -> Value:
        """Multiply bytes and add neighbours, to int16."""
        x, w = activations.view(I16), weights.view(I16)
        return (x & 255) * ((w << 8) >> 8) + x.unsigned_shift(8) * (w >> 8)

    def add_pairs(self, sums: Value, pairs: Value) -> Value:
        """Add each two neighbouring int16 to an int32."""
        both = pairs.view(I32)
        return sums + ((both << 16) >> 16) + (both >> 16)

    def dot(self, sums: Value, terms: Sequence[tuple[Value, Value]]) -> Value:
        """Add to each int32 the products of its four bytes, in every (activations, weights) of `terms`.

        Without `has_dot`, the weights that meet in an int16 must keep to `LANE_BUDGET`.
        """
        products = [self.pair_products(*term) for term in terms]
        while len(products) > 1:
            products = [*products[2:], products[0] + products[1]]
        return self.pin(self.add_pairs(sums, products[0]))

    def dot_tile(self, sums: Sequence[Sequence[Variable]], quad: Loader, weight: Loader, quads: Sequence[int]) -> None:
        """`dot` for each pixel's vectors of sums, of `quad(pixel, number)` and `weight(vector, number)`."""
        # With a dot instruction there are registers to spare, and one load of weights serves every pixel.
        together = len(sums) if self.has_dot else 1
        for first in range(0, len(sums), together):
            inputs = {pixel: [quad(pixel, number) for number in quads] for pixel in range(first, first + together)}
            for index in range(len(sums[0])):
                weights = [weight(index, number) for number in quads]
                for pixel, activations in inputs.items():
                    total = sums[pixel][index]
                    total.set(self.dot(total, list(zip(activations, weights, strict=True))))

    def gather_taps(self, taps: Sequence[Value], half: int) -> Value:
        """Half the channels of `taps_at_once` pixels, arranged for `tap_products`."""
        return taps[0].shuffle(half_lanes(taps[0].lanes, half))

    def tap_products(self, taps: Value, weights: Value) -> Value:
        return taps.cast(I16, signed=bool(self.offset)) * weights.cast(I16)

    def widen(self, values: Value, half: int) -> Value:
        """Half the bytes, taken as unsigned, as int16."""
        return values.shuffle(half_lanes(values.lanes, half)).cast(I16, signed=False)

    def load_unsigned(self, address: Value, count: int, offset: int = 0) -> Value:
        """Stored activations as the uint8 that they stand for."""
        return address.load(vector(I8, count), offset) ^ -self.offset

    def shift_right(self, values: Value, amounts: Value) -> Value:
        return values >> amounts

    def round_multiply(self, values: Value, multipliers: Value) -> Value:
        """(value * multiplier + 2**14) >> 15, in int16."""
        return ((values.cast(I32) * multipliers.cast(I32) + (1 << 14)) >> 15).cast(I16)

    def narrow(self, low: Value, high: Value) -> Value:
        """Saturate two vectors into one: int32 to int16, or int16 to stored activations."""
        both = low.shuffle(range(2 * low.lanes), high)
        if low.type.element == I32:
            return both.clamp(-32768, 32767).cast(I16)
        return both.clamp(-self.offset, 255 - self.offset).cast(I8)

    def pin(self, value: Value) -> Value:
        """Stop LLVM from moving work across this point, which it does until registers spill."""
        if not self.register_class:
            return value
        signature = ir.FunctionType(value.type, [value.type])
        return value.code.emit("asm", signature, "", f"={self.register_class},0", [value.raw], True)

    def pause(self, code: Code) -> None:
        """Tell the CPU that this thread is spinning."""


class X86(InstructionSet):
    taps_at_once = 2
    register_class = "v"

    def instruction(self, name: str, result: Type, first: Value, second: Operand) -> Value:
        """Call the intrinsic for this width of vector."""
        width = first.view(I8).lanes
        column = (16, 32, 64).index(width)
        kind = vector(result, 8 * width // result.width)
        return first.code.intrinsic(f"x86.{_X86_NAMES[name][column]}", kind, first, first.like(second))

    def pair_products(self, activations: Value, weights: Value) -> Value:
        return self.instruction("pmaddubsw", I16, activations, weights)

    def add_pairs(self, sums: Value, pairs: Value) -> Value:
        return sums + self.instruction("pmaddwd", I32, pairs, 1)

    def dot(self, sums: Value, terms: Sequence[tuple[Value, Value]]) -> Value:
        if not self.has_dot:
            return super().dot(sums, terms)
        for activations, weights in terms:
            sums = self.vpdpbusd(sums, activations, weights)
        return self.pin(sums)

    def dot_tile(self, sums: Sequence[Sequence[Variable]], quad: Loader, weight: Loader, quads: Sequence[int]) -> None:
        """A tile of only two vectors would wait for its loads, so there two pixels share each load of weights."""
        if self.has_dot or len(sums[0]) > 2 or len(sums) % 2:
            return super().dot_tile(sums, quad, weight, quads)
        for first in range(0, len(sums), 2):
            partial: dict[tuple[int, int], Value] = {}
            for number in quads:
                weights = [self.pin(weight(index, number)) for index in range(len(sums[0]))]
                for pixel in (first, first + 1):
                    activations = quad(pixel, number)
                    for index, each in enumerate(weights):
                        products, before = self.pair_products(activations, each), partial.get((pixel, index))
                        partial[pixel, index] = self.pin(products if before is None else before + products)
            for (pixel, index), pairs in partial.items():
                sums[pixel][index].set(self.pin(self.add_pairs(sums[pixel][index], pairs)))

    def vpdpbusd(self, sums: Value, activations: Value, weights: Value) -> Value:
        if binding.llvm_version_info < (22,):
            activations, weights = activations.view(I32), weights.view(I32)
        return sums.code.intrinsic(f"x86.avx512.vpdpbusd.{32 * sums.lanes}", sums.type, sums, activations, weights)

    def gather_taps(self, taps: Sequence[Value], half: int) -> Value:
        first, second = taps
        width = first.lanes
        return first.shuffle([lane + side for lane in half_lanes(width, half) for side in (0, width)], second)

    def tap_products(self, taps: Value, weights: Value) -> Value:
        return self.pair_products(taps, weights)

    def widen(self, values: Value, half: int) -> Value:
        return self.gather_taps([values, values.like(0)], half).view(I16)

    def round_multiply(self, values: Value, multipliers: Value) -> Value:
        return self.instruction("pmulhrsw", I16, values, multipliers)

    def narrow(self, low: Value, high: Value) -> Value:
        if low.type.element == I32:
            return self.instruction("packssdw", I16, low, high)
        return self.instruction("packuswb", I8, low, high)

    def pause(self, code: Code) -> None:
        code.intrinsic("x86.sse2.pause", VOID)


_X86_NAMES = {
    "pmaddubsw": ("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"),
    "pmaddwd": ("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"),
    "pmulhrsw": ("ssse3.pmul.hr.sw.128", "avx2.pmul.hr.sw", "avx512.pmul.hr.sw.512"),
    "packssdw": ("sse2.packssdw.128", "avx2.packssdw", "avx512.packssdw.512"),
    "packuswb": ("sse2.packuswb.128", "avx2.packuswb", "avx512.packuswb.512"),
}


class Neon(InstructionSet):
    """NEON multiplies signed bytes by signed bytes, so activations are stored less 128."""

    offset = 128
    dot_quads = 4
    shift_sign = -1
    register_class = "w"

    def broadcast_quad(self, address: Value, offset: int, width: int) -> Value:
        if not self.has_dot:
            return self.pin(super().broadcast_quad(address, offset, width))  # Or LLVM gives up `smlal2`.
        # `sdot` can take its quad from any lane, so LLVM makes one load serve four.
        return address.load(vector(I32, 4), offset & ~15).shuffle([offset % 16 // 4] * 4).view(I8)

    def dot(self, sums: Value, terms: Sequence[tuple[Value, Value]]) -> Value:
        code = sums.code
        if self.has_dot:
            for activations, weights in terms:
                sums = code.intrinsic("aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, weights, activations)
            return self.pin(sums)
        halves = []
        for half in (0, 1):
            products = [self.tap_products(*(self.gather_taps([v], half) for v in term)) for term in terms]
            halves.append(sum(products[1:], products[0]))
        pairs = halves[0].elementwise("aarch64.neon.addp", halves[1])
        return self.pin(sums + code.intrinsic("aarch64.neon.saddlp.v4i32.v8i16", sums.type, pairs))

    def shift_right(self, values: Value, amounts: Value) -> Value:
        return values.elementwise("aarch64.neon.sshl", amounts)

    def round_multiply(self, values: Value, multipliers: Value) -> Value:
        return values.elementwise("aarch64.neon.sqrdmulh", multipliers)

    def pause(self, code: Code) -> None:
        code.intrinsic("aarch64.isb", VOID, code.constant(15, I32))


_AVX512 = ("avx512f", "avx512bw", "avx512vl", "avx512dq", "avx512vnni")

INSTRUCTION_SETS = {
    isa.name: isa
    for isa in (  # Best first.
        X86("avx512-vnni", "x86_64", _AVX512, width=64, accumulators=16, has_dot=True),
        X86("avx-vnni", "x86_64", ("avx2", "avxvnni"), width=32, accumulators=12, has_dot=True),
        X86("avx2", "x86_64", ("avx2",), width=32),
        X86("ssse3", "x86_64", ("ssse3",)),
        Neon("neon-dot", "aarch64", ("neon", "dotprod"), accumulators=16, has_dot=True),
        Neon("neon", "aarch64", ("neon",), accumulators=12),
        InstructionSet(),
    )
}


@cache
def supported() -> tuple[InstructionSet, ...]:
    """The instruction sets that this CPU runs, best first."""
    triple = binding.get_process_triple()
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    try:
        present = {name for name, has in binding.get_host_cpu_features().items() if has}
    except RuntimeError:  # LLVM cannot list them on every system.
        present = set()
    if architecture == "aarch64":
        present |= {"neon", "dotprod"} if "apple" in triple or _linux_reports_dot_product() else {"neon"}
    return tuple(
        isa
        for isa in INSTRUCTION_SETS.values()
        if isa.architecture in ("", architecture) and present.issuperset(isa.features)
    )


def _linux_reports_dot_product() -> bool:
    """LLVM's list of host features leaves this one out, so ask the kernel."""
    import ctypes
    import sys

    at_hwcap, asimddp = 16, 1 << 20
    return sys.platform == "linux" and bool(ctypes.CDLL(None).getauxval(at_hwcap) & asimddp)


def host() -> InstructionSet:
    """The best instruction set of this CPU, or the one that MILLIFACE_ISA names."""
    choices = {isa.name: isa for isa in supported()}
    name = os.environ.get("MILLIFACE_ISA") or next(iter(choices))
    if name not in choices:
        raise UsageError(f"MILLIFACE_ISA is {name!r}, but this CPU runs only {', '.join(choices)}")
    return choices[name]
