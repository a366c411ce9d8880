"""What the compiler and the gateware agree on: the sizes of the memories, and the format of every word.

A field of a signed type that holds a count holds it less two, so that its sign says when a loop is in its last turn.
"""

from enum import IntEnum, IntFlag, auto
from typing import Any

from amaranth import Shape, signed
from amaranth.lib.data import StructLayout

WORD = 36
"""Bits in an instruction, a register and a word of a model image: the width of a block RAM."""

MAGIC = 0xFACE0002A
"""Opens each segment of a model image. It changes whenever anything in this file does."""

FLASH_OFFSET = 0x400000
"""Where the model image lies in the flash, clear of the bitstream."""

LANES = 16
"""Channels in a word of activations, which is one byte each, and columns in the array."""

ROWS = 8
"""Multipliers in a column. Each serves two pixels."""

WINDOW = 3
"""The rows of the array that a depthwise filter uses, and the most rows or columns that any kernel may have."""

SHORTCUT_ROW, SHORTCUT_BITS = WINDOW - 1, 11
"""This row's weights are wider when each column reads its own channel: a shortcut is added through it."""

SUM_BITS = 24
ACTIVATION_WORDS = 8192
PROGRAM_WORDS = 5120
TABLE_SLOTS = 512
"""Candidates that suppression can hold."""

MOST_HITS = 128
"""Cells in one row of a head."""

SIDE_BITS = 14
"""Of a box's side, in sixteenths of a pixel."""

WEIGHT_WORDS, FULL_WORDS = 2048, 1536
"""A weight word feeds the whole array for a cycle. Those past `FULL_WORDS` exist for the first `WINDOW` rows only."""

FULL_CHUNKS, NARROW_CHUNKS = 29, 12
"""The `WORD`s in each kind of weight word."""

COLUMN_BITS, NARROW_BITS = 8 * ROWS, 8 * WINDOW + SHORTCUT_BITS - 8
"""A column's share of a weight word is a byte for each row. In a narrow word, the next row's byte begins with the top
bits of the shortcut's row. A word holds every column's `NARROW_BITS`, then the rest of every column, then a `GROUP`,
so that each block RAM feeds neighbouring multipliers."""

PHASE_BITS = 20
"""The resampler's weights have this many bits after the point, which makes them exact up to 511 pixels."""

GROUP_CYCLES = 12
"""The least time between two groups of output channels, while the parameters of the first reach their stages."""

RESULT_DELAY, POOL_DELAY = 25, 10
"""Cycles from the last step of a sum, or of a maximum, to the first step that can read it."""

CHANNEL = StructLayout(
    {
        "bias": signed(SUM_BITS),
        "multiplier": 15,
        "negative_multiplier": signed(16),
        "shift": 4,
        "negative_shift": 4,
        "unused": 1,
    }
)
"""In a group's first weight word, each column's bytes hold this in place of weights."""

GROUP = StructLayout({"zero_point": 8, "relu": 1, "wide": 1})

WEIGHTS = StructLayout({"weights": 11, "shortcut_weights": 11, "parameters": 11})

LOOPS = StructLayout(
    {
        "groups": signed(6),
        "pairs": signed(9),
        "steps": signed(9),
        "rows": signed(2),
        "columns": signed(2),
        "halves": signed(7),
    }
)
"""A command makes one row: for each group of `LANES` outputs, for each pair of pixels, some steps of one cycle.
The steps go through the kernel's rows and columns and the input's half words. Any that remain add the shortcut."""

SHAPE = StructLayout(
    {
        "width": 10,  # Of the input. A row is stored a group at a time.
        "fill": 8,  # What lies outside the input.
        "inset": 1,  # The first column read is the one left of the input.
        "channelwise": 1,  # Each column reads its own channel.
        "primed": 1,  # The first pair only fills the sliding window.
        "single": 1,  # Stride 2: the second pixel of each pair is dropped.
        "odd": 1,  # So is that of the last pair.
        "upsampled": 1,  # The shortcut is half as wide.
        "wide": 1,  # The outputs are int16, and are compared with the floor.
        "pool": 1,
        "small_pool": 1,  # Two columns, not three.
    }
)

OUTSIDE = ACTIVATION_WORDS
"""Added to the address of a row that is padding."""

RUN = StructLayout({"target": 13, "first": 14, "layer": 8, "special": 1})
"""The engine reads `target` and `first`. The rest is for the program that goes through a list of these."""

SOURCES = StructLayout({"second": 14, "third": 14, "pause": signed(7)})
"""A shortcut's row is the third. `pause` is one less than the cycles to wait for rows that are still being made."""

FRAME = StructLayout({"width": signed(11), "padded_width": signed(11), "height": signed(11), "patches": 1})
FILL = StructLayout({"target": 13, "count": signed(11)})
"""`count` is of the rows that the intake stores, or the pixels that the resampler makes."""

RANK = StructLayout({"tag": 3, "place": 17, "logit": signed(16)})
"""Ties go to the higher `place`. A sweep of the table sees one `tag` only, and 0 is a suppressed candidate."""

SWEEP = StructLayout({"count": 10, "tag": 3, "overlap": 9, "smaller": 1, "suppress": 1, "worst": 1})

RECORD = StructLayout({"address": 13, "count": signed(15), "chunks": signed(6), "program": 1, "end": 1})
"""A segment is `MAGIC`, records of `count` words of `chunks` each, an `end`, and a word that zeroes the checksum."""

RESULT = StructLayout({"value": 16, "field": 4})
"""Fields 0 to 14 are a face's logit, box and landmarks. `STATUS_FIELD` ends a frame."""

STATUS_FIELD = 15
STATUS = StructLayout({"overflow": 1, "short": 1, "dropped": 14})

PIXEL = StructLayout({"red": 8, "green": 8, "blue": 8, "first": 1})
LOAD = StructLayout({"word": WORD, "first": 1})
HOST = StructLayout({"word": WORD, "first": 1, "pixel": 1})
"""What a host sends: a word of a model image or, in the word's low bits, a pixel."""

INSTRUCTION = StructLayout({"op": 5, "target": 5, "left": 5, "right": 5, "literal": 1, "value": signed(15)})
"""The second operand is `value` if `literal` is set. Register 0 is zero."""


class Op(IntEnum):
    ADD = 0
    SUB = auto()
    AND = auto()
    OR = auto()
    LOW = auto()  # The low 16 bits, as a signed number.
    MIN = auto()
    MAX = auto()
    SHL = auto()
    SAR = auto()
    MUL = auto()
    LOAD = auto()  # From `left + value`.
    STORE = auto()  # `right`, to `left + value`.
    IN = auto()  # From the `Source` numbered `value`.
    OUT = auto()  # `left`, to the `Port` numbered `value`.
    WAIT = auto()  # Until no `Busy` flag in `value` is set.
    BEQ = auto()  # To the address `value`.
    BNE = auto()
    BLT = auto()
    BGE = auto()


class Axis(IntEnum):
    """The resampler's registers for one axis, from `Port.ACROSS` or `Port.DOWN` up. See `Resampler`."""

    STEP = 0
    REST = auto()
    PHASE = auto()
    UNIT = auto()
    LEAP = auto()
    LOW = auto()
    HIGH = auto()
    LEAD = auto()
    END = auto()


class Port(IntEnum):
    ACROSS = 0
    DOWN = len(Axis)
    RESAMPLE = 2 * len(Axis)
    WEIGHTS = auto()
    LOOPS = auto()
    SHAPE = auto()
    SOURCES = auto()
    RUN = auto()
    FLOOR = auto()
    NEXT_HIT = auto()
    FRAME = auto()
    FILL = auto()
    LEFT = auto()
    TOP = auto()
    RIGHT = auto()
    BOTTOM = auto()
    RANK = auto()
    STORE = auto()
    SWEEP = auto()
    FETCH = auto()
    RESULT = auto()
    STATUS = auto()


class Source(IntEnum):
    BUSY = 0
    HIT = auto()  # The address of the last prediction fetched.
    SLOT = auto()  # Of the candidate that the last sweep found, or -1.
    RANK = auto()
    LEFT = auto()
    TOP = auto()
    RIGHT = auto()
    BOTTOM = auto()
    LOGIT = auto()
    POINTS = auto()  # This and the next six are the prediction's pairs of x and y.


class Busy(IntFlag):
    QUEUE = auto()  # A command is waiting.
    ENGINE = auto()
    HEAD = auto()  # Hits may be yet to come.
    HITS = auto()  # There are hits to fetch.
    HIT = auto()
    INTAKE = auto()
    RESAMPLER = auto()
    TABLE = auto()
    LOADER = auto()
    RESULT = auto()
    SHORT = auto()  # The frame ended early.


BUS = StructLayout({"data": WORD, "strobes": max(Port) + 1})
"""The sequencer's writes, as every block sees them."""


def pack(layout: Any, **fields: Any) -> int:
    """A word with these fields, and zeros in the others. Raises `OverflowError`, naming a field that is too small."""
    word = 0
    for name, given in fields.items():
        field, value = layout[name], int(given)
        least = -(1 << field.width - 1) if Shape.cast(field.shape).signed else 0
        if not least <= value < least + (1 << field.width):
            raise OverflowError(name)
        word |= (value & (1 << field.width) - 1) << field.offset
    return word


def checksum(total: int, word: int) -> int:
    return ((total << 1 | total >> WORD - 1) + word) % (1 << WORD)
