"""Text files that list photos, each followed by its faces: WIDER's own, RetinaFace's and SCRFD's."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

from milliface.datasets.records import Entry, corners, in_fives, malformed, numbers, read_lines
from milliface.errors import DataError
from milliface.media.sources import PHOTO_SUFFIXES

HEADING = re.compile(r"(?:#\s*)?(?P<name>.+?\.[A-Za-z]\w+)(?:\s+(?P<width>\d+)\s+(?P<height>\d+))?")
EXPECTED = "a photo's name, or a face as 4, 10, 15, 19 or 20 numbers with spaces between them"
INVALID_COLUMN = 7


def heading(line: str) -> re.Match[str] | None:
    match = HEADING.fullmatch(line)
    return match if match and PurePath(match["name"]).suffix.lower() in PHOTO_SUFFIXES else None


def read_list(path: Path) -> Iterator[Entry]:
    blocks: list[tuple[re.Match[str], list[tuple[int, str]]]] = []
    for number, line in read_lines(path):
        if match := heading(line):
            blocks.append((match, []))
        elif not blocks:
            raise malformed(path, number, line, "a photo's name")
        else:
            blocks[-1][1].append((number, line))
    for match, lines in blocks:
        size = (float(match["width"]), float(match["height"])) if match["width"] else None
        entry, count = Entry(path, (match["name"],), size), None
        if lines and lines[0][1].isdecimal():
            count = lines.pop(0)
        elif not match[0].startswith("#"):
            raise DataError(f"{path}: the number of faces is missing after {match['name']!r}")
        for number, line in lines:
            if not _add_face(entry, numbers(line)):
                raise malformed(path, number, line, EXPECTED)
        if count and int(count[1]) == 0 and len(lines) == 1 and not any(numbers(lines[0][1])):
            entry = Entry(path, entry.names)  # WIDER follows a count of 0 with a row of zeros.
        if count and int(count[1]) != len(entry.faces):
            raise DataError(f"{path}: line {count[0]} gives {count[1]} faces, but {len(entry.faces)} follow")
        yield entry


def _add_face(entry: Entry, values: list[float]) -> bool:
    """The layout follows from the number of values, and from whether the heading gave a size, as SCRFD's does."""
    if len(values) not in (4, 10, 15, 19, 20) and not (len(values) == 5 and entry.size):
        return False
    box = values[:4] if entry.size or len(values) == 15 else corners(*values[:4])
    if len(values) == 15:
        entry.add(box, in_fives(values[4:14]), values[14])
    elif len(values) >= 19:
        entry.add(box, [None if flag < 0 else (x, y) for x, y, flag in in_fives(values[4:19])])
    else:
        ignored = len(values) > 4 and values[INVALID_COLUMN if len(values) == 10 else 4]
        entry.add(box, confidence=0 if ignored else 1)
    face = entry.faces[-1]
    return all(map(math.isfinite, face[:4])) and not any(map(math.isinf, face)) and 0 <= face[-1] <= 1
