"""Keeping up with a source that does not wait."""

import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def newest(items: Iterable[Item]) -> Iterator[Item]:
    """Reads on a thread of its own, and gives the latest item whenever one is asked for. The last is never lost."""
    changed, stop = threading.Condition(), threading.Event()
    slot: list[Item] = []
    ending: list[Exception | None] = []

    def read() -> None:
        problem = None
        try:
            for item in items:
                with changed:
                    slot[:] = [item]
                    changed.notify()
                if stop.is_set():
                    break
        except Exception as error:
            problem = error
        with changed:
            ending.append(problem)
            changed.notify()

    reader = threading.Thread(target=read, name="milliface reader", daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: slot or ending)
                if not slot:
                    break
                item = slot.pop()
            yield item
    finally:
        stop.set()
        reader.join(1)
    if ending[0]:
        raise ending[0]
