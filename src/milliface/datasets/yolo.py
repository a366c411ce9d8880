"""YOLO: one text file a photo, in fractions of its size."""

import math
from collections.abc import Callable
from pathlib import Path

from milliface.datasets.records import Entry, in_fives, malformed, numbers, read_lines
from milliface.errors import DataError, needs_extra

EXPECTED = "class, centre x, centre y, width and height, then 0, 10 or 15 numbers for landmarks (no polygons)"
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
LARGEST_FRACTION = 2
"""Boxes may hang over the edge, but a larger number is in pixels."""


def read_yolo(path: Path, class_names: Callable[[Path], dict[int, str]]) -> list[Entry]:
    entry = Entry(path, (f"{path.stem}.*", path.stem), (1, 1))
    for number, line in read_lines(path):
        values = numbers(line)
        if len(values) not in (5, 6, 15, 16, 20, 21) or not (all(map(math.isfinite, values)) and values[0] % 1 == 0):
            raise malformed(path, number, line, EXPECTED)
        kind, x, y, width, height, *rest = values[: len(values) // 5 * 5]  # A last, odd value is a detector's score.
        if max(x, y, width, height) > LARGEST_FRACTION:
            raise malformed(path, number, line, "fractions of the photo's size, not pixels")
        points = [None if max(point[:2]) <= 0 or point[2:] == [0] else point[:2] for point in in_fives(rest)]
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        entry.add(box, points, kind=class_names(path.parent).get(int(kind), str(int(kind))))
    return [entry]


def class_names(folder: Path, root: Path) -> dict[int, str]:
    """From the nearest data.yaml, classes.txt or the like, in `folder` or above it as far as `root`."""
    for place in (folder, *folder.parents):
        for path in sorted(place.glob("*.y*ml")):
            if names := _names_in_yaml(path):
                return names
        for path in filter(Path.is_file, (place / name for name in NAME_FILES)):
            return {index: line for index, (_, line) in enumerate(read_lines(path))}
        if place == root:
            break
    return {}


def _names_in_yaml(path: Path) -> dict[int, str]:
    with needs_extra("train", f"reading {path.name}"):
        import yaml
    try:
        document = yaml.safe_load(path.read_bytes())
        names = document.get("names", []) if isinstance(document, dict) else []
        return {int(key): str(name) for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise DataError(f"{path}: cannot read its class names: {' '.join(str(error).split())}") from error
