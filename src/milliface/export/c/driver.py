"""What the native back end's Python does between generated functions, as generated code for one size of image."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from milliface.arrays import CACHE_LINE, Array, round_up
from milliface.backends.base import CANDIDATE, PREDICTION_SIZE
from milliface.backends.native.program import Program
from milliface.backends.native.records import JOB
from milliface.backends.native.scheduler import emit_program
from milliface.boxes import FACE, emit_suppress, grid_for, work_words
from milliface.codegen.emitter import I8, I64, Code, Operand, Value
from milliface.codegen.instruction_sets import InstructionSet
from milliface.graph import Graph
from milliface.resize import emit_pairs, emit_resize, scratch_bytes, table_entry_bytes


class Picture(NamedTuple):
    address: Value
    row_bytes: Operand
    size: tuple[int, int]


class Records(NamedTuple):
    address: Value
    length: Value


class Driver:
    """Writes `search(pixels, row_bytes, bgr, floor, workspace, result)`.

    That stores the address of the `FACE`s at `result`, and returns their number. All its memory is in the workspace,
    with room for every cell to be a face, so that it cannot fail.
    """

    def __init__(self, module: Any, isa: InstructionSet, graphs: Mapping[str, Graph], size: tuple[int, int]) -> None:
        self.module, self.code = module, Code(module, "search", 6)
        pixels, row_bytes, self._bgr, self.floor, self._workspace, self._result = self.code.arguments
        self.image, self.workspace_bytes, self._top = Picture(pixels, row_bytes, size), 0, 0
        self._programs = {name: Program(graph, isa) for name, graph in graphs.items()}
        kernels = {kernel: rows for program in self._programs.values() for kernel, rows in program.kernels.items()}
        emit_program(module, isa, kernels)
        self.resizer = emit_resize(module)
        self._tables = {}
        for name, program in self._programs.items():
            stages = program.stage_table.copy()
            stages["kernel"] = [list(kernels).index(stage.kernel) for stage in program.stages]
            tables = {"stages": stages, "sources": program.source_table, "parameters": program.parameters}
            self._tables[name] = {field: self.constant(table) for field, table in tables.items()}

    def call(self, name: str, *operands: Operand) -> Value:
        return self.code.emit("call", self.module.globals[name], [self.code.value(each).raw for each in operands])

    def constant(self, array: Array) -> Value:
        """The address of a read-only copy."""
        kind = ir.ArrayType(I8, array.nbytes)
        table = ir.GlobalVariable(self.module, kind, self.module.get_unique_name("table"))
        table.initializer, table.global_constant = ir.Constant(kind, bytearray(array.tobytes())), True
        table.linkage, table.align = "internal", CACHE_LINE
        return self.code.emit("ptrtoint", table, I64)

    def reserve(self, size: int) -> Value:
        """The address of some bytes in the workspace."""
        start, self._top = self._top, self._top + round_up(size, CACHE_LINE)
        self.workspace_bytes = max(self.workspace_bytes, self._top)
        return self._workspace + start

    @contextmanager
    def temporarily(self) -> Iterator[None]:
        """What is reserved inside is free again afterwards."""
        top = self._top
        yield
        self._top = top

    def predictions(self, name: str, size: tuple[int, int]) -> int:
        graph = self._programs[name].graph
        sizes = graph.sizes(*size)
        return sum(sizes[each][0] * sizes[each][1] * graph.channels[each] for each in graph.outputs) // PREDICTION_SIZE

    def resized(self, source: Picture, size: tuple[int, int]) -> Picture:
        (height, width), code = size, self.code
        target = self.reserve(3 * height * width + 1)  # Pixels are stored four bytes at a time.
        with self.temporarily():
            table = self.reserve(scratch_bytes(source.size[1], width))
            pairs = emit_pairs(code.value(source.size[1]), code.value(width))
            scratch = (pairs, table, table + width * table_entry_bytes(pairs))
            code.call(self.resizer, source.address, source.row_bytes, *source.size, target, *size, *scratch)
        return Picture(target, 3 * width, size)

    def candidates(self, name: str, picture: Picture, floor: Value) -> Records:
        job, found = self._job(name, picture, floor, 1)
        return Records(found, self.call("run", job, 0, 1))

    def screen(self, name: str, first: Picture, count: Value, most: int, floor: Value) -> Records:
        """For pictures that follow each other in memory."""
        job, found = self._job(name, first, floor, most)
        return Records(found, self.call("screen", job, count, first.row_bytes * first.size[0]))

    def _job(self, name: str, picture: Picture, floor: Value, pictures: int) -> tuple[Value, Value]:
        plan = self._programs[name].plan(*picture.size, 1, whole_outputs=False)
        capacity = pictures * self.predictions(name, picture.size)
        job, found = self.reserve(JOB.itemsize).record(JOB), self.reserve(capacity * CANDIDATE.itemsize)
        fields: dict[str, Operand] = {
            **self._tables[name],
            "arena": self.reserve(plan.arena_bytes),
            "candidates": found,
            "capacity": capacity,
            "rings": self.constant(plan.rings),
            "stage_count": len(plan.rings),
            "strips": plan.strips,
            "image": picture.address,
            "image_stride": picture.row_bytes,
            "image_height": picture.size[0],
            "image_width": picture.size[1],
            "bgr": self._bgr,
            "floor": floor,
            "found": 0,
        }
        for field in JOB.names or ():
            job[field] = fields[field]
        return job.address, found

    def suppress(self, faces: Records, most: int, overlap: int, measure: str, kept: Value) -> Records:
        """Of at most `most` faces, those that are left, which are written at `kept`."""
        if (name := f"suppress_{measure}") not in self.module.globals:
            emit_suppress(self.module, measure, name)
        with self.temporarily():
            grid = (*grid_for(max(self.image.size)), self.reserve(8 * work_words(most)))
            return Records(kept, self.call(name, *faces, overlap, *grid, kept))

    def room_for(self, faces: int) -> Value:
        return self.reserve(faces * FACE.itemsize)

    def finish(self, faces: Records) -> Code:
        self._result.store(faces.address)
        return self.code.finish(faces.length)
