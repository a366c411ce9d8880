"""milliface evaluate occlusion"""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from milliface.cli.measuring import above_zero, add_format_argument, add_models, frame_size, makers, show
from milliface.cli.messages import Skipped, complain
from milliface.cost.frames import SIZES
from milliface.datasets.reading import read_data
from milliface.datasets.records import Sample
from milliface.detector import Detector
from milliface.errors import DataError
from milliface.evaluate.occlusion import both_inputs, confusion
from milliface.evaluate.wider import LEAST_IOU
from milliface.report.tables import Record, occlusion_table


def _share(text: str) -> float:
    if above_zero(text) > 1:
        raise argparse.ArgumentTypeError(f"expected a number up to 1, not {text}")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a labelled folder, or one label file")
    add_models(parser, "milli")
    add_matching_arguments(parser)
    add_format_argument(parser)


def add_matching_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("occlusion")
    group.add_argument("--classes", nargs="+", default=[], metavar="NAME", help="the labels' classes that are faces")
    group.add_argument("--static", type=frame_size, default=SIZES["vga"], metavar="SIZE", help="default: 640x480")
    group.add_argument("--iou", type=_share, default=LEAST_IOU, help=f"the least for a match (default: {LEAST_IOU})")


def run(options: argparse.Namespace) -> int:
    skipped, models = Skipped(), makers(options)
    records = measure(options, models, read_samples(options.data, options.classes), skipped)
    show(options, records, [occlusion_table(records)])
    return skipped.status


def read_samples(data: Path, classes: Sequence[str]) -> list[Sample]:
    found = read_data(data, classes, whole=True)
    for line in found.report():
        complain(line)
    return found.training


def measure(
    options: argparse.Namespace, models: Mapping[str, "partial[Detector]"], samples: Sequence[Sample], skipped: Skipped
) -> list[Record]:
    records: list[Record] = []
    for name, make in models.items():
        detector = make()
        counted = confusion(both_inputs(detector, *options.static), samples, skipped, options.iou, detector.threads)
        records += [{"model": name, **record} for record in counted]
    if not records:
        raise DataError("none of the labelled photos could be read")
    return records
