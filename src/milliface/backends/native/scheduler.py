"""The generated code that takes a job through its strips and stages, on one thread or several.

A step is the rows that one stage makes in one strip. Every thread walks through the same steps, does its own
share of each, and waits until all shares are done. Nobody hands out work: between two chiplets a cache line
takes as long to cross as a row of pixels takes to make. A thread that has waited a while takes over what is
unclaimed of the others' shares, so one that is late, slow or absent holds up only the batch that it has begun.
"""

from collections.abc import Callable, Mapping
from typing import Any

from milliface.backends.base import CANDIDATE
from milliface.backends.native.kernel import Kernel
from milliface.backends.native.records import JOB, RING, SEAT, STAGE, TEAM
from milliface.backends.native.rows import emit_rows, pad
from milliface.codegen.emitter import Code, Fields, Value
from milliface.codegen.instruction_sets import InstructionSet

BATCHES = 8
"""Each share of a step is claimed in this many parts."""

PATIENCE = 48
"""Spins before taking from another's share. A spin takes some tens of nanoseconds."""

SPINS_PER_YIELD = 1024

IDLE_SPINS = 16384
"""How long a helper waits for the next job before it goes back to sleep."""


def emit_program(module: Any, isa: InstructionSet, kernels: Mapping[Kernel, int]) -> None:
    """Exports four functions.

    run(job, team, threads) does a job and returns the number of candidates. One thread needs no team.
    screen(job, count, image_bytes) does it for images that follow each other, and gives each candidate its image's
    number as its row.
    start(job, team, threads) lets the helpers begin before the caller joins them with `run`.
    assist(team, threads, seat) is a helper's part. It returns when no job has come for a while.
    """
    rows = emit_rows(module, kernels)
    walk = _emit_walk(module, isa, rows, _emit_claim(module, rows))
    start = _emit_start(module)
    _emit_run(module, isa, start, walk)
    _emit_screen(module, start, walk)
    _emit_assist(module, isa, walk)


def _seat(team: Value, number: Value) -> Fields:
    return (team + TEAM.itemsize).record(SEAT, number)


def _spin_while(
    isa: InstructionSet,
    team: Value,
    condition: Callable[[Value], Value],
    work: Callable[[Value], object] = id,
) -> None:
    """Both functions are given the number of spins so far."""
    code = team.code
    spins = code.variable(0)
    with code.repeat(lambda: condition(spins)):
        work(spins)
        isa.pause(code)
        spins.set(spins + 1)
        with code.when((spins % SPINS_PER_YIELD).equals(0)):
            code.call_address(team.record(TEAM)["yield"])


def _emit_claim(module: Any, rows: Code) -> Code:
    """Do what is unclaimed of one seat's share. A seat counts batches, and this step's end at `goal`."""
    code = Code(module, "claim", 9)
    job, stage, first_row, end_row, team, threads, own, owner, goal = code.arguments
    seat, count, done = _seat(team, owner), end_row - first_row, code.variable(0)
    batch = code.variable(seat.at("claimed").atomic_load())
    with code.repeat(lambda: batch < goal):
        with code.when(seat.at("claimed").atomic_replace(batch, batch + 1)):
            part = batch - goal + BATCHES * (owner + 1)
            first, end = (first_row + count * edge // (BATCHES * threads) for edge in (part, part + 1))
            code.call(rows, job, stage, first, end, own)
            done.set(done + 1)
        batch.set(seat.at("claimed").atomic_load())
    with code.when(done > 0):
        seat.at("done").atomic_add(done)
    return code.finish()


def _emit_walk(module: Any, isa: InstructionSet, rows: Code, claim: Code) -> Code:
    code = Code(module, "walk", 4)
    address, team, threads, own = code.arguments
    job, goal = address.record(JOB), code.variable(0)
    with code.loop(0, job["strips"]) as strip, code.loop(0, job["stage_count"]) as stage:
        ring, lag = job["rings"].record(RING, stage), job["stages"].record(STAGE, stage)["lag"]
        first_row, end = ((edge * ring["rate"] - lag).clamp(0, ring["height"]) for edge in (strip, strip + 1))
        step = (address, stage, first_row, end)
        with code.when(threads.equals(1)):
            code.call(rows, *step, 0)
        with code.when((threads > 1) & (end > first_row)):
            goal.set(goal + BATCHES)
            code.call(claim, *step, team, threads, own, own, goal)
            with code.loop(0, threads) as turn:
                owner = (own + 1 + turn) % threads  # Its own seat too: another may be doing part of that.

                def take_over(spins: Value) -> None:
                    with code.when(spins.equals(PATIENCE)):
                        code.call(claim, *step, team, threads, own, owner, goal)

                _spin_while(isa, team, lambda _: _seat(team, owner).at("done").atomic_load() < goal, take_over)
    return code.finish()


def _emit_start(module: Any) -> Code:
    code = Code(module, "start", 3, exported=True)
    address, team, threads = code.arguments
    job, state = address.record(JOB), team.record(TEAM)
    with code.loop(0, job["stage_count"]) as stage:
        ring = job["rings"].record(RING, stage)
        blank = job["arena"] + ring["blank"]
        pad(code, job["stages"].record(STAGE, stage), blank - ring["blank_reach"], blank + ring["blank_reach"])
    with code.when(threads > 1):
        with code.loop(0, threads) as number:
            _seat(team, number)["claimed"] = _seat(team, number)["done"] = 0
        state["job"] = address
        state.at("door").atomic_add(1)
    return code.finish()


def _emit_run(module: Any, isa: InstructionSet, start: Code, walk: Code) -> None:
    code = Code(module, "run", 3, exported=True)
    address, team, threads = code.arguments
    state, started = team.record(TEAM), code.variable(0)
    with code.when(threads > 1):
        started.set(state["door"] & 1)
    with code.when(started.equals(0)):
        code.call(start, *code.arguments)
    code.call(walk, address, team, threads, 0)
    with code.when(threads > 1):
        state.at("door").atomic_add(1)
        _spin_while(isa, team, lambda _: state.at("inside").atomic_load() > 0)
    code.finish(address.record(JOB)["found"])


def _emit_screen(module: Any, start: Code, walk: Code) -> None:
    code = Code(module, "screen", 3, exported=True)
    address, count, image_bytes = code.arguments
    job = address.record(JOB)
    code.call(start, address, 0, 1)
    with code.loop(0, count) as number:
        before = job["found"]
        code.call(walk, address, 0, 1, 0)
        with code.loop(before, job["found"].min(job["capacity"])) as index:
            job["candidates"].record(CANDIDATE, index)["row"] = number
        job["image"] = job["image"] + image_bytes
    code.finish(job["found"])


def _emit_assist(module: Any, isa: InstructionSet, walk: Code) -> None:
    code = Code(module, "assist", 3, exported=True)
    team, threads, own = code.arguments
    state, door, last = team.record(TEAM), code.variable(0), code.variable(0)

    def nothing_new(spins: Value) -> Value:
        door.set(state.at("door").atomic_load())
        return ((door & 1).equals(0) | door.equals(last)) & (spins < IDLE_SPINS)

    _spin_while(isa, team, nothing_new)
    with code.repeat(lambda: (door & 1).equals(1) & door.differs(last)):
        last.set(door)
        state.at("inside").atomic_add(1)
        with code.when(state.at("door").atomic_load().equals(last)):  # Now the job cannot end without us.
            code.call(walk, state["job"], team, threads, own)
        state.at("inside").atomic_add(-1)
        _spin_while(isa, team, nothing_new)
    code.finish()
