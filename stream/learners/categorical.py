"""The chance of each of several outcomes: Dirichlet-categorical.

A category joins a key's Dirichlet when the key first meets it, so no row knows of a later one.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from betatrail.stream.engine import Reading
from betatrail.stream.expressions import number_label
from betatrail.stream.folds import MOST_TERMS
from betatrail.stream.inference.posterior import Beta, Posterior, Term, dirichlet_evidence
from betatrail.stream.kernels.compiler import inline
from betatrail.stream.kernels.fold import FORECAST, LOG_SCORE, TARGET, WEIGHT, Update, Workspace
from betatrail.stream.kernels.lanes import Address
from betatrail.stream.kernels.sums import add_to, decay_sums, merge_sums
from betatrail.stream.learners.base import Kind, Learner, Positive, Sizes
from betatrail.stream.observations import Floats
from betatrail.stream.settings import Settings

# The sums are the total, then each category's count. The memo is the number of categories met,
# then the place of each in that order. The constants end with the named categories' priors.
TOTAL = MET = 0
DEFAULT_ALPHA, NAMED, NAMED_TOTAL, ALPHAS = range(4)


@inline
def _absorb(space: Workspace, sums: Address, row: Address) -> None:
    add_to(sums, TOTAL, row[WEIGHT], 1.0)
    add_to(sums, 1 + int(row[TARGET]), row[WEIGHT], 1.0)


@inline
def _estimate(space: Workspace, sums: Address) -> None:
    constants, memo = space.constants, space.memo
    total = sums[2 * TOTAL] + (constants[NAMED_TOTAL] + memo[MET] * constants[DEFAULT_ALPHA])
    for k in range(space.terms):
        alpha = constants[DEFAULT_ALPHA] if memo[1 + k] else math.nan
        alpha = sums[2 + 2 * k] + (constants[ALPHAS + k] if k < constants[NAMED] else alpha)
        space.posterior[2 * k] = alpha / total
        space.posterior[2 * k + 1] = math.sqrt(alpha * max(total - alpha, 0.0) / (total + 1)) / total


@inline
def _forecast(space: Workspace, row: Address, verdict: Address) -> None:
    chances, memo = space.posterior, space.memo
    best = -1  # of equally likely categories, the one that this key knew first
    for k in range(space.terms):
        is_tie = best >= 0 and chances[2 * k] == chances[2 * best] and memo[1 + k] < memo[1 + best]
        if is_tie or chances[2 * k] > (chances[2 * best] if best >= 0 else 0.0):
            best = k
            verdict[FORECAST] = k
    if not math.isnan(row[TARGET]):
        k = int(row[TARGET])
        verdict[LOG_SCORE] = math.log(chances[2 * k])
        if k >= space.constants[NAMED] and not memo[1 + k]:
            memo[MET] += 1
            memo[1 + k] = memo[MET]


def _as_label(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("YAML reads yes, no, true and false as truth values: put them in quotes.")
    return number_label(given) if isinstance(given, int | float) else given


Label = Annotated[str, BeforeValidator(_as_label)]


class DirichletPrior(Settings):
    alpha: Positive = 1.0  # for each category that `categories` does not weigh itself
    categories: list[Label] | dict[Label, Positive] = Field(default_factory=list, max_length=MOST_TERMS)

    def named(self) -> dict[str, float]:
        given = self.categories
        return given if isinstance(given, dict) else dict.fromkeys(given, self.alpha)


class Categorical(Learner):
    name: ClassVar[str] = "categorical"
    update: ClassVar[Update] = Update(_absorb, decay_sums, merge_sums, _estimate, _forecast)

    prior: DirichletPrior = DirichletPrior()

    @property
    def kind(self) -> Kind:
        return "label"

    @property
    def finds_labels(self) -> bool:
        return True

    def terms(self) -> list[str]:
        return list(self.prior.named())

    def labels(self, terms: Sequence[str]) -> Sequence[str]:
        return terms

    def sizes(self, terms: int) -> Sizes:
        return Sizes(memo=1 + terms, statistic=2 + 2 * terms, posterior=2 * terms)

    def constants(self, levels: tuple[float, ...]) -> Floats:
        alphas = self.prior.named().values()
        return np.array([self.prior.alpha, len(alphas), math.fsum(alphas), *alphas])

    def describe(self, reading: Reading, terms: Sequence[str]) -> Posterior:
        known = [k for k in range(len(terms)) if not np.isnan(reading.posterior[2 * k])]
        known.sort(key=terms.__getitem__)
        counts = reading.statistic[2::2][known]
        prior = np.array([self.prior.named().get(terms[k], self.prior.alpha) for k in known])
        alphas = prior + counts
        shares = counts / counts.sum() if counts.any() else np.full(len(known), np.nan)
        excess = alphas.sum() - len(known)
        modes = (alphas - 1) / excess if excess > 0 and alphas.min() >= 1 else shares * np.nan
        return Posterior(
            [
                Term(terms[k], Beta(alpha, math.fsum(alphas) - alpha), share, mode)
                for k, alpha, share, mode in zip(known, alphas, shares, modes, strict=True)
            ],
            log_evidence=dirichlet_evidence(prior, counts) if known else None,
        )
