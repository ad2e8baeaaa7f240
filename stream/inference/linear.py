"""A regression's fit, as R's `summary(lm())` reports it, and its robust standard errors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from betatrail.stream.inference.posterior import Posterior, Student, Term
from betatrail.stream.kernels.distributions import log_rising
from betatrail.stream.observations import Floats


class LinearFit(NamedTuple):
    """With X'WX = U'DU. An unidentified term has a NaN coefficient and no information."""

    coefficients: Floats
    inverse: Floats  # of U
    information: Floats  # D
    projections: Floats  # U times the coefficients
    noise_variance: float
    residual_squares: float
    dof: float
    rows: float
    log_weights: float
    has_intercept: bool

    @property
    def root(self) -> Floats:
        """The matrix whose product with its own transpose is (X'WX)⁻¹."""
        return self.inverse / np.sqrt(np.where(self.information > 0, self.information, np.inf))

    @property
    def covariance(self) -> Floats:
        return self.noise_variance * self.root @ self.root.T

    @property
    def rank(self) -> int:
        return int((self.information > 0).sum())


def describe_linear(
    names: Sequence[str],
    fit: LinearFit,
    least_squares: LinearFit | None = None,
    prior: tuple[Floats, float, float] | None = None,
) -> Posterior:
    """With a prior (precisions, shape, scale), `least_squares` is the fit without it."""
    scales = np.where(fit.information > 0, np.sqrt(fit.covariance.diagonal()), np.nan)
    widening = 1.0 if prior is None else math.sqrt(fit.dof / (fit.dof - 2)) if fit.dof > 2 else math.nan
    columns = (fit.coefficients.tolist(), scales.tolist(), (least_squares or fit).coefficients.tolist())
    terms = [
        Term(name, Student(centre, scale, fit.dof, scale * widening), mle)
        for name, centre, scale, mle in zip(names, *columns, strict=True)
    ]
    facts = {"residual_se": math.sqrt(fit.noise_variance), "dof": fit.dof}
    if prior is None:
        return Posterior(terms, None, facts | _explained(fit), fit)
    return Posterior(terms, _log_evidence(fit, *prior), facts, fit)


def _explained(fit: LinearFit) -> dict[str, Any]:
    """R² and F. Without an intercept they measure from zero, not from the mean."""
    first = int(fit.has_intercept)
    explained = math.fsum((fit.information * fit.projections**2)[first:])
    slopes, total = fit.rank - first, explained + fit.residual_squares
    if slopes < 1 or total == 0:
        return {}
    f = explained / slopes / fit.noise_variance if fit.noise_variance else math.inf
    return {
        "r_squared": explained / total,
        "adjusted_r_squared": 1 - fit.noise_variance * (fit.rows - first) / total,
        "centred": fit.has_intercept,
        "f": f,
        "f_dof": slopes,
        "f_p": float(special.fdtrc(slopes, fit.dof, f)),
    }


def _log_evidence(fit: LinearFit, precisions: Floats, shape: float, scale: float) -> float | None:
    if min(*precisions, *fit.information, shape, scale) <= 0:
        return None
    volume = math.fsum(np.log(precisions) - np.log(fit.information)) + fit.log_weights
    grown = scale + fit.residual_squares / 2
    fitness = shape * math.log(scale / grown) - fit.rows / 2 * math.log(2 * math.pi * grown)
    return volume / 2 + fitness + log_rising(shape, fit.rows / 2)


def newey_west_lags(rows: int) -> int:
    return int(4 * (rows / 100) ** (2 / 9))


def robust_covariances(fit: LinearFit, x: Floats, y: Floats, weights: Floats) -> dict[str, Floats]:
    """HC1, and Newey-West with Bartlett's kernel. `x` has a column for each row of the fit."""
    residuals = y - np.nan_to_num(fit.coefficients) @ x
    scores = fit.root.T @ x * (weights * residuals)  # whitened, so that nothing large cancels
    plain = scores @ scores.T
    serial, lags = plain.copy(), newey_west_lags(len(y))
    for lag in range(1, lags + 1):
        cross = scores[:, lag:] @ scores[:, :-lag].T
        serial += (1 - lag / (lags + 1)) * (cross + cross.T)
    meats = {"hc1": plain * fit.rows / fit.dof, "newey_west": serial}
    return {name: fit.root @ meat @ fit.root.T for name, meat in meats.items()}
