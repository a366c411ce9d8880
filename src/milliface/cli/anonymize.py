"""milliface anonymize"""

import argparse
from pathlib import Path

from milliface.batch.items import Destination, collect
from milliface.batch.jobs import MEDIA_SUFFIXES, Anonymize
from milliface.cli.batch import add_batch_arguments, run_batch
from milliface.cli.messages import Skipped
from milliface.cli.options import add_detector_arguments, make_detector
from milliface.edit.hiding import METHODS, THRESHOLD
from milliface.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="a folder or, for one input, a file"
    )
    parser.add_argument("--method", choices=METHODS, default=METHODS[0], help=f"default: {METHODS[0]}")
    add_detector_arguments(parser, THRESHOLD, turned="in photos, not in video")


def run(options: argparse.Namespace) -> int:
    skipped, output = Skipped(), options.output
    items = collect(options.paths, skipped, output)
    is_file = output.suffix.lower() in MEDIA_SUFFIXES and not output.is_dir()
    if is_file and len(items) > 1:
        raise UsageError(f"{output}: names one file, but there are {len(items):,} inputs; give a folder")
    job = Anonymize(
        detector=make_detector(options).with_options(turned=options.turned is not False),
        every=options.every,
        destination=Destination(output, items, is_file=is_file),
        show_progress=True,
        method=options.method,
        turned_in_video=bool(options.turned),
    )
    return run_batch(job, items, options, skipped)
