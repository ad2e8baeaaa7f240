"""Forecast intervals for a continuous outcome: the textbook's, or ones learned from past errors.

Adaptive noise is a Student-t. Its squared scale is a weighted sum of eight moving averages of
past squared errors, whose memories run from 4 to 4,096 rows; the three shortest come in pairs, for
errors above and below. After each row the weights and the degrees of freedom take one step up the
gradient of the log score. An error enters the averages as the t's own score would weigh it, so a
wild one has bounded influence.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from betatrail.stream.kernels.compiler import inline
from betatrail.stream.kernels.distributions import student_log_peak, student_quantile
from betatrail.stream.kernels.fold import BOUNDS, FORECAST, LEVELS, LOG_SCORE, fill
from betatrail.stream.kernels.lanes import LANES, Address, fma, larger, load, spread, store, total
from betatrail.stream.observations import Floats

# The memo.
AVERAGES, WEIGHTS = 0, LANES
SEEN, TAIL, SURPRISES = range(2 * LANES, 2 * LANES + 3)
NOISE_MEMO = 3 * LANES

# The constants: a lane of gains and of sides, each level's tail and normal quantile, then a table
# with one line for each tail weight 1/dof on a grid.
GAINS, SIDES, TAILS, NORMALS, TABLE = 0, LANES, 2 * LANES, 2 * LANES + 3, 3 * LANES
DOF, LOG_PEAK, PEAK_SLOPE, TAIL_STEP, QUANTILES = range(5)
GRID, HEAVIEST_TAIL = 48, 0.4
NOISE_CONSTANTS = TABLE + GRID * LANES

WARM_UP = 16  # errors to see before the learned interval replaces the textbook's


@cache
def noise_constants(levels: tuple[float, ...]) -> Floats:
    tails = (1 - np.array(levels)) / 2
    dof = GRID / HEAVIEST_TAIL / np.arange(1, GRID + 1)
    peak_slope = (special.digamma((dof + 1) / 2) - special.digamma(dof / 2) - 1 / dof) / 2
    information = (special.polygamma(1, dof / 2) - special.polygamma(1, (dof + 1) / 2)) / 4
    information -= (dof + 5) / (2 * dof * (dof + 1) * (dof + 3))
    table: list[Any] = [dof, [student_log_peak(d) for d in dof], peak_slope, 1 / (information * dof**2)]
    table += [*(-special.stdtrit(dof, tail) for tail in tails), np.zeros(GRID)]
    gains = 1 / np.array([4, 4, 16, 16, 64, 64, 256, 4096])
    sides = [1, -1, 1, -1, 1, -1, 0, 0]
    return np.concatenate([gains, sides, tails, -special.ndtri(tails), [0, 0], *np.transpose(table)])


@inline
def _set_bounds(verdict: Address, level: int, reach: float) -> None:
    verdict[BOUNDS + 2 * level] = verdict[FORECAST] - reach
    verdict[BOUNDS + 2 * level + 1] = verdict[FORECAST] + reach


@inline
def textbook(constants: Address, verdict: Address, error: float, variance: float, dof: float) -> None:
    """Student's t, with the squared scale `variance`."""
    scale = math.sqrt(variance)
    for level in range(len(LEVELS)):
        quantile = student_quantile(dof, constants[TAILS + level], constants[NORMALS + level])
        _set_bounds(verdict, level, quantile * scale)
    if variance > 0:
        falloff = (dof + 1) / 2 * math.log1p(error * error / (variance * dof))
        verdict[LOG_SCORE] = student_log_peak(dof) - math.log(scale) - falloff


@inline
def adapt(constants: Address, memo: Address, verdict: Address, error: float, inflation: float) -> bool:
    """Give the learned interval and learn from `error`. False if it is too early to give one.

    `inflation` is the row's variance in units of the noise's: more than 1 where the coefficients
    are uncertain. A NaN error teaches nothing.
    """
    averages, weights = load(memo, AVERAGES), load(memo, WEIGHTS)
    variance = total(weights * averages)
    is_ready = memo[SEEN] >= WARM_UP and variance > 1e-200
    line = TABLE + LANES * min(max(int(memo[TAIL] * (GRID / HEAVIEST_TAIL) - 0.5), 0), GRID - 1)
    if is_ready:
        scale = math.sqrt(variance * inflation)
        for level in range(len(LEVELS)):
            _set_bounds(verdict, level, constants[line + QUANTILES + level] * scale)
    if math.isnan(error):
        return bool(is_ready)

    square, side = error * error / inflation, 0.0
    if is_ready:
        dof, surprise = constants[line + DOF], square / variance
        falloff = math.log(1 + surprise / dof)
        verdict[LOG_SCORE] = constants[line + LOG_PEAK] - math.log(scale) - (dof + 1) / 2 * falloff

        influence = (dof + 1) * surprise / (dof + surprise)
        rate = max(1 / math.sqrt(memo[SEEN] + 2 * WARM_UP), 1 / 256)
        shares = averages / fma(averages, 2 * rate, variance)  # bounded, so weights stay positive
        store(memo, WEIGHTS, larger(fma(weights * shares, rate * (influence - 1), weights), 1e-4))
        slope = constants[line + PEAK_SLOPE] + (influence / dof - falloff) / 2
        step = slope * constants[line + TAIL_STEP] / min(memo[SEEN] + 2 * WARM_UP, 1024.0)
        memo[TAIL] = min(max(memo[TAIL] - step, 0.0), HEAVIEST_TAIL)
        square, side = influence * variance, math.copysign(1.0, error)
        memo[SURPRISES] = 0.0 if 1e-4 < surprise < 1e2 else memo[SURPRISES] + 1
    elif memo[SEEN] == 0:
        store(memo, WEIGHTS, spread(1 / LANES))
        memo[TAIL] = 1 / 8

    memo[SEEN] += 1
    gains = larger(load(constants, GAINS), 1 / memo[SEEN])
    sided = fma(load(constants, SIDES), side * square, square)
    store(memo, AVERAGES, fma(gains, sided - averages, averages))
    if memo[SURPRISES] >= WARM_UP:  # the scale has jumped by orders of magnitude: start anew
        fill(memo, NOISE_MEMO, 0.0)
    return bool(is_ready)
