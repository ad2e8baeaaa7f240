"""Densities and quantiles that keep their digits when the data are many."""

import math

import numpy as np

from betatrail.stream.kernels.arrays import log_ratio
from betatrail.stream.kernels.compiler import inline, routine, special_function
from betatrail.stream.kernels.lanes import LANES, Address, exceeds, load, spread, store, total

_stdtrit = special_function("stdtrit", 2)
_betainc = special_function("betainc", 3)
_LOG_FACTORIALS = np.array([math.log(math.factorial(count)) for count in range(30)])


@inline
def _stirling_remainder(x: float) -> float:
    square = 1.0 / (x * x)
    return (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / x


@routine
def log_rising(x: float, count: float) -> float:
    """log Γ(x + count) - log Γ(x), without subtracting two large numbers."""
    if x < 30:
        return math.lgamma(x + count) - math.lgamma(x)
    remainder = _stirling_remainder(x + count) - _stirling_remainder(x)
    return (x - 0.5) * math.log1p(count / x) + count * (math.log(x + count) - 1) + remainder


@inline
def student_log_peak(dof: float) -> float:
    """The log density of Student's t at zero."""
    return log_rising(dof / 2, 0.5) - 0.5 * math.log(dof * math.pi)


@routine
def student_quantile(dof: float, tail: float, z: float) -> float:
    """The value with probability `tail` above it, where `z` is the same for a normal."""
    s = z * z
    if 0 < dof < 150 * max(s, 2.0) and z > 0:
        return -_stdtrit(dof, tail, 0)
    # Fisher's expansion in 1/dof, whose next term is below rounding here.
    first = (s + 1) / 4
    second = ((5 * s + 16) * s + 3) / 96
    third = (((3 * s + 19) * s + 17) * s - 15) / 384
    fourth = ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160
    step = 1 / dof
    return z * (1 + step * (first + step * (second + step * (third + step * fourth))))


@routine
def count_log_mass(count: float, mean: float, excess: float) -> float:
    """A negative binomial whose variance is mean·(1 + excess)."""
    size = mean / excess
    if min(count, size) < 30:
        ways = (
            log_rising(size, count) - _LOG_FACTORIALS[int(count)]
            if count < 30
            else log_rising(count + 1, size - 1) - math.lgamma(size)
        )
        return ways - count * math.log1p(1 / excess) - size * math.log1p(excess)

    # Stirling's series, arranged so that the large terms cancel before they are rounded.
    trials, gap = size + count, (count - mean) / (1 + excess)
    failures = trials / (1 + excess)
    fit = count * log_ratio(failures * excess, count, -gap) + size * log_ratio(failures, size, gap)
    remainder = _stirling_remainder(trials) - _stirling_remainder(size) - _stirling_remainder(count)
    return fit + remainder - 0.5 * math.log(2 * math.pi * count * trials / size)


@inline
def count_quantiles(
    mean: float, excess: float, probabilities: Address, normals: Address, out: Address
) -> None:
    """For a lane of probabilities, the least counts that reach them. `normals` are their z."""
    deviation = math.sqrt(mean * (1 + excess))
    if deviation < 200 and excess < 1000:  # few masses to add up
        size, ratio = mean / excess, excess / (1 + excess)
        # The lower tail is thinner than a normal's, so what lies before this count is below rounding.
        count = float(math.floor(max(mean - 8.5 * deviation, 0.0)))
        mass = below = math.exp(count_log_mass(count, mean, excess) if count else -size * math.log1p(excess))
        counts, wanted = spread(count), load(probabilities, 0)
        while mass > 0:
            unreached = exceeds(wanted, below)
            if total(unreached) == 0:
                break
            counts = counts + unreached
            mass *= ratio * (size + count) / (count + 1)
            below += mass
            count += 1
        store(out, 0, counts)
    else:
        for k in range(LANES):
            out[k] = _search_count(mean, excess, probabilities[k], normals[k]) if probabilities[k] else 0.0


@inline
def _count_at_most(count: float, mean: float, excess: float) -> float:
    """From the side on which the argument is small, and so keeps its digits."""
    if excess > 1:
        return _betainc(mean / excess, count + 1, 1 / (1 + excess), 0)
    return 1 - _betainc(count + 1, mean / excess, excess / (1 + excess), 0)


@routine
def _search_count(mean: float, excess: float, probability: float, z: float) -> float:
    """Newton's method from Wilson and Hilferty's guess, kept between what is too low and enough."""
    ninth = (1 + excess) / (9 * mean)
    guess = np.floor(min(mean * max(1 - ninth + z * math.sqrt(ninth), 0.0) ** 3, 1e18))
    low, high = -1.0, math.inf
    while low < guess < high:
        lack = probability - _count_at_most(guess, mean, excess)
        mass = math.exp(count_log_mass(guess, mean, excess))
        if lack > 0:
            low = guess
        elif mass > -lack:  # one less would be too low
            return float(guess)
        else:
            high = guess
        guess += min(np.ceil(lack / mass), guess + 1)
        if not low < guess < high:
            guess = (low + high) // 2 if high < math.inf else 2 * low + 1
    return high
