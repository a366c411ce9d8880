"""What a log's headings mean, and the numbers and times in the cells below them."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from milliface.arrays import Array

_PREFIXES = {"": 1, "m": 1e-3, "milli": 1e-3, "u": 1e-6, "μ": 1e-6, "micro": 1e-6, "n": 1e-9, "nano": 1e-9, "k": 1e3}
_SYMBOLS = {"current": "a|amps?|amperes?", "power": "w|watts?", "voltage": "v|volts?", "time": "s|secs?|seconds?"}
_LONG_TIMES = {"min": 60, "minutes": 60, "h": 3600, "hours": 3600}
_WORDS = {"time": "time|elapsed|^t$", "current": "current|^i$", "power": "power|^p$", "voltage": "voltage"}

_LETTERS = ascii_lowercase + "μ"
_NUMBER = re.compile(rf"([-+]?[.,]?\d[\d.,]*(?:e[-+]?\d+)?)([{_LETTERS}]*)")
_SHAPE = str.maketrans("23456789", "1" * 8)
_TIDY = str.maketrans(
    {"\N{MINUS SIGN}": "-"}
    | dict.fromkeys(" \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\N{RIGHT SINGLE QUOTATION MARK}")
)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)\s*([ap]m)?", re.IGNORECASE)


class Quantity(NamedTuple):
    kind: str
    scale: float | None = None
    """To amps, watts, volts or seconds. None if no unit was given."""


def unit_of(word: str) -> Quantity | None:
    """Case is ignored, since nobody logs mega-amps."""
    word = word.casefold()
    if word in _LONG_TIMES:
        return Quantity("time", _LONG_TIMES[word])
    for kind, symbols in _SYMBOLS.items():
        if found := re.fullmatch(f"({'|'.join(_PREFIXES)})(?:{symbols})(?:dc)?", word):
            return Quantity(kind, _PREFIXES[found[1]])
    return None


def quantity_of(heading: str) -> Quantity | None:
    """A unit counts in brackets or as the last word: `I [mA]`, `current_mA`, `Time/s`."""
    text = re.sub(r"\b(ch|channel|probe|input)\W*[a-d]\b|\bdc\b", " ", heading.casefold())
    text = re.sub("(current|power|voltage|time(?:stamp)?)", r" \1 ", text).replace("(s)", " (s)").strip()
    text = re.sub(r"(?<![a-z])(milli|micro|nano|[muμn])[\s_.-]+(?=[awvs])", r"\1", text)  # `mA`, split as camel case.
    named = next((kind for kind, words in _WORDS.items() if re.search(words, text)), None)
    words = re.findall(r"[(\[]\s*([^\W\d_]+)\s*[)\]]", text) + re.findall(r"[^\W\d_]+", text)[-1:]
    unit = next(filter(None, map(unit_of, words)), None)
    return unit or (Quantity(named) if named else None)


def split_number(cell: str) -> tuple[str, str] | None:
    """The digits and the unit after them, if any."""
    found = _NUMBER.fullmatch(cell.translate(_TIDY).casefold())
    return (found[1], found[2]) if found and (not found[2] or unit_of(found[2])) else None


def decimal_marks(numbers: Iterable[str]) -> set[str]:
    """Those that some number can only be read with. `1,234` could be read with either."""
    marks = set()
    for number in numbers:
        last = max(".,", key=number.rfind)
        if number.count(last) > 1:
            marks.add(".,".replace(last, ""))
        elif last in number and not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", number):
            marks.add(last)
    return marks


def is_number(digits: str, mark: str) -> bool:
    """With this decimal mark. The other may only group thousands."""
    other = ".,".replace(mark, "")
    if other in digits:
        return bool(re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?", digits))
    return bool(digits) and digits.count(mark) < 2


def shapes_of(cells: Sequence[str]) -> list[str]:
    """With 1 for every digit but 0. A long column has few shapes, and each is as well formed as its cells."""
    return "\n".join(cells).translate(_SHAPE).split("\n")


def as_floats(cells: Sequence[str], mark: str) -> Array:
    """Of cells that are all numbers, leaving out their units."""
    text = "\n".join(cells).translate(_TIDY).casefold().replace(".,".replace(mark, ""), "").replace(mark, ".")
    return np.array([cell.rstrip(_LETTERS) for cell in text.split("\n")], float)


def clock_seconds(cell: str) -> tuple[float, int] | None:
    """The time of day in a cell, whatever date is with it, and when it wraps. Excel may show only `mm:ss.0`."""
    found = _CLOCK.search(cell)
    if not found or (found[1] is None and found[3].isdecimal()):  # 12:30 could be hours or minutes.
        return None
    hours, half = int(found[1] or 0), (found[4] or "").lower()
    hours = hours % 12 + 12 * (half == "pm") if half else hours
    return 3600 * hours + 60 * int(found[2]) + float(found[3].replace(",", ".")), 86400 if found[1] else 3600
