"""Telling which files under a folder are labels, and in which format."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from milliface.datasets.coco import read_coco
from milliface.datasets.lists import heading, read_list
from milliface.datasets.photos import PhotoIndex
from milliface.datasets.records import Entry, numbers
from milliface.datasets.voc import read_voc
from milliface.datasets.yolo import NAME_FILES, class_names, read_yolo
from milliface.errors import DataError
from milliface.media.sources import photos_in

FORMATS = "WIDER's text files, RetinaFace's label.txt, COCO JSON, Pascal VOC or YOLO"
LIST_NAME = re.compile(r"label|bbx_gt", re.IGNORECASE)
SPLITS = {"val": "validation", "valid": "validation", "validation": "validation", "test": "test"}


def photo_root(data: Path) -> Path:
    """Where to look for the photos. Labels kept in a folder of their own have them beside that folder."""
    folder = data if data.is_dir() else data.parent
    labels_only = re.search("annot|label|split", folder.resolve().name.lower()) and not any(photos_in(folder))
    return folder.resolve().parent if labels_only else folder


def read_entries(data: Path, root: Path, photos: PhotoIndex, on_other: Callable[[Path], None]) -> Iterator[Entry]:
    names = cache(partial(class_names, root=root))
    for path in photos_in(data, suffixes=(".txt", ".json", ".xml")):
        suffix, entries = path.suffix.lower(), None
        if suffix == ".json":
            entries = read_coco(path)
        elif suffix == ".xml":
            entries = read_voc(path)
        elif path.name not in NAME_FILES:
            first, second = _first_lines(path)
            if heading(first) and (heading(second) or not second) and not first.startswith("#"):
                continue  # Only names: which photos belong to a split.
            if heading(first):
                entries = list(read_list(path))
            elif f"{path.stem}.*" in photos or path.stem in photos or len(numbers(first)) >= 5:
                entries = read_yolo(path, names)
            elif path == data or LIST_NAME.search(path.stem.replace("labelmap", "")):
                entries = list(read_list(path))
        if entries is None and path == data:
            raise DataError(f"{path}: not labels in a known format; expected {FORMATS}")
        if entries is None and path.name not in NAME_FILES:
            on_other(path)
        yield from entries or ()


def _first_lines(path: Path) -> tuple[str, str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = filter(None, map(str.strip, file))
        return next(lines, ""), next(lines, "")


def split_of(source: Path, data: Path, whole_file: bool) -> str:
    """From the label file's path: `valid/`, `labels/val/`, `WIDER_val/`, `instances_val2017.json`."""
    parts = Path(os.path.relpath(source, data)).parts[: None if whole_file else -1]
    words = re.findall("[a-z]+", " ".join(parts).lower())
    return "training" if "train" in words else next((SPLITS[word] for word in words if word in SPLITS), "training")
