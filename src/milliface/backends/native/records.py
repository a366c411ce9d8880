"""The tables that Python fills in and the generated code reads. Every field is an int64."""

import numpy as np

from milliface.arrays import CACHE_LINE
from milliface.codegen.emitter import Record

APART = 2 * CACHE_LINE
"""Far enough that one core's writes do not disturb another's reads."""


def _record(*names: str, spacing: int = 8) -> Record:
    offsets = list(range(0, spacing * len(names), spacing))
    return np.dtype(
        {"names": names, "formats": ["i8"] * len(names), "offsets": offsets, "itemsize": spacing * len(names)}
    )


STAGE = _record(
    "kernel",
    "parameters",  # where they start, in bytes
    "first_source",
    "sources",
    "lag",  # rows by which it trails the image
    "pitch",  # bytes in a pixel of its output
    "left",  # bytes of padding on each side of a row
    "right",
    "fill",  # the byte that they hold
)
"""A kernel and what it reads. The same for every image."""

SOURCE = _record("stage", "step", "offset", "shift", "clamp")
"""Output row y reads row (y * step + offset) >> shift of a stage. Past the edge: padding, or the last row."""

RING = _record(
    "height",
    "width",
    "rate",  # rows made in each strip
    "start",  # offset of the first pixel in the arena
    "row_bytes",
    "rows",  # held at once: row y lies at y % rows
    "blank",  # offset of a row of padding, which stages with the same fill share
    "blank_reach",  # bytes on each side of that for this stage to fill before a run
)
"""Where a stage's output lies, for one image size."""

JOB = _record(
    "stages",
    "sources",
    "parameters",
    "arena",
    "candidates",
    "capacity",
    "rings",
    "stage_count",
    "strips",
    "image",
    "image_stride",
    "image_height",
    "image_width",
    "bgr",
    "floor",
    "found",
)
"""One run. Only `found` is written, and by `screen` also `image`. `found` counts on past `capacity`."""

TEAM = _record("job", "door", "inside", "yield", spacing=APART)
"""What threads share. `door` counts up, and is odd while helpers may join `job`. A `SEAT` for each follows."""

SEAT = _record("claimed", "done", spacing=APART)
"""How many batches of one thread's shares have been begun and finished in this job, by whichever thread."""

SCRATCH_BYTES = 16384
"""Each thread has this much at the start of the arena."""

SOURCE_LIST_BYTES = 256
"""The part of it that lists the addresses of the rows being read."""
