"""The command line. Each command is a module with `add_arguments` and `run`, imported only when it is used."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from milliface import __version__
from milliface.cli.messages import complain
from milliface.errors import MillifaceError, UsageError

COMMANDS = {
    "detect": ("detect", "find the faces in photos, video or a camera"),
    "anonymize": ("anonymize", "write copies with every head hidden"),
    "crop": ("crop", "cut out each face"),
    "info": ("info", "describe a model, and how this machine runs it"),
    "bench": ("bench", "measure time, memory and operations, by size and by threads"),
    "energy": ("energy", "measure watts and millijoules, from a sensor or a meter's log"),
    "report": ("report", "measure all that models cost and find, as one HTML page"),
    "import": ("import_", "make a model file from a training checkpoint"),
    "train": ("train", "train a model, or fine-tune one, on your photos"),
    "label": ("label", "label photos with a model, to train on"),
    "prune": ("prune", "remove a model's least useful weights or channels"),
    "cluster": ("cluster", "make each layer's weights share a few values"),
    "quantize": ("quantize", "make an int8 model from a float one"),
    "export": ("export", "write a model as ONNX, LiteRT or a C library"),
    "fpga": ("fpga", "simulate, build or write out the whole detector as gateware"),
    "evaluate": ("evaluate", "measure accuracy: on WIDER FACE, on hidden faces, or by the face's size"),
}


def program() -> int:
    """`main`, with the settings that suit a whole process."""
    # Starting BLAS's threads takes longer than a detection does, and they go on spinning beside ours.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Searching the imported modules for garbage, as they load and at exit, would take a sixth of a short run.
    gc.disable()
    _parser(sys.argv[1:2])
    gc.freeze()
    gc.enable()
    return main(sys.argv[1:])


def main(arguments: Sequence[str]) -> int:
    """Returns 0, 1 if some input failed, or 2 for a wrong call."""
    try:
        options = _parser(arguments[:1]).parse_args(arguments)
        status: int = options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough. Give Python's last flush somewhere to go.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (MillifaceError, OSError, MemoryError) as error:
        complain(error)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    return status


def _parser(chosen: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("milliface", description="Face detection in milliseconds and milliwatts.")
    parser.add_argument("--version", action="version", version=f"milliface {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in chosen:
            module = import_module(f"milliface.cli.{module_name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
