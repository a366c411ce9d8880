"""milliface evaluate range"""

import argparse
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from milliface.cli.measuring import add_format_argument, add_models, makers, show
from milliface.cli.messages import Skipped
from milliface.cost.frames import PHOTO
from milliface.detector import Detector
from milliface.errors import DataError, ImageError
from milliface.evaluate.face_sizes import CROWD_THRESHOLD, crowd_counts, face_range
from milliface.evaluate.predictions import as_rows
from milliface.media.images import read_image
from milliface.media.sources import photos_in
from milliface.progress import progress
from milliface.report.tables import Record, crowd_table, range_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "photos or folders; the clearest face in each is used (default: a bundled portrait)"
    parser.add_argument("paths", nargs="*", type=Path, default=[PHOTO], metavar="PATH", help=about)
    add_crowd_argument(parser)
    add_models(parser, "milli-float", "milli")
    add_format_argument(parser)


def add_crowd_argument(parser: argparse.ArgumentParser) -> None:
    about = f"also count the detections in this photo, at a threshold of {CROWD_THRESHOLD}"
    parser.add_argument("--crowd", type=Path, metavar="PHOTO", help=about)


def run(options: argparse.Namespace) -> int:
    skipped, models = Skipped(), makers(options)
    photos = [photo for path in options.paths for photo in photos_in(path, skipped)]
    if not photos:
        raise DataError(f"{options.paths[0]}: no photos under it")
    crowds = count(models, options.crowd) if options.crowd else []
    ranges = measure(models, photos, skipped)
    tables = [table(records) for table, records in ((range_table, ranges), (crowd_table, crowds)) if records]
    show(options, [*ranges, *crowds], tables)
    return skipped.status


def measure(models: Mapping[str, "partial[Detector]"], photos: Iterable[Path], skipped: Skipped) -> list[Record]:
    """Every model is judged on the same face: the best of the first model that finds any."""
    detectors, records = {name: make() for name, make in models.items()}, list[Record]()
    for path in progress(photos, "photos"):
        try:
            photo = read_image(path)
        except ImageError as error:
            skipped(error)
            continue
        box = next((row[:4] for detector in detectors.values() for row in as_rows(detector(photo))), None)
        if box is None:
            skipped(f"{path}: no face was found in it")
            continue
        records += [
            {"model": name, "source": str(path if path != PHOTO else path.name), **face_range(each, photo, box)}
            for name, each in detectors.items()
        ]
    return records


def count(models: Mapping[str, "partial[Detector]"], crowd: Path) -> list[Record]:
    counts = crowd_counts({name: make() for name, make in models.items()}, read_image(crowd))
    return [{"source": crowd.name, **record} for record in counts]
