"""What the commands that measure have in common: several models, sizes and cores, and printing records."""

import argparse
import json
import math
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from milliface.cli.messages import printable
from milliface.cli.options import MODEL_HELP, add_detector_arguments, detector_maker
from milliface.cost.frames import PHOTO, SIZES
from milliface.detector import Detector
from milliface.report.tables import Record, Table


def at_least_zero(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number such as 2.5, not {text!r}")


def above_zero(text: str) -> float:
    if not at_least_zero(text):
        raise argparse.ArgumentTypeError("expected a number above 0")
    return float(text)


def frame_size(text: str) -> tuple[int, int]:
    if text.lower() in SIZES:
        return SIZES[text.lower()]
    found = re.fullmatch(r"(\d+)x(\d+)", text.lower())
    if not found or not all(32 <= int(side) <= 8192 for side in found.groups()):
        raise argparse.ArgumentTypeError(f"expected {', '.join(SIZES)} or WIDTHxHEIGHT, from 32 to 8192, not {text!r}")
    return int(found[1]), int(found[2])


def cores(text: str) -> set[int]:
    ranges = [re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part.strip()) for part in text.split(",")]
    chosen = [range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0) for found in ranges]
    if not all(chosen):
        raise argparse.ArgumentTypeError(f"expected cores such as 4-7 or 0,2, not {text!r}")
    return {core for part in chosen for core in part}


def add_models(parser: argparse.ArgumentParser, *defaults: str) -> None:
    """The detector's arguments, with a `--model` that can be given several times."""
    add_detector_arguments(parser)
    parser.conflict_handler = "resolve"
    about = f"{MODEL_HELP}; give it again for each model to compare (default: {' and '.join(defaults)})"
    parser.add_argument_group("models").add_argument("--model", action="append", help=about)
    parser.set_defaults(default_models=defaults)


def add_workload_arguments(parser: argparse.ArgumentParser, sizes: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("workload")
    about = f"{', '.join(SIZES)} or WIDTHxHEIGHT (default: {sizes})"
    group.add_argument("--size", "--sizes", type=frame_size, nargs="+", action="extend", help=about)
    group.add_argument("--photo", type=Path, default=PHOTO, help="scaled to each size (default: a bundled portrait)")
    group.add_argument("--cpus", type=cores, metavar="LIST", help="use only these cores, such as 4-7")
    return group


def add_format_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("table", "jsonl"), default="table")


def makers(options: argparse.Namespace) -> dict[str, "partial[Detector]"]:
    """By the name to show: a file's own, unless two are alike. Each is tried, so that a wrong one fails at once."""
    models = list(dict.fromkeys(options.model or options.default_models))
    names = [Path(model).name for model in models]
    names = names if len(set(names)) == len(models) else models
    found = {printable(name): detector_maker(options, model) for name, model in zip(names, models, strict=True)}
    for make in found.values():
        make()
    return found


def show(options: argparse.Namespace, records: Iterable[Record], tables: Sequence[Table]) -> None:
    if options.format == "jsonl":
        for record in records:
            print(json.dumps(_rounded(record)))
        return
    print("\n\n".join(map(_as_text, tables)))


def _rounded(value: object) -> object:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _as_text(table: Table) -> str:
    rows = [list(map(printable, row)) for row in (table.columns.values(), *table.rows)]
    layouts = [
        f"{'>' if is_number else '<'}{max(map(len, column))}"
        for is_number, column in zip(table.is_numeric, zip(*rows, strict=True), strict=True)
    ]
    return "\n".join([printable(table.title), *("  ".join(map(format, row, layouts)).rstrip() for row in rows)])
