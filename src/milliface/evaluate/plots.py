"""Plots of evaluations."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from milliface.errors import UsageError, needs_extra
from milliface.evaluate.wider import SUBSETS, Curve
from milliface.files import written_whole

with needs_extra("evaluate", "plotting"):
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf")


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path}: a plot's name must end in one of {', '.join(SUFFIXES)}")


def plot_precision_recall(results: Mapping[str, Mapping[str, Curve]], path: Path) -> None:
    with written_whole(path) as draft:
        precision_recall_figure(results).savefig(draft, dpi=100)


def add_legend(figure: Figure, names: Iterable[str]) -> None:
    """For the first panel's lines. It lies below the panels, which a long name would cover or squeeze."""
    legend = figure.legend(figure.axes[0].lines, list(names), loc="outside lower center", ncols=2, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def precision_recall_figure(results: Mapping[str, Mapping[str, Curve]]) -> Figure:
    """One panel a subset, and in each a curve for every named result."""
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    for subset, axes in zip(SUBSETS, figure.subplots(1, len(SUBSETS)), strict=True):
        for curve in (curves[subset] for curves in results.values()):
            reached = curve.recall > 0
            axes.plot(curve.recall[reached], curve.precision[reached], label=f"{100 * curve.average_precision:.1f}")
        axes.set(title=subset, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.01))
        axes.grid(alpha=0.3)
        axes.legend(title="AP, %", loc="lower left")
    add_legend(figure, results)
    return figure
