"""milliface prune"""

import argparse
from functools import partial

from milliface.cli.measuring import above_zero
from milliface.cli.shrinking import add_shrinking_arguments, shrink
from milliface.compress.pruning import prune_channels, prune_weights


def _share(text: str) -> float:
    if above_zero(text) >= 1:
        raise argparse.ArgumentTypeError(f"expected a share between 0 and 1, such as 0.25, not {text!r}")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--weights", type=_share, metavar="SHARE", help="zero this share of the weights: smaller")
    what.add_argument("--channels", type=_share, metavar="SHARE", help="drop this share of channels: smaller, faster")
    add_shrinking_arguments(parser)


def run(options: argparse.Namespace) -> int:
    prune, unit = (prune_weights, "weights") if options.weights else (prune_channels, "channels")
    share = options.weights or options.channels
    return shrink(options, partial(prune, share=share), f"{share:.0%} of the {unit} pruned")
