"""From a folder or a label file to checked samples, with a count of everything that was left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from milliface.datasets.discovery import FORMATS, photo_root, read_entries, split_of
from milliface.datasets.photos import PhotoIndex, as_displayed, is_usable, measure
from milliface.datasets.records import COLUMNS, LANDMARKS, MIRRORED, Entry, Sample
from milliface.errors import DataError, ImageError
from milliface.media.sources import photos_in
from milliface.progress import progress

FACE_WORD = re.compile(r"(?<![a-z])(?:face|mask)|Face|Mask|FACE|MASK")


@dataclass
class DataSet:
    training: list[Sample] = field(default_factory=list)
    validation: list[Sample] = field(default_factory=list)
    unlabelled: list[Sample] = field(default_factory=list)
    left_out: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each cause, what it applied to."""

    def report(self) -> Iterator[str]:
        for cause, things in self.left_out.items():
            yield f"{cause}: {len(things):,} ({things[0]}{', ...' if len(things) > 1 else ''})"


def read_data(data: Path, classes: Collection[str] = (), *, unlabelled: bool = False, whole: bool = False) -> DataSet:
    """Every label file under a folder, or one label file.

    Args:
        classes: Those that are faces. By default, the only class, or else those named like faces or masks.
        unlabelled: Keep the photos that no label file mentions, rather than count them as left out.
        whole: To evaluate on: ignore the data's splits, and give every labelled photo as `training`.
    """
    if not data.exists():
        raise DataError(f"{data}: no such file or folder")
    result, root = DataSet(), photo_root(data)
    photos = list(photos_in(root))
    index, left_out = PhotoIndex(photos), result.left_out
    others = left_out["files passed over, as they hold no labels"]
    entries = list(read_entries(data, root, index, lambda path: others.append(str(path))))
    if not entries and not (unlabelled and photos):
        seen = f"; {others[0]} is none of these" if others else ""
        way_out = ". To label these photos with a model, add --teacher milli" if photos and not whole else ""
        raise DataError(f"{data}: no labels there; expected {FORMATS}{seen}{way_out}")
    wanted, per_file = _face_classes(entries, classes, data), Counter(entry.source for entry in entries)
    for entry in entries:
        left_out["boxes left out, as their class is not a face"] += [k for k in entry.classes if k and k not in wanted]

    splits: dict[str, list[Sample]] = {"training": [], "validation": [], "test": []}
    labelled: set[Path] = set()
    # Where two files label one photo, the one with landmarks is used.
    marked = {entry.source for entry in entries if any(face[4] == face[4] for face in entry.faces)}
    for entry in progress(sorted(entries, key=lambda entry: entry.source not in marked), "photos"):
        path = index.find(entry)
        if path is None:
            left_out["photos missing"].append(entry.names[0])
        elif path in labelled:
            left_out["photos labelled twice; the first labels are used"].append(str(path))
        else:
            labelled.add(path)
            split = "training" if whole else split_of(entry.source, data, per_file[entry.source] > 1)
            splits[split] += _sample(path, entry, wanted, left_out)
    if splits["training"]:
        result.training, result.validation = splits["training"], splits["validation"]
        left_out["photos left out, as they are for testing"] += [str(sample.path) for sample in splits["test"]]
    else:
        result.training = splits["validation"] + splits["test"]
    _put_left_first(result.training + result.validation)

    rest = [path for path in photos if path not in labelled] if data.is_dir() else []
    if unlabelled:
        ours = [path for path in rest if split_of(path, data, False) == "training"]
        ours = ours if ours or result.training else rest
        left_out["photos left out, as they are for validation or testing"] += map(str, sorted(set(rest) - set(ours)))
        result.unlabelled = [sample for path in ours for sample in _sample(path, None, wanted, left_out)]
    else:
        left_out["photos left out, as they have no labels"] += map(str, rest)
    for cause in [cause for cause, things in left_out.items() if not things]:
        del left_out[cause]
    if not result.training and not result.unlabelled:
        raise DataError(f"{data}: none of its photos can be used; {'; '.join(result.report())}")
    return result


def _face_classes(entries: Sequence[Entry], chosen: Collection[str], data: Path) -> set[str]:
    present = {kind for entry in entries for kind in entry.classes if kind}
    listed = ", ".join(sorted(present)[:20])
    if unknown := set(chosen) - present if present else None:
        raise DataError(f"{data}: no box has the class {min(unknown)!r}; its classes are {listed}")
    wanted = set(chosen) or (present if len(present) < 2 else set(filter(FACE_WORD.search, present)))
    if present and not wanted:
        raise DataError(f"{data}: its classes are {listed}; name those that are faces with --classes")
    return wanted


def _sample(path: Path, entry: Entry | None, wanted: set[str], left_out: dict[str, list[str]]) -> Iterator[Sample]:
    try:
        size, orientation = measure(path)
    except ImageError as error:
        left_out["photos that cannot be read"].append(str(error))
        return
    if entry is None:
        yield Sample(path, size, None)
        return
    is_face = [kind is None or kind in wanted for kind in entry.classes]
    rows, classes = list(compress(entry.faces, is_face)), compress(entry.classes, is_face)
    try:
        faces = as_displayed(np.reshape(rows, (-1, COLUMNS)), entry.size, size, orientation)
    except ValueError:
        left_out["photos whose labels are for a picture of another shape"].append(str(path))
        return
    usable = is_usable(faces, size)
    left_out["degenerate boxes, with no area inside their photo"] += [str(path)] * int((~usable).sum())
    if usable.any() or not rows:  # With every box broken, the photo would pass for one that has no faces.
        yield Sample(path, size, faces[usable], tuple(compress(classes, usable)))


def _put_left_first(samples: Sequence[Sample]) -> None:
    """Some sets begin with the person's own left eye, which is on the right in the picture."""
    by_folder = defaultdict(list)
    for sample in samples:
        by_folder[sample.path.parent].append(sample.labels[:, LANDMARKS].reshape(-1, 5, 2))
    for views in by_folder.values():
        points = np.concatenate(views)
        across, down = points[:, 1] - points[:, 0], points[:, 3] + points[:, 4] - points[:, 0] - points[:, 1]
        turn = across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0]
        for view in views if (turn < 0).sum() > 3 * (turn > 0).sum() else ():
            view[:] = view[:, MIRRORED]
