"""milliface bench"""

import argparse
from collections.abc import Mapping
from functools import partial

from milliface.cli.measuring import add_format_argument, add_models, add_workload_arguments, at_least_zero, makers, show
from milliface.cli.options import positive
from milliface.cost.bench import bench
from milliface.cost.frames import SIZES, frame_of
from milliface.cost.latency import Method, pinned
from milliface.detector import MOST_THREADS_A_FRAME, Detector
from milliface.media.images import read_image
from milliface.parallel import available_cpus
from milliface.progress import progress
from milliface.report.tables import Record, bench_tables, layer_tables


def _count(text: str) -> int:
    return 0 if text == "0" else positive(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models(parser, "milli")
    add_timing_arguments(parser)
    parser.add_argument("--layers", action="store_true", help="also time each layer")
    add_format_argument(parser)


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    group = add_workload_arguments(parser, "all four")
    about = f"the numbers of threads to try (default: 1 to all, and at most {MOST_THREADS_A_FRAME})"
    group.add_argument("--threads", type=positive, nargs="+", dest="sweep", metavar="N", help=about)
    parser.set_defaults(threads=None)
    for name, kind, unit, about in (
        ("runs", positive, "N", "the least number of timed detections"),
        ("warm_up", at_least_zero, "SECONDS", "of untimed detections first; timing lasts at least as long"),
        ("cool_down", at_least_zero, "SECONDS", "of rest before each measurement"),
        ("starts", _count, "N", "new processes, in which start-up and memory are measured"),
    ):
        option, default = f"--{name.replace('_', '-')}", getattr(Method, name)
        group.add_argument(option, type=kind, default=default, metavar=unit, help=f"{about} (default: {default})")


def run(options: argparse.Namespace) -> int:
    with pinned(options.cpus):
        records = measure(options, makers(options), layers=options.layers)
    show(options, records, [*bench_tables(records), *layer_tables(records)])
    return 0


def method_of(options: argparse.Namespace) -> Method:
    return Method(options.runs, options.warm_up, options.cool_down, options.starts)


def measure(options: argparse.Namespace, models: Mapping[str, "partial[Detector]"], *, layers: bool) -> list[Record]:
    photo, threads = (
        read_image(options.photo),
        options.sweep or range(1, min(available_cpus(), MOST_THREADS_A_FRAME) + 1),
    )
    cases = [(name, size) for name in models for size in dict.fromkeys(options.size or SIZES.values())]
    return [
        {"model": name, **record}
        for name, size in progress(cases, "sizes", len(cases))
        for record in bench(models[name], frame_of(photo, *size), threads, method_of(options), layers=layers)
    ]
