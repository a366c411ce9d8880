"""The generated code that makes rows: it finds each one's sources in their rings, and calls its kernel."""

from collections.abc import Mapping
from typing import Any

from milliface.backends.native.kernel import Kernel, Row
from milliface.backends.native.records import JOB, RING, SCRATCH_BYTES, SOURCE, SOURCE_LIST_BYTES, STAGE
from milliface.codegen.emitter import I8, I64, Code, Fields, Value


def _emit_kernel(module: Any, name: str, kernel: Kernel, source_count: int) -> Code:
    code = Code(module, name, 7)
    job, scratch, source_width, target, parameters, y, width = code.arguments
    sources = [scratch.load(I64, 8 * index) for index in range(source_count)]
    free = scratch + SOURCE_LIST_BYTES
    kernel.emit(Row(code, job.record(JOB), sources, source_width, target, parameters, free, y, code.value(0), width))
    return code.finish()


def _row_address(job: Fields, ring: Fields, y: Value) -> Value:
    inside = (y >= 0) & (y < ring["height"])
    return job["arena"] + inside.select(ring["start"] + y % ring["rows"] * ring["row_bytes"], ring["blank"])


def pad(code: Code, stage: Fields, start: Value, end: Value) -> None:
    """Write the stage's padding from `start` to `end`, and up to 15 bytes further."""
    fill = stage["fill"].cast(I8).splat(16)
    with code.loop(start, end, 16) as at:
        at.store(fill)


def emit_rows(module: Any, kernels: Mapping[Kernel, int]) -> Code:
    """Make a range of one stage's rows, with the scratch memory of one seat."""
    functions = [_emit_kernel(module, f"kernel{i}", *entry) for i, entry in enumerate(kernels.items())]
    code = Code(module, "rows", 5)
    address, number, first, end, seat = code.arguments
    job = address.record(JOB)
    stage, ring = job["stages"].record(STAGE, number), job["rings"].record(RING, number)
    scratch, source_width = job["arena"] + seat * SCRATCH_BYTES, code.variable(0)
    parameters, chosen, width = job["parameters"] + stage["parameters"], stage["kernel"], ring["width"]
    with code.loop(first, end) as y:
        with code.loop(0, stage["sources"]) as index:
            source = job["sources"].record(SOURCE, stage["first_source"] + index)
            read = job["rings"].record(RING, source["stage"])
            wanted = (y * source["step"] + source["offset"]) >> source["shift"]
            wanted = source["clamp"].equals(0).select(wanted, wanted.min(read["height"] - 1))
            scratch.store(_row_address(job, read, wanted), 8 * index)
            source_width.set(read["width"])
        target = _row_address(job, ring, y)
        for kernel, function in enumerate(functions):
            with code.when(chosen.equals(kernel)):
                code.call(function, address, scratch, source_width, target, parameters, y, width)
        edge = target + width * stage["pitch"]
        pad(code, stage, target - (stage["left"] + 15 & -16), target)
        pad(code, stage, edge, edge + stage["right"])
    return code.finish()
