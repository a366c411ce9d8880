"""milliface import"""

import argparse
from pathlib import Path

from milliface.cli.options import check_output
from milliface.graph.model_file import save_model
from milliface.models.checkpoints import import_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="the state dict of a milli network, as safetensors")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")


def run(options: argparse.Namespace) -> int:
    check_output(options.output, [Path(options.checkpoint)])
    save_model(import_model(options.checkpoint), options.output)
    return 0
