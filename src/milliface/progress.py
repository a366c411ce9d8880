"""Progress bars, on standard error and only at a terminal."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def progress(items: Iterable[Item], unit: str, total: int | None = None) -> Iterable[Item]:
    if not sys.stderr.isatty() or total == 1:
        return items
    from tqdm import tqdm

    bar: Iterable[Item] = tqdm(items, total=total, unit=f" {unit}", delay=0.5, leave=False)
    return bar
