"""COCO JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from milliface.datasets.records import Entry, corners, in_fives
from milliface.errors import DataError


def read_coco(path: Path) -> list[Entry] | None:
    """None if it is some other JSON."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(document, dict) or not {"images", "annotations"} <= document.keys():
        return None
    entries: dict[str, Entry] = {}
    record = None
    try:
        kinds = {}
        for record in document.get("categories") or []:
            kinds[str(record["id"])] = str(record["name"])
        for record in document["images"]:
            if str(record["id"]) in entries:
                raise ValueError("another image has the same id")
            size = (float(record["width"]), float(record["height"])) if record.get("width") else None
            entries[str(record["id"])] = Entry(path, (str(record["file_name"]),), size)
        for record in document["annotations"]:
            if str(record["image_id"]) not in entries:
                raise ValueError("no image has that id")
            kind = str(record.get("category_id", "face"))
            _add_face(entries[str(record["image_id"])], record, kinds.get(kind, kind))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(f"{path}: cannot use the record {json.dumps(record)[:100]}: {cause}") from error
    return list(entries.values())


def _add_face(entry: Entry, record: Mapping[str, Any], kind: str) -> None:
    box, keypoints = ([float(value) for value in record.get(key) or []] for key in ("bbox", "keypoints"))
    if len(box) != 4:
        raise ValueError("its bbox must be [x, y, width, height]")
    points = [(x, y) if seen > 0 else None for x, y, seen in in_fives(keypoints)] if len(keypoints) == 15 else []
    confidence = 0 if int(record.get("iscrowd") or record.get("ignore") or 0) else float(record.get("confidence", 1))
    if not 0 <= confidence <= 1:
        raise ValueError("its confidence must be from 0 to 1")
    entry.add(corners(*box), points, confidence, kind)
