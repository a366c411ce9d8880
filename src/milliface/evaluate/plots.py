"""Plots of evaluations."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from milliface.errors import UsageError, needs_extra
from milliface.evaluate.wider import SUBSETS, Curve
from milliface.files import written_whole

with needs_extra("evaluate", "plotting"):
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf")


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path}: a plot's name must end in one of {', '.join(SUFFIXES)}")


def plot_precision_recall(results: Mapping[str, Mapping[str, Curve]], path: Path) -> None:
    with written_whole(path) as draft:
        precision_recall_figure(results).savefig(draft, dpi=100)


def add_legend(axes: Axes, lines: Sequence[Artist], names: Sequence[str], place: Any = "best") -> None:
    """Names are shown as they are, even with dollar signs in them."""
    for text in axes.legend(lines, names, loc=place).get_texts():
        text.set_parse_math(False)


def precision_recall_figure(results: Mapping[str, Mapping[str, Curve]]) -> Figure:
    """One panel a subset, and in each a curve for every named result."""
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    for subset, axes in zip(SUBSETS, figure.subplots(1, len(SUBSETS)), strict=True):
        lines, names = [], []
        for name, curves in results.items():
            curve = curves[subset]
            lines += axes.plot(curve.recall[curve.recall > 0], curve.precision[curve.recall > 0])
            names.append(f"{100 * curve.average_precision:.1f}  {name}")
        axes.set(title=subset, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.01))
        axes.grid(alpha=0.3)
        add_legend(axes, lines, names, "lower left")
    return figure
