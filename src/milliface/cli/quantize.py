"""milliface quantize"""

import argparse
from collections.abc import Iterable
from pathlib import Path

from milliface.cli.messages import Skipped, printable
from milliface.cli.options import check_output, positive
from milliface.compress.calibration import calibration_crops
from milliface.compress.layer_errors import LayerError, layer_errors
from milliface.compress.quantize import PRECISIONS, check_quantizable, quantize
from milliface.errors import DataError, UsageError
from milliface.graph.model_file import save_model
from milliface.media.sources import photos_in
from milliface.models import model_path
from milliface.models.checkpoints import checkpoint_files, import_model

REPORT_CROPS = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="milli-float, a float model file or a training checkpoint")
    parser.add_argument("--calibration", type=Path, metavar="DIR", help="photos with faces; they need no labels")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    parser.add_argument("--precision", choices=PRECISIONS, default="int8", help="default: int8")
    parser.add_argument("--report", action="store_true", help="print each layer's error against the float model")
    parser.add_argument("--crops", type=positive, default=512, help="how many to calibrate on (default: 512)")
    parser.add_argument("--seed", type=positive, default=1, help="for the choice of photos and crops (default: 1)")


def run(options: argparse.Namespace) -> int:
    calibrated, skipped = options.precision != "float16", Skipped()
    if not options.calibration and (calibrated or options.report):
        raise UsageError(f"{options.precision if calibrated else '--report'} needs photos: give --calibration DIR")
    model = import_model(options.model)
    check_quantizable(model, options.model)
    photos = list(photos_in(options.calibration, skipped)) if options.calibration else []
    if options.calibration and not (photos and options.calibration.exists()):
        raise DataError(f"{options.calibration}: no photos there to calibrate on")
    check_output(options.output, [*checkpoint_files(model_path(options.model)), *photos])
    crops = calibration_crops(model, photos, options.crops, skipped, options.seed) if calibrated else {}
    quantized = quantize(model, crops, options.precision)
    save_model(quantized, options.output)
    if options.report:
        fresh = calibration_crops(model, photos, min(options.crops, REPORT_CROPS), skipped, options.seed + 1)
        _print_errors(layer_errors(model, quantized, fresh))
    return skipped.status


def _print_errors(errors: Iterable[LayerError]) -> None:
    print(f"{'graph':8} {'layer':20} {'mean error':>10} {'largest':>10} {'SQNR, dB':>9}")
    for each in errors:
        print(printable(f"{each.graph:8} {each.layer:20} {each.mean:10.5f} {each.largest:10.5f} {each.decibels:9.1f}"))
