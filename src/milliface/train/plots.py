"""The picture of a run: its losses, and its accuracy on the photos held out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from milliface.files import written_whole
from milliface.train.objective import LOSSES


def plot_history(history: Sequence[Mapping[str, float]], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = {"training loss": LOSSES, "validation, average precision (%)": ("ap",)}
    for (title, names), axes in zip(panels.items(), figure.subplots(1, 2, sharex=True), strict=True):
        for name in names:
            rows = [row for row in history if name in row]
            axes.plot([row["step"] for row in rows], [row[name] for row in rows], ".-", label=name)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    with written_whole(path) as draft:
        figure.savefig(draft, dpi=100)
