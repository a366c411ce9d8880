"""milliface evaluate"""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

from milliface.cli.messages import complain, printable
from milliface.cli.options import add_detector_arguments, make_detector, positive
from milliface.errors import DataError, UsageError
from milliface.evaluate.predictions import predict, read_predictions, write_predictions
from milliface.evaluate.wider import SUBSETS, Labels, Predictions, precision_recall, read_labels
from milliface.media.sources import photos_in

THRESHOLD = 0.02
"""Low, so that the curves reach the detector's whole recall."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summary = "Average precision on WIDER FACE's validation set, by the official protocol."
    wider = parser.add_subparsers(required=True, metavar="BENCHMARK").add_parser(
        "wider", help=summary, description=summary
    )
    wider.add_argument("data", type=Path, help="a folder that holds WIDER_val/ and ground_truth/, at any depth")
    wider.add_argument("--size", type=positive, help="resize each photo's long side to this (default: full size)")
    wider.add_argument("--predictions", type=Path, metavar="DIR", help="score these files, and run no model")
    wider.add_argument("--save", type=Path, metavar="DIR", help="write the predictions in the official format")
    wider.add_argument("--plot", type=Path, metavar="FILE", help="draw precision against recall: .png, .svg or .pdf")
    wider.add_argument("--every", type=positive, default=1, metavar="N", help="use only every Nth photo")
    wider.add_argument("--format", choices=("table", "jsonl"), default="table")
    add_detector_arguments(wider, THRESHOLD)


def run(options: argparse.Namespace) -> int:
    for_a_model = (options.model, options.size, options.save, options.min_face, options.turned, options.set)
    if options.predictions and any(for_a_model):
        raise UsageError("--predictions runs no model, so it does not go with a model's options, --size or --save")
    if options.plot:
        from milliface.evaluate.plots import check_plot_path, plot_precision_recall

        check_plot_path(options.plot)
    labels = dict(list(read_labels(options.data).items())[:: options.every])
    if options.predictions:
        name, predictions = str(options.predictions), read_predictions(options.predictions, labels)
        if missing := len(labels) - len(predictions):
            complain(f"{name}: no file for {missing:,} of {len(labels):,} photos", "their faces count as missed")
    else:
        name, predictions = options.model or "milli", _run_model(options, labels)
        labels = {photo: labels[photo] for photo in predictions}
    curves = precision_recall(predictions, labels)
    scores = {subset: round(100 * curve.average_precision, 3) for subset, curve in curves.items()}
    if options.format == "jsonl":
        print(json.dumps({"source": name, "size": options.size, "photos": len(labels), **scores}))
    else:
        size = "-" if options.predictions else options.size or "full"
        print(*(f"{heading:>6}" for heading in (*SUBSETS, "photos", "size")), " source")
        print(*(f"{score:6.1f}" for score in scores.values()), f"{len(labels):6} {size:>6} ", printable(name))
    if options.plot:
        plot_precision_recall({printable(name): curves}, options.plot)
    return 0


def _run_model(options: argparse.Namespace, labels: Mapping[str, Labels]) -> Predictions:
    photos = {path.stem: path for path in photos_in(options.data) if path.stem in labels}
    if not photos:
        raise DataError(f"{options.data}: no WIDER validation photos under it; add WIDER_val/")
    if len(photos) < len(labels):
        complain(f"{options.data}: has only {len(photos):,} of {len(labels):,} photos", "the scores are for those")
    predictions = predict(make_detector(options), photos, options.size)
    if options.save:
        write_predictions(predictions, labels, options.save)
    return predictions
