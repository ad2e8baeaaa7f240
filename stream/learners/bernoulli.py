"""The chance of a success: Beta-Bernoulli. The default Beta(1, 1) gives Laplace's rule."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from betatrail.stream.design import Objection
from betatrail.stream.engine import Reading
from betatrail.stream.inference.posterior import Beta, Posterior, Term, dirichlet_evidence
from betatrail.stream.kernels.compiler import inline
from betatrail.stream.kernels.fold import (
    BOUNDS,
    FORECAST,
    LEVELS,
    LOG_SCORE,
    RESIDUAL,
    TARGET,
    WEIGHT,
    Update,
    Workspace,
)
from betatrail.stream.kernels.lanes import Address
from betatrail.stream.kernels.sums import add_to, decay_sums, merge_sums
from betatrail.stream.learners.base import Kind, Learner, Positive, Sizes
from betatrail.stream.observations import Floats
from betatrail.stream.settings import Settings

FAILURES, SUCCESSES = range(2)  # the sums
ALPHA, BETA, TAILS = range(3)  # the constants
SUCCESS, DEVIATION, FAILURE = range(3)  # the posterior


@inline
def _absorb(space: Workspace, sums: Address, row: Address) -> None:
    add_to(sums, int(row[TARGET]), row[WEIGHT], 1.0)


@inline
def _estimate(space: Workspace, sums: Address) -> None:
    alpha = space.constants[ALPHA] + sums[2 * SUCCESSES]
    beta = space.constants[BETA] + sums[2 * FAILURES]
    success, failure = alpha / (alpha + beta), beta / (alpha + beta)
    space.posterior[SUCCESS], space.posterior[FAILURE] = success, failure
    space.posterior[DEVIATION] = math.sqrt(success * failure / (alpha + beta + 1))


@inline
def _forecast(space: Workspace, row: Address, verdict: Address) -> None:
    success, failure = space.posterior[SUCCESS], space.posterior[FAILURE]
    verdict[FORECAST] = success
    for level in range(len(LEVELS)):
        verdict[BOUNDS + 2 * level] = failure < space.constants[TAILS + level]
        verdict[BOUNDS + 2 * level + 1] = success > space.constants[TAILS + level]
    if not math.isnan(row[TARGET]):
        verdict[LOG_SCORE] = math.log(success if row[TARGET] else failure)
        verdict[RESIDUAL] = row[TARGET] - success


class BetaPrior(Settings):
    alpha: Positive = 1.0
    beta: Positive = 1.0


class Bernoulli(Learner):
    name: ClassVar[str] = "bernoulli"
    update: ClassVar[Update] = Update(_absorb, decay_sums, merge_sums, _estimate, _forecast)

    prior: BetaPrior = BetaPrior()

    @property
    def kind(self) -> Kind:
        return "binary"

    def terms(self) -> list[str]:
        return ["p"]

    def sizes(self, terms: int) -> Sizes:
        return Sizes(memo=0, statistic=4, posterior=3)

    def constants(self, levels: tuple[float, ...]) -> Floats:
        return np.array([self.prior.alpha, self.prior.beta, *((1 - level) / 2 for level in levels)])

    def objections(self, rows: Floats) -> Iterator[Objection]:
        yield from super().objections(rows)
        yield (rows[TARGET] != 0) & (rows[TARGET] != 1), f"{self.target} is not 0 or 1"

    def describe(self, reading: Reading, terms: Sequence[str]) -> Posterior:
        counts = reading.statistic[[2 * SUCCESSES, 2 * FAILURES]]
        prior = np.array([self.prior.alpha, self.prior.beta])
        share = counts[0] / counts.sum() if counts.any() else math.nan
        return Posterior(
            [Term("p", Beta(*(prior + counts).tolist()), share)],
            log_evidence=dirichlet_evidence(prior, counts),
        )
