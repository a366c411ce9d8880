"""milliface fpga"""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from milliface.arrays import Pixels
from milliface.batch.jobs import Result
from milliface.cli.formats import as_record, write_table
from milliface.cli.messages import Skipped, complain, printable
from milliface.cli.options import add_model_arguments, check_output, positive
from milliface.errors import ImageError, UsageError, needs_extra
from milliface.files import written_whole
from milliface.fpga.framing import framed, in_picture
from milliface.media.images import read_image
from milliface.models import open_model

if TYPE_CHECKING:
    from milliface.fpga.compiler import Program
    from milliface.fpga.protocol import Report

Line = tuple[Result, dict[str, Any]]
"""A frame's faces, and what else the gateware says of it."""


def _size(text: str) -> tuple[int, int]:
    width, _, height = text.partition("x")
    if not (width.isdecimal() and height.isdecimal() and int(width) and int(height)):
        raise argparse.ArgumentTypeError(f"expected a width and a height such as 320x240, not {text!r}")
    return int(height), int(width)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(run: Callable[..., int], summary: str, model: bool = True) -> argparse.ArgumentParser:
        command = actions.add_parser(run.__name__[1:], help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(action=run)
        if model:
            group = command.add_argument_group("model")
            add_model_arguments(group)
            group.add_argument("--size", type=_size, metavar="WxH", help="of a frame (default: 320x240, MTCNN 160x120)")
        return command

    simulate = action(_simulate, "run the gateware on photos, and print their faces and cycles")
    simulate.add_argument("images", nargs="+", metavar="IMAGE", help="each is scaled to fit a frame")
    simulate.add_argument("--waveform", type=Path, metavar="FILE", help="write a VCD file of the frames")

    image = action(_compile, "print a model's cycles and memory by layer, and write its image for the flash")
    image.add_argument("-o", "--output", type=Path, metavar="FILE")

    build = action(_build, "make a board's bitstream, a model's image, and a report of resources and timing")
    build.add_argument("--board", required=True, choices=("evdk", "ulx3s", "ecpix5"))
    build.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    build.add_argument(
        "--sensor", type=Path, metavar="FILE", help="the I2C writes that set up the camera (default: evdk's own)"
    )
    build.add_argument("--mhz", type=float, help="the core's clock, at most (default: the board's own)")
    build.add_argument("--seed", type=positive, default=1, help="for placement (default: 1)")

    verilog = action(_verilog, "write the core alone, with its ports described", model=False)
    verilog.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    verilog.add_argument("--ecp5", action="store_true", help="instantiate the ECP5's multipliers and block RAMs")

    load = action(_load, "send a model to a board's serial port")
    read = action(_read, "print the faces that a board finds, in its camera's frames or in photos", model=False)
    for command in (load, read):
        command.add_argument("port", help="such as /dev/ttyUSB0")
    read.add_argument("images", nargs="*", metavar="IMAGE", help="send these in place of the camera's frames")
    read.add_argument("--size", type=_size, default=(240, 320), metavar="WxH", help="the model's (default: 320x240)")
    read.add_argument("--frames", type=positive, help="stop after this many of the camera's")
    for command in (simulate, read):
        command.add_argument("--format", choices=("table", "jsonl"), default="table", help="default: table")


def run(options: argparse.Namespace) -> int:
    with needs_extra("fpga", "the gateware"):
        return int(options.action(options))


def _program(options: argparse.Namespace) -> "Program":
    from milliface.fpga.compiler import compile_model

    model = open_model(options.model or "milli")
    return compile_model(model, options.size, threshold=options.threshold, settings=dict(options.set))


def _simulate(options: argparse.Namespace) -> int:
    from milliface.fpga.simulator import Simulator

    program, skipped = _program(options), Skipped()
    if options.waveform:
        check_output(options.waveform, map(Path, [*options.images, options.model or ""]))
    simulator = Simulator(program, options.waveform)

    def detect(frame: Pixels) -> tuple["Report", dict[str, Any]]:
        report, cycles = simulator(frame)
        return report, {"cycles": cycles}

    with simulator:
        _print(_of_photos(options.images, program.size, detect, skipped), options.format)
    return skipped.status


def _compile(options: argparse.Namespace) -> int:
    program = _program(options)
    print(f"{'layer':20} {'output':>12} {'cycles':>8} {'weights, B':>11} {'held, B':>9}")
    for name, (height, width, channels), cycles, weights, held in program.layers:
        print(printable(f"{name:20} {f'{width}x{height}x{channels}':>12} {cycles:8} {weights:11} {held:9}"))
    print(f"{'all':33} {sum(each.cycles for each in program.layers):8}\n")
    for name, (used, there) in program.memories.items():
        print(f"{name:20} {used:5} of {there} words")
    print(
        f"{'candidates':20} {program.capacity:5}\n{'read as it runs':20} {len(program.streamed):5} bytes of the flash"
    )
    if options.output:
        check_output(options.output, [Path(options.model or "")])
        _write(options.output, program.flash)
    return 0


def _build(options: argparse.Namespace) -> int:
    from milliface.fpga import build
    from milliface.fpga.boards import BOARDS
    from milliface.fpga.devices import read_writes

    board, program, folder = BOARDS[options.board], _program(options), options.output
    width, height = board.raster.seen
    if program.size not in ((height, width), (height // 2, width // 2)):
        raise UsageError(f"a board's camera makes frames of {width}x{height} or {width // 2}x{height // 2} only")
    if options.sensor:
        board = replace(board, sensor=read_writes(options.sensor))
    device = build.prepare(board, folder, options.mhz)
    _write(folder / "model.bin", program.flash)
    if not board.sensor:
        complain("no --sensor table was given, so something else must set up the camera")
    complain("synthesizing, which takes a few minutes")
    build.synthesize(folder)
    complain(f"placing and routing, which takes longer; see {folder / 'nextpnr.log'}")
    outcome = build.place_and_route(folder, device, options.seed)
    print(outcome, flush=True)
    build.pack(folder, outcome)
    return 0


def _verilog(options: argparse.Namespace) -> int:
    from milliface.fpga.verilog import core_verilog

    check_output(options.output, [])
    _write(options.output, core_verilog(options.ecp5).encode())
    return 0


def _load(options: argparse.Namespace) -> int:
    from milliface.fpga.link import Link

    program = _program(options)
    with Link(options.port) as link:
        link.load(program)
    return 0


def _read(options: argparse.Namespace) -> int:
    from milliface.fpga.link import Link

    skipped, (height, width) = Skipped(), options.size
    with Link(options.port) as link:

        def detect(frame: Pixels) -> tuple["Report", dict[str, Any]]:
            return link.detect(frame), {}

        live = (
            (
                Result(options.port, width, height, report.faces),
                _flags(report) | {"frame": n, "dropped": report.dropped},
            )
            for n, report in enumerate(islice(link, options.frames))
        )
        _print(_of_photos(options.images, options.size, detect, skipped) if options.images else live, options.format)
    return skipped.status


def _of_photos(
    paths: Iterable[str],
    size: tuple[int, int],
    detect: Callable[[Pixels], tuple["Report", dict[str, Any]]],
    skipped: Skipped,
) -> Iterator[Line]:
    for path in paths:
        try:
            picture = read_image(path)
        except (ImageError, OSError) as error:
            skipped(error)
            continue
        (height, width), (frame, seen) = picture.shape[:2], framed(picture, size)
        report, more = detect(frame)
        yield Result(path, width, height, in_picture(report.faces, seen, (height, width))), more | _flags(report)


def _flags(report: "Report") -> dict[str, Any]:
    return {"overflow": report.overflow, "short": report.short}


def _print(lines: Iterable[Line], format_: str) -> None:
    if format_ == "jsonl":
        for result, more in lines:
            print(json.dumps(as_record(result) | more), flush=True)
        return

    def results() -> Iterator[Result]:
        for result, more in lines:
            yield result
            shown = {name: value for name, value in more.items() if value is not False}
            if shown:
                print(", ".join(name if value is True else f"{name} {value}" for name, value in shown.items()))

    write_table(results(), sys.stdout)


def _write(path: Path, contents: bytes) -> None:
    with written_whole(path) as draft:
        draft.write_bytes(contents)
