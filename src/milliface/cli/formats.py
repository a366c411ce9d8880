"""Detections as text."""

import csv
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TextIO

from milliface.cli.messages import printable
from milliface.faces import Faces

LANDMARKS = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")
"""Left and right as they are seen in the picture."""


@dataclass(frozen=True)
class Result:
    source: str
    width: int
    height: int
    faces: Faces

    def described(self) -> list[dict[str, Any]]:
        faces = self.faces
        columns = (
            faces.boxes.tolist(),
            faces.scores.astype(float).round(4).tolist(),
            faces.landmarks.tolist(),
        )
        return [{"box": box, "score": score, "landmarks": points} for box, score, points in zip(*columns, strict=True)]


def write_table(results: Iterable[Result], file: TextIO) -> None:
    for number, result in enumerate(results):
        if not number:
            file.write(f"{'score':>5} {'x1':>6} {'y1':>6} {'x2':>6} {'y2':>6}  source\n")
        rows = ["{:5.2f} {:6.0f} {:6.0f} {:6.0f} {:6.0f}".format(f["score"], *f["box"]) for f in result.described()]
        source = printable(result.source)
        file.write("".join(f"{row:33}  {source}\n" for row in rows or ["no faces"]))


def write_jsonl(results: Iterable[Result], file: TextIO) -> None:
    for result in results:
        print(json.dumps(vars(result) | {"faces": result.described()}), file=file, flush=True)


def write_csv(results: Iterable[Result], file: TextIO) -> None:
    """A row for each face. A picture with none gets one row, with those columns empty."""
    columns = ["score", "x1", "y1", "x2", "y2", *(f"{name}_{axis}" for name in LANDMARKS for axis in "xy")]
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["source", "width", "height", *columns])
    for result in results:
        # Spreadsheets run a cell that starts like a formula. With ./ in front it is text, and the same path.
        source = f"./{result.source}" if result.source.startswith(tuple("=+-@\t\r\n ")) else result.source
        rows = [[f["score"], *f["box"], *(v for point in f["landmarks"] for v in point)] for f in result.described()]
        writer.writerows([source, result.width, result.height, *row] for row in rows or [[""] * len(columns)])


def write_coco(results: Iterable[Result], file: TextIO) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, result in enumerate(results, 1):
        images.append({"id": number, "file_name": result.source, "width": result.width, "height": result.height})
        for face in result.described():
            x1, y1, x2, y2 = face["box"]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": 0,
                    "score": face["score"],
                    "keypoints": [value for x, y in face["landmarks"] for value in (x, y, 2)],
                    "num_keypoints": len(LANDMARKS),
                }
            )
    info = {"description": "Faces, model-labelled by milliface"}
    categories = [{"id": 1, "name": "face", "keypoints": LANDMARKS}]
    print(
        json.dumps({"info": info, "images": images, "annotations": annotations, "categories": categories}),
        file=file,
    )


FORMATS: dict[str, Callable[[Iterable[Result], TextIO], None]] = {
    "table": write_table,
    "jsonl": write_jsonl,
    "csv": write_csv,
    "coco": write_coco,
}
