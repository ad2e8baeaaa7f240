"""The rate of events per unit of exposure: Gamma-Poisson, with Jeffreys' prior by default.

Rows are counts, whose forecast is a negative binomial; or, with no target, single events, where
the exposure is the wait for each and its forecast is a Lomax. Adaptive noise widens either by the
dispersion that its past errors have shown.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import special

from betatrail.stream.design import Objection
from betatrail.stream.engine import Reading
from betatrail.stream.inference.posterior import Gamma, Posterior, Term
from betatrail.stream.kernels.compiler import inline
from betatrail.stream.kernels.distributions import count_log_mass, count_quantiles, log_rising
from betatrail.stream.kernels.fold import (
    ACTUAL,
    BOUNDS,
    FEATURES,
    FORECAST,
    LEVELS,
    LOG_SCORE,
    RESIDUAL,
    TARGET,
    WEIGHT,
    Update,
    Workspace,
)
from betatrail.stream.kernels.lanes import LANES, Address, at
from betatrail.stream.kernels.sums import add_to, decay_sums, merge_sums
from betatrail.stream.learners.base import Formula, Kind, Learner, Positive, Sizes
from betatrail.stream.observations import Floats
from betatrail.stream.settings import Settings

EXPOSURE = FEATURES
EVENTS, EXPOSED, LOG_BASE = range(3)  # the sums; the last is the evidence's constant part
# The constants. They end in a lane with the probability below each bound, and one with its z.
PRIOR_SHAPE, PRIOR_RATE, ADAPTS, WAITS, BELOW, NORMALS = 0, 1, 2, 3, 4, 4 + LANES
MEAN, DEVIATION, SHAPE, RATE = range(4)  # the posterior; its second lane is room for bounds
ERRORS, OBSERVED_SQUARES, EXPECTED_SQUARES = range(3)  # the memo

DISPERSION_MEMORY = 256  # rows
LARGEST_COUNT = 2.0**53


@inline
def _absorb(space: Workspace, sums: Address, row: Address) -> None:
    count, exposure, weight = row[TARGET], row[EXPOSURE], row[WEIGHT]
    add_to(sums, EVENTS, weight, count)
    add_to(sums, EXPOSED, weight, exposure)
    if count > 0 and space.constants[PRIOR_RATE] and not space.constants[WAITS]:
        add_to(sums, LOG_BASE, weight, count * math.log(exposure) - math.lgamma(count + 1))


@inline
def _estimate(space: Workspace, sums: Address) -> None:
    shape = space.constants[PRIOR_SHAPE] + sums[2 * EVENTS]
    rate = space.constants[PRIOR_RATE] + sums[2 * EXPOSED]
    space.posterior[MEAN] = shape / rate if rate > 0 else math.nan
    space.posterior[DEVIATION] = math.sqrt(shape) / rate if rate > 0 else math.nan
    space.posterior[SHAPE], space.posterior[RATE] = shape, rate


@inline
def _dispersion(memo: Address) -> float:
    """Squared errors over what the textbook expected of them, and at least 1."""
    return max(memo[OBSERVED_SQUARES] / memo[EXPECTED_SQUARES], 1.0) if memo[ERRORS] else 1.0


@inline
def _note_error(space: Workspace, verdict: Address, variance: float, unit: float) -> None:
    """`unit` scales the squares, so that the first vague forecasts do not outweigh the rest."""
    error, memo = verdict[ACTUAL] - verdict[FORECAST], space.memo
    verdict[RESIDUAL] = error / math.sqrt(variance)
    if space.constants[ADAPTS]:
        memo[ERRORS] += 1
        gain = 1 / min(memo[ERRORS], DISPERSION_MEMORY)
        memo[OBSERVED_SQUARES] += gain * (error * error / unit - memo[OBSERVED_SQUARES])
        memo[EXPECTED_SQUARES] += gain * (variance / unit - memo[EXPECTED_SQUARES])


@inline
def _forecast_count(space: Workspace, row: Address, verdict: Address) -> None:
    share = row[EXPOSURE] / space.posterior[RATE]
    mean, dispersion = space.posterior[SHAPE] * share, _dispersion(space.memo)
    verdict[FORECAST] = mean
    if not 1e-100 < mean < LARGEST_COUNT:
        return
    excess = dispersion - 1 + dispersion * share
    if space.constants[NORMALS]:  # at a level of 0 no interval is wanted
        bounds = at(space.posterior, LANES)
        count_quantiles(mean, excess, at(space.constants, BELOW), at(space.constants, NORMALS), bounds)
        for k in range(2 * len(LEVELS)):
            verdict[BOUNDS + k] = bounds[k]
    if not math.isnan(row[TARGET]):
        verdict[LOG_SCORE] = count_log_mass(row[TARGET], mean, excess)
        _note_error(space, verdict, mean * (1 + share), (1 + mean) * (1 + share))


@inline
def _forecast_wait(space: Workspace, row: Address, verdict: Address) -> None:
    shape, scale = space.posterior[SHAPE], space.posterior[RATE]
    mean = scale / (shape - 1) if shape > 1 else math.nan
    variance = mean * mean * shape / (shape - 2) if shape > 2 else math.nan
    dispersion = _dispersion(space.memo)
    if dispersion > 1 and shape > 2:
        ratio = dispersion * shape / (shape - 2)  # a Lomax with the same mean and more variance
        shape = 2 * ratio / (ratio - 1)
        scale = mean * (shape - 1)
    verdict[FORECAST] = mean
    for level in range(len(LEVELS)):
        tail = space.constants[BELOW + 2 * level]
        verdict[BOUNDS + 2 * level] = scale * math.expm1(-math.log1p(-tail) / shape)
        verdict[BOUNDS + 2 * level + 1] = scale * math.expm1(-math.log(tail) / shape)
    if not math.isnan(row[TARGET]):
        wait = row[EXPOSURE]
        verdict[LOG_SCORE] = math.log(shape / scale) - (shape + 1) * math.log1p(wait / scale)
        if variance > 0:
            _note_error(space, verdict, variance, variance)


@inline
def _forecast(space: Workspace, row: Address, verdict: Address) -> None:
    if space.constants[WAITS]:
        verdict[ACTUAL] = row[EXPOSURE]
        if space.posterior[RATE] > 0:
            _forecast_wait(space, row, verdict)
    elif space.posterior[RATE] > 0:
        _forecast_count(space, row, verdict)


class GammaPrior(Settings):
    shape: Positive = 0.5
    rate: Annotated[float, Field(ge=0, le=1e100)] = 0.0


class Poisson(Learner):
    name: ClassVar[str] = "poisson"
    update: ClassVar[Update] = Update(_absorb, decay_sums, merge_sums, _estimate, _forecast)

    target: Formula = "1"
    exposure: Formula = "1"
    prior: GammaPrior = GammaPrior()
    noise: Literal["adaptive", "constant"] = "adaptive"

    @model_validator(mode="after")
    def _check_something_varies(self) -> Self:
        if self.target == self.exposure == "1":
            raise ValueError(
                'give a target that counts or, if each row is one event, exposure: elapsed("1d").'
            )
        return self

    @property
    def counts_single_events(self) -> bool:
        return self.target == "1"

    @property
    def kind(self) -> Kind:
        return "amount" if self.counts_single_events else "count"

    def terms(self) -> list[str]:
        return ["rate"]

    def inputs(self) -> dict[str, str]:
        return {"exposure": self.exposure}

    def outcome(self) -> str:
        return self.exposure if self.counts_single_events else super().outcome()

    def after_change(self, reading: Reading) -> tuple[Learner, float]:
        return self, 1 / max(reading.statistic[2 * EVENTS], 1)

    def sizes(self, terms: int) -> Sizes:
        return Sizes(memo=3, statistic=6, posterior=2 * LANES)

    def constants(self, levels: tuple[float, ...]) -> Floats:
        tails, below = (1 - np.array(levels)) / 2, np.zeros(LANES)
        below[: 2 * len(levels)] = np.column_stack([tails, 1 - tails]).ravel()
        own = [self.prior.shape, self.prior.rate, self.noise == "adaptive", self.counts_single_events]
        return np.concatenate([own, below, special.ndtri(below)])

    def objections(self, rows: Floats) -> Iterator[Objection]:
        yield from super().objections(rows)
        counts, exposures = rows[TARGET], rows[EXPOSURE]
        is_count = (counts >= 0) & (counts <= LARGEST_COUNT) & (counts == np.floor(counts))
        yield ~is_count, f"{self.target} is not a count"
        yield exposures < 0, f"the exposure {self.exposure} is negative"
        if not self.counts_single_events:
            yield (exposures == 0) & (counts > 0), f"the exposure {self.exposure} is zero"

    def describe(self, reading: Reading, terms: Sequence[str]) -> Posterior:
        events, exposed, log_base = reading.statistic[:6:2].tolist()
        shape, rate = reading.posterior[SHAPE], reading.posterior[RATE]
        evidence = None
        if self.prior.rate > 0:
            evidence = log_base + log_rising(self.prior.shape, events) - events * math.log(rate)
            evidence -= self.prior.shape * math.log1p(exposed / self.prior.rate)
        facts = {"events": events, "exposure": exposed}
        if self.noise == "adaptive":
            facts["dispersion"] = _dispersion(reading.memo)
        belief = Gamma(shape, rate if rate > 0 else math.nan)
        return Posterior([Term("rate", belief, events / exposed if exposed else math.nan)], evidence, facts)
