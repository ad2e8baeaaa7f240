"""Densities and quantiles that keep their digits when the data are many."""

import math

from betatrail.stream.kernels.compiler import inline, routine, special_function

_stdtrit = special_function("stdtrit", 2)
_betaincc = special_function("betaincc", 3)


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


@inline
def count_log_mass(count: float, mean: float, excess: float) -> float:
    """A negative binomial whose variance is mean·(1 + excess)."""
    size = mean / excess
    ways = log_rising(size, count) - math.lgamma(count + 1)
    return ways + count * math.log(excess) - (size + count) * math.log1p(excess)


@routine
def count_quantile(mean: float, excess: float, none: float, probability: float, z: float) -> float:
    """The least count that reaches `probability`; `none` is the mass at zero."""
    size, ratio = mean / excess, excess / (1 + excess)
    if mean < 200 and excess < 50:  # few enough masses to add up
        count, mass, below = 0.0, none, none
        while below < probability and mass > 0:
            mass *= ratio * (size + count) / (count + 1)
            below += mass
            count += 1
        return count

    # Start at Wilson and Hilferty's guess, stride until the answer is enclosed, then bisect.
    ninth = (1 + excess) / (9 * mean)
    guess = float(math.floor(min(mean * max(1 - ninth + z * math.sqrt(ninth), 0.0) ** 3, 1e18)))
    low, high, stride = -1.0, math.inf, max(1.0, guess * 1e-15)
    while low < guess < high:
        if _betaincc(guess + 1, size, ratio, 0) < probability:
            low, guess = guess, guess + stride
        else:
            high, guess = guess, guess - stride
        if not low < guess < high:
            guess = (low + high) // 2
        stride *= 2
    return high
