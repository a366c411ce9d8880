"""The program for MTCNN. It mirrors `Mtcnn.stages`, and every candidate keeps one slot of the table throughout.

P-Net and the first layers of O-Net stay on the chip. The rest of the weight memory holds R-Net, and then, a part at
a time from the flash, O-Net's last layers, which are run on a batch of crops for each part.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum, auto
from typing import Any

from milliface.arrays import round_up
from milliface.backends.base import FRACTION_BITS
from milliface.boxes import SUBPIXEL_BITS
from milliface.errors import ModelError, UsageError
from milliface.fpga import isa
from milliface.fpga.compiler import cropping, routines
from milliface.fpga.compiler.assembler import Code, Value
from milliface.fpga.compiler.commands import COLUMN_BITS, Commands
from milliface.fpga.compiler.image import STREAMED, LayerCost, Program, WeightMemory, as_bytes, segment
from milliface.fpga.compiler.layers import Layer, Lowering, Tensor
from milliface.fpga.compiler.routines import LANDMARKS, NO_SUPPRESSION, Candidate, Table
from milliface.fpga.compiler.schedule import Collect, Make, Row, schedule, with_collects
from milliface.fpga.isa import Busy, Port
from milliface.graph.model_file import Model
from milliface.models import cascade, decoding, mtcnn
from milliface.models.mtcnn_networks import SIDES

MOST_FACES = 64
"""That O-Net may pass, before suppression. Those that R-Net ranked best are kept."""

LONGEST_SIDE = 255

_ROW_BITS, _MOST_LEVELS = 6, 16
_LEVEL_SPAN = 1 << 13
"""Each level's windows are moved this far from the last's, so that one round of suppression serves them all."""

_moved_by: Callable[..., list[Any]] = cascade.moved_by
_scaled_points: Callable[..., list[Any]] = decoding.scaled_points


class _Tag(IntEnum):
    WINDOW = 1
    PROPOSAL = auto()
    REFINED = auto()
    FACE = auto()


def compile_mtcnn(model: Model, size: tuple[int, int], floor: int, settings: mtcnn.Settings, capacity: int) -> Program:
    if settings.sampling != "mean":
        raise UsageError("the gateware resizes only with sampling=mean")
    plan = _Plan(model, size, settings)
    program, capacity = routines.assembled(lambda code, most: _Program(code, plan, floor, most).generate(), capacity)
    memories = {
        "activations": (plan.end, isa.ACTIVATION_WORDS),
        "weights": (plan.weights_end, isa.FULL_WORDS),
        "program": (sum(map(len, program.values())) + _Program.scratch(plan, capacity), isa.PROGRAM_WORDS),
    }
    return Program(size, segment(plan.resident.records(), program), plan.streamed, capacity, plan.costs, memories)


def _full_words(layers: Sequence[Layer]) -> int:
    return sum(layer.filters.full_words for layer in layers if layer.filters)


class _Plan:
    """The lists of commands, and where everything lies. The frame is at the bottom of the activations."""

    def __init__(self, model: Model, size: tuple[int, int], settings: mtcnn.Settings) -> None:
        self.size, self.settings, self.levels = size, settings, mtcnn.pyramid(size, None, settings)
        self.commands, self.resident, self.streamed = Commands(patches=False), WeightMemory(), b""
        self.start = self.end = round_up(size[0] * size[1], 8) // 4
        self._held: dict[str, Counter[str]] = {}
        self._check()
        lowerings = {name: Lowering(model.graphs[name], patches=False) for name in SIDES}
        networks = {name: lowering.layers(SIDES[name], SIDES[name]) for name, lowering in lowerings.items()}
        if any(
            layer.shortcut or (layer.flags.get("primed") and layer.filters)
            for each in networks.values()
            for layer in each
        ):
            raise ModelError("the gateware runs only convolutions and poolings in a cascade, with no shortcuts")

        self.pnet: list[int] = []
        for level, seen in reversed(list(enumerate(self.levels))):
            networks["pnet"] = lowerings["pnet"].layers(*seen)
            self.pnet.insert(0, self._add("pnet", networks["pnet"], self.resident, self.start, level=level))
        front, tail = self._split(networks["onet"], _full_words(networks["rnet"]))
        slab, self.slab_words = self._slab(front, tail)
        kept = {row: address for row, address in slab.items() if row[0] in {layer.target for layer in front}}
        self.front = self._add("onet", front, self.resident, self.start + 2 * self.slab_words, kept)
        self.batch = 1 + (isa.ACTIVATION_WORDS - self._last_end) // self.slab_words
        self.end = max(self.end, self._last_end + (self.batch - 1) * self.slab_words)
        self._held["onet"] += Counter({layer.node.name: layer.target.height * layer.target.row_words for layer in tail})

        window, self.weights_end = WeightMemory(self.resident.end), 0
        self.rnet = self._add("rnet", networks["rnet"], window, self.start), self._stream(window)
        self.tail = []
        for parts in self._in_parts(tail):
            window = WeightMemory(self.resident.end)
            tasks = with_collects(Make(part, row) for part in parts for row in range(part.target.height))
            self.tail.append((self.commands.add(tasks, slab, window), self._stream(window)))
        self.costs: list[LayerCost] = []
        for name, layers in networks.items():
            self.costs += self.commands.costs(model.graphs[name], layers, self._held[name], f"{name}.")

    def _check(self) -> None:
        if self.start >= isa.ACTIVATION_WORDS or max(self.size) > LONGEST_SIDE:
            most = f"{4 * isa.ACTIVATION_WORDS - 1} pixels, and {LONGEST_SIDE} a side"
            raise ModelError(f"the frame store holds at most {most}; use a smaller size, such as 160x120")
        if not 0 < len(self.levels) <= _MOST_LEVELS:
            raise ModelError(f"its pyramid has {len(self.levels)} levels, and the gateware takes 1 to {_MOST_LEVELS}")
        if max(height for height, _ in self.levels) > cascade.WINDOW_STRIDE << _ROW_BITS:
            raise ModelError(f"a level of its pyramid is over {cascade.WINDOW_STRIDE << _ROW_BITS} pixels high")

    def _add(
        self,
        name: str,
        layers: list[Layer],
        weights: WeightMemory,
        start: int,
        fixed: dict[Row, int] | None = None,
        level: int = 0,
    ) -> int:
        def line(task: Collect) -> int:
            return level << _ROW_BITS | task.row

        plan = schedule(layers, start, fixed)
        self._held[name], self._last_end, self.end = plan.held_words(), plan.end, max(self.end, plan.end)
        return self.commands.add(plan.tasks, plan.addresses, weights, line)

    def _split(self, onet: list[Layer], rnet_words: int) -> tuple[list[Layer], list[Layer]]:
        """As many layers stay on the chip as leave room for R-Net, for the next layer, and for a group of any other."""
        for count in range(len(onet) - 1, 0, -1):
            largest = max(_full_words([layer]) // layer.groups for layer in onet[count:])
            if (
                self.resident.end + _full_words(onet[:count]) + max(rnet_words, _full_words([onet[count]]), largest)
                <= isa.FULL_WORDS
            ):
                return onet[:count], onet[count:]
        raise ModelError(
            f"P-Net, R-Net and O-Net's first layer need over the engine's {isa.FULL_WORDS} words of weights"
        )

    def _slab(self, front: list[Layer], tail: list[Layer]) -> tuple[dict[Row, int], int]:
        """What a crop keeps from one part of the weights to the next: addresses for the first crop, and the size.

        The first tensor lies where the next crop's second will: the first part is done with it by then.
        """
        addresses: dict[Row, int] = {}

        def lay(tensor: Tensor, start: int) -> int:
            pitch = round_up(tensor.row_words, 2)
            addresses.update({(tensor, row): start + row * pitch for row in range(tensor.height)})
            return start + tensor.height * pitch

        end = max(lay(layer.target, self.start) for layer in (front[-1], tail[0]))
        for layer in tail[1:]:
            end = lay(layer.target, end)
        lay(front[-1].target, end)
        return addresses, end - self.start

    def _in_parts(self, layers: list[Layer]) -> list[list[Layer]]:
        """Each fills the free part of the weight memory."""
        parts: list[list[Layer]] = [[]]
        for layer in layers:
            done, each = 0, _full_words([layer]) // layer.groups
            if not layer.filters:
                parts[-1].append(layer)
            while layer.filters and done < layer.groups:
                if count := (isa.FULL_WORDS - self.resident.end - _full_words(parts[-1])) // each:
                    parts[-1].append(layer.part(slice(done, done := done + count)))
                else:
                    parts.append([])
        return parts

    def _stream(self, weights: WeightMemory) -> int:
        address = isa.FLASH_OFFSET + STREAMED + len(self.streamed)
        self.streamed += as_bytes(segment(weights.records()))
        self.weights_end = max(self.weights_end, weights.end)
        return address


class _Program:
    table: Table

    def __init__(self, code: Code, plan: _Plan, floor: int, capacity: int) -> None:
        self.code, self.plan, self.size, self.capacity = code, plan, plan.size, capacity
        self.floors = [*mtcnn.floors(floor, plan.settings), floor]
        self.lists = plan.commands.store(code)
        self.moves = [code.reserve(capacity) for _ in range(2)]
        self.batch = [code.reserve(plan.batch) for _ in range(5)]
        self.landmarks = [code.reserve(MOST_FACES) for _ in range(LANDMARKS)]

    @staticmethod
    def scratch(plan: _Plan, capacity: int) -> int:
        return 2 * capacity + 5 * plan.batch + LANDMARKS * MOST_FACES

    def generate(self) -> None:
        code, (height, width) = self.code, self.size
        self.rnet_gone = code.variable(1)
        with routines.each_frame(code, self.size, width, False, self.capacity) as self.table:
            code.write(Port.FILL, isa.pack(isa.FILL, count=height - 2))
            with code.when(self.rnet_gone > 0):
                code.write(Port.FETCH, self.plan.rnet[1])
                self.rnet_gone.set(0)
            code.wait(Busy.INTAKE)
            with code.when(routines.is_whole(code)):
                self._propose()
                self._refine()
                self._judge()
                with self._kept("onet", _Tag.FACE) as face:
                    routines.report_box(code, face)
                    number = code.load(self.moves[0], face.slot)
                    for base in self.landmarks:
                        routines.report(code, code.load(base, number).halves())

    def _suppression(self, step: str) -> tuple[int, str]:
        return mtcnn.SUPPRESSIONS[step] if step in self.plan.settings.nms else NO_SUPPRESSION

    def _kept(self, step: str, tag: _Tag) -> AbstractContextManager[Candidate]:
        return self.table.kept(tag, self._suppression(step))

    def _keep_moves(self, slot: Value) -> None:
        for base, pair in zip(self.moves, routines.points(self.code, 0, 2), strict=True):
            self.code.store(pair, base, slot)

    def _propose(self) -> None:
        code, plan, table = self.code, self.plan, self.table
        rows = [
            (self.lists[number], *seen, *decoding.scale_factors(self.size, seen))
            for number, seen in zip(plan.pnet, plan.levels, strict=True)
        ]
        lists, heights, widths, *scales = (code.table(column) for column in zip(*rows, strict=True))

        def on_hit(place: Value) -> None:
            rank = table.ranked(place)
            with table.admitting(rank, _Tag.WINDOW) as slot:
                cell = place & (1 << COLUMN_BITS) - 1, place >> COLUMN_BITS & (1 << _ROW_BITS) - 1
                edges = [index * cascade.WINDOW_STRIDE + reach for reach in (0, SIDES["pnet"]) for index in cell]
                window = _scaled_points(
                    [edge << FRACTION_BITS for edge in edges], *(code.load(s, level) for s in scales)
                )
                apart = level * _LEVEL_SPAN
                window[0], window[2] = window[0] + apart, window[2] + apart
                table.store(Candidate(slot, rank, window), _Tag.WINDOW)
                self._keep_moves(slot)

        code.write(Port.FLOOR, self.floors[0])
        with code.loop(len(plan.levels)) as level:
            cropping.aim_at_frame(code, self.size, code.load(heights, level), code.load(widths, level))
            plan.commands.run(code, code.load(lists, level), on_hit)
        with self._kept("scale", _Tag.WINDOW) as window:
            table.store(window._replace(box=[edge & _LEVEL_SPAN - 1 for edge in window.box]), _Tag.PROPOSAL)

    @contextmanager
    def _cropped(self, proposal: Candidate, network: str) -> Iterator[list[Value]]:
        """`cascade.squares` and `cascade.cut`. If the square touches the frame, the block gets left, top and side."""
        code, (height, width), half = self.code, self.size, 1 << SUBPIXEL_BITS - 1
        x1, y1, x2, y2 = _moved_by(proposal.box, routines.unpaired([code.load(at, proposal.slot) for at in self.moves]))
        side = ((x2 - x1).max(y2 - y1) + half >> SUBPIXEL_BITS).min(2 * max(self.size))
        left, top = ((ends - (side << SUBPIXEL_BITS) >> 1) + half >> SUBPIXEL_BITS for ends in (x1 + x2, y1 + y2))
        with code.when(left.max(0) < (left + side).min(width), top.max(0) < (top + side).min(height)):
            cropping.aim_at_square(code, self.size, left, top, side, SIDES[network])
            yield [left, top, side]

    def _refine(self) -> None:
        code = self.code
        code.write(Port.FLOOR, self.floors[1])
        code.wait(Busy.LOADER)
        with self._kept("pnet", _Tag.PROPOSAL) as proposal, self._cropped(proposal, "rnet") as square:

            def on_hit(_: Value) -> None:
                rank = self.table.ranked(proposal.place)
                self.table.store(Candidate(proposal.slot, rank, _corners(square, SUBPIXEL_BITS)), _Tag.REFINED)
                self._keep_moves(proposal.slot)

            self.plan.commands.run(code, self.lists[self.plan.rnet[0]], on_hit)

    def _judge(self) -> None:
        code, plan = self.code, self.plan
        code.write(Port.FLOOR, self.floors[2])
        following = self.table.sweeper(_Tag.REFINED, self._suppression("rnet"))
        waiting, faces = code.variable(), code.variable()
        with code.forever() as (again, done):
            proposal = following()
            with code.when(proposal.slot >= 0):
                with self._cropped(proposal, "onet") as square:
                    with code.when(waiting.equals(0)):
                        code.write(Port.FETCH, plan.tail[0][1])
                        self.rnet_gone.set(1)
                    for base, value in zip(self.batch, [proposal.slot, proposal.place, *square], strict=True):
                        code.store(value, base, waiting)
                    plan.commands.run(code, self.lists[plan.front], None, waiting * plan.slab_words)
                    waiting.set(waiting + 1)
                    code.wait(Busy.ENGINE)
                code.jump(again, waiting < plan.batch)
            with code.when(waiting > 0):
                self._finish(waiting, faces)
                waiting.set(0)
            code.jump(done, proposal.slot < 0)

    def _finish(self, crops: Value, faces: Value) -> None:
        """O-Net's last layers, for a batch. The first part of their weights has been asked for."""
        code, plan, table = self.code, self.plan, self.table

        def on_hit(_: Value) -> None:
            slot, place, *square = (code.load(base, crop) for base in self.batch)
            window = _corners(square, FRACTION_BITS)
            box, visible = routines.clipped(
                _moved_by(window, routines.unpaired(routines.points(code, 0, 2))), self.size
            )
            with code.when(*visible):
                with code.when(faces >= MOST_FACES):
                    table.overflow.set(1)
                with code.when(faces < MOST_FACES):
                    table.store(Candidate(slot, table.ranked(place), box), _Tag.FACE)
                    code.store(faces, self.moves[0], slot)
                    for number, base in enumerate(self.landmarks, 2):
                        point = _moved_by(
                            window, [code.value(0)] * 4 + routines.unpaired(routines.points(code, number, 1))
                        )
                        x, y = routines.saturated(code, [routines.in_sixteenths(each) for each in point[4:]])
                        code.store(y << 16 | x & 0xFFFF, base, faces)
                    faces.set(faces + 1)

        lists = code.table([self.lists[number] for number, _ in plan.tail])
        segments = code.table([address for _, address in plan.tail])
        with code.loop(len(plan.tail)) as part:
            with code.when(part > 0):
                code.write(Port.FETCH, code.load(segments, part))
            code.wait(Busy.LOADER)
            with code.loop(crops) as crop:
                plan.commands.run(code, code.load(lists, part), on_hit, crop * plan.slab_words)
            code.wait(Busy.ENGINE)


def _corners(square: Sequence[Value], fraction_bits: int) -> list[Value]:
    left, top, side = square
    return [edge << fraction_bits for edge in (left, top, left + side, top + side)]
