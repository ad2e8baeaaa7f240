"""Linear regression: exact least squares, or with a prior the Normal-Inverse-Gamma posterior.

The statistic holds the data alone. A prior joins it only when an estimate is read, as one
pseudo-row per term, so forgetting decays toward the prior and never eats it.
"""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from betatrail.stream.engine import Engine, Reading
from betatrail.stream.errors import suggest
from betatrail.stream.inference.linear import LinearFit, describe_linear
from betatrail.stream.inference.posterior import Posterior
from betatrail.stream.kernels import factor as factors
from betatrail.stream.kernels.compiler import inline, routine
from betatrail.stream.kernels.doubledouble import accumulate, add, negate, normalise, scale
from betatrail.stream.kernels.factor import COUNT, DIAGONAL, SQUARES, UPPER, size_of, stride_of
from betatrail.stream.kernels.fold import (
    FEATURES,
    FORECAST,
    NOTES,
    RESIDUAL,
    TARGET,
    WEIGHT,
    Update,
    Workspace,
    copy,
    fill,
)
from betatrail.stream.kernels.lanes import LANES, Address, at, load, replace, store
from betatrail.stream.kernels.noise import NOISE_CONSTANTS, NOISE_MEMO, adapt, noise_constants, textbook
from betatrail.stream.learners.base import Features, Learner, Sizes
from betatrail.stream.observations import Floats
from betatrail.stream.settings import Settings

# The constants, after those of the noise. PRIOR starts a mean and a precision for each term.
NOISE, INTERCEPT, HAS_PRIOR, SHAPE, SCALE, PRIOR = range(NOISE_CONSTANTS, NOISE_CONSTANTS + 6)
NOISES = ("none", "constant", "adaptive")

# The posterior, in lines as long as the factor's. The first two hold the reported terms. After
# the inverse of U comes room for a copy of the factor.
SCALARS, COEFFICIENTS, ROW, VARIANCES, INVERSE = 2, 3, 5, 7, 8
DOF, NOISE_VARIANCE, RANK = range(3)

ERROR, INFLATION, TEXTBOOK_VARIANCE, TEXTBOOK_DOF = range(NOTES, NOTES + 4)  # in the verdict


@inline
def _line(space: Workspace, line: int) -> Address:
    return at(space.posterior, line * stride_of(space.terms))


@inline
def _design_row(space: Workspace, row: Address) -> Address:
    x, first = _line(space, ROW), int(space.constants[INTERCEPT])
    for k in range(0, stride_of(space.terms), LANES):
        features = replace(load(row, FEATURES - first + k), first - 1 - k, 1.0)
        store(x, k, replace(features, space.terms - k, row[TARGET]))
    return x


@inline
def _absorb(space: Workspace, factor: Address, row: Address) -> None:
    weight = row[WEIGHT]
    if weight > 0:
        factors.count_rows(factor, (1.0, 0.0), 0.0 if weight == 1 else math.log(weight))
        factors.add_row(factor, space.terms, _design_row(space, row), weight, 0)


@inline
def _decay(space: Workspace, factor: Address, kept: float) -> None:
    factors.decay_factor(factor, space.terms, kept)


@inline
def _merge(space: Workspace, factor: Address, other: Address) -> None:
    factors.merge_factors(factor, space.terms, other, _line(space, ROW))


@routine
def _add_prior(space: Workspace, factor: Address) -> None:
    terms, row = space.terms, _line(space, ROW)
    for j in range(terms):
        fill(row, stride_of(terms), 0.0)
        row[j], row[terms] = 1.0, space.constants[PRIOR + 2 * j]
        factors.add_row(factor, terms, row, space.constants[PRIOR + 2 * j + 1], j)


@inline
def _estimate(space: Workspace, factor: Address) -> None:
    terms, constants, stride = space.terms, space.constants, stride_of(space.terms)
    needs_copy = constants[HAS_PRIOR] > 0
    for j in range(terms):
        needs_copy |= factors.is_redundant(factor, stride, j)
    if needs_copy:
        data, factor = factor, _line(space, INVERSE + terms)
        copy(factor, data, space.size)
        if constants[HAS_PRIOR]:
            _add_prior(space, factor)
        factors.drop_redundant(factor, terms, _line(space, ROW))

    coefficients, inverse = _line(space, COEFFICIENTS), _line(space, INVERSE)
    variances, rank, flat_terms = _line(space, VARIANCES), 0, 0
    for j in range(terms):
        information = factor[DIAGONAL * stride + j]
        variances[j] = 1 / information if information > 0 else 0.0
        rank += information > 0
        flat_terms += (information > 0) & (constants[PRIOR + 2 * j + 1] == 0)

    squares = factor[DIAGONAL * stride + terms]
    dust = 1e-58 * factor[SQUARES * stride + terms]  # what rounding leaves where zero is exact
    if squares < dust:
        squares = 0.0
    dof = 2 * constants[SHAPE] + factor[COUNT] - flat_terms
    noise = (2 * constants[SCALE] + squares) / dof if dof > 0 else math.nan
    scalars = _line(space, SCALARS)
    scalars[DOF], scalars[NOISE_VARIANCE], scalars[RANK] = dof, noise, rank

    if constants[HAS_PRIOR]:  # report the posterior's deviation, which is more than its scale
        noise = noise * dof / (dof - 2) if dof > 2 else math.nan
    for j in range(terms - 1, -1, -1):  # in one loop, so that the processor overlaps the two
        factors.solve_row(factor, terms, j, coefficients)
        variance = noise * factors.invert_row(factor, terms, j, inverse, variances)
        is_known = variances[j] > 0
        share = coefficients[j] * factor[SQUARES * stride + j] * coefficients[j]
        space.posterior[2 * j] = math.nan if not is_known else coefficients[j] if share >= dust else 0.0
        space.posterior[2 * j + 1] = math.sqrt(variance) if is_known else math.nan


@routine
def _is_estimable(space: Workspace, x: Address) -> bool:
    """Whether x repeats, in each unidentified column, the relation that all earlier rows had."""
    inverse, stride = _line(space, INVERSE), stride_of(space.terms)
    for k in range(space.terms):
        if _line(space, VARIANCES)[k] == 0:
            novelty = size = 0.0
            for j in range(k + 1):
                novelty += x[j] * inverse[j * stride + k]
                size += abs(x[j] * inverse[j * stride + k])
            if abs(novelty) > 1e-9 * size:
                return False
    return True


@inline
def _forecast(space: Workspace, row: Address, verdict: Address) -> None:
    terms, constants, scalars = space.terms, space.constants, _line(space, SCALARS)
    x, coefficients = _design_row(space, row), _line(space, COEFFICIENTS)
    if scalars[RANK] < terms and not (scalars[RANK] > 0 and _is_estimable(space, x)):
        return
    fit = (0.0, 0.0)
    for j in range(terms):
        fit = accumulate(fit, scale((coefficients[j], coefficients[stride_of(terms) + j]), x[j]))
    verdict[FORECAST] = normalise(fit)[0]
    if constants[NOISE] == 0 or row[WEIGHT] == 0:
        return

    error = add((row[TARGET], 0.0), negate(fit))[0]
    leverage = factors.leverage_of(_line(space, INVERSE), _line(space, VARIANCES), terms, x)
    inflation = 1 / row[WEIGHT] + leverage
    verdict[RESIDUAL] = error / math.sqrt(inflation)
    verdict[ERROR], verdict[INFLATION] = error, inflation
    verdict[TEXTBOOK_VARIANCE], verdict[TEXTBOOK_DOF] = scalars[NOISE_VARIANCE], scalars[DOF]


@inline
def _calibrate(space: Workspace, verdict: Address) -> None:
    constants, error, inflation = space.constants, verdict[ERROR], verdict[INFLATION]
    if math.isnan(inflation):
        return
    is_learned = constants[NOISE] == 2 and adapt(constants, space.memo, verdict, error, inflation)
    dof = verdict[TEXTBOOK_DOF]
    if not is_learned and dof >= 0.5:  # with fewer, the bounds are astronomical
        textbook(constants, verdict, error, verdict[TEXTBOOK_VARIANCE] * inflation, dof)


Amount = Annotated[float, Field(ge=0, le=1e100)]


class NormalInverseGamma(Settings):
    """coefficients | σ² ~ N(mean, σ²/precision); σ² ~ InvGamma(shape, scale).

    A number applies to every term; a mapping gives 0 to the terms that it leaves out.
    """

    mean: float | dict[str, float] = 0.0
    precision: Amount | dict[str, Amount]
    shape: Amount = 0.0
    scale: Amount = 0.0

    def per_term(self, terms: Sequence[str]) -> Floats:
        """A row for each term: its mean and its precision."""
        return np.array(
            [
                [given.get(term, 0.0) if isinstance(given, dict) else given for term in terms]
                for given in (self.mean, self.precision)
            ]
        ).T


class Linear(Learner):
    update: ClassVar[Update] = Update(_absorb, _decay, _merge, _estimate, _forecast, _calibrate)

    prior: NormalInverseGamma | None = None
    noise: Literal["adaptive", "constant", "none"] = "adaptive"

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        if not (terms := self.terms()):
            raise ValueError("with no intercept, give at least one feature.")
        for given in (self.prior.mean, self.prior.precision) if self.prior else ():
            for name in given if isinstance(given, dict) else ():
                if name not in terms:
                    raise ValueError(f"the prior names no term {name!r}. {suggest(name, terms)}")
        return self

    @property
    def has_intercept(self) -> bool:
        return len(self.terms()) > len(self.inputs())

    def coefficients(self) -> list[str]:
        return self.terms()

    def sizes(self, terms: int) -> Sizes:
        return Sizes(NOISE_MEMO, size_of(terms), (INVERSE + terms) * stride_of(terms) + size_of(terms))

    def constants(self, levels: tuple[float, ...]) -> Floats:
        prior = self.prior or NormalInverseGamma(precision=0)
        own = [NOISES.index(self.noise), self.has_intercept, bool(self.prior), prior.shape, prior.scale]
        return np.concatenate([noise_constants(levels), own, prior.per_term(self.terms()).ravel()])

    def fit(self, reading: Reading) -> LinearFit:
        terms = len(self.terms())
        lines = reading.posterior[: self.sizes(terms).posterior]
        lines = lines.reshape(-1, stride_of(terms))
        is_copied = self.prior or lines[SCALARS, RANK] < terms
        factor = lines[INVERSE + terms :] if is_copied else reading.statistic.reshape(-1, lines.shape[1])
        return LinearFit(
            coefficients=reading.posterior[: 2 * terms : 2],
            inverse=np.triu(lines[INVERSE : INVERSE + terms, :terms]),
            information=factor[DIAGONAL, :terms],
            projections=factor[UPPER::2, terms],
            noise_variance=float(lines[SCALARS, NOISE_VARIANCE]),
            residual_squares=float(factor[DIAGONAL, terms]),
            dof=float(lines[SCALARS, DOF]),
            rows=float(factor[0, COUNT]),
            log_weights=float(factor[0, factors.LOG_WEIGHTS]),
            has_intercept=self.has_intercept,
        )

    def after_change(self, reading: Reading) -> tuple[Learner, float]:
        rows = reading.statistic[COUNT]
        return self.model_copy(update={"noise": "constant"}), (len(self.terms()) + 2) / max(rows, 1)

    def describe(self, reading: Reading, terms: Sequence[str]) -> Posterior:
        fit = self.fit(reading)
        if not self.prior:
            return describe_linear(terms, fit)
        flat = self.model_copy(update={"prior": None})
        least_squares = flat.fit(Engine(flat, len(terms)).read(reading.saved))
        prior = self.prior.per_term(terms)[:, 1], self.prior.shape, self.prior.scale
        return describe_linear(terms, fit, least_squares, prior)


class Regression(Linear):
    name: ClassVar[str] = "rls"

    features: Features = Field(default_factory=dict)
    intercept: bool = True

    def terms(self) -> list[str]:
        return ["intercept"] * self.intercept + list(self.features)

    def inputs(self) -> dict[str, str]:
        return self.features


def widen(factor: Floats, terms: int, added: int) -> Floats:
    """The factor for `added` more terms, which were zero in every row so far."""
    old = factor.reshape(-1, stride_of(terms))
    new = np.zeros((UPPER + 2 * (terms + added), stride_of(terms + added)))
    new[: len(old), :terms] = old[:, :terms]
    new[SQUARES : len(old), terms + added] = old[SQUARES:, terms]
    new[0, :3] = old[0, :3]
    return new.ravel()


class Normal(Linear):
    """The regression on a constant."""

    name: ClassVar[str] = "normal"

    def terms(self) -> list[str]:
        return ["mean"]
