"""Microcode that both families use: the table of candidates, and the reporting of faces."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from milliface.backends.base import FRACTION_BITS
from milliface.boxes import SUBPIXEL_BITS
from milliface.errors import ModelError
from milliface.fpga import isa
from milliface.fpga.compiler.assembler import Code, Condition, ProgramTooLongError, Value
from milliface.fpga.isa import Busy, Port, Source

LANDMARKS = 5

NO_SUPPRESSION = 256, "iou"

_PLACE, _LOGIT = (int(isa.RANK[name].offset) for name in ("place", "logit"))


class Candidate(NamedTuple):
    slot: Value
    rank: Value
    box: list[Value]

    @property
    def place(self) -> Value:
        return self.rank >> _PLACE & (1 << _LOGIT - _PLACE) - 1


class Table:
    """One frame's candidates. When it is full, a better candidate takes the place of the worst."""

    def __init__(self, code: Code, capacity: int) -> None:
        self.code, self.capacity = code, capacity
        self.count, self.overflow = code.variable(), code.variable()

    def ranked(self, place: Value) -> Value:
        """The rank of the prediction that was last fetched."""
        return self.code.read(Source.LOGIT) << _LOGIT | place << _PLACE

    @contextmanager
    def admitting(self, rank: Value, tag: int) -> Iterator[Value]:
        """The block runs, with a slot to fill, unless the table is full of better candidates, all with this tag."""
        code = self.code
        slot = code.variable(self.count)
        self.count.set((slot + 1).min(self.capacity))
        with code.when(slot.equals(self.count)):
            self.overflow.set(1)
            code.write(Port.SWEEP, isa.pack(isa.SWEEP, count=self.capacity, tag=tag, worst=1))
            code.wait(Busy.TABLE)
            worst = code.read(Source.RANK)
            code.write(Port.FLOOR, worst >> _LOGIT)
            slot.set(code.read(Source.SLOT))
            with code.when(rank < worst):
                slot.set(-1)
        with code.when(slot >= 0):
            yield slot

    def store(self, candidate: Candidate, tag: int) -> None:
        for port, word in enumerate([*candidate.box, candidate.rank | tag, candidate.slot], Port.LEFT):
            self.code.write(port, word)

    def sweeper(self, tag: int, suppression: tuple[int, str]) -> Callable[[], Candidate]:
        """Each time that the result's code runs, it gives the next candidate that is kept, or a negative slot."""
        code, (overlap, measure) = self.code, suppression
        sweep = code.variable(self.count | isa.pack(isa.SWEEP, tag=tag, overlap=overlap, smaller=measure == "smaller"))

        def following() -> Candidate:
            code.write(Port.SWEEP, sweep)
            sweep.set(sweep | isa.pack(isa.SWEEP, suppress=1))
            code.wait(Busy.TABLE)
            slot, rank, *box = (code.read(source) for source in range(Source.SLOT, Source.BOTTOM + 1))
            return Candidate(slot, rank, box)

        return following

    @contextmanager
    def kept(self, tag: int, suppression: tuple[int, str]) -> Iterator[Candidate]:
        """The block runs for each candidate with this tag that suppression keeps, best first."""
        following = self.sweeper(tag, suppression)
        with self.code.forever() as (_, done):
            candidate = following()
            self.code.jump(done, candidate.slot < 0)
            yield candidate


def points(code: Code, first: int, count: int) -> list[Value]:
    """Pairs from the prediction that was last fetched: two for the box, and then the landmarks."""
    return [code.read(Source.POINTS + number) for number in range(first, first + count)]


def unpaired(pairs: Sequence[Value]) -> list[Value]:
    return [half for pair in pairs for half in pair.halves()]


def in_sixteenths(position: Value) -> Value:
    """`decoding.scaled_points`, for a frame that is the picture itself."""
    bits = FRACTION_BITS - SUBPIXEL_BITS
    return position + (1 << bits - 1) >> bits


def clipped(corners: Sequence[Value], size: tuple[int, int]) -> tuple[list[Value], list[Condition]]:
    """A box from 256ths of a pixel, clipped to the frame, and what holds if anything is left of it."""
    box = [in_sixteenths(edge).clamp(0, size[1 - i % 2] << SUBPIXEL_BITS) for i, edge in enumerate(corners)]
    return box, [box[2] > box[0], box[3] > box[1]]


def saturated(code: Code, values: Sequence[Value]) -> Iterator[Value]:
    low, high = code.value(-32768), code.value(32767)
    return (value.clamp(low, high) for value in values)


def report(code: Code, words: Iterator[Value] | Sequence[Value]) -> None:
    for word in words:
        code.wait(Busy.RESULT)
        code.write(Port.RESULT, word)


def report_box(code: Code, face: Candidate) -> None:
    report(code, [face.rank >> _LOGIT, *face.box])


@contextmanager
def each_frame(code: Code, size: tuple[int, int], padded_width: int, patches: bool, capacity: int) -> Iterator[Table]:
    sides = {"height": size[0] - 2, "width": size[1] - 2, "padded_width": padded_width - 2}
    with code.forever():
        table = Table(code, capacity)
        code.write(Port.FRAME, isa.pack(isa.FRAME, patches=patches, **sides))
        yield table
        code.wait(Busy.RESULT)
        code.write(Port.STATUS, table.overflow)


def is_whole(code: Code) -> Condition:
    """Whether the frame had all of its pixels."""
    return (code.read(Source.BUSY) & Busy.SHORT).equals(0)


def assembled(generate: Callable[[Code, int], None], most: int) -> tuple[dict[int, list[int]], int]:
    """A program with room for as many candidates as its memory allows, up to `most`, and how many that is."""
    for capacity in range(most, 0, -64):
        try:
            generate(code := Code(), capacity)
            return code.assemble(), capacity
        except ProgramTooLongError:
            continue
    raise ModelError(f"its commands do not fit the sequencer's {isa.PROGRAM_WORDS} words; use a smaller size or model")
