"""Arguments that several commands share."""

import argparse
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from milliface.backends import BACKENDS
from milliface.detector import Detector
from milliface.errors import UsageError

MODEL_HELP = "milli, milli-float or a model file"


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def add_model_arguments(group: argparse._ActionsContainer, threshold: float | None = None) -> None:
    group.add_argument("--model", help=f"{MODEL_HELP} (default: milli)")
    group.add_argument(
        "--threshold", type=float, default=threshold, help=f"the least score (default: {threshold or '0.5, MTCNN 0.7'})"
    )
    group.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a setting of the model's family",
    )


def add_detector_arguments(parser: argparse.ArgumentParser, threshold: float | None = None, turned: str = "no") -> None:
    group = parser.add_argument_group("detector")
    add_model_arguments(group, threshold)
    group.add_argument("--min-face", type=float, metavar="PIXELS", help="the smallest face wanted; larger is faster")
    group.add_argument(
        "--turned",
        action=argparse.BooleanOptionalAction,
        help=f"also look sideways and upside down (default: {turned})",
    )
    group.add_argument("--threads", type=positive, help="cores to use (default: all)")
    group.add_argument("--backend", choices=BACKENDS, default="auto", help="default: native for int8, else onnx")
    group.add_argument("--device", help="such as cuda, gpu or qnn+cpu, as the back end has them (default: cpu)")


def make_detector(options: argparse.Namespace) -> Detector:
    return detector_maker(options, options.model or "milli")()


def detector_maker(options: argparse.Namespace, model: str) -> "partial[Detector]":
    names = ("threshold", "min_face", "threads", "backend", "device", "turned")
    return partial(Detector, model, settings=dict(options.set), **{name: getattr(options, name) for name in names})


def check_output(output: Path, inputs: Iterable[Path]) -> None:
    if output.is_dir():
        raise UsageError(f"{output}: is a folder; give the name of a file")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise UsageError(f"{output}: is also an input; give the output another name")
