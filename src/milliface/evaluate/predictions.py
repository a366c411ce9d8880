"""Predictions for WIDER FACE: making them with a detector, and its official text format."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.detector import Detector
from milliface.errors import DataError
from milliface.evaluate.wider import Labels, Predictions
from milliface.faces import Faces
from milliface.files import written_whole
from milliface.media.images import read_image
from milliface.parallel import ordered_map
from milliface.progress import progress
from milliface.resize import scaled


def with_long_side(photo: Pixels, side: int | None) -> Pixels:
    return scaled(photo, side / max(photo.shape[:2])) if side else photo


def with_short_side(photo: Pixels, side: int | None) -> Pixels:
    return scaled(photo, side / min(photo.shape[:2])) if side else photo


def as_rows(faces: Faces) -> Array:
    return np.column_stack([faces.boxes[:, :2], faces.boxes[:, 2:] - faces.boxes[:, :2], faces.scores]).astype(float)


def predict(detector: Detector, photos: Mapping[str, Path], side: int | None, *, short: bool = False) -> Predictions:
    """Each photo's long side, or its short one, is first resized to `side`."""
    single, resized = detector.with_options(threads=1), with_short_side if short else with_long_side

    def one(path: Path) -> Array:
        photo = read_image(path)
        return as_rows(single.find(resized(photo, side), size=(len(photo), photo.shape[1])))

    results = progress(ordered_map(one, photos.values(), detector.threads), "photos", len(photos))
    return dict(zip(photos, results, strict=True))


def write_predictions(predictions: Predictions, labels: Mapping[str, Labels], folder: Path) -> None:
    for name, rows in predictions.items():
        with written_whole(folder / labels[name].event / f"{name}.txt") as draft:
            np.savetxt(draft, rows, "%.9g", header=f"{name}\n{len(rows)}", comments="")


def read_predictions(folder: Path, names: Collection[str]) -> Predictions:
    """One file a photo, anywhere under `folder`: its name, a count, then a line of `x y w h score` a face."""
    paths: dict[str, Path] = {}
    for path in sorted(folder.rglob("*.txt")):
        if path.stem in names and paths.setdefault(path.stem, path) != path:
            raise DataError(f"{path}: a second file for the same photo, after {paths[path.stem]}; keep one")
    if not paths:
        raise DataError(f"{folder}: no .txt file under it is named after a WIDER validation photo")
    return {name: _read_file(path) for name, path in paths.items()}


def _read_file(path: Path) -> Array:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if len(lines) < 2 or not lines[1][1].isdecimal():
        raise DataError(f"{path}: expected the photo's name on the first line and the number of faces on the second")
    if int(lines[1][1]) != len(lines) - 2:
        raise DataError(f"{path}: line {lines[1][0]} gives {lines[1][1]} faces, but {len(lines) - 2} follow")
    rows = np.zeros((len(lines) - 2, 5))
    for row, (number, line) in zip(rows, lines[2:], strict=True):
        try:
            x, y, width, height, score = map(float, line.split())
            row[:] = x, y, width, height, score
        except ValueError:
            row[:] = np.nan
        if not np.isfinite(row).all():
            raise DataError(f"{path}: line {number} is {line[:60]!r}; expected five numbers, x y width height score")
    return rows
