"""Calling the generated code: memory for each caller, plans for each size, and threads."""

import os
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from milliface.arrays import Array, Pixels, address, aligned_zeros
from milliface.backends.base import CANDIDATE, Backend
from milliface.backends.native.program import Plan, Program
from milliface.backends.native.records import JOB
from milliface.backends.native.scheduler import emit_program
from milliface.backends.native.stepping import time_steps
from milliface.backends.native.team import Team
from milliface.codegen.instruction_sets import InstructionSet, host
from milliface.codegen.library import Library
from milliface.contiguous import contiguous
from milliface.errors import UsageError
from milliface.graph import Graph
from milliface.graph.checks import check

PIXELS_PER_THREAD = 1 << 14
"""Below this, another thread costs more than it saves."""

FIRST_CAPACITY = 1 << 15


class Workspace:
    """The memory of one call at a time. It grows to the largest need so far."""

    def __init__(self, program: Program) -> None:
        self.job = np.zeros(1, JOB)
        self.address = address(self.job)
        self.arena, self.candidates = aligned_zeros(0), np.empty(0, CANDIDATE)
        self.job["stages"], self.job["sources"] = address(program.stage_table), address(program.source_table)
        self.job["parameters"] = address(program.parameters)
        self._per_image = self.job.view(np.int64)[list(JOB.names or ()).index("rings") :]
        self.make_room(FIRST_CAPACITY)

    def make_room(self, capacity: int) -> None:
        self.candidates = np.empty(capacity, CANDIDATE)
        self.job["candidates"], self.job["capacity"] = address(self.candidates), capacity

    def prepare(self, plan: Plan, image: Pixels, bgr: bool = False, floor: int = -32768) -> None:
        if len(self.arena) < plan.arena_bytes:
            self.arena = aligned_zeros(plan.arena_bytes)
            self.job["arena"] = address(self.arena)
        planned = (plan.rings_address, len(plan.rings), plan.strips)
        self._per_image[:] = (*planned, address(image), image.strides[0], *image.shape[:2], bgr, floor, 0)

    def outputs(self, program: Program, plan: Plan) -> list[Array]:
        graph, outputs = program.graph, []
        for name in graph.outputs:
            stage, encoding = program.stage_of[name], graph.encodings[name]
            ring = plan.rings[stage]
            shape = (ring["height"], ring["width"], graph.channels[name])
            strides = (ring["row_bytes"], program.stages[stage].pitch, encoding.bits // 8)
            stored: Array = np.ndarray(shape, encoding.dtype, self.arena, ring["start"], strides)
            outputs.append(stored ^ (program.isa.offset if encoding.bits == 8 else 0))
        return outputs


class NativeBackend(Backend):
    def __init__(self, graph: Graph, isa: InstructionSet | None = None) -> None:
        super().__init__(graph)
        if not graph.is_integer:
            raise UsageError("the native back end runs int8 models: make one with `milliface quantize`")
        check(graph)
        self.program = program = Program(graph, isa or host())
        generate = partial(emit_program, isa=program.isa, kernels=program.kernels)
        self._library = Library(program.isa, generate, repr(program.kernels))
        self._run, self._screen = (self._library.function(name, 3) for name in ("run", "screen"))
        self._plan = lru_cache(maxsize=256)(program.plan)
        self._idle: list[Workspace] = []
        self._team: Team | None = None

    def run(self, image: Pixels, threads: int = 1) -> list[Array]:
        image, threads = _checked(image, threads)
        plan, workspace = self._plan(*image.shape[:2], threads, whole_outputs=True), self._workspace()
        workspace.prepare(plan, image)
        self._execute(workspace, threads, _nothing)
        outputs = workspace.outputs(self.program, plan)
        self._idle.append(workspace)
        return outputs

    def candidates(
        self,
        image: Pixels,
        floor: int,
        *,
        bgr: bool = False,
        threads: int = 1,
        meanwhile: Callable[[], object] | None = None,
    ) -> Array:
        image, threads = _checked(image, threads)
        plan, workspace = self._plan(*image.shape[:2], threads, whole_outputs=False), self._workspace()
        workspace.prepare(plan, image, bgr, floor)
        found = self._execute(workspace, threads, meanwhile or _nothing)
        if found > len(workspace.candidates):
            workspace.make_room(2 * found)
            workspace.prepare(plan, image, bgr, floor)
            self._execute(workspace, threads, _nothing)
        return self._collect(workspace, found)

    def screen(self, images: Array, floor: int, *, bgr: bool = False) -> Array:
        images = np.ascontiguousarray(images)
        first, _ = _checked(images[0], 1)
        plan, workspace = self._plan(*first.shape[:2], 1, whole_outputs=False), self._workspace()
        while True:
            workspace.prepare(plan, first, bgr, floor)
            found = self._screen(workspace.address, len(images), first.nbytes)
            if found <= len(workspace.candidates):
                return self._collect(workspace, found)
            workspace.make_room(found)

    def layer_seconds(self, image: Pixels, floor: int, runs: int) -> list[dict[str, float]]:
        image, _ = _checked(image, 1)
        plan, workspace = self._plan(*image.shape[:2], 1, whole_outputs=False), Workspace(self.program)
        workspace.prepare(plan, image, floor=floor)
        self._run(workspace.address, 0, 1)
        return time_steps(self.program, plan, workspace.address, runs)

    def _collect(self, workspace: Workspace, found: int) -> Array:
        candidates = np.frombuffer(workspace.candidates[:found].tobytes(), CANDIDATE)  # Faster than `copy`.
        self._idle.append(workspace)
        return candidates

    def _workspace(self) -> Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return Workspace(self.program)

    def _execute(self, workspace: Workspace, threads: int, meanwhile: Callable[[], object]) -> int:
        if threads > 1:
            team = self._team
            if team is None or team.threads != threads or team.process != os.getpid():  # No thread survives a fork.
                team = self._team = Team(self._library, threads)
            if (found := team.run(workspace.address, meanwhile)) is not None:
                return found
        meanwhile()
        return self._run(workspace.address, 0, 1)


def _nothing() -> None:
    pass


def _checked(image: Pixels, threads: int) -> tuple[Pixels, int]:
    """The image as the generated code may read it, and the threads that it is worth."""
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise UsageError(f"a back end takes (height, width, 3) uint8, not {image.shape} {image.dtype}")
    worthwhile = image.shape[0] * image.shape[1] >= threads * PIXELS_PER_THREAD
    return contiguous(image), threads if worthwhile else 1
