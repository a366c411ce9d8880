"""Detections as text."""

import csv
import json
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from milliface.batch.jobs import Result
from milliface.cli.messages import printable
from milliface.datasets.coco import LANDMARK_NAMES, as_coco


def _moment(result: Result) -> dict[str, Any]:
    return {} if result.time is None else {"frame": result.frame, "time": round(result.time, 6)}


def _faces(result: Result) -> list[dict[str, Any]]:
    faces = result.faces
    arrays = {"box": faces.boxes, "score": faces.scores, "landmarks": faces.landmarks}
    columns = {name: values.astype(float).round(4).tolist() for name, values in arrays.items()}
    if faces.tracks is not None:
        columns["track"] = faces.tracks.tolist()
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def write_table(results: Iterable[Result], file: TextIO) -> None:
    for number, result in enumerate(results):
        if not number:
            file.write(f"{'score':>5} {'x1':>6} {'y1':>6} {'x2':>6} {'y2':>6}  source\n")
        where = printable(result.source) + "".join(f"  {name} {value}" for name, value in _moment(result).items())
        lines = [
            "{:5.2f} {:6.0f} {:6.0f} {:6.0f} {:6.0f}  ".format(face["score"], *face["box"])
            + where
            + (f"  track {face['track']}" if "track" in face else "")
            for face in _faces(result)
        ]
        print("\n".join(lines) or f"{'no faces':33}  {where}", file=file, flush=True)


def as_record(result: Result) -> dict[str, Any]:
    picture = {"source": result.source, "width": result.width, "height": result.height}
    return picture | _moment(result) | {"faces": _faces(result)}


def write_jsonl(results: Iterable[Result], file: TextIO) -> None:
    for result in results:
        print(json.dumps(as_record(result)), file=file, flush=True)


def write_csv(results: Iterable[Result], file: TextIO) -> None:
    """A row for each face. A picture with none gets one row, with those columns empty."""
    numbers = ["score", "x1", "y1", "x2", "y2", *(f"{name}_{axis}" for name in LANDMARK_NAMES for axis in "xy")]
    writer = csv.DictWriter(
        file, ["source", "width", "height", *numbers, "frame", "time", "track"], lineterminator="\n"
    )
    writer.writeheader()
    for result in results:
        # Spreadsheets run a cell that starts like a formula. With ./ in front it is text, and the same path.
        source = f"./{result.source}" if result.source.startswith(tuple("=+-@\t\r\n ")) else result.source
        picture = {"source": source, "width": result.width, "height": result.height, **_moment(result)}
        for face in _faces(result):
            values = [face["score"], *face["box"], *(value for point in face["landmarks"] for value in point)]
            writer.writerow(picture | dict(zip(numbers, values, strict=True)) | {"track": face.get("track")})
        if not len(result.faces):
            writer.writerow(picture)
        file.flush()


def write_coco(results: Iterable[Result], file: TextIO) -> None:
    pictures = (
        ({"file_name": each.source, "width": each.width, "height": each.height, **_moment(each)}, _faces(each))
        for each in results
    )
    print(as_coco("Faces, model-labelled by milliface", pictures), file=file)


FORMATS: dict[str, Callable[[Iterable[Result], TextIO], None]] = {
    "table": write_table,
    "jsonl": write_jsonl,
    "csv": write_csv,
    "coco": write_coco,
}
