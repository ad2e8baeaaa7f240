"""Numbers of about 32 digits, each held as the unevaluated sum of two floats (Dekker 1971).

The functions work on floats and on lanes alike. Sums come back normalised, so that their first
float is the rounded value. Products do not: that shortens the chain of dependent instructions,
and the next sum restores it.
"""

from typing import Any

from betatrail.stream.kernels.compiler import inline
from betatrail.stream.kernels.lanes import fma, fms

Pair = tuple[Any, Any]


@inline
def normalise(a: Pair) -> Pair:
    high = a[0] + a[1]
    return high, a[1] - (high - a[0])


@inline
def accumulate(a: Pair, b: Pair) -> Pair:
    """a + b, not yet normalised: for the steps of a long sum."""
    high = a[0] + b[0]
    from_b = high - a[0]
    error = (a[0] - (high - from_b)) + (b[0] - from_b)
    return high, a[1] + (b[1] + error)


@inline
def add(a: Pair, b: Pair) -> Pair:
    return normalise(accumulate(a, b))


@inline
def negate(a: Pair) -> Pair:
    return -a[0], -a[1]


@inline
def multiply(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return high, fma(a[1], b[0], fma(a[0], b[1], fms(a[0], b[0], high)))


@inline
def scale(a: Pair, factor: Any) -> Pair:
    high = a[0] * factor
    return high, fma(a[1], factor, fms(a[0], factor, high))


@inline
def reciprocal(a: Pair) -> Pair:
    high = 1.0 / a[0]
    return high, -high * fma(a[1], high, fms(a[0], high, 1.0))
