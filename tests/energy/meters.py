"""Made-up logs of a meter."""

import numpy as np


def milliamps(seconds, rise, *, rate=50.0, rest=6.0, idle=310.0, noise=0.0, seed=0):
    """Times and readings: a rest, a run that is `rise` higher, and a rest."""
    times = np.arange(round((seconds + 2 * rest) * rate)) / rate
    running = (times >= rest) & (times < rest + seconds)
    return times, idle + rise * running + np.random.default_rng(seed).normal(0, noise, len(times))


def log(path, times, readings, header="Time (s),Current (mA)", row=lambda t, i: f"{t:.4f},{i:.2f}", end=""):
    path.write_text("\n".join([header, *map(row, times, readings), end]), "utf-8")
    return path
