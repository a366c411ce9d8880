"""What `detect`, `crop` and `anonymize` share: their inputs, where they run, and Ctrl-C."""

import argparse
import hashlib
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from milliface import __version__
from milliface.batch.items import Item
from milliface.batch.jobs import Job, Outcome
from milliface.batch.local import run_locally
from milliface.cli.messages import Skipped, complain
from milliface.cli.options import positive
from milliface.models import model_path

INTERRUPTED = 130


def add_batch_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a photo, a video, a folder, a URL or camera:0")
    parser.add_argument(
        "--every", type=positive, default=1, metavar="N", help="in video, search every Nth frame and track between"
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="run on a Ray cluster; `local` starts one")


def run_batch(
    job: Job,
    items: Sequence[Item],
    options: argparse.Namespace,
    skipped: Skipped,
    consume: Callable[[Iterator[Outcome]], object] = lambda outcomes: sum(1 for _ in outcomes),
) -> int:
    """On Ctrl-C the outcomes just end, so that `consume` can finish what it is writing."""
    if options.ray:
        from milliface.batch.journal import Journal
        from milliface.batch.on_ray import run_on_ray

        output: Path | None = options.output or getattr(options, "draw", None)
        outcomes = run_on_ray(job, items, skipped, options.ray, Journal(output, _settings(options)) if output else None)
    else:
        outcomes = run_locally(job, items, skipped)
    waiting = interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        again, interrupted = interrupted, True
        if waiting or again:
            raise KeyboardInterrupt

    def until_interrupted() -> Iterator[Outcome]:
        nonlocal waiting
        with suppress(KeyboardInterrupt, StopIteration):
            while not interrupted:
                waiting = True
                outcome = next(outcomes)
                waiting = False
                yield outcome
        waiting = False

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with closing(outcomes):
            consume(until_interrupted())
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupted:
        complain("interrupted", "what was finished has been kept")
    return INTERRUPTED if interrupted else skipped.status


def _settings(options: argparse.Namespace) -> str:
    """Everything that outcomes depend on."""
    chosen = {
        name: value for name, value in vars(options).items() if name not in ("paths", "ray", "run", "threads", "format")
    }
    return repr((__version__, hashlib.sha256(model_path(options.model or "milli").read_bytes()).hexdigest(), chosen))
