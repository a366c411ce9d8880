"""milliface export"""

import argparse
import re
from contextlib import ExitStack
from pathlib import Path

from milliface.backends.portable import PRECISIONS
from milliface.cli.messages import printable
from milliface.cli.options import MODEL_HELP, check_output
from milliface.codegen.instruction_sets import INSTRUCTION_SETS
from milliface.errors import UsageError
from milliface.export.networks import Size, check_size, litert_files, onnx_files
from milliface.files import written_whole
from milliface.graph.model_file import Model
from milliface.models import FAMILIES, model_path, open_model

VGA = (480, 640)
SIDE_LIMITS = (20, 8192)

SUFFIXES = {"onnx": (".onnx",), "litert": (".tflite",), "c": (".o", ".h")}
ONLY_FOR = {"decode": "onnx", "threshold": "onnx", "target": "c", "isa": "c", "name": "c"}


def _size(text: str) -> Size:
    low, high = SIDE_LIMITS
    if not (match := re.fullmatch(r"([0-9]{1,5})x([0-9]{1,5})", text)) or not all(
        low <= int(side) <= high for side in match.groups()
    ):
        raise argparse.ArgumentTypeError(f"expected a size such as 640x480, from {low} to {high} a side, not {text!r}")
    return int(match[2]), int(match[1])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("--format", choices=SUFFIXES, help="default: as the output's extension says")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="PATH", help="a file, or with no extension a folder"
    )
    parser.add_argument("--precision", choices=PRECISIONS, help="default: the model's own")
    parser.add_argument("--size", type=_size, metavar="WxH", help="of the input (default: any for ONNX, else 640x480)")
    group = parser.add_argument_group("ONNX")
    group.add_argument("--decode", action="store_true", default=None, help="put decoding and NMS inside")
    group.add_argument("--threshold", type=float, help="the least score, with --decode (default: the model's own)")
    group = parser.add_argument_group("C")
    group.add_argument("--target", help="x86-64, aarch64 or an LLVM triple (default: this machine)")
    group.add_argument("--isa", choices=INSTRUCTION_SETS, help="the instruction set (default: avx2 or neon)")
    group.add_argument("--name", help="what the symbols begin with (default: milliface)")


def run(options: argparse.Namespace) -> int:
    kind = _format(options)
    for option, only in ONLY_FOR.items():
        if getattr(options, option) is not None and kind != only:
            raise UsageError(f"--{option} goes only with --format {only}")
    model = open_model(options.model)
    check_size(model, options.size or VGA)
    files = {_path(options, kind, ending): content for ending, content in _contents(model, kind, options).items()}
    for path in files:
        check_output(path, [model_path(options.model)])
    with ExitStack() as drafts:  # None takes its place until all are written.
        for path, content in files.items():
            drafts.enter_context(written_whole(path)).write_bytes(content)
    for path in files:
        print(printable(str(path)))
    return 0


def _format(options: argparse.Namespace) -> str:
    suffix = "" if options.output.is_dir() else options.output.suffix
    implied = next((kind for kind, suffixes in SUFFIXES.items() if suffix in suffixes), None)
    if not (kind := options.format or implied):
        raise UsageError(f"{options.output}: its name implies no format; add --format {', '.join(SUFFIXES)}")
    if implied not in (None, kind) or (kind == "c" and suffix and not implied):
        raise UsageError(f"{options.output}: for {kind}, name a folder or a {' or '.join(SUFFIXES[kind])} file")
    return str(kind)


def _contents(model: Model, kind: str, options: argparse.Namespace) -> dict[str, bytes]:
    """By how each file's name ends."""
    own = {graph.precision for graph in model.graphs.values()}
    if "fixed16" in own:
        raise UsageError("16-bit fixed point cannot be exported; export the float model, or an int8 one")
    precision = options.precision or (own.pop() if len(own) == 1 else "float32")
    if kind == "c":
        from milliface.export.c import c_library

        if options.precision not in (None, "int8"):
            raise UsageError(f"the C export is int8, not {precision}")
        name = "milliface" if options.name is None else options.name
        library = c_library(model, options.size or VGA, options.target, options.isa, name)
        return {".o": library.object_file, ".h": library.header.encode()}
    if options.decode:
        from milliface.export.onnx_detector import onnx_detector

        threshold = FAMILIES[model.family].threshold if options.threshold is None else options.threshold
        if not 0 <= threshold <= 1:
            raise UsageError(f"the threshold must be from 0 to 1, not {threshold}")
        size = options.size or (VGA if len(model.graphs) > 1 else None)
        return {"": onnx_detector(model, precision, size, threshold)}
    if options.threshold is not None:
        raise UsageError("--threshold goes only with --decode")
    if kind == "onnx":
        files = onnx_files(model, precision, options.size)
    else:
        files = litert_files(model, precision, options.size or VGA)
    return {f"-{name}" * (len(files) > 1): content for name, content in files.items()}


def _path(options: argparse.Namespace, kind: str, ending: str) -> Path:
    output: Path = options.output
    if output.is_dir() or not output.suffix:
        stem = options.name or "milliface" if kind == "c" else Path(options.model).stem
        output /= stem + SUFFIXES[kind][0]
    return output.with_suffix(ending) if kind == "c" else output.with_stem(output.stem + ending)
