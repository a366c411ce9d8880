"""milliface quantize"""

import argparse
from pathlib import Path

from milliface.cli.messages import Skipped
from milliface.cli.options import check_output, positive
from milliface.compress.calibration import calibration_crops
from milliface.compress.quantize import quantize
from milliface.errors import DataError, UsageError
from milliface.graph.model_file import save_model
from milliface.media.sources import photos_in
from milliface.models import model_path
from milliface.models.checkpoints import import_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="milli-float, a float model file or a training checkpoint")
    parser.add_argument(
        "--calibration",
        type=Path,
        required=True,
        metavar="DIR",
        help="photos with faces; they need no labels",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    parser.add_argument("--crops", type=positive, default=512, help="how many to calibrate on (default: 512)")
    parser.add_argument("--seed", type=positive, default=1, help="for the choice of photos and crops (default: 1)")


def run(options: argparse.Namespace) -> int:
    model, skipped = import_model(options.model), Skipped()
    if model.is_integer:
        raise UsageError(f"{options.model}: already int8; quantize the float model, such as milli-float")
    photos = list(photos_in(options.calibration, skipped))
    if not photos or not options.calibration.exists():
        raise DataError(f"{options.calibration}: no photos there to calibrate on")
    check_output(options.output, [model_path(options.model), *photos])
    crops = calibration_crops(model, photos, options.crops, skipped, options.seed)
    save_model(quantize(model, crops), options.output)
    return skipped.status
