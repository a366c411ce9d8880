"""Finding the table in a meter's log: its separator, its header, and where its rows end."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import contains
from pathlib import Path

from milliface.datasets.records import read_lines
from milliface.energy.columns import Quantity, quantity_of, split_number, unit_of
from milliface.errors import DataError

SEPARATORS = ("\t", ";", "|", ",", " ", None)
"""None is a single column."""

MOST_TITLE_ROWS = 200
LONGEST_UNIT = len("(milliamps)")

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


@dataclass(frozen=True)
class Table:
    headings: list[str]
    quantities: list[Quantity | None]
    rows: list[Row]
    separator: str | None

    def columns(self, kind: str) -> list[int]:
        return [column for column, quantity in enumerate(self.quantities) if quantity and quantity.kind == kind]


def read_table(path: Path) -> Table:
    lines = read_lines(path)
    found = [table for separator in SEPARATORS for table in _candidates(lines[:MOST_TITLE_ROWS], separator)]
    if not found:
        raise DataError(
            f"{path}: found no numbers under a heading that names a current or a power, as in `Time (s),Current (mA)`"
        )
    # A title may pass for a header, as in `Mode,Current`, but it names less.
    head = max(
        found,
        key=lambda table: len({q.kind for q in table.quantities if q}) + any(q and q.scale for q in table.quantities),
    )
    lines = [line for line in lines if line[0] >= head.rows[0][0]]
    rows = _split(lines, head.separator)
    first = next(column for column, cell in enumerate(head.rows[0][1]) if _has_digits([cell]))
    while not _has_digits(rows[-1][1][first : first + 1]):  # Totals and remarks.
        rows.pop()
    # Some meters write the header again from time to time.
    rows = [row for row in rows if not all(map(contains, head.headings, row[1])) or _has_digits(row[1])]
    for number, cells in rows:
        if (
            len(cells) > len(head.headings)
            and head.separator == ","
            and any(map(split_number, cells[len(head.headings) :]))
        ):
            cause = f"has {len(cells)} fields under {len(head.headings)} headings"
            raise DataError(f"{path}: line {number} {cause}; with decimal commas, separate the columns by semicolons")
    return Table(head.headings, head.quantities, rows, head.separator)


def _split(lines: Sequence[tuple[int, str]], separator: str | None) -> list[Row]:
    rows = []
    for number, line in lines:
        if separator == " ":
            cells = re.split(r"\s+(?![\s(\[])", line.lstrip("# "))
        elif separator and '"' in line:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        else:
            cells = line.split(separator) if separator else [line.strip('"')]
        cells = list(map(str.strip, cells))
        while cells and not cells[-1]:
            cells.pop()
        hashed = line[:2].rstrip() == "#"
        if cells and not (hashed and (_has_digits(cells) or not any(map(quantity_of, cells)))):
            rows.append((number, cells))
    return rows


def _has_digits(cells: list[str]) -> bool:
    return any(re.match(r"\W*\d", cell) for cell in cells)


def _candidates(lines: Sequence[tuple[int, str]], separator: str | None) -> Iterator[Table]:
    """Each row that could be the header, with the first rows below it."""
    rows = _split(lines, separator)
    for index, (_, headings) in enumerate(rows[:-1]):
        below = rows[index + 1 : index + 5]
        if _has_digits(headings[-1:]) or (separator and len(headings) < 2):
            continue
        units, last = below[0][1], unit_of(headings[-1])
        if last and len(headings) == 2 and quantity_of(headings[0]) == Quantity(last.kind):
            continue  # `Current, mA` is one heading.
        if separator == " " and len(units) != len(headings):
            continue  # A heading of two words would shift those after it.
        if len(units) == len(headings) and not _has_digits(units) and max(map(len, units)) <= LONGEST_UNIT:
            headings, below = [f"{name} {unit}" for name, unit in zip(headings, units, strict=True)], below[1:]
        table = Table(headings, list(map(quantity_of, headings)), below, separator)
        columns = table.columns("current") + table.columns("power")
        numbers = [cells[column] for _, cells in below for column in columns if column < len(cells)]
        alone = separator or not re.search(r"[\t;|]|,(?!\s*\w{1,2}$)", headings[0])
        if alone and any(map(split_number, numbers)) and _has_digits(below[0][1]):
            yield table
