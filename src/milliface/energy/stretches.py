"""Telling a run from the rest around it, in a trace of power against time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from milliface.arrays import Array
from milliface.errors import DataError

BINS = 500
"""The trace is judged in this many equal parts, which hides the ripple of single inferences."""

CLEAR = 8
"""A run must stand this many of the idle level's median deviations above it."""

MINOR = 0.2
"""A raised stretch under this share of the longest is a disturbance, not a second run."""

PEAK = 1.5
"""A run's start is taken for initialisation while it is this many times as far above idle as the rest."""

BY_HAND = "give the run's times with --active START:END"


class Span(NamedTuple):
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def __str__(self) -> str:
        return f"{round(self.start, 3):.15g}:{round(self.end, 3):.15g}"


class Trace:
    """Each reading holds until the next, so uneven times and gaps are weighted as they should be."""

    def __init__(self, times: Array, watts: Array) -> None:
        self.times, self.watts = np.append(times, 2 * times[-1] - times[-2]), watts
        self.whole = Span(float(self.times[0]), float(self.times[-1]))
        self._joules = np.r_[0, np.cumsum(watts * np.diff(self.times))]
        self.edges = np.linspace(*self.whole, min(len(watts), BINS) + 1)
        self.step = float(self.edges[1] - self.edges[0])
        reach = min(len(watts) // 25, 2)
        binned = np.pad(np.diff(self.joules(self.edges)) / self.step, reach, "edge")
        self.levels = np.median(sliding_window_view(binned, 2 * reach + 1), axis=1)

    def joules(self, times: Array) -> Array:
        return np.asarray(np.interp(times, self.times, self._joules))

    def mean(self, spans: Sequence[Span]) -> float:
        return float(np.diff(self.joules(np.array(spans))).sum() / sum(span.seconds for span in spans))

    def levels_in(self, spans: Sequence[Span]) -> Array:
        middles = self.edges[:-1] + self.step / 2
        return np.concatenate([self.levels[(span.start <= middles) & (middles <= span.end)] for span in spans])

    def crossing(self, near: float, level: float, *, rising: bool) -> float:
        """The time, within two bins of `near`, that best parts the readings below `level` from those above."""
        first, last = np.searchsorted(self.times, [near - 2 * self.step, near + 2 * self.step])
        times = self.times[max(first - 1, 0) : last + 1]
        excess = self.joules(times) - level * (times - times[0])
        return float(times[excess.argmin() if rising else excess.argmax()])


def find_stretches(
    trace: Trace, active: Span | None, idle: Sequence[Span], note: Callable[[str], None]
) -> tuple[Span, list[Span]]:
    """The run and the idle stretches, for whichever was not given."""
    for span in (*idle, *([active] if active else [])):
        if span.start < trace.whole.start - trace.step or span.end > trace.whole.end + trace.step:
            raise DataError(f"{span} s is outside the log, which covers {trace.whole}")
        if active and span is not active and max(span.start, active.start) < min(span.end, active.end):
            raise DataError(f"the idle stretch {span} overlaps the run, {active}")
    raised = _raised(trace)
    if not active:
        active = _without_peak(trace, _only_run(raised), note)
        if active.start <= trace.whole.start or active.end >= trace.whole.end:
            note("the run reaches an end of the log; if it was cut off there, the millijoules are too low")
    idle = list(idle) or _between(trace, [*raised, active])
    if not idle:
        raise DataError("it has no idle stretch; log a few seconds of rest as well, or name one with --idle START:END")
    rise = trace.mean([active]) - trace.mean(idle)
    if rise <= 0:
        raise DataError(f"the power in {active} s is no higher than when idle; check --active and --idle")
    if len(levels := trace.levels_in(idle)) and abs(trace.mean(idle) - np.median(levels)) > 0.05 * rise:
        note("the idle level is uneven, which moves the result by over 5%; --idle START:END chooses a quiet stretch")
    return active, idle


def _raised(trace: Trace) -> list[Span]:
    """Empty unless there are two clear levels. The top tenth is first cut off, lest a tall peak be taken for one."""
    for ceiling in np.percentile(trace.levels, [90, 100]):
        levels = np.sort(trace.levels.clip(max=ceiling))
        below, sums = np.arange(1, len(levels)), np.cumsum(levels - levels.mean())[:-1]
        cut = int((sums**2 / (below * below[::-1])).argmax()) + 1  # Otsu's split.
        low, high = np.median(levels[:cut]), np.median(levels[cut:])
        if high - low > max(CLEAR * np.median(abs(levels[:cut] - low)), 0.01 * abs(low)):
            middle = float(low + high) / 2
            ends = trace.edges[np.flatnonzero(np.diff(np.r_[0, trace.levels > middle, 0]))].reshape(-1, 2)
            return [
                Span(trace.crossing(a, middle, rising=True), trace.crossing(b, middle, rising=False)) for a, b in ends
            ]
    return []


def _only_run(raised: list[Span]) -> Span:
    longest = max((span.seconds for span in raised), default=0)
    if longest <= 0:
        raise DataError(f"no stretch stands clearly above the rest; {BY_HAND}, and an idle one with --idle")
    runs = [span for span in raised if span.seconds >= MINOR * longest]
    if len(runs) > 1:
        listed = ", ".join(map(str, runs[:8])) + ", ..." * (len(runs) > 8)
        raise DataError(f"the power is raised in {len(runs)} stretches ({listed}); {BY_HAND}")
    return runs[0]


def _without_peak(trace: Trace, run: Span, note: Callable[[str], None]) -> Span:
    levels, rest = trace.levels_in([run]), trace.levels_in(_between(trace, [run]) or [trace.whole])
    if not len(levels) or not len(rest):
        return run
    plateau, idle = float(np.median(levels)), float(np.median(rest))
    bins = int(np.argmin(np.r_[True, levels[1:] > idle + PEAK * (plateau - idle)]))
    if not 1 < bins < MINOR * len(levels):
        return run
    start = trace.crossing(run.start + bins * trace.step, (levels[bins - 1] + plateau) / 2, rising=False)
    note(f"the peak at {Span(run.start, start)} s is taken for initialisation, and left out; to include it, {BY_HAND}")
    return Span(start, run.end)


def _between(trace: Trace, taken: Sequence[Span]) -> list[Span]:
    """What is left, less a bin on each side of what is taken, where the power is still changing."""
    spans, start = [], trace.whole.start
    for span in sorted(taken):
        spans.append(Span(start, span.start - trace.step))
        start = max(start, span.end + trace.step)
    return [span for span in [*spans, Span(start, trace.whole.end)] if span.seconds > trace.step / 2]
