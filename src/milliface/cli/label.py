"""milliface label"""

import argparse
from pathlib import Path

from milliface.cli.messages import Skipped, complain
from milliface.cli.options import MODEL_HELP, positive
from milliface.datasets.coco import write_labels
from milliface.datasets.photos import measure
from milliface.datasets.records import CONFIDENCE, Sample
from milliface.datasets.teaching import Teacher, taught
from milliface.detector import Detector
from milliface.errors import DataError, ImageError, UsageError
from milliface.media.sources import photos_in
from milliface.parallel import available_cpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", type=Path, help="a folder")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the COCO .json to write")
    parser.add_argument("--model", action="append", help=f"{MODEL_HELP}; several vote (default: milli)")
    parser.add_argument("--threshold", type=float, help="the score from which a face is sure (default: the model's)")
    parser.add_argument("--threads", type=positive, default=available_cpus(), help="cores to use (default: all)")


def run(options: argparse.Namespace) -> int:
    if options.output.suffix.lower() != ".json":
        raise UsageError(f"{options.output}: the labels are COCO JSON, so the name must end in .json")
    if options.output.exists():
        raise UsageError(f"{options.output}: exists, and may hold corrected labels; delete it or choose another name")
    if options.threshold == 0:
        raise UsageError("the threshold must be above 0")
    names, skipped, samples = options.model or ["milli"], Skipped(), []
    teachers = [Teacher.of(Detector(name, threshold=options.threshold)) for name in names]
    for path in photos_in(options.photos, skipped):
        try:
            samples.append(Sample(path, measure(path)[0], None))
        except ImageError as error:
            skipped(error)
    samples = list(taught(samples, teachers, options.threads, skipped))
    if not samples:
        raise DataError(f"{options.photos}: no photos there to label")
    write_labels(samples, options.output, f"Faces, model-labelled by {', '.join(Path(name).name for name in names)}")
    sure, found = sum(int(s.labels[:, CONFIDENCE].sum()) for s in samples), sum(len(s.labels) for s in samples)
    complain(f"{sure:,} faces in {len(samples):,} photos, and {found - sure:,} doubtful ones marked to be ignored")
    return skipped.status
