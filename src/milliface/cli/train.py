"""milliface train"""

import argparse
from pathlib import Path

from milliface.cli.options import check_output
from milliface.cli.training import add_training_arguments, run_training
from milliface.errors import UsageError
from milliface.media.sources import PHOTO_SUFFIXES
from milliface.models import FAMILIES, model_path
from milliface.models.checkpoints import checkpoint_files, import_model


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
    names = filter(None, [options.start, *options.teacher])
    check_output(
        options.output, [options.data, *(file for name in names for file in checkpoint_files(model_path(name)))]
    )
    if options.output.suffix.lower() in {*PHOTO_SUFFIXES, ".txt", ".json", ".xml", ".toml"}:
        raise UsageError(f"{options.output}: is not a model's name; try {options.output.stem}.safetensors")
    start = import_model(options.start) if options.start else None
    run_training(options, options.data, start, [import_model(name) for name in options.teacher], {}, arch=options.arch)
    return 0
