"""A peer through the same counting as `milliface evaluate occlusion`."""

import argparse
from pathlib import Path

from benchmarks.peers import PEERS
from benchmarks.speed import PEER_THRESHOLD
from benchmarks.timing import print_table
from milliface.cli.evaluate_occlusion import read_samples
from milliface.cli.messages import Skipped
from milliface.cost.frames import SIZES
from milliface.evaluate.occlusion import confusion, with_static_input
from milliface.report.tables import occlusion_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder of the peers' ONNX files")
    parser.add_argument("data", type=Path, help="a labelled folder")
    parser.add_argument("--peer", choices=PEERS, default="YuNet-n")
    parser.add_argument("--threshold", type=float, default=PEER_THRESHOLD)
    options = parser.parse_args()
    detect = PEERS[options.peer].for_rgb(options.peers, options.threshold)
    inputs = {"dynamic": detect, "static": with_static_input(detect, *SIZES["vga"])}
    records = confusion(inputs, read_samples(options.data, ()), Skipped())
    table = occlusion_table([{"model": options.peer, **record} for record in records])
    print_table(table.columns.values(), table.rows)


if __name__ == "__main__":
    main()
