"""milliface evaluate"""

import argparse

from milliface.cli import evaluate_occlusion, evaluate_range, evaluate_wider

BENCHMARKS = {
    "wider": (evaluate_wider, "Average precision on WIDER FACE's validation set, by the official protocol."),
    "occlusion": (evaluate_occlusion, "Faces found and missed in any labelled folder, by category."),
    "range": (evaluate_range, "The smallest and the largest face found, and the count in a crowd."),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    benchmarks = parser.add_subparsers(required=True, metavar="BENCHMARK", dest="benchmark")
    for name, (module, summary) in BENCHMARKS.items():
        module.add_arguments(benchmarks.add_parser(name, help=summary, description=summary))


def run(options: argparse.Namespace) -> int:
    status: int = BENCHMARKS[options.benchmark][0].run(options)
    return status
