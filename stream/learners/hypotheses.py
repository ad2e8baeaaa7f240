"""Bayes' theorem over a table of hypotheses and the likelihood that each gives to each outcome."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from scipy import special

from betatrail.stream.engine import Reading
from betatrail.stream.expressions import LARGEST, label_code, number_label
from betatrail.stream.folds import MOST_TERMS
from betatrail.stream.inference.posterior import Posterior, describe_rivals
from betatrail.stream.kernels.compiler import inline
from betatrail.stream.kernels.fold import (
    ACTUAL,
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
from betatrail.stream.kernels.lanes import Address, at
from betatrail.stream.kernels.sums import add_to, decay_sums, merge_sums
from betatrail.stream.kernels.weights import weigh
from betatrail.stream.learners.base import Kind, Learner, Sizes
from betatrail.stream.observations import TRUTH, Floats
from betatrail.stream.settings import Settings

# The constants go on with each hypothesis' log prior, and then for each outcome a line: its
# value, its likelihood under each hypothesis, and their logs.
OUTCOMES, HAS_LABELS, TAILS, LOG_PRIORS = 0, 1, 2, 5
# The sums are each hypothesis' log likelihood, then how often it met an outcome that it rules out.
# The posterior goes on with the log probabilities, and room for the priors of those that are left.


@inline
def _outcome(space: Workspace, number: int) -> Address:
    return at(space.constants, LOG_PRIORS + space.terms + number * (1 + 2 * space.terms))


@inline
def _absorb(space: Workspace, sums: Address, row: Address) -> None:
    terms, line = space.terms, _outcome(space, int(row[TARGET]))
    for k in range(terms):
        if line[1 + k] > 0:
            add_to(sums, k, row[WEIGHT], line[1 + terms + k])
        else:
            add_to(sums, terms + k, row[WEIGHT], 1.0)


@inline
def _estimate(space: Workspace, sums: Address) -> None:
    terms, posterior = space.terms, space.posterior
    log_priors = at(posterior, 3 * terms)
    for k in range(terms):
        log_priors[k] = -math.inf if sums[2 * (terms + k)] else space.constants[LOG_PRIORS + k]
    weigh(terms, sums, log_priors, posterior, at(posterior, 2 * terms))


@inline
def _forecast(space: Workspace, row: Address, verdict: Address) -> None:
    constants = space.constants
    if not math.isnan(row[TARGET]):
        verdict[ACTUAL] = _outcome(space, int(row[TARGET]))[0]
    if math.isnan(space.posterior[0]):
        return
    mean = below = likeliest = 0.0
    for number in range(int(constants[OUTCOMES])):
        line, chance = _outcome(space, number), 0.0
        for k in range(space.terms):
            chance += space.posterior[2 * k] * line[1 + k]
        if number == row[TARGET] and chance > 0:
            verdict[LOG_SCORE] = math.log(chance)
        if chance > likeliest:
            likeliest, verdict[FORECAST] = chance, number
        for level in range(0 if constants[HAS_LABELS] else len(LEVELS)):
            if below < constants[TAILS + level]:
                verdict[BOUNDS + 2 * level] = line[0]
            if below < 1 - constants[TAILS + level]:
                verdict[BOUNDS + 2 * level + 1] = line[0]
        mean += chance * line[0]
        below += chance
    if not constants[HAS_LABELS]:
        verdict[FORECAST], verdict[RESIDUAL] = mean, verdict[ACTUAL] - mean


def _as_outcome(given: Any) -> Any:
    return number_label(given) if isinstance(given, int | float) else given


Chance = Annotated[float, Field(ge=0, le=1)]


class Hypothesis(Settings):
    prior: Annotated[float, Field(ge=0)] | None = None
    likelihood: dict[Annotated[str, BeforeValidator(_as_outcome)], Chance]

    @model_validator(mode="after")
    def _check_total(self) -> Self:
        if abs((total := sum(self.likelihood.values())) - 1) > 0.005:
            raise ValueError(f"the likelihoods add up to {total:g}: list every outcome, to make 1.")
        return self


class Hypotheses(Learner):
    name: ClassVar[str] = "hypotheses"
    update: ClassVar[Update] = Update(_absorb, decay_sums, merge_sums, _estimate, _forecast)

    hypotheses: dict[str, Hypothesis] = Field(min_length=2, max_length=MOST_TERMS)

    @model_validator(mode="after")
    def _check_priors(self) -> Self:
        priors = [hypothesis.prior for hypothesis in self.hypotheses.values()]
        if priors.count(None) not in (0, len(priors)) or priors.count(0) == len(priors):
            raise ValueError("give a prior to every hypothesis or to none, and not 0 to all.")
        return self

    @property
    def kind(self) -> Kind:
        listed = {name for h in self.hypotheses.values() for name in h.likelihood}
        values = {TRUTH.get(name.lower(), label_code(name)) for name in listed}
        return "label" if max(values) > LARGEST else "binary" if values <= {0, 1} else "amount"

    def terms(self) -> list[str]:
        return list(self.hypotheses)

    def labels(self, terms: Sequence[str] = ()) -> Sequence[str]:
        possible = {name for table in self._tables() for name, chance in table.items() if chance}
        return sorted(possible, key=None if self.has_labels else float)

    def sizes(self, terms: int) -> Sizes:
        return Sizes(memo=0, statistic=4 * terms, posterior=4 * terms)

    def constants(self, levels: tuple[float, ...]) -> Floats:
        outcomes, tables = self.labels(), self._tables()
        chances = np.array([[table.get(name, 0.0) for table in tables] for name in outcomes])
        values = range(len(outcomes)) if self.has_labels else [float(name) for name in outcomes]
        lines = np.column_stack([values, chances, special.xlogy(1, chances)])
        own = [len(outcomes), self.has_labels, *((1 - level) / 2 for level in levels)]
        return np.concatenate([own, self._log_priors(), lines.ravel()])

    def describe(self, reading: Reading, terms: Sequence[str]) -> Posterior:
        sums, refuted = reading.statistic[: 4 * len(terms) : 2].reshape(2, -1)
        likelihoods = np.where(refuted, -np.inf, sums)
        return describe_rivals(terms, reading.posterior, self._log_priors(), likelihoods)

    def _log_priors(self) -> Floats:
        priors = np.array([1.0 if h.prior is None else h.prior for h in self.hypotheses.values()])
        return np.asarray(special.xlogy(1, priors / priors.sum()))

    def _tables(self) -> list[dict[str, float]]:
        truths = {} if self.has_labels else {word: number_label(n) for word, n in TRUTH.items()}
        return [
            {truths.get(name.lower(), name): chance for name, chance in h.likelihood.items()}
            for h in self.hypotheses.values()
        ]
