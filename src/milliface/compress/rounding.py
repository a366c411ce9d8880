"""Rounding a layer's weights to integers that keep to the lane budget and change its output least.

Weights are rounded one at a time, and those not yet rounded move to make up for each error, as in GPTQ
(Frantar et al., 2022). This is tried at many scales, and each output channel keeps its best.
"""

import numpy as np

from milliface.arrays import Array
from milliface.graph.arithmetic import LANE_BUDGET, lane_load

SWEEPS = 3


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
    wanted, budget = weights[:, None] / steps[..., None], _Budget(lanes, steps.shape)
    integers = _round_in_turn(wanted, covariance, budget)
    best = (_descend(integers, wanted, covariance, budget) * steps**2).argmin(1)
    return integers[np.arange(len(weights)), best], best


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


def _round_in_turn(wanted: Array, covariance: Array, budget: _Budget) -> Array:
    order = np.argsort(-np.einsum("cii->i", covariance), kind="stable")
    factor = np.linalg.cholesky(np.linalg.inv(covariance[:, order][:, :, order]))
    integers, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for turn, column in enumerate(order):
        moved = wanted[..., column] - (errors[..., :turn] @ factor[:, turn, :turn, None])[..., 0]
        integers[..., column] = budget.replace(column, integers[..., column], moved)
        errors[..., turn] = (moved - integers[..., column]) / factor[:, turn, turn, None]
    return integers


def _descend(integers: Array, wanted: Array, covariance: Array, budget: _Budget) -> Array:
    """Improve each integer in place with the others held. Returns the variance of the error that is left."""
    difference = integers - wanted
    for column in list(range(wanted.shape[-1])) * SWEEPS:
        slope = (difference @ covariance[:, :, column, None])[..., 0] / covariance[:, column, column, None]
        integers[..., column] = budget.replace(column, integers[..., column], integers[..., column] - slope)
        difference[..., column] = integers[..., column] - wanted[..., column]
    return np.asarray(((difference @ covariance) * difference).sum(-1))
