"""The generated code that takes a job through its strips and stages, and shares each step among threads.

A step is the rows that one stage makes in one strip; a task is one column of one of those rows. Each thread
starts on its own share and then takes what is left of the others', so a thread that is late or descheduled
holds up no more than the batch that it has begun.
"""

from collections.abc import Mapping
from typing import Any

from milliface.backends.native.kernel import Kernel, Row
from milliface.backends.native.records import JOB, RING, SCRATCH_BYTES, SEAT, SOURCE, SOURCE_LIST_BYTES, STAGE, TEAM
from milliface.codegen.emitter import I8, I64, Code, Fields, Operand, Value
from milliface.codegen.instruction_sets import InstructionSet

BATCHES = 4
"""A thread's share of a step is claimed in this many parts."""

SPINS_PER_YIELD = 256
IDLE_SPINS = 16384
"""A helper waits about 0.3 ms for the next job before it goes back to sleep."""


def emit_program(module: Any, isa: InstructionSet, kernels: Mapping[Kernel, int]) -> None:
    """Exports `run(job, team, threads)`, where `team` may be 0, and `assist(team, threads, seat)`."""
    functions = [_emit_kernel(module, f"kernel{i}", *entry) for i, entry in enumerate(kernels.items())]
    tasks = _emit_tasks(module, functions)
    claim = _emit_claim(module, tasks)
    _emit_run(module, isa, tasks, claim)
    _emit_assist(module, isa, claim)


def _emit_kernel(module: Any, name: str, kernel: Kernel, source_count: int) -> Code:
    code = Code(module, name, 8)
    job, scratch, source_width, target, parameters, y, start, stop = code.arguments
    sources = [scratch.load(I64, 8 * index) for index in range(source_count)]
    free = scratch + SOURCE_LIST_BYTES
    kernel.emit(Row(code, job.record(JOB), sources, source_width, target, parameters, free, y, start, stop))
    return code.finish()


def _row_address(job: Fields, ring: Fields, y: Value) -> Value:
    inside = (y >= 0) & (y < ring["height"])
    return job["arena"] + inside.select(ring["start"] + y % ring["rows"] * ring["row_bytes"], ring["blank"])


def _pad(code: Code, stage: Fields, start: Value, end: Value) -> None:
    """Write the stage's padding from `start` to `end`, and up to 15 bytes further."""
    fill = stage["fill"].cast(I8).splat(16)
    with code.loop(start, end, 16) as at:
        at.store(fill)


def _pad_left(code: Code, stage: Fields, row: Value) -> None:
    _pad(code, stage, row - (stage["left"] + 15 & -16), row)


def _emit_tasks(module: Any, kernels: list[Code]) -> Code:
    code = Code(module, "tasks", 7)
    address, number, first_row, rows, first, end, seat = code.arguments
    job = address.record(JOB)
    stage, ring = job["stages"].record(STAGE, number), job["rings"].record(RING, number)
    scratch, source_width = job["arena"] + seat * SCRATCH_BYTES, code.variable(0)
    with code.loop(first, end) as task:
        column, y, width, columns = task // rows, first_row + task % rows, ring["width"], job["columns"]
        start = width * column // columns & -4
        stop = (column + 1 < columns).select(width * (column + 1) // columns & -4, width)
        with code.loop(0, stage["sources"]) as index:
            source = job["sources"].record(SOURCE, stage["first_source"] + index)
            read = job["rings"].record(RING, source["stage"])
            wanted = (y * source["step"] + source["offset"]) >> source["shift"]
            wanted = source["clamp"].equals(0).select(wanted, wanted.min(read["height"] - 1))
            scratch.store(_row_address(job, read, wanted), 8 * index)
            source_width.set(read["width"])
        target, parameters, chosen = _row_address(job, ring, y), job["parameters"] + stage["parameters"], stage["kernel"]
        for number_of_kernel, kernel in enumerate(kernels):
            with code.when(chosen.equals(number_of_kernel)):
                code.call(kernel, address, scratch, source_width, target, parameters, y, start, stop)
        with code.when(column.equals(0)):
            _pad_left(code, stage, target)
        with code.when((column + 1).equals(columns)):
            edge = target + width * stage["pitch"]
            _pad(code, stage, edge, edge + stage["right"])
    return code.finish()


def _seat(team: Fields, number: Operand) -> Fields:
    return (team.address + TEAM.itemsize).record(SEAT, number)


def _emit_claim(module: Any, tasks: Code) -> Code:
    """Do batches until none is unclaimed. A claim holds the step open, so only then is the step read."""
    code = Code(module, "claim", 3)
    address, threads, own = code.arguments
    team, done = address.record(TEAM), code.variable(0)
    with code.loop(0, threads) as turn:
        seat = _seat(team, (own + turn) % threads)
        with code.repeat(lambda: seat.at("unclaimed").atomic_load() > 0):
            left = seat.at("unclaimed").atomic("sub", 1)
            with code.when(left > 0):
                end = seat["end"] - (left - 1) * seat["batch"]
                first = (end - seat["batch"]).max(seat["first"])
                code.call(tasks, team["job"], team["stage"], team["first_row"], team["rows"], first, end, own)
                done.set(done + end - first)
    with code.when(done > 0):
        _seat(team, threads).at("unclaimed").atomic("sub", done)
    return code.finish(done)


def _spin(code: Code, isa: InstructionSet, team: Fields, spins: Value) -> None:
    isa.pause(code)
    with code.when((spins % SPINS_PER_YIELD).equals(SPINS_PER_YIELD - 1)):
        code.call_address(team["yield"])


def _emit_run(module: Any, isa: InstructionSet, tasks: Code, claim: Code) -> None:
    code = Code(module, "run", 3, exported=True)
    address, team_address, threads = code.arguments
    job, team = address.record(JOB), team_address.record(TEAM)
    with code.loop(0, job["stage_count"]) as number:
        stage, ring = job["stages"].record(STAGE, number), job["rings"].record(RING, number)
        blank = job["arena"] + ring["blank"]
        _pad_left(code, stage, blank)
        _pad(code, stage, blank, blank + ring["width"] * stage["pitch"] + stage["right"])
    with code.loop(0, job["strips"]) as strip, code.loop(0, job["stage_count"]) as number:
        stage, ring = job["stages"].record(STAGE, number), job["rings"].record(RING, number)
        first_row = (strip * ring["rate"] - stage["lag"]).clamp(code.value(0), ring["height"])
        rows = ((strip + 1) * ring["rate"] - stage["lag"]).clamp(code.value(0), ring["height"]) - first_row
        count = rows * job["columns"]
        shared = (threads > 1) & (count > 1)
        with code.when(shared.equals(0)):
            code.call(tasks, address, number, first_row, rows, 0, count, 0)
        with code.when(shared):
            team["job"], team["stage"], team["first_row"], team["rows"] = address, number, first_row, rows
            _share(code, team, threads, count)
            code.call(claim, team_address, threads, 0)
            spins = code.variable(0)
            with code.repeat(lambda: _seat(team, threads).at("unclaimed").atomic_load() > 0):
                _spin(code, isa, team, spins)
                spins.set(spins + 1)
    code.finish(job["found"])


def _share(code: Code, team: Fields, threads: Value, count: Value) -> None:
    _seat(team, threads).at("unclaimed").atomic("xchg", count)
    with code.loop(0, threads) as turn:
        number = threads - 1 - turn
        seat, first, end = _seat(team, number), count * number // threads, count * (number + 1) // threads
        batch = ((end - first + BATCHES - 1) // BATCHES).max(1)
        seat["first"], seat["end"], seat["batch"] = first, end, batch
        seat.at("unclaimed").atomic("xchg", (end - first + batch - 1) // batch)


def _emit_assist(module: Any, isa: InstructionSet, claim: Code) -> None:
    code = Code(module, "assist", 3, exported=True)
    address, threads, own = code.arguments
    team, spins = address.record(TEAM), code.variable(0)
    with code.repeat(lambda: spins < IDLE_SPINS):
        with code.when(_seat(team, own).at("unclaimed").atomic_load() > 0):
            code.call(claim, address, threads, own)
            spins.set(0)
        _spin(code, isa, team, spins)
        spins.set(spins + 1)
        with code.when(spins.equals(IDLE_SPINS)), code.when(team.at("active").atomic_load().differs(0)):
            spins.set(0)
    code.finish()
