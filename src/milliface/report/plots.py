"""The report's plots."""

import io
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from milliface.errors import needs_extra
from milliface.report.tables import Record

with needs_extra("evaluate", "the report"):
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from milliface.evaluate.plots import add_legend
from milliface.evaluate.wider import SUBSETS


def as_svg(figure: Figure) -> bytes:
    """Its text stays text, so the browser's fonts show names that Matplotlib's could not."""
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(), io.BytesIO() as file:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format="svg", metadata={"Date": None})
        return file.getvalue()


def threads_figure(records: Sequence[Record]) -> Figure:
    sizes = _grouped(records, "size")
    figure, panels = _panels(len(sizes))
    for axes, (size, own) in zip(panels, sizes.items(), strict=True):
        _lines(axes, own, "threads", "median_ms")
        axes.set(title=size, xlabel="threads", ylabel="median ms", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    add_legend(figure, _grouped(records, "model"))
    return figure


def accuracy_figure(records: Sequence[Record]) -> Figure:
    figure, panels = _panels(len(SUBSETS))
    for axes, subset in zip(panels, SUBSETS, strict=True):
        _lines(axes, records, "median_ms", subset)
        axes.set(title=subset, xlabel="ms a detection, on one thread", ylabel="average precision, %", xscale="log")
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    add_legend(figure, _grouped(records, "model"))
    return figure


def occlusion_figure(records: Sequence[Record]) -> Figure:
    """Each model's sensitivity in each category, with one panel for each kind of input."""
    inputs = _grouped(records, "input")
    categories = list(
        dict.fromkeys((record["by"], record["category"]) for record in records if record["by"] != "folder")
    )
    figure, panels = _panels(len(inputs), 1.5 + 0.3 * len(categories))
    for axes, (name, own) in zip(panels, inputs.items(), strict=True):
        for found in _grouped(own, "model").values():
            values = {(record["by"], record["category"]): record["sensitivity"] for record in found}
            axes.plot(
                np.array([values.get(key) for key in categories], float),
                range(len(categories)),
                "o",
                alpha=0.7,
                clip_on=False,
            )
        names = ["".join(filter(str.isprintable, category)) for _, category in categories]
        labels = [
            name if by in ("all", "class") else f"{by}: {name}" for (by, _), name in zip(categories, names, strict=True)
        ]
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
        axes.set(title=f"{name} input", xlabel="sensitivity, %", xlim=(0, 100), ylim=(len(labels) - 0.5, -0.5))
    add_legend(figure, _grouped(records, "model"))
    return figure


def _grouped(records: Sequence[Record], key: str) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record[key]].append(record)
    return groups


def _panels(count: int, height: float = 3.9) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(12, height), layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False).flat)
    for axes in panels:
        axes.grid(alpha=0.3)
    return figure, panels


def _lines(axes: Axes, records: Sequence[Record], x: str, y: str) -> None:
    for own in _grouped(records, "model").values():
        axes.plot([each[x] for each in own], [each[y] for each in own], "o-")
