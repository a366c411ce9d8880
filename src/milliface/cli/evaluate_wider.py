"""milliface evaluate wider"""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

from milliface.cli.measuring import add_format_argument
from milliface.cli.messages import complain, printable
from milliface.cli.options import add_detector_arguments, make_detector, positive
from milliface.errors import DataError, UsageError
from milliface.evaluate.predictions import predict, read_predictions, write_predictions
from milliface.evaluate.wider import SUBSETS, THRESHOLD, Labels, Predictions, precision_recall, read_labels
from milliface.media.sources import photos_in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a folder that holds WIDER_val/ and ground_truth/, at any depth")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--size", type=positive, help="resize each photo's long side to this (default: full size)")
    sizes.add_argument("--short-side", type=positive, metavar="SIZE", help="or its short side")
    parser.add_argument("--predictions", type=Path, metavar="DIR", help="score these files, and run no model")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write the predictions in the official format")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw precision against recall: .png, .svg or .pdf")
    parser.add_argument("--every", type=positive, default=1, metavar="N", help="use only every Nth photo")
    add_format_argument(parser)
    add_detector_arguments(parser, THRESHOLD)


def run(options: argparse.Namespace) -> int:
    side = options.size or options.short_side
    for_a_model = (options.model, side, options.save, options.min_face, options.turned, options.set)
    if options.predictions and any(for_a_model):
        raise UsageError("--predictions runs no model, so it does not go with a model's options, --size or --save")
    if options.plot:
        from milliface.evaluate.plots import check_plot_path, plot_precision_recall

        check_plot_path(options.plot)
    labels = read_labels(options.data, options.every)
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
        sizes = {"size": options.size} | ({"short_side": side} if options.short_side else {})
        print(json.dumps({"source": name, **sizes, "photos": len(labels), **scores}))
    else:
        size = "-" if options.predictions else side or "full"
        print(*(f"{heading:>6}" for heading in (*SUBSETS, "photos", "size")), " source")
        print(*(f"{score:6.1f}" for score in scores.values()), f"{len(labels):6} {size:>6} ", printable(name))
    if options.plot:
        plot_precision_recall({printable(name): curves}, options.plot)
    return 0


def photos_for(data: Path, labels: Mapping[str, Labels]) -> dict[str, Path]:
    photos = {path.stem: path for path in photos_in(data) if path.stem in labels}
    if not photos:
        raise DataError(f"{data}: no WIDER validation photos under it; add WIDER_val/")
    if len(photos) < len(labels):
        complain(f"{data}: has only {len(photos):,} of {len(labels):,} photos", "the scores are for those")
    return photos


def _run_model(options: argparse.Namespace, labels: Mapping[str, Labels]) -> Predictions:
    photos, side = photos_for(options.data, labels), options.size or options.short_side
    predictions = predict(make_detector(options), photos, side, short=bool(options.short_side))
    if options.save:
        write_predictions(predictions, labels, options.save)
    return predictions
