"""milliface report"""

import argparse
import platform
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

from milliface import __version__
from milliface.cli import bench, energy, evaluate_occlusion, evaluate_range
from milliface.cli.evaluate_wider import photos_for
from milliface.cli.measuring import add_models, makers
from milliface.cli.messages import Skipped, complain
from milliface.cli.options import check_output, positive
from milliface.codegen.instruction_sets import host
from milliface.cost.frames import SIZES, frame_of
from milliface.cost.latency import latency, pinned
from milliface.errors import MeasurementError, MillifaceError, UsageError
from milliface.evaluate.predictions import predict
from milliface.evaluate.wider import THRESHOLD, precision_recall, read_labels
from milliface.media.images import read_image
from milliface.parallel import available_cpus
from milliface.report import tables
from milliface.report.page import Page

WIDER_FRAMES = (SIZES["qvga"], SIZES["vga"], (2150, 1600))
"""Tuokkola's Table 6. Photos are scaled to the short side of each, and timing is on the frame itself."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the page, such as report.html"
    )
    parser.add_argument("--title", default="What these face detectors cost")
    parser.add_argument("--wider", type=Path, metavar="DIR", help="holds WIDER_val/ and ground_truth/")
    parser.add_argument("--every", type=positive, default=1, metavar="N", help="use only every Nth photo of WIDER")
    parser.add_argument("--occlusion", type=Path, metavar="DIR", help="labelled photos, such as of masked faces")
    evaluate_range.add_crowd_argument(parser)
    add_models(parser, "milli-float", "milli")
    bench.add_timing_arguments(parser)
    evaluate_occlusion.add_matching_arguments(parser)
    energy.add_energy_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if options.output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{options.output}: the report's name must end in .html")
    check_output(options.output, [options.trace] if options.trace else [])
    with pinned(options.cpus):
        report = Report(options)
        for title, section in report.sections.items():
            report.page.text(title, "h2")
            try:
                section()
            except (MillifaceError, OSError, MemoryError) as error:
                report.skipped(error)
                report.page.text("Not measured: it failed. The command's messages give the cause.")
            report.page.save(options.output)  # What is done is kept, should the rest be interrupted.
    print(options.output)
    return report.skipped.status


class Report:
    """Reads every input at once, so that a wrong one fails before the long measurements. It shows no photo."""

    def __init__(self, options: argparse.Namespace) -> None:
        from milliface.report import plots

        self.options, self.plots, self.skipped = options, plots, Skipped()
        self.models, self.photo = makers(options), read_image(options.photo)
        self.notes: list[str] = []
        self.logged = energy.from_log(options, self.notes.append)
        self.crowd = evaluate_range.count(self.models, options.crowd) if options.crowd else []
        self.samples = options.occlusion and evaluate_occlusion.read_samples(options.occlusion, options.classes)
        self.labels = read_labels(options.wider, options.every) if options.wider else {}
        self.photos = photos_for(options.wider, self.labels) if options.wider else {}
        self.sections = {
            "Time and memory": self._time,
            "Energy": self._energy,
            "WIDER FACE": self._wider,
            "Occlusion": self._occlusion,
            "Range": self._range,
        }
        self.page = Page(options.title)
        cores = f"cores {', '.join(map(str, sorted(options.cpus)))}" if options.cpus else f"{available_cpus()} cores"
        machine = f"{platform.system()} on {platform.machine()} ({host().name}), with {cores}"
        self.page.text(f"Measured on {date.today()} by milliface {__version__}, under {machine}.")
        chosen = {name: getattr(options, name) for name in ("threshold", "min_face", "device", "turned")} | dict(
            options.set
        )
        if changed := [f"{name} {value}" for name, value in chosen.items() if value is not None]:
            self.page.text(f"Every model runs with {', '.join(changed)}.")

    def _time(self) -> None:
        records = bench.measure(self.options, self.models, layers=True)
        self.page.text(
            "Whole detections, from an array to faces. Balanced is the number of threads that saves the most time"
            " for each thread. Start-up and peak memory are those of a new process, with its code already cached."
        )
        self.page.plot(self.plots.as_svg(self.plots.threads_figure(records)), "Time against threads, at each size")
        for table in tables.bench_tables(records):
            self.page.table(table)
        for table in tables.layer_tables(records):
            self.page.table(table, folded=True)

    def _energy(self) -> None:
        try:
            records = self.logged or energy.from_sensors(self.options, self.models, [SIZES["vga"]], self.notes.append)
            self.page.table(tables.energy_table(records))
        except MeasurementError as error:
            self.notes.append(f"Not measured: {error}")
        for note in self.notes:
            complain(note)
            self.page.text(f"{note}.")

    def _wider(self) -> None:
        from milliface.evaluate.plots import precision_recall_figure

        if not self.photos:
            return self.page.text("Not measured: --wider names the folder of WIDER FACE's validation set.")
        labels, records, figures = {name: self.labels[name] for name in self.photos}, [], {}
        for width, height in WIDER_FRAMES:
            curves, frame = {}, frame_of(self.photo, width, height)
            for name, make in self.models.items():
                predictions = predict(make(threshold=THRESHOLD), self.photos, height, short=True)
                curves[name] = precision_recall(predictions, labels)
                records.append(
                    {"model": name, "short_side": height, "photos": len(labels), "frame": f"{width}x{height}"}
                    | {subset: 100 * curve.average_precision for subset, curve in curves[name].items()}
                    | latency(partial(make(threads=1), frame), bench.method_of(self.options))
                )
            figures[f"Precision against recall, with a short side of {height} px"] = precision_recall_figure(curves)
        self.page.text(f"By the official protocol, at a threshold of {THRESHOLD}. Each point below is one input size.")
        self.page.plot(self.plots.as_svg(self.plots.accuracy_figure(records)), "Accuracy against latency")
        self.page.table(tables.wider_table(records))
        for title, figure in figures.items():
            self.page.text(title, "h3")
            self.page.plot(self.plots.as_svg(figure), title)

    def _occlusion(self) -> None:
        if not self.samples:
            return self.page.text("Not measured: --occlusion names a folder of labelled photos.")
        records = evaluate_occlusion.measure(self.options, self.models, self.samples, self.skipped)
        self.page.text(
            f"{len(self.samples):,} photos, each at its own size (dynamic) and scaled to fit"
            f" {self.options.static[0]}x{self.options.static[1]} (static). A match needs an IoU of {self.options.iou}."
        )
        self.page.plot(self.plots.as_svg(self.plots.occlusion_figure(records)), "Sensitivity in each category")
        self.page.table(tables.occlusion_table([record for record in records if record["by"] == "all"]))
        self.page.table(replace(tables.occlusion_table(records), title="By category"), folded=True)

    def _range(self) -> None:
        records = evaluate_range.measure(self.models, [self.options.photo], self.skipped)
        self.page.text("One face is shrunk, and then enlarged, step by step until it is first missed.")
        self.page.table(tables.range_table([{**record, "source": self.options.photo.name} for record in records]))
        if self.crowd:
            self.page.table(tables.crowd_table(self.crowd))
