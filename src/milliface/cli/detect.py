"""milliface detect"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from milliface.cli.formats import FORMATS, Result
from milliface.cli.messages import Skipped
from milliface.cli.options import add_detector_arguments, check_output, make_detector
from milliface.detector import Detector
from milliface.errors import ImageError, UsageError
from milliface.files import written_whole
from milliface.media.folders import PHOTO_SUFFIXES, photos_in
from milliface.media.images import read_image
from milliface.parallel import ordered_map
from milliface.progress import progress

FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".json": "coco"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a photo, or a folder of them")
    parser.add_argument("--format", choices=FORMATS, help="default: table, or what the name of the output implies")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    add_detector_arguments(parser)


def run(options: argparse.Namespace) -> int:
    skipped, output = Skipped(), options.output
    photos: list[Path] = []
    for path in options.paths:
        if not (found := list(photos_in(path, skipped))):
            skipped(f"{path}: no photos in this folder")
        photos += found
    if output:
        check_output(output, [*photos, Path(options.model or "")])
        if output.suffix.lower() in PHOTO_SUFFIXES:
            raise UsageError(f"{output}: the output is text, not a picture; name it .csv, .jsonl, .json or .txt")
    write = FORMATS[options.format or FORMAT_OF_SUFFIX.get(output.suffix.lower() if output else "", "table")]
    results = _detect(make_detector(options), photos, skipped, show_progress=bool(output) or not sys.stdout.isatty())
    if output:
        with (
            written_whole(output) as draft,
            draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            write(results, file)
    else:
        write(results, sys.stdout)
    return skipped.status


def _detect(detector: Detector, photos: list[Path], skipped: Skipped, show_progress: bool) -> Iterator[Result]:
    alone = len(photos) == 1

    def one(path: Path) -> Result | ImageError:
        try:
            pixels = read_image(path)
        except ImageError as error:
            return error
        return Result(str(path), pixels.shape[1], len(pixels), detector.find(pixels, threads=None if alone else 1))

    outcomes = ordered_map(one, photos, 1 if alone else detector.threads)
    for outcome in progress(outcomes, "photos", len(photos)) if show_progress else outcomes:
        if isinstance(outcome, ImageError):
            skipped(outcome)
        else:
            yield outcome
