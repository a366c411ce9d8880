"""COCO JSON."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from milliface.datasets.records import Entry, Sample, corners, in_fives
from milliface.errors import DataError
from milliface.files import written_whole

LANDMARK_NAMES = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")
"""Left and right as they are seen in the picture."""

Record = Mapping[str, Any]


def as_coco(description: str, pictures: Iterable[tuple[Record, Iterable[Record]]]) -> str:
    """Each picture is its image's fields and its faces: a `box` of corners, `landmarks`, and any other fields."""
    images: list[Record] = []
    annotations: list[Record] = []
    for number, (image, faces) in enumerate(pictures, 1):
        images.append({"id": number, **image})
        for face in map(dict, faces):
            (x1, y1, x2, y2), landmarks = face.pop("box"), face.pop("landmarks")
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": 0,
                    "keypoints": [value for x, y in landmarks for value in (x, y, 2)],
                    "num_keypoints": len(LANDMARK_NAMES),
                    **face,
                }
            )
    categories = [{"id": 1, "name": "face", "keypoints": LANDMARK_NAMES}]
    info = {"description": description}
    return json.dumps({"info": info, "images": images, "annotations": annotations, "categories": categories})


def write_labels(samples: Sequence[Sample], path: Path, description: str) -> None:
    """Photos are named by their paths from the file's folder. A face to ignore is marked as a crowd."""

    def picture(sample: Sample) -> tuple[Record, Iterable[Record]]:
        name = Path(os.path.relpath(sample.path, path.parent)).as_posix()
        rows = sample.labels.astype(float).round(2).tolist()
        faces = ({"box": row[:4], "landmarks": in_fives(row[4:14]), "iscrowd": int(not row[14])} for row in rows)
        return {"file_name": name, "width": sample.size[0], "height": sample.size[1]}, faces

    with written_whole(path) as draft:
        draft.write_text(as_coco(description, map(picture, samples)))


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


def _add_face(entry: Entry, record: Record, kind: str) -> None:
    box, keypoints = ([float(value) for value in record.get(key) or []] for key in ("bbox", "keypoints"))
    if len(box) != 4:
        raise ValueError("its bbox must be [x, y, width, height]")
    points = [(x, y) if seen > 0 else None for x, y, seen in in_fives(keypoints)] if len(keypoints) == 15 else []
    ignored = int(record.get("iscrowd") or 0) or int(record.get("ignore") or 0)
    entry.add(corners(*box), points, 0 if ignored else 1, kind)
