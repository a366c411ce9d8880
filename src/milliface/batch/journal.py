"""A record of what a run has finished, so that running it again skips that."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from milliface.batch.items import Item
from milliface.batch.jobs import Outcome, Result
from milliface.faces import Faces


class Journal:
    """A hidden file beside the output, with a line for each input.

    An input counts as done while it and the settings are unchanged and the files made from it are still there.
    """

    def __init__(self, output: Path, settings: str) -> None:
        output = output.resolve()
        self._path, self._settings = output.with_name(f".{output.name}.milliface-journal"), settings
        self._offsets: dict[str, int] = {}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b") as file:
            file.seek(whole := 0)
            for line in file:
                if line.endswith(b"\n"):
                    self._offsets[line[:64].decode("ascii", "replace")] = whole
                    whole += len(line)
            file.truncate(whole)  # A kill may have cut the last line short.

    def key(self, item: Item) -> str:
        state: object = None
        with suppress(OSError):
            status = Path(item.source).stat()
            state = status.st_size, status.st_mtime_ns
        return hashlib.sha256(ascii((self._settings, item, state)).encode()).hexdigest()

    def done(self, key: str) -> list[Outcome] | None:
        if key not in self._offsets:
            return None
        with self._path.open("rb") as file, suppress(LookupError, TypeError, ValueError):
            file.seek(self._offsets[key] + len(key))
            outcomes = from_json(file.readline().decode())
            if all(outcome.exists() for outcome in outcomes if isinstance(outcome, Path)):
                return outcomes
        return None

    def record(self, key: str, outcomes_as_json: str) -> None:
        with self._path.open("ab") as file:
            self._offsets[key] = file.tell()
            file.write(f"{key}{outcomes_as_json}\n".encode())


def to_json(outcomes: list[Outcome]) -> str:
    def plain(value: Any) -> Any:
        return (
            value.tolist() if isinstance(value, np.ndarray) else str(value) if isinstance(value, Path) else vars(value)
        )

    return json.dumps(outcomes, default=plain)


def from_json(text: str) -> list[Outcome]:
    def result(fields: dict[str, Any]) -> Result:
        boxes, scores, landmarks, tracks = fields["faces"].values()
        arrays = (
            np.array(boxes, "f4").reshape(-1, 4),
            np.array(scores, "f4"),
            np.array(landmarks, "f4").reshape(-1, 5, 2),
        )
        fields["faces"] = Faces(*arrays, None if tracks is None else np.array(tracks, np.int64))
        return Result(**fields)

    return [Path(each) if isinstance(each, str) else result(each) for each in json.loads(text)]
