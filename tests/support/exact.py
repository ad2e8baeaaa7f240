"""Least squares in rational arithmetic, as an oracle."""

import math
from fractions import Fraction

import numpy as np


def invert(matrix):
    size = len(matrix)
    rows = [[*row, *(Fraction(i == j) for j in range(size))] for i, row in enumerate(matrix)]
    for i in range(size):
        if (pivot := next((k for k in range(i, size) if rows[k][i]), None)) is None:
            return None
        rows[i], rows[pivot] = rows[pivot], rows[i]
        rows[i] = [value / rows[i][i] for value in rows[i]]
        for k in set(range(size)) - {i}:
            rows[k] = [a - rows[k][i] * b for a, b in zip(rows[k], rows[i], strict=True)]
    return np.array([row[size:] for row in rows])


def rational(values):
    return np.vectorize(Fraction, [object])(np.asarray(values, object))


def least_squares(x, y, weights=None, rows=None):
    """The coefficients and their standard errors, each rounded once; None if x lacks full rank."""
    x, y = rational(x), rational(y)
    weights = rational(np.ones(len(y)) if weights is None else weights)
    if (inverse := invert((x.T * weights) @ x)) is None:
        return None
    coefficients = inverse @ (x.T @ (weights * y))
    dof = (len(y) if rows is None else rows) - x.shape[1]
    squares = weights @ (y - x @ coefficients) ** 2
    errors = [math.sqrt(squares / dof * v) if dof > 0 else math.nan for v in inverse.diagonal()]
    return coefficients.astype(float), np.array(errors)


def digits(value, certified):
    """NIST's log relative error, at most 15."""
    error = abs(value - certified) / (abs(certified) or 1)
    return min(-math.log10(error), 15.0) if error else 15.0
