"""Timing each stage: the steps that `scheduler` walks through, taken one at a time from Python."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from milliface.backends.native.program import Plan, Program
from milliface.backends.native.rows import emit_rows
from milliface.codegen.emitter import Code
from milliface.codegen.library import Library

_steps: WeakKeyDictionary[Program, Callable[..., int]] = WeakKeyDictionary()


def time_steps(program: Program, plan: Plan, job: int, runs: int) -> list[dict[str, float]]:
    """For each run, the seconds for each stage's tensor. The job must have run once, which writes its padding."""
    if program not in _steps:  # A library of its own, so that detections and the C export carry none of this.
        library = Library(program.isa, partial(_emit_step, program), f"step {program.kernels!r}")
        _steps[program] = library.function("step", 4)
    step, tensors = _steps[program], [stage.tensor for stage in program.stages]
    each = [dict.fromkeys(tensors, 0.0) for _ in range(runs)]
    edges = np.arange(plan.strips + 1)[:, None] * plan.rings["rate"] - program.stage_table["lag"]
    edges = edges.clip(0, plan.rings["height"]).tolist()
    for seconds in each:
        for firsts, ends in pairwise(edges):
            for stage, (first, end) in enumerate(zip(firsts, ends, strict=True)):
                before = perf_counter()
                step(job, stage, first, first)  # No rows: what the call itself takes.
                start = perf_counter()
                step(job, stage, first, end)
                seconds[tensors[stage]] += max(perf_counter() - start - (start - before), 0)
    return each


def _emit_step(program: Program, module: Any) -> None:
    rows, code = emit_rows(module, program.kernels), Code(module, "step", 4, exported=True)
    code.finish(code.call(rows, *code.arguments, 0))
