"""The one function that C calls. It checks its arguments, and converts between floats and fixed point."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from milliface.arrays import CACHE_LINE
from milliface.backends.base import FRACTION_BITS
from milliface.boxes import FACE, LOGIT_SHIFT, SUBPIXEL_BITS
from milliface.codegen.emitter import I32, I64, Code, Value, offset_of

C_FACE = np.dtype([("box", "f4", 4), ("score", "f4"), ("landmarks", "f4", (5, 2))])

_FLOAT, _DOUBLE = ir.FloatType(), ir.DoubleType()


def emit_entry(module: Any, name: str, search: Code, width: int) -> None:
    """As the header declares it. `Code` takes only int64s, so this passes the threshold on as its bits."""
    body = _emit_body(module, search, width)
    entry = ir.Function(module, ir.FunctionType(I64, [I64, I64, I32, _DOUBLE, I64, I64, I64]), name)
    entry.attributes.add("nounwind")
    builder, (pixels, row_bytes, order, threshold, *rest) = ir.IRBuilder(entry.append_basic_block()), entry.args
    words = [pixels, row_bytes, builder.sext(order, I64), builder.bitcast(threshold, I64), *rest]
    builder.ret(builder.call(body.function, words))


def _emit_body(module: Any, search: Code, width: int) -> Code:
    code = Code(module, "body", 7)
    pixels, row_bytes, order, bits, workspace, faces, capacity = code.arguments
    threshold = code.builder.bitcast(bits.raw, _DOUBLE)
    valid = pixels.differs(0) & workspace.differs(0) & (capacity >= 0) & (faces.differs(0) | capacity.equals(0))
    valid &= (row_bytes.max(row_bytes * -1) >= 3 * width) & (order | 1).equals(1)
    valid &= code.emit("fcmp_ordered", ">=", threshold, _DOUBLE(0)) & code.emit(
        "fcmp_ordered", "<=", threshold, _DOUBLE(1)
    )
    with code.when(valid.equals(0)):
        code.finish(-1)
    result = workspace + (CACHE_LINE - 1) & -CACHE_LINE
    found = code.call(search, pixels, row_bytes, order, _least_logit(code, threshold), result + CACHE_LINE, result)
    count, first = found.min(capacity), result.load()
    with code.loop(0, count) as index:
        _convert(first + index * FACE.itemsize, faces + index * C_FACE.itemsize)
    return code.finish(count)


def _odds_against(logit: Value) -> Any:
    """exp(-logit), with no library: a factor for each bit of the fixed-point number."""
    builder, size, product = logit.code.builder, logit.max(logit * -1), _DOUBLE(1)
    for bit in range(16):
        factor = _DOUBLE(math.exp(-(2.0 ** (bit - FRACTION_BITS))))
        product = builder.fmul(product, builder.select((size & 1 << bit).differs(0).raw, factor, _DOUBLE(1)))
    return builder.select((logit < 0).raw, builder.fdiv(_DOUBLE(1), product), product)


def _least_logit(code: Code, threshold: Any) -> Value:
    """By bisection."""
    builder, low, high = code.builder, code.variable(-1 << 15), code.variable(1 << 15)
    with code.repeat(lambda: low < high):
        middle = low + high >> 1
        against = builder.fmul(threshold, _odds_against(middle))
        reaches = code.emit("fcmp_ordered", "<=", against, builder.fsub(_DOUBLE(1), threshold))
        low.set(reaches.select(low.get(), middle + 1))
        high.set(reaches.select(middle, high))
    return low.get()


def _convert(face: Value, target: Value) -> None:
    code, builder = face.code, face.code.builder
    score = builder.fdiv(_DOUBLE(1), builder.fadd(_DOUBLE(1), _odds_against(face.record(FACE)["rank"] >> LOGIT_SHIFT)))
    target.store(code.emit("fptrunc", score, _FLOAT), offset_of(C_FACE, "score"))
    for number in range(14):
        fixed = builder.sitofp(face.load(I32, offset_of(FACE, "points") + 4 * number).raw, _FLOAT)
        place = 4 * number if number < 4 else offset_of(C_FACE, "landmarks") + 4 * (number - 4)
        target.store(code.emit("fmul", fixed, _FLOAT(2.0**-SUBPIXEL_BITS)), place)
