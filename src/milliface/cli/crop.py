"""milliface crop"""

import argparse
from pathlib import Path

from milliface.batch.items import Destination, collect
from milliface.batch.jobs import Crop
from milliface.cli.batch import add_batch_arguments, run_batch
from milliface.cli.messages import Skipped
from milliface.cli.options import add_detector_arguments, make_detector
from milliface.edit.cropping import MARGIN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder for the crops")
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument(
        "--margin", type=float, default=MARGIN, help=f"on each side, as a share of the face (default: {MARGIN})"
    )
    shape.add_argument("--align", action="store_true", help="fit the usual 112 px five-point template")
    add_detector_arguments(parser)


def run(options: argparse.Namespace) -> int:
    skipped = Skipped()
    items = collect(options.paths, skipped, options.output)
    job = Crop(
        detector=make_detector(options),
        every=options.every,
        destination=Destination(options.output, items, for_copies=False),
        show_progress=True,
        margin=options.margin,
        aligned=options.align,
    )
    return run_batch(job, items, options, skipped)
