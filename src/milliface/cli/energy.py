"""milliface energy"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path

from milliface.cli.measuring import above_zero, add_format_argument, add_models, add_workload_arguments, makers, show
from milliface.cli.messages import complain
from milliface.cli.options import positive
from milliface.cost.frames import SIZES, frame_of
from milliface.cost.latency import pinned
from milliface.detector import Detector
from milliface.energy import live
from milliface.energy.columns import unit_of
from milliface.energy.figures import figures
from milliface.energy.logs import Hints, read_log
from milliface.energy.sensors import find_sensors
from milliface.energy.stretches import Span, Trace, find_stretches
from milliface.errors import DataError, UsageError
from milliface.media.images import read_image
from milliface.report.tables import Record, Table, energy_table


def _span(text: str) -> Span:
    try:
        start, end = map(float, text.split(":"))
        if start < end:
            return Span(start, end)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected START:END in seconds, such as 10:55.5, not {text!r}")


def _unit(text: str) -> str:
    if not unit_of(text):
        raise argparse.ArgumentTypeError(f"expected a unit such as mA, W or ms, not {text!r}")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models(parser, "milli")
    add_workload_arguments(parser, "vga")
    parser.add_argument("--external", action="store_true", help="rest, work and rest for an outside meter to log")
    add_energy_arguments(parser)
    add_format_argument(parser)


def add_energy_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("energy")
    group.add_argument("--seconds", type=above_zero, default=10, help="of work, and of each rest (default: 10)")
    group.add_argument("--sensor", default="", metavar="TEXT", help="only the sensors with this in their name")
    group.add_argument("--battery", type=above_zero, default=4000.0, metavar="MAH", help="at 3.7 V (default: 4000)")
    group = parser.add_argument_group("a meter's log")
    group.add_argument("--trace", type=Path, metavar="FILE", help="read current or power from this, and run nothing")
    group.add_argument("--inferences", type=positive, metavar="N", help="how many ran in it")
    group.add_argument("--volts", type=above_zero, metavar="V", help="the supply's, for a log of current")
    group.add_argument("--active", type=_span, metavar="START:END", help="the run, in seconds (default: found)")
    group.add_argument("--idle", type=_span, action="append", default=[], metavar="START:END", help="a rest")
    group.add_argument("--column", metavar="TEXT", help="part of the heading to use, if there are several")
    group.add_argument("--unit", type=_unit, help="of the readings, if the log does not say: A, mA, uA, W or mW")
    group.add_argument("--time-unit", type=_unit, metavar="UNIT", help="if the log does not say: s, ms or us")
    group.add_argument("--rate", type=above_zero, metavar="HZ", help="readings a second, in place of the log's times")
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, if the numbers leave it open"
    )


def run(options: argparse.Namespace) -> int:
    if options.trace and (options.external or options.model or options.size):
        raise UsageError("--trace runs no model, so it does not go with --model, --size or --external")
    records = from_log(options, complain)
    if not records:
        with pinned(options.cpus):
            if options.external:
                return _for_meter(options)
            records = from_sensors(options, makers(options), options.size or [SIZES["vga"]], complain)
    show(options, records, [energy_table(records)])
    return 0


def from_log(options: argparse.Namespace, note: Callable[[str], None]) -> list[Record]:
    """Empty if there is no log."""
    hints = Hints(**{field.name: getattr(options, field.name) for field in fields(Hints)})
    if not options.trace:
        if hints != Hints() or options.inferences or options.active or options.idle:
            raise UsageError("those options describe a meter's log; name it with --trace")
        return []
    if not options.inferences:
        raise UsageError("--trace needs --inferences: how many ran in the log's active stretch")
    trace = Trace(*read_log(options.trace, hints, note))
    try:
        active, idle = find_stretches(trace, options.active, options.idle, note)
    except DataError as error:
        raise DataError(f"{options.trace}: {error}") from error
    result = figures(trace.mean(idle), trace.mean([active]), active.seconds, options.inferences, options.battery)
    return [{"source": options.trace.name, **result, "active": str(active), "idle": list(map(str, idle))}]


def from_sensors(
    options: argparse.Namespace,
    models: Mapping[str, "partial[Detector]"],
    sizes: list[tuple[int, int]],
    note: Callable[[str], None],
) -> list[Record]:
    present = find_sensors(gpus=options.device not in (None, "cpu"))
    sensors = [sensor for sensor in present if options.sensor.casefold() in sensor.name.casefold()]
    if present and not sensors:
        raise UsageError(
            f"no sensor has {options.sensor!r} in its name; there are {', '.join(s.name for s in present)}"
        )
    photo, records = read_image(options.photo), list[Record]()
    for name, make in models.items():
        for width, height in sizes:
            detector = make()
            work = partial(detector, frame_of(photo, width, height))
            found, failures = live.measure(work, sensors, options.seconds, options.battery)
            records += [
                {"model": name, "size": f"{width}x{height}", "threads": detector.threads, **each} for each in found
            ]
            for failure in failures:
                note(failure)
    return records


def _for_meter(options: argparse.Namespace) -> int:
    models, sizes = list(makers(options).values()), options.size or [SIZES["vga"]]
    if len(models) * len(sizes) > 1:
        raise UsageError("--external makes one run for one log; give one --model and one --size")
    work = partial(models[0](), frame_of(read_image(options.photo), *sizes[0]))
    work()
    complain("resting, working and resting: the meter should be logging now")
    record = live.run_for_meter(work, options.seconds)
    show(options, [record], [Table("The run", {key: key for key in record}, [record])])
    complain(f"next: milliface energy --trace LOG --volts V --inferences {record['inferences']}")
    return 0
