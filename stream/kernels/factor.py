"""Least squares by square-root-free Givens rotations, in double-double (Gentleman 1973).

For the matrix Z = [X y] the factor holds Z'WZ = U'DU, with U unit upper triangular and D
diagonal. The last entry of D is the residual sum of squares. There is no artificial prior: a
factor of zeros is an exact start.

A factor is a flat array of lines, each `stride` long:

    line 0            the discounted row count (two floats), and the sum of log weights
    line 1            each column's sum of squares, for the rank test
    lines 2, 3        D: high and low floats
    lines 4+2j, 5+2j  row j of U right of the diagonal: high and low floats
"""

from betatrail.stream.kernels.compiler import inline, routine
from betatrail.stream.kernels.doubledouble import (
    Pair,
    accumulate,
    add,
    multiply,
    negate,
    normalise,
    reciprocal,
    scale,
)
from betatrail.stream.kernels.fold import fill, whole_lanes
from betatrail.stream.kernels.lanes import LANES, Address, after, at, fma, load, spread, store, total

COUNT, LOG_WEIGHTS = 0, 2
SQUARES, DIAGONAL, UPPER = 1, 2, 4

# The square of the smallest input that counts as other than zero; it keeps U within range.
_TINY = 1e-200
# A column is redundant if it keeps under 1e-12 of its length beside the earlier ones. NIST's
# hardest problem keeps 5e-8, and a duplicate that was rounded to a float keeps 5e-17.
_REDUNDANT = 1e-24


@inline
def stride_of(terms: int) -> int:
    return whole_lanes(terms + 1)


@inline
def size_of(terms: int) -> int:
    return (UPPER + 2 * terms) * stride_of(terms)


@inline
def _get(array: Address, place: int, stride: int) -> Pair:
    return array[place], array[place + stride]


@inline
def _load(array: Address, place: int, stride: int) -> Pair:
    return load(array, place), load(array, place + stride)


@inline
def _store(array: Address, place: int, stride: int, value: Pair) -> None:
    store(array, place, value[0])
    store(array, place + stride, value[1])


@inline
def _rotate_in(factor: Address, terms: int, row: Address, weight: Pair, first: int) -> None:
    """Add a row, which is zero before column `first`. Its two lines (high, low) are used up."""
    stride = stride_of(terms)
    for j in range(first, terms + 1):
        pivot = _get(row, j, stride)
        place = DIAGONAL * stride + j
        before = _get(factor, place, stride)
        weighted = multiply(weight, pivot)
        grown = accumulate(before, multiply(weighted, pivot))
        if pivot[0] == 0 or grown[0] < _TINY:
            continue
        factor[place], factor[place + stride] = normalise(grown)
        if j == terms:
            return
        inverse = reciprocal(grown)
        kept, gain, minus_pivot = (multiply(before, inverse), multiply(weighted, inverse), negate(pivot))
        line = (UPPER + 2 * j) * stride
        for k in range((j + 1) & -LANES, stride, LANES):
            high, low = _load(row, k, stride)
            x = after(high, j - k), after(low, j - k)
            u = _load(factor, line + k, stride)
            _store(row, k, stride, add(x, multiply(u, minus_pivot)))
            _store(factor, line + k, stride, add(multiply(u, kept), multiply(x, gain)))
        weight = multiply(weight, kept)
        if weight[0] == 0:
            return


@inline
def count_rows(factor: Address, rows: Pair, log_weights: float) -> None:
    factor[COUNT], factor[COUNT + 1] = add(_get(factor, COUNT, 1), rows)
    factor[LOG_WEIGHTS] += log_weights


@inline
def add_row(factor: Address, terms: int, row: Address, weight: float, first: int) -> None:
    """Add a row that is given in the high line alone."""
    stride = stride_of(terms)
    for k in range(0, stride, LANES):
        x, place = load(row, k), SQUARES * stride + k
        store(factor, place, fma(x * weight, x, load(factor, place)))
        store(row, stride + k, spread(0.0))
    _rotate_in(factor, terms, row, (weight, 0.0), first)


@inline
def _rotate_line(factor: Address, terms: int, source: Address, j: int, row: Address, lead: float) -> None:
    """Add what row j of `source` stands for, with `lead` on its diagonal."""
    stride = stride_of(terms)
    weight = _get(source, DIAGONAL * stride + j, stride)
    if weight[0] > 0:
        for k in range(j & -LANES, stride, LANES):
            zeros = spread(0.0), spread(0.0)
            line = _load(source, (UPPER + 2 * j) * stride + k, stride) if j < terms else zeros
            _store(row, k, stride, line)
        row[j] = lead
        _rotate_in(factor, terms, row, weight, j)


@routine
def merge_factors(factor: Address, terms: int, other: Address, row: Address) -> None:
    stride = stride_of(terms)
    count_rows(factor, _get(other, COUNT, 1), other[LOG_WEIGHTS])
    for place in range(SQUARES * stride, DIAGONAL * stride, LANES):
        store(factor, place, load(factor, place) + load(other, place))
    for j in range(terms + 1):
        _rotate_line(factor, terms, other, j, row, 1.0)


@inline
def decay_factor(factor: Address, terms: int, kept: float) -> None:
    """Only D holds the weight of the past, so forgetting leaves U as it is."""
    stride = stride_of(terms)
    factor[COUNT], factor[COUNT + 1] = normalise(scale(_get(factor, COUNT, 1), kept))
    factor[LOG_WEIGHTS] *= kept
    for j in range(terms + 1):
        place = DIAGONAL * stride + j
        decayed = normalise(scale(_get(factor, place, stride), kept))
        factor[place], factor[place + stride] = decayed if decayed[0] >= _TINY else (0.0, 0.0)
        squares = factor[SQUARES * stride + j] * kept
        factor[SQUARES * stride + j] = squares if squares >= _TINY else 0.0


@inline
def is_redundant(factor: Address, stride: int, j: int) -> bool:
    return bool(factor[DIAGONAL * stride + j] <= _REDUNDANT * factor[SQUARES * stride + j])


@routine
def drop_redundant(factor: Address, terms: int, row: Address) -> None:
    """Hand what each redundant column holds on to the later ones, and leave it with D = 0."""
    stride = stride_of(terms)
    for j in range(terms):
        if is_redundant(factor, stride, j):
            _rotate_line(factor, terms, factor, j, row, 0.0)
            factor[DIAGONAL * stride + j] = factor[(DIAGONAL + 1) * stride + j] = 0.0
            fill(at(factor, (UPPER + 2 * j) * stride), 2 * stride, 0.0)


@inline
def solve_row(factor: Address, terms: int, j: int, coefficients: Address) -> None:
    """Back-substitute for coefficient j, given the later ones, in two lines (high, low)."""
    stride = stride_of(terms)
    line = (UPPER + 2 * j) * stride
    rest = _get(factor, line + terms, stride)
    for k in range(terms - 1, j, -1):
        known = multiply(_get(factor, line + k, stride), _get(coefficients, k, stride))
        rest = accumulate(rest, negate(known))
    coefficients[j], coefficients[stride + j] = normalise(rest)


@inline
def invert_row(factor: Address, terms: int, j: int, inverse: Address, variances: Address) -> float:
    """Write line j of the inverse of U, given the later ones. Plain floats are enough here.

    Returns entry j of the diagonal of (X'WX)⁻¹, where `variances` holds 1/D.
    """
    stride, ones, squares = stride_of(terms), spread(1.0), spread(0.0)
    line = (UPPER + 2 * j) * stride
    for block in range(j & -LANES, terms, LANES):
        sums = after(ones, j - 1 - block) - after(ones, j - block)
        for k in range(min(block + LANES, terms) - 1, j, -1):
            sums = fma(-factor[line + k], load(inverse, k * stride + block), sums)
        store(inverse, j * stride + block, sums)
        squares = fma(sums * load(variances, block), sums, squares)
    return total(squares)  # type: ignore[no-any-return]


@inline
def leverage_of(inverse: Address, variances: Address, terms: int, x: Address) -> float:
    """x'(X'WX)⁻¹x."""
    sums = spread(0.0)
    for block in range(0, terms, LANES):
        z = spread(0.0)
        for j in range(min(block + LANES, terms)):
            z = fma(x[j], load(inverse, j * stride_of(terms) + block), z)
        sums = fma(z * load(variances, block), z, sums)
    return total(sums)  # type: ignore[no-any-return]
