"""The tables that Python fills in and the generated code reads. Every field is an int64."""

import numpy as np

from milliface.arrays import CACHE_LINE
from milliface.codegen.emitter import Record


def _record(*names: str, size: int | None = None) -> Record:
    return np.dtype({"names": names, "formats": ["i8"] * len(names), "itemsize": size or 8 * len(names)})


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
    "blank",  # offset of a row of padding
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
    "columns",
    "image",
    "image_stride",
    "image_height",
    "image_width",
    "bgr",
    "floor",
    "found",
)
"""One run. Only `found` is written; it counts on past `capacity`."""

TEAM = _record("job", "stage", "first_row", "rows", "active", "yield", size=2 * CACHE_LINE)
"""The step that threads are sharing. One `SEAT` for each thread follows it, and then one that counts down."""

SEAT = _record("unclaimed", "first", "end", "batch", size=2 * CACHE_LINE)
"""A thread's share of the step's tasks. Whoever lowers `unclaimed` from above zero does the next batch."""

SCRATCH_BYTES = 16384
"""Each thread has this much at the start of the arena."""

SOURCE_LIST_BYTES = 256
"""The part of it that lists the addresses of the rows being read."""
