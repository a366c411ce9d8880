"""Microcode that aims the resampler, so that it gives what `resize.resize` and `models.cascade.cut` do."""

from milliface.fpga import isa
from milliface.fpga.compiler.assembler import Code, Value
from milliface.fpga.isa import Axis, Port

_WHOLE_BITS = isa.PHASE_BITS + 8
_CROP_BITS = 6
"""Enough for the side of any crop."""


def aim_at_frame(code: Code, size: tuple[int, int], height: Value, width: Value) -> None:
    """The whole frame, which lies at address 0, is to be resized."""
    for port, unit, length, made in ((Port.ACROSS, 1, size[1], width), (Port.DOWN, size[1], size[0], height)):
        _aim(code, port, unit, code.value(0), code.value(length), code.value(0), made)


def aim_at_square(code: Code, size: tuple[int, int], left: Value, top: Value, side: Value, crop: int) -> None:
    for port, unit, length, start in ((Port.ACROSS, 1, size[1], left), (Port.DOWN, size[1], size[0], top)):
        inside = [edge.clamp(0, length) for edge in (start, start + side)]
        count, ends = inside[1] - inside[0], [code.variable(0), code.variable(crop)]
        with code.when(count < side):
            for end, edge in zip(ends, inside, strict=True):
                end.set(_fraction(code, (edge - start) * crop + (side >> 1), side << _CROP_BITS, _CROP_BITS)[0])
        _aim(code, port, unit, inside[0], count, *ends)


def _aim(code: Code, port: int, unit: int, first: Value, count: Value, lead: Value, end: Value) -> None:
    """`count` pixels from `first` become the outputs from `lead` up to `end`.

    The box of an output is one whole of phase long. Every rounding errs towards a higher phase, by too little to
    reach the next 256th.
    """
    made = (end - lead).max(1)
    ratio, remainder = _fraction(code, count.min(made), count.max(made), _WHOLE_BITS)
    step, rest = code.variable(1 << _WHOLE_BITS), code.variable(ratio)
    with code.when(count >= made):
        rest.set(step)
        step.set(ratio + remainder.min(1))
    code.write(port + Axis.PHASE, (257 << isa.PHASE_BITS - 1) - (rest >> 1))
    leap = code.variable()
    with code.forever() as (_, done):
        code.jump(done, rest < step)
        rest.set(rest - step)
        leap.set(leap + unit)
    low = first * unit
    values: dict[Axis, Value | int] = {Axis.STEP: step, Axis.REST: rest, Axis.UNIT: unit, Axis.LEAP: leap}
    values |= {Axis.LOW: low, Axis.HIGH: low + (count - 1) * unit, Axis.LEAD: lead, Axis.END: end}
    for axis, value in values.items():
        code.write(port + axis, value)


def _fraction(code: Code, part: Value, whole: Value, bits: int) -> tuple[Value, Value]:
    """The first bits of `part / whole`, and the remainder. For 1 they are all ones, and there is a remainder."""
    quotient, remainder = code.variable(), code.variable(part)
    with code.loop(bits // 2):
        for _ in range(2):
            quotient.set(quotient * 2)
            remainder.set(remainder * 2)
            with code.when(remainder >= whole):
                quotient.set(quotient + 1)
                remainder.set(remainder - whole)
    return quotient, remainder
