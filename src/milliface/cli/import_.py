"""milliface import"""

import argparse
from pathlib import Path

from milliface.cli.options import check_output
from milliface.graph.model_file import save_model
from milliface.models.checkpoints import checkpoint_files, import_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", help="RetinaFace's .pth file, the folder of MTCNN's three .pt files, or a milli state dict"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")


def run(options: argparse.Namespace) -> int:
    check_output(options.output, checkpoint_files(Path(options.checkpoint)))
    save_model(import_model(options.checkpoint), options.output)
    return 0
