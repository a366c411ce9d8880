"""milliface detect"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from milliface.batch.items import Destination, collect
from milliface.batch.jobs import MEDIA_SUFFIXES, Detect, Outcome, Result
from milliface.cli.batch import add_batch_arguments, run_batch
from milliface.cli.formats import FORMATS
from milliface.cli.messages import Skipped
from milliface.cli.options import add_detector_arguments, check_output, make_detector
from milliface.errors import UsageError
from milliface.files import written_whole

FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".json": "coco"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_arguments(parser)
    parser.add_argument("--format", choices=FORMATS, help="default: table, or what the name of the output implies")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="write copies with the faces drawn on")
    add_detector_arguments(parser)


def run(options: argparse.Namespace) -> int:
    skipped, output = Skipped(), options.output
    items = collect(options.paths, skipped, options.draw)
    if output:
        check_output(output, [*(Path(item.source) for item in items), Path(options.model or "")])
        if output.suffix.lower() in MEDIA_SUFFIXES:
            raise UsageError(f"{output}: the output is text, not a picture; name it .csv, .jsonl, .json or .txt")
    write = FORMATS[options.format or FORMAT_OF_SUFFIX.get(output.suffix.lower() if output else "", "table")]

    def consume(outcomes: Iterator[Outcome]) -> None:
        results = (outcome for outcome in outcomes if isinstance(outcome, Result))
        if not output:
            return write(results, sys.stdout)
        with written_whole(output) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
            write(results, file)

    job = Detect(
        detector=make_detector(options),
        every=options.every,
        destination=Destination(options.draw, items) if options.draw else None,
        show_progress=bool(output) or not sys.stdout.isatty(),  # Or results and bars would share the screen.
    )
    return run_batch(job, items, options, skipped, consume)
