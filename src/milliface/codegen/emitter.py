"""A thin layer over llvmlite's IR builder, so that generated code reads like the Python that it replaces.

Operators on a `Value` emit instructions. Integers are signed, and int64 unless loaded as something else.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

Type: TypeAlias = Any
Operand: TypeAlias = "Value | int"
Record: TypeAlias = np.dtype[np.void]

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
POINTER, VOID = ir.PointerType(), ir.VoidType()


def vector(element: Type, count: int) -> Type:
    return ir.VectorType(element, count)


def offset_of(record: Record, name: str) -> int:
    assert record.fields is not None
    return record.fields[name][1]


def _binary(instruction: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: self.code.emit(instruction, self.raw, self.like(other).raw)


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: self.code.emit("icmp_signed", symbol, self.raw, self.like(other).raw)


class Value:
    """An integer, a vector of integers or an address. An address is an int64."""

    def __init__(self, code: Code, raw: Any) -> None:
        self.code, self._raw = code, raw

    @property
    def raw(self) -> Any:
        return self._raw

    @property
    def type(self) -> Type:
        return self._raw.type

    @property
    def lanes(self) -> int:
        return int(self.type.count)

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __floordiv__, __mod__ = _binary("sub"), _binary("sdiv"), _binary("srem")
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__, unsigned_shift = _binary("shl"), _binary("ashr"), _binary("lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known until run time; use Code.when")

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.code.constant(other, self.type)

    def select(self, if_true: Value, if_false: Operand) -> Value:
        return self.code.emit("select", self.raw, if_true.raw, if_true.like(if_false).raw)

    def elementwise(self, intrinsic: str, other: Operand) -> Value:
        """One of LLVM's generic intrinsics, such as `sadd.sat`."""
        suffix = f"v{self.lanes}{self.type.element}" if isinstance(self.type, ir.VectorType) else self.type
        return self.code.intrinsic(f"{intrinsic}.{suffix}", self.type, self, self.like(other))

    def min(self, other: Operand) -> Value:
        return self.elementwise("smin", other)

    def max(self, other: Operand) -> Value:
        return self.elementwise("smax", other)

    def clamp(self, low: Operand, high: Operand) -> Value:
        return self.max(low).min(high)

    def cast(self, element: Type, *, signed: bool = True) -> Value:
        """Extend or truncate each integer."""
        is_vector = isinstance(self.type, ir.VectorType)
        narrower = element.width < (self.type.element if is_vector else self.type).width
        instruction = "trunc" if narrower else "sext" if signed else "zext"
        return self.code.emit(instruction, self.raw, vector(element, self.lanes) if is_vector else element)

    def view(self, element: Type) -> Value:
        """The same bits as a vector of other integers."""
        lanes = self.lanes * self.type.element.width // element.width
        return self.code.emit("bitcast", self.raw, vector(element, lanes))

    def shuffle(self, indices: Iterable[int], other: Value | None = None) -> Value:
        """Pick lanes. Those of `other` are numbered after this vector's."""
        order = [int(index) for index in indices]
        second = self if other is None else other
        return self.code.emit("shuffle_vector", self.raw, second.raw, ir.Constant(vector(I32, len(order)), order))

    def splat(self, lanes: int) -> Value:
        single = self.code.emit("insert_element", ir.Constant(vector(self.type, lanes), None), self.raw, I32(0))
        return single.shuffle([0] * lanes)

    def pointer(self, offset: Operand = 0) -> Any:
        base = self.code.builder.inttoptr(self.raw, POINTER)
        return self.code.builder.gep(base, [self.like(offset).raw], source_etype=I8)

    def load(self, kind: Type = I64, offset: Operand = 0) -> Value:
        return self.code.emit("load", self.pointer(offset), align=1, typ=kind)

    def store(self, value: Operand, offset: Operand = 0) -> None:
        self.code.builder.store(self.like(value).raw, self.pointer(offset), align=1)

    def atomic_load(self) -> Value:
        return self.code.emit("load_atomic", self.pointer(), "seq_cst", 8, typ=I64)

    def atomic_add(self, value: Operand) -> Value:
        """Returns what was at this address before."""
        return self.code.emit("atomic_rmw", "add", self.pointer(), self.like(value).raw, "seq_cst")

    def atomic_replace(self, expected: Value, value: Value) -> Value:
        """Returns whether `expected` was at this address, and so was replaced."""
        outcome = self.code.builder.cmpxchg(self.pointer(), expected.raw, value.raw, "seq_cst")
        return self.code.emit("extract_value", outcome, 1)

    def record(self, layout: Record, index: Operand = 0) -> Fields:
        """An element of the array of records at this address."""
        return Fields(self + self.like(index) * layout.itemsize, layout)


class Variable(Value):
    """A value that can be set again. Each use reads it afresh."""

    def __init__(self, initial: Value) -> None:
        super().__init__(initial.code, initial.raw)
        entry = ir.IRBuilder()
        entry.position_at_start(self.code.prologue)
        self._slot = entry.alloca(initial.type)
        self.set(initial)

    @property
    def raw(self) -> Any:
        return self.code.builder.load(self._slot, typ=self.type)

    def get(self) -> Value:
        """What it holds now, unaffected by a later `set`."""
        return Value(self.code, self.raw)

    def set(self, value: Operand) -> None:
        self.code.builder.store(self.like(value).raw, self._slot)


class Fields:
    """A NumPy record in memory, whose int64 fields are read and written by name."""

    def __init__(self, address: Value, layout: Record) -> None:
        self.address, self.layout = address, layout

    def at(self, name: str) -> Value:
        return self.address + offset_of(self.layout, name)

    def __getitem__(self, name: str) -> Value:
        return self.address.load(I64, offset_of(self.layout, name))

    def __setitem__(self, name: str, value: Operand) -> None:
        self.address.store(value, offset_of(self.layout, name))


class Code:
    """One function being written. It takes int64s and returns an int64."""

    def __init__(self, module: Any, name: str, arguments: int, *, exported: bool = False) -> None:
        self.function = ir.Function(module, ir.FunctionType(I64, [I64] * arguments), name)
        self.function.attributes.add("nounwind")
        if not exported:
            self.function.linkage = "internal"
        self.prologue, body = self.function.append_basic_block(), self.function.append_basic_block()
        ir.IRBuilder(self.prologue).branch(body)
        self.builder = ir.IRBuilder(body)
        self.arguments = [Value(self, argument) for argument in self.function.args]

    def emit(self, instruction: str, *operands: Any, **options: Any) -> Value:
        return Value(self, getattr(self.builder, instruction)(*operands, **options))

    def constant(self, number: int | Sequence[int], kind: Type = I64) -> Value:
        return Value(self, ir.Constant(kind, number))

    def value(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand)

    def variable(self, initial: Operand) -> Variable:
        return Variable(self.value(initial))

    def intrinsic(self, name: str, result: Type, *operands: Value) -> Value:
        module, name = self.function.module, f"llvm.{name}"
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [operand.type for operand in operands]), name)
        return self.emit("call", module.globals[name], [operand.raw for operand in operands])

    def call(self, callee: Code, *operands: Operand) -> Value:
        return self.emit("call", callee.function, [self.value(operand).raw for operand in operands])

    def call_address(self, address: Value) -> None:
        """Call a C function that takes no arguments."""
        self.builder.call(self.builder.inttoptr(address.raw, ir.FunctionType(VOID, []).as_pointer()), [])

    def finish(self, result: Operand = 0) -> Code:
        """Return from the function. Inside `when`, that is an early return."""
        self.builder.ret(self.value(result).raw)
        return self

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A `while` loop."""
        body, end = self.function.append_basic_block(), self.function.append_basic_block()
        self.builder.cbranch(condition().raw, body, end)
        self.builder.position_at_end(body)
        yield
        self.builder.cbranch(condition().raw, body, end)
        self.builder.position_at_end(end)

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """`for index in range(start, stop, step)`."""
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and 0 < stop - start <= step:
            yield self.constant(start)
            return
        index, limit = self.variable(start), Value(self, self.value(stop).raw)
        with self.repeat(lambda: index < limit):
            yield index.get()
            index.set(index + step)

    def tiles(self, start: Operand, stop: Value, sizes: Iterable[int]) -> Iterator[tuple[Value, int]]:
        """Cover a range with as many tiles of each size in turn as fit: one loop a size, of (index, size)."""
        first = self.value(start)
        for size in sizes:
            end = first + (stop - first).max(0) // size * size
            with self.loop(first, end, size) as index:
                yield index, size
            first = end
