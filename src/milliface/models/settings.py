"""The settings that only some families have. Each may be given as a Python value, or as the text of one."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from milliface.errors import UsageError

Settings = TypeVar("Settings")


def setting(default: Any, expected: str, parse: Callable[[list[str]], Any]) -> Any:
    """A dataclass field. `parse` takes the words between commas, and raises `ValueError` unless they are `expected`."""
    return dataclasses.field(default=default, metadata={"expected": expected, "parse": parse})


def numbers(words: list[str], low: float, high: float, counts: Iterable[int] = (1,)) -> tuple[float, ...]:
    values = tuple(map(float, words))
    if len(values) not in counts or not all(low <= value <= high for value in values):
        raise ValueError
    return values


def number(default: float | None, low: float, high: float) -> Any:
    return setting(default, f"a number from {low} to {high}", lambda words: numbers(words, low, high)[0])


def choice(*names: str) -> Any:
    """The first is the default."""
    return setting(names[0], " or ".join(names), lambda words: names[names.index(",".join(words))])


def read_settings(kind: type[Settings], family: str, given: Mapping[str, object]) -> Settings:
    fields = {field.name: field.metadata for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    values = {}
    for name, value in given.items():
        if name not in fields:
            raise UsageError(f"{family} has no setting {name!r}; it has {', '.join(fields)}")
        parts = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
        try:
            values[name] = fields[name]["parse"]([str(part).strip() for part in parts])
        except ValueError:
            raise UsageError(f"the setting {name} must be {fields[name]['expected']}, not {value!r}") from None
    return kind(**values)
