"""The program for the milli family."""

from typing import Any

from milliface.arrays import round_up
from milliface.errors import ModelError, UsageError
from milliface.fpga import isa
from milliface.fpga.compiler import routines
from milliface.fpga.compiler.assembler import Code, Value
from milliface.fpga.compiler.commands import COLUMN_BITS, Commands
from milliface.fpga.compiler.image import NARROW_WORDS, Program, WeightMemory, segment
from milliface.fpga.compiler.layers import Lowering
from milliface.fpga.compiler.routines import LANDMARKS, Candidate
from milliface.fpga.compiler.schedule import Collect, schedule
from milliface.fpga.isa import Port
from milliface.graph.model_file import Model
from milliface.models.milli import NETWORK, Milli
from milliface.models.single_shot import Settings

_ROW_BITS = 7
_TAG = 1


def compile_milli(model: Model, size: tuple[int, int], floor: int, settings: Settings, capacity: int) -> Program:
    if settings.nms != "iou" or settings.input:
        raise UsageError("the gateware has neither nms=giou nor input; its frames have the size that is compiled for")
    graph, commands, weights = model.graphs[NETWORK], Commands(patches=True), WeightMemory()
    layers = Lowering(graph, patches=True).layers(*size)
    plan = schedule(layers)
    if Milli.passes.coarser(size):
        raise ModelError(
            f"it needs a second pass above {Milli.passes.sure_up_to} pixels a side, which the gateware lacks"
        )
    if max(layer.target.height for layer in layers if layer.is_head) > 1 << _ROW_BITS:
        raise ModelError(f"its heads are over {1 << _ROW_BITS} cells high at this size")

    def line(task: Collect) -> int:
        return graph.outputs.index(task.layer.node.name) << _ROW_BITS | task.row

    commands.add(plan.tasks, plan.addresses, weights, line)
    records, overlap = weights.records(), round(256 * settings.overlap) if settings.overlap else Milli.overlap

    def generate(code: Code, capacity: int) -> None:
        (start,), strides = commands.store(code), code.table([graph.strides[name] for name in graph.outputs])
        landmarks = [code.reserve(capacity) for _ in range(LANDMARKS)]

        def positions(place: Value, offsets: list[Value]) -> list[Value]:
            cell = {"column": place & (1 << COLUMN_BITS) - 1, "row": place >> COLUMN_BITS & (1 << _ROW_BITS) - 1}
            family: Any = Milli
            return list(family.positions(cell, offsets, code.load(strides, place >> COLUMN_BITS + _ROW_BITS)))

        def on_hit(place: Value) -> None:
            box, visible = routines.clipped(positions(place, routines.unpaired(routines.points(code, 0, 2))), size)
            rank = table.ranked(place)
            with code.when(*visible), table.admitting(rank, _TAG) as slot:
                table.store(Candidate(slot, rank, box), _TAG)
                for base, pair in zip(landmarks, routines.points(code, 2, LANDMARKS), strict=True):
                    code.store(pair, base, slot)

        with routines.each_frame(code, size, round_up(size[1], graph.size_multiple), True, capacity) as table:
            code.write(Port.FLOOR, floor)
            commands.run(code, start, on_hit)
            with code.when(routines.is_whole(code)), table.kept(_TAG, (overlap, "iou")) as face:
                routines.report_box(code, face)
                offsets = routines.unpaired([code.load(base, face.slot) for base in landmarks])
                found = positions(face.place, [code.value(0)] * 4 + offsets)[4:]
                routines.report(code, routines.saturated(code, [routines.in_sixteenths(each) for each in found]))

    program, capacity = routines.assembled(generate, capacity)
    memories = {
        "activations": (plan.end, isa.ACTIVATION_WORDS),
        "weights": (weights.end, isa.FULL_WORDS),
        "depthwise weights": (len(weights.narrow), NARROW_WORDS),
        "program": (sum(map(len, program.values())) + LANDMARKS * capacity, isa.PROGRAM_WORDS),
    }
    costs = commands.costs(graph, layers, plan.held_words())
    return Program(size, segment(records, program), b"", capacity, costs, memories)
