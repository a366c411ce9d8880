"""From a meter's log to watts against time. What could be read in two ways is an error that names the way out."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from milliface.arrays import Array
from milliface.energy.columns import (
    as_floats,
    clock_seconds,
    decimal_marks,
    is_number,
    shapes_of,
    split_number,
    unit_of,
)
from milliface.energy.table import read_table
from milliface.errors import DataError

OVERLOAD = 1e30
"""SCPI instruments write 9.9E37 for a reading that is out of range."""

FEWEST_READINGS = 4


@dataclass(frozen=True)
class Hints:
    """What a log may not say itself. Each is an option of `milliface energy`."""

    volts: float | None = None
    column: str | None = None
    unit: str | None = None
    time_unit: str | None = None
    rate: float | None = None
    decimal: str | None = None


def read_log(path: Path, hints: Hints, note: Callable[[str], None]) -> tuple[Array, Array]:
    """Rising times in seconds, and the watts at each."""
    log = _Log(path, hints, note)
    watts, times = log.watts(), log.times()
    return (times, watts) if times[-1] > times[0] else (times[::-1], watts[::-1])


class _Log:
    def __init__(self, path: Path, hints: Hints, note: Callable[[str], None]) -> None:
        self.path, self.hints, self.note, self.table = path, hints, note, read_table(path)
        if len(self.table.rows) < FEWEST_READINGS:
            raise self._error(f"has only {len(self.table.rows)} readings; log the whole run, with a rest before it")

    def watts(self) -> Array:
        table, volts = self.table, self.hints.volts
        currents, powers, voltages = map(table.columns, ("current", "power", "voltage"))
        column = self._chosen(
            currents + powers if self.hints.column else currents if volts and currents else powers or currents
        )
        values = self._numbers(column, self.hints.unit, "--unit, such as --unit mA")
        if column in currents and not volts and len(voltages) != 1:
            raise self._error(f"{table.headings[column]!r} is a current; give the supply's voltage with --volts")
        if column in currents:
            values *= volts or self._numbers(voltages[0], None, "--volts")
        return -values if values.mean() < 0 else values  # A battery's current is often logged as negative.

    def times(self) -> Array:
        columns = self.table.columns("time")
        if self.hints.rate:
            return np.arange(len(self.table.rows)) / self.hints.rate
        if not columns:
            raise self._error("no heading names a time; give the readings a second with --rate")
        column = max(columns, key=lambda column: bool((q := self.table.quantities[column]) and q.scale))
        times = self._clock(column) if ":" in self._cells(column, 1)[0] else self._elapsed(column)
        steps = np.diff(times) * (1 if times[-1] >= times[0] else -1)
        if (steps < 0).any():
            raise self._bad(column, int((steps < 0).argmax()) + 1, "times in order; keep one recording in a file")
        ticks = np.flatnonzero(np.r_[True, steps > 0])
        if len(ticks) < FEWEST_READINGS:
            raise self._error(f"{self.table.headings[column]!r} hardly changes; give the readings a second with --rate")
        # A clock that ticks less often than the meter reads: spread the readings out between its ticks.
        end = times[-1] + (len(times) - ticks[-1]) * (times[-1] - times[ticks[1]]) / (ticks[-1] - ticks[1])
        return np.asarray(np.interp(np.arange(len(times)), [*ticks, len(times)], [*times[ticks], end]))

    def _clock(self, column: int) -> Array:
        clocks = []
        for row, cell in enumerate(self._cells(column)):
            if not (clock := clock_seconds(cell)):
                raise self._bad(column, row, "a time with its seconds, such as 14:05:09.25; or give --rate")
            clocks.append(clock[0])
        times = np.unwrap(clocks, period=clock[1] if clock else 0)
        return np.asarray(times - times.min())

    def _elapsed(self, column: int) -> Array:
        way_out, quantity = "--time-unit, such as --time-unit ms", self.table.quantities[column]
        first = split_number(self._cells(column, 1)[0])
        if self.hints.time_unit or (quantity and quantity.scale) or (first and first[1]):
            return self._numbers(column, self.hints.time_unit, way_out)
        times = self._numbers(column, "s", way_out)
        if not np.ptp(times) >= 1 > np.ptp(times) / (len(times) - 1):
            raise self._error(f"{self.table.headings[column]!r} has no unit; give it with {way_out}")
        self.note(f"{self.table.headings[column]!r} has no unit, and is taken as seconds; --time-unit changes that")
        return times

    def _chosen(self, columns: list[int]) -> int:
        wanted, headings = (self.hints.column or "").casefold(), self.table.headings
        exact = [column for column in columns if headings[column].casefold() == wanted]
        fitting = exact or [column for column in columns if wanted in headings[column].casefold()]
        if len(fitting) != 1:
            raise self._error(f"choose one of {', '.join(repr(headings[column]) for column in columns)} with --column")
        return fitting[0]

    def _cells(self, column: int, most: int | None = None) -> list[str]:
        return [cells[column] if column < len(cells) else "" for _, cells in self.table.rows[:most]]

    def _numbers(self, column: int, given: str | None, way_out: str) -> Array:
        """In amps, watts, volts or seconds. A unit in the cell outranks that in the heading."""
        heading, quantity = self.table.headings[column], self.table.quantities[column]
        assert quantity
        if (
            given
            and (stated := unit_of(given))
            and (stated.kind != quantity.kind or quantity.scale not in (None, stated.scale))
        ):
            raise self._error(f"the heading {heading!r} contradicts the unit {given}; correct one of them")
        cells = self._cells(column)
        shapes, scales = shapes_of(cells), {}
        parts = {shape: split_number(shape) or ("", "") for shape in dict.fromkeys(shapes)}
        mark, in_range = self._decimal_mark(column, shapes, parts), f"a {quantity.kind} within the meter's range"
        for shape, (digits, word) in parts.items():
            kind, scales[shape] = unit_of(word or given or "") or quantity
            if not is_number(digits, mark):
                raise self._bad(column, shapes.index(shape), f"a number, such as 12{mark}5")
            if kind != quantity.kind:
                raise self._bad(column, shapes.index(shape), in_range)
            if scales[shape] is None:
                raise self._error(f"{heading!r} has no unit; give it with {way_out}")
        values = as_floats(cells, mark)
        if (overloads := np.abs(values) > OVERLOAD).any():
            raise self._bad(column, int(overloads.argmax()), in_range)
        return np.asarray(values * np.array([scales[shape] for shape in shapes]))

    def _decimal_mark(self, column: int, shapes: list[str], parts: dict[str, tuple[str, str]]) -> str:
        if self.hints.decimal:
            return self.hints.decimal
        marks = decimal_marks(digits for digits, _ in parts.values())
        if not marks:
            others = map(split_number, set(shapes_of([cell for _, cells in self.table.rows for cell in cells])))
            marks = decimal_marks(other[0] for other in others if other)
        doubtful = ",." if self.table.separator == ";" else ","
        marked = next((shape for shape, (digits, _) in parts.items() if any(mark in digits for mark in doubtful)), None)
        if len(marks) != 1 and marked:
            way_out = "name it with --decimal . or --decimal ,"
            raise self._bad(column, shapes.index(marked), f"one clear decimal mark in the column; {way_out}")
        return marks.pop() if len(marks) == 1 else "."

    def _bad(self, column: int, row: int, expected: str) -> DataError:
        number, heading = self.table.rows[row][0], self.table.headings[column]
        return self._error(
            f"line {number} has {self._cells(column)[row][:40]!r} under {heading!r}; expected {expected}"
        )

    def _error(self, cause: str) -> DataError:
        return DataError(f"{self.path}: {cause}")
