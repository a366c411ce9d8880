"""milliface cluster"""

import argparse
from functools import partial

from milliface.cli.options import positive
from milliface.cli.shrinking import add_shrinking_arguments, shrink
from milliface.compress.clustering import cluster_weights
from milliface.errors import UsageError
from milliface.graph.packing import MOST_SHARED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clusters", type=positive, default=32, help="values that each layer keeps (default: 32)")
    add_shrinking_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if not 2 <= options.clusters <= MOST_SHARED:
        raise UsageError(f"--clusters must be from 2 to {MOST_SHARED}, not {options.clusters}")
    return shrink(options, partial(cluster_weights, clusters=options.clusters), f"{options.clusters} clusters a layer")
