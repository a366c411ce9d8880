"""milliface train"""

import argparse
from pathlib import Path

from milliface.cli.training import add_training_arguments, check_model_output, run_training
from milliface.models import FAMILIES
from milliface.models.checkpoints import import_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a folder or a label file: WIDER, label.txt, COCO, VOC or YOLO")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    parser.add_argument("--arch", choices=FAMILIES, help="the family to train from nothing (default: milli)")
    parser.add_argument("--from", dest="start", metavar="MODEL", help="fine-tune this; an int8 model stays int8")
    parser.add_argument(
        "--teacher", action="append", default=[], metavar="MODEL", help="learn from this too; photos need no labels"
    )
    add_training_arguments(parser, "100, or 10 with --from")


def run(options: argparse.Namespace) -> int:
    check_model_output(options.output, filter(None, [options.start, *options.teacher]), options.data)
    start = import_model(options.start) if options.start else None
    run_training(options, options.data, start, [import_model(name) for name in options.teacher], {}, arch=options.arch)
    return 0
