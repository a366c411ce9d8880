"""What `prune` and `cluster` share: rewrite a float model, then fine-tune it to do as the original did."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from milliface.cli.messages import Skipped, complain
from milliface.cli.training import SETTINGS, add_training_arguments, check_model_output, run_training
from milliface.compress.calibration import calibration_crops
from milliface.compress.quantize import quantize
from milliface.compress.statistics import Statistics, channel_statistics
from milliface.datasets.reading import read_data
from milliface.errors import UsageError
from milliface.graph import Graph
from milliface.graph.model_file import save_model
from milliface.models.checkpoints import import_model

CROPS = 64
RECOVERY = {"imitation": 1, "rate": 1e-3}


def add_shrinking_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="milli-float or a float model file")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    parser.add_argument("--data", type=Path, help="photos to fine-tune on afterwards, with or without labels")
    add_training_arguments(parser, "10")


def shrink(options: argparse.Namespace, rewrite: Callable[[Graph, Mapping[str, Statistics]], Graph], how: str) -> int:
    original, skipped = import_model(options.model), Skipped()
    precisions = {graph.precision for graph in original.graphs.values()}
    if not precisions <= {"float32", "float16"}:
        raise UsageError(f"{options.model}: already quantized; start from the float model, such as milli-float")
    if not options.data and any(getattr(options, name) for name in (*SETTINGS, "recipe")):
        raise UsageError("fine-tuning needs photos: give --data")
    check_model_output(options.output, [options.model], options.data)
    crops = {}
    if options.data:
        found = read_data(options.data, options.classes, unlabelled=True)
        photos = [sample.path for sample in found.training + found.unlabelled]
        crops = dict(calibration_crops(original, photos, CROPS, skipped))
    graphs = {key: rewrite(g, channel_statistics(g, crops.get(key, ()))) for key, g in original.graphs.items()}
    model = replace(original, graphs=graphs).noted("compression", how)
    if precisions == {"float16"}:
        model = quantize(model, {}, "float16")
    if options.data:
        run_training(options, options.data, model, [original], RECOVERY)
    else:
        save_model(model, options.output)
        complain(f"{options.output}: not fine-tuned, so it may have lost much accuracy; --data wins most of it back")
    return skipped.status
