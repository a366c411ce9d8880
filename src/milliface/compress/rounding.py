"""Rounding a layer's weights to integers that keep to the lane budget and change its output least.

Weights are rounded one at a time, and those not yet rounded move to make up for each error, as in GPTQ
(Frantar et al., 2022). This is tried at many scales, and each output channel keeps its best.
"""

import math

import numpy as np

from milliface.arrays import Array
from milliface.graph.arithmetic import LANE_BUDGET, lane_load
from milliface.parallel import on_few_cores

SWEEPS = 3

BLOCK = 32
"""The effect of all other weights on this many is worked out at once, as one product of matrices."""

VALUES_AT_ONCE = 1 << 21
"""A large layer's channels are shared among threads, in parts with about this many weights over all their scales."""


def fitting_steps(weights: Array, lanes: Array) -> Array:
    """For each channel, the step at which its fullest lane just fits."""
    load = np.max([lane_load(weights[:, lanes == lane]) for lane in np.unique(lanes)], axis=0)
    return np.asarray(np.maximum(load / LANE_BUDGET, np.abs(weights).max(1) / 127))


def round_weights(weights: Array, covariance: Array, lanes: Array, steps: Array) -> tuple[Array, Array]:
    """The integers, and for each channel the number of the step that it chose.

    Args:
        weights: (channels, inputs).
        covariance: Of the inputs: (channels or 1, inputs, inputs), positive definite.
        lanes: (inputs,), the number of the int16 lane in which each input's product is summed.
        steps: (channels, choices), what one integer might stand for.
    """
    order = np.argsort(-np.einsum("cii->i", covariance), kind="stable")
    factor = np.linalg.cholesky(np.linalg.inv(covariance[:, order][:, :, order]))

    def rounded(channels: Array) -> tuple[Array, Array]:
        wanted, budget = weights[channels, None] / steps[channels, :, None], _Budget(lanes, steps[channels].shape)
        own = channels if len(covariance) > 1 else slice(None)
        integers = _round_in_turn(wanted, order, factor[own], budget)
        best = (_descend(integers, wanted, covariance[own], budget) * steps[channels] ** 2).argmin(1)
        return integers[np.arange(len(channels)), best], best

    parts = min(math.ceil(weights.size * steps.shape[1] / VALUES_AT_ONCE), len(weights))
    integers, best = zip(*on_few_cores(rounded, np.array_split(np.arange(len(weights)), parts)), strict=True)
    return np.concatenate(integers), np.concatenate(best)


class _Budget:
    def __init__(self, lanes: Array, shape: tuple[int, ...]) -> None:
        self.lanes = lanes
        self.room = np.full((lanes.max() + 1, 2, *shape), float(LANE_BUDGET))

    def replace(self, column: int, old: Array, wanted: Array) -> Array:
        """Give back what `old` used, and take the nearest integers to `wanted` that fit."""
        up, down = self.room[self.lanes[column]]
        up += old.clip(min=0)
        down -= old.clip(max=0)
        new: Array = np.rint(wanted).clip(-down.clip(max=127), up.clip(max=127))
        up -= new.clip(min=0)
        down += new.clip(max=0)
        return new


def _blocks(size: int) -> list[slice]:
    return [slice(first, min(first + BLOCK, size)) for first in range(0, size, BLOCK)]


def _times(values: Array, matrices: Array) -> Array:
    """(channels, choices, inputs) by (channels or 1, inputs, n). With one matrix, it is a single product."""
    if len(matrices) > 1:
        return np.asarray(values @ matrices)
    return np.asarray(values.reshape(math.prod(values.shape[:2]), -1) @ matrices[0]).reshape(*values.shape[:2], -1)


def _round_in_turn(wanted: Array, order: Array, factor: Array, budget: _Budget) -> Array:
    integers, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for block in _blocks(len(order)):
        rows, own = factor[:, block], np.zeros(wanted[..., block].shape)
        before = wanted[..., order[block]] - _times(errors, rows.swapaxes(1, 2))
        for index, turn in enumerate(range(block.start, block.stop)):
            moved = before[..., index] - _times(own, rows[:, index, block, None])[..., 0]
            integers[..., order[turn]] = chosen = budget.replace(order[turn], np.zeros_like(moved), moved)
            own[..., index] = (moved - chosen) / factor[:, turn, turn, None]
        errors[..., block] = own
    return integers


def _descend(integers: Array, wanted: Array, covariance: Array, budget: _Budget) -> Array:
    """Improve each integer in place with the others held. Returns the variance of the error that is left."""
    difference = integers - wanted
    for block in _blocks(wanted.shape[-1]) * SWEEPS:
        columns, old = covariance[:, :, block], integers[..., block]
        slopes, moves = _times(difference, columns), np.zeros(old.shape)
        for index, column in enumerate(range(block.start, block.stop)):
            slope = slopes[..., index] + _times(moves, columns[:, block, index, None])[..., 0]
            target = old[..., index] - slope / covariance[:, column, column, None]
            moves[..., index] = budget.replace(column, old[..., index], target) - old[..., index]
        integers[..., block] += moves
        difference[..., block] += moves
    return np.asarray((_times(difference, covariance) * difference).sum(-1))
