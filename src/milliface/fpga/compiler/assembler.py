"""Microcode from Python expressions.

A `Value` has the operators of `codegen.emitter.Value`, so the functions that specify decoding for the CPU also
generate it for the sequencer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from milliface.fpga import isa
from milliface.fpga.isa import Op

REGISTERS = 32

_LITERALS = range(-1 << 14, 1 << 14)
_OPPOSITES = {Op.BEQ: Op.BNE, Op.BNE: Op.BEQ, Op.BLT: Op.BGE, Op.BGE: Op.BLT}


class ProgramTooLongError(Exception):
    pass


class Label:
    address = 0


@dataclass(frozen=True)
class _Instruction:
    """Registers are numbered without limit until the end. 0 is zero, or none."""

    op: Op
    target: int = 0
    left: int = 0
    right: int = 0
    value: int | Label | None = None


class Condition(NamedTuple):
    branch: Op
    left: Value | int
    right: Value | int

    def __invert__(self) -> Condition:
        return self._replace(branch=_OPPOSITES[self.branch])


ALWAYS = Condition(Op.BEQ, 0, 0)


class Value:
    """A signed 36-bit number in a register. One that is made inside a loop lasts for that turn only."""

    def __init__(self, code: Code, register: int) -> None:
        self.code, self.register = code, register

    def set(self, other: Value | int) -> None:
        self.code.move(self, other)

    def __add__(self, other: Value | int) -> Value:
        return self.code.apply(Op.ADD, self, other)

    def __sub__(self, other: Value | int) -> Value:
        return self.code.apply(Op.SUB, self, other)

    def __rsub__(self, other: int) -> Value:
        return self.code.apply(Op.SUB, self.code.value(other), self)

    def __mul__(self, other: Value | int) -> Value:
        if isinstance(other, int) and other in (-1, 1, 2):
            return 0 - self if other < 0 else self + (self if other == 2 else 0)
        return self.code.apply(Op.MUL, self, other)

    def __and__(self, other: Value | int) -> Value:
        return self.code.apply(Op.AND, self, other)

    def __or__(self, other: Value | int) -> Value:
        return self.code.apply(Op.OR, self, other)

    def __lshift__(self, other: Value | int) -> Value:
        return self.code.apply(Op.SHL, self, other)

    def __rshift__(self, other: Value | int) -> Value:
        return self.code.apply(Op.SAR, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def min(self, other: Value | int) -> Value:
        return self.code.apply(Op.MIN, self, other)

    def max(self, other: Value | int) -> Value:
        return self.code.apply(Op.MAX, self, other)

    def clamp(self, low: Value | int, high: Value | int) -> Value:
        return self.max(low).min(high)

    def halves(self) -> list[Value]:
        """The two int16 in a pair."""
        return [self.code.apply(Op.LOW, self, 0), self >> 16]

    def __lt__(self, other: Value | int) -> Condition:
        return Condition(Op.BLT, self, other)

    def __gt__(self, other: Value | int) -> Condition:
        return Condition(Op.BLT, other, self)

    def __ge__(self, other: Value | int) -> Condition:
        return ~(self < other)

    def equals(self, other: Value | int) -> Condition:
        return Condition(Op.BEQ, self, other)


class Code:
    """Instructions grow from the bottom of the sequencer's memory, and data from the top."""

    def __init__(self) -> None:
        self._lines: list[_Instruction | Label] = []
        self._numbers = count(1)
        self._constants: dict[int, int] = {}
        self._top = isa.PROGRAM_WORDS
        self._tables: dict[int, Sequence[int]] = {}

    def reserve(self, words: int) -> int:
        self._top -= words
        if self._top < 0:
            raise ProgramTooLongError
        return self._top

    def table(self, words: Sequence[int]) -> int:
        address = self.reserve(len(words))
        self._tables[address] = words
        return address

    def value(self, given: Value | int) -> Value:
        if isinstance(given, Value):
            return given
        if given in _LITERALS:
            return self._made(Op.ADD, value=given) if given else Value(self, 0)
        if given not in self._constants:
            self._constants[given] = self.table([given])
        return self.load(self._constants[given])

    def variable(self, initial: Value | int = 0) -> Value:
        variable = Value(self, next(self._numbers))
        variable.set(initial)
        return variable

    def move(self, variable: Value, given: Value | int) -> None:
        self._lines.append(_Instruction(Op.ADD, variable.register, self.value(given).register))

    def apply(self, op: Op, left: Value, right: Value | int) -> Value:
        if isinstance(right, int) and right in _LITERALS:
            plain = op == Op.ADD and not right
            return self.variable(left) if plain else self._made(op, left.register, value=right)
        return self._made(op, left.register, self.value(right).register)

    def load(self, base: int, index: Value | int = 0) -> Value:
        return self._made(Op.LOAD, self.value(index).register, value=base)

    def store(self, value: Value, base: int, index: Value | int = 0) -> None:
        self._lines.append(_Instruction(Op.STORE, 0, self.value(index).register, value.register, base))

    def read(self, source: int) -> Value:
        return self._made(Op.IN, value=source)

    def write(self, port: int, value: Value | int = 0) -> None:
        self._lines.append(_Instruction(Op.OUT, 0, self.value(value).register, value=port))

    def wait(self, flags: isa.Busy) -> None:
        self._lines.append(_Instruction(Op.WAIT, value=flags))

    def jump(self, label: Label, condition: Condition = ALWAYS) -> None:
        left, right = (self.value(side).register for side in (condition.left, condition.right))
        self._lines.append(_Instruction(condition.branch, 0, left, right, label))

    @contextmanager
    def when(self, *conditions: Condition) -> Iterator[None]:
        end = Label()
        for condition in conditions:
            self.jump(end, ~condition)
        yield
        self._lines.append(end)

    @contextmanager
    def forever(self) -> Iterator[tuple[Label, Label]]:
        """Gives the labels of the loop's start and of what follows it."""
        start, end = Label(), Label()
        self._lines.append(start)
        yield start, end
        self.jump(start)
        self._lines.append(end)

    @contextmanager
    def loop(self, turns: Value | int) -> Iterator[Value]:
        """Counts from 0, and goes round at least once."""
        index, limit, start = self.variable(), self.value(turns), Label()
        self._lines.append(start)
        yield index
        index.set(index + 1)
        self.jump(start, index < limit)

    def assemble(self) -> dict[int, list[int]]:
        """Runs of words, by their addresses."""
        lines = _without_waste(self._lines)
        instructions: list[_Instruction] = []
        for line in lines:
            if isinstance(line, Label):
                line.address = len(instructions)
            else:
                instructions.append(line)
        if len(instructions) > self._top:
            raise ProgramTooLongError
        registers, words = _allocate(instructions), []
        for each in instructions:
            fields = {name: registers[getattr(each, name)] for name in ("target", "left", "right")}
            value = each.value.address if isinstance(each.value, Label) else each.value or 0
            words.append(
                isa.pack(isa.INSTRUCTION, op=each.op, literal=isinstance(each.value, int), value=value, **fields)
            )
        return {0: words} | {
            at: [word % (1 << isa.WORD) for word in table] for at, table in self._tables.items() if table
        }

    def _made(self, op: Op, left: int = 0, right: int = 0, value: int | None = None) -> Value:
        result = Value(self, next(self._numbers))
        self._lines.append(_Instruction(op, result.register, left, right, value))
        return result


def _without_waste(lines: list[_Instruction | Label]) -> list[_Instruction | Label]:
    """Drops what is never read, and computes straight into a variable what is only moved there."""
    while True:
        instructions = [line for line in lines if isinstance(line, _Instruction)]
        reads = Counter(register for each in instructions for register in (each.left, each.right))
        writes = Counter(each.target for each in instructions)
        kept: list[_Instruction | Label] = []
        for line in lines:
            before = kept[-1] if kept else None
            if isinstance(line, Label):
                kept.append(line)
            elif (
                isinstance(before, _Instruction)
                and line == _Instruction(Op.ADD, line.target, before.target)
                and before.target
                and reads[before.target] == writes[before.target] == 1
            ):
                kept[-1] = replace(before, target=line.target)
            elif reads[line.target] or not line.target:
                kept.append(line)
        if len(kept) == len(lines):
            return kept
        lines = kept


def _allocate(instructions: list[_Instruction]) -> dict[int, int]:
    """A register is held from its first mention to its last, or to the end of any loop that it was made before."""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for address, each in enumerate(instructions):
        for number in {each.target, each.left, each.right} - {0}:
            first.setdefault(number, address)
            last[number] = address
        if isinstance(each.value, Label) and (start := each.value.address) <= address:
            last |= {number: address for number in first if first[number] < start <= last[number]}
    registers, free_from = {0: 0}, dict.fromkeys(range(1, REGISTERS), 0)
    for number, address in first.items():
        free = [register for register, since in free_from.items() if since <= address]
        assert free, "the microcode needs more registers than there are"
        registers[number], free_from[free[0]] = free[0], last[number]
    return registers
