"""Bayesian model averaging: each member's weight follows the product of its forecast densities.

The members run inside the average, so its state is whole and rewinds as one. Terms that all
members have are averaged too.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, InstanceOf, field_serializer, model_validator

from betatrail.stream.design import SetAside
from betatrail.stream.engine import Engine, Reading
from betatrail.stream.expressions import Input
from betatrail.stream.folds import Fold, Folded
from betatrail.stream.inference.posterior import Normal, Posterior, Term, describe_rivals
from betatrail.stream.kernels.compiler import inline
from betatrail.stream.kernels.fold import (
    ACTUAL,
    FEATURES,
    FORECAST,
    LOG_SCORE,
    RESIDUAL,
    TIME,
    VERDICT,
    Update,
    Workspace,
)
from betatrail.stream.kernels.lanes import Address, at
from betatrail.stream.kernels.sums import add_to, decay_sums, merge_sums
from betatrail.stream.kernels.weights import weigh
from betatrail.stream.learners.base import Compiled, Kind, Model, Positive, Sizes
from betatrail.stream.observations import Floats
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged

# A row goes on with each member's verdict, up to its residual.
PER_MEMBER = RESIDUAL + 1
HAS_LABELS, LOG_PRIORS = range(2)  # the constants


@inline
def _of_member(row: Address, member: int, part: int) -> float:
    return row[FEATURES + member * PER_MEMBER + part]  # type: ignore[no-any-return]


@inline
def _absorb(space: Workspace, sums: Address, row: Address) -> None:
    for k in range(space.terms):
        if math.isnan(_of_member(row, k, LOG_SCORE)):  # members compete only where all forecast
            return
    for k in range(space.terms):
        add_to(sums, k, 1.0, _of_member(row, k, LOG_SCORE))


@inline
def _estimate(space: Workspace, sums: Address) -> None:
    log_weights = at(space.posterior, 2 * space.terms)
    weigh(space.terms, sums, at(space.constants, LOG_PRIORS), space.posterior, log_weights)


@inline
def _forecast(space: Workspace, row: Address, verdict: Address) -> None:
    members, weights, log_weights = (space.terms, space.posterior, at(space.posterior, 2 * space.terms))
    for part in range(FORECAST, PER_MEMBER):
        verdict[part] = 0.0
        for k in range(members):
            verdict[part] += weights[2 * k] * _of_member(row, k, part)
    peak, heaviest, density = -math.inf, 0, 0.0
    for k in range(members):
        peak = max(peak, log_weights[k] + _of_member(row, k, LOG_SCORE))
        heaviest = k if log_weights[k] > log_weights[heaviest] else heaviest
    for k in range(members):
        density += math.exp(log_weights[k] + _of_member(row, k, LOG_SCORE) - peak)
    verdict[LOG_SCORE] = peak + math.log(density)
    if space.constants[HAS_LABELS]:
        verdict[FORECAST] = _of_member(row, heaviest, FORECAST)


class Average(Compiled):
    name: ClassVar[str] = "average"
    update: ClassVar[Update] = Update(_absorb, decay_sums, merge_sums, _estimate, _forecast)

    members: dict[str, InstanceOf[Model]] = Field(min_length=2, max_length=50)
    prior: dict[str, Positive] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_members(self) -> Self:
        if len(outcomes := {member.outcome() for member in self.members.values()}) > 1:
            raise ValueError(f"members must share one target, not {' and '.join(sorted(outcomes))}.")
        if len({member.has_labels for member in self.members.values()}) > 1:
            raise ValueError("members must all forecast labels, or all amounts.")
        if self.prior and self.prior.keys() != self.members.keys():
            raise ValueError(f"the prior must weigh each member: {', '.join(self.members)}.")
        return self

    @field_serializer("members")
    def _dump_members(self, members: dict[str, Model]) -> dict[str, Any]:
        return {name: member.dump() for name, member in members.items()}

    @property
    def kind(self) -> Kind:
        kinds = {member.kind for member in self.members.values()}
        return kinds.pop() if len(kinds) == 1 else "amount"

    @property
    def needs_times(self) -> bool:
        return super().needs_times or any(member.needs_times for member in self.members.values())

    def coefficients(self) -> list[str]:
        return [
            term
            for term in self.shared_terms()
            if all(term in m.coefficients() for m in self.members.values())
        ]

    @property
    def finds_labels(self) -> bool:
        return any(member.finds_labels for member in self.members.values())

    def shared_terms(self) -> list[str]:
        first, *others = (member.terms() for member in self.members.values())
        return [term for term in first if all(term in terms for terms in others)]

    def terms(self) -> list[str]:
        return [*self.shared_terms(), *self.members]

    def outcome(self) -> str:
        return next(iter(self.members.values())).outcome()

    def row_size(self) -> int:
        return FEATURES + PER_MEMBER * len(self.members)

    def sizes(self, terms: int) -> Sizes:
        return Sizes(memo=0, statistic=2 * terms, posterior=3 * terms)

    def constants(self, levels: tuple[float, ...] = ()) -> Floats:
        priors = [self.prior.get(name, 1.0) for name in self.members]
        return np.array([self.has_labels, *(math.log(prior / sum(priors)) for prior in priors)])

    def describe(self, reading: Reading, terms: Sequence[str]) -> Posterior:
        scores = reading.statistic[: 2 * len(terms) : 2]
        return describe_rivals(terms, reading.posterior, self.constants()[LOG_PRIORS:], scores)

    def fold(self, found: list[str], detailed: bool = False) -> Fold:
        return AverageFold(self, found, detailed)


def _mix(weights: Floats, means: Floats, deviations: Floats) -> tuple[Floats, Floats]:
    """A mixture's mean and deviation, summed member by member so that chunking cannot matter."""
    mean = reduce(np.add, weights * means)
    return mean, np.sqrt(reduce(np.add, weights * (deviations**2 + (means - mean) ** 2)))


class AverageFold(Fold):
    """A saved state has the average's own part, then each member's."""

    model: Average

    def __init__(self, model: Average, found: list[str], detailed: bool) -> None:
        super().__init__(model, found, detailed)
        self.members = [member.fold(found, detailed=True) for member in model.members.values()]
        self.engine = Engine(model, len(self.members), self.shown)
        self.map: Callable[..., Any] = map  # a cluster runs the members side by side
        self.saves_whole_state = all(member.saves_whole_state for member in self.members)

    @property
    def inputs(self) -> set[Input]:
        return {source for member in self.members for source in member.inputs}

    @property
    def main_term(self) -> str:
        return (self.model.shared_terms() or self.terms)[-1]

    @property
    def looks_back(self) -> bool:
        return any(member.looks_back for member in self.members)

    def value_names(self) -> set[str]:
        return {name for member in self.members for name in member.value_names()}

    def spell(self, code: float) -> str:
        known = (member for member in self.members if code in member.labels)
        return next(known, self.members[0]).spell(code)

    def run(self, batch: pa.Table, pieces: Pieces, saved: Ragged) -> Folded:
        own, theirs = self._split(saved)
        runs: list[Folded] = list(self.map(lambda pair: pair[0].run(batch, pieces, pair[1]), theirs))
        learners = np.bincount(np.concatenate([run.positions for run in runs]), minlength=len(batch))
        positions = (learners == len(runs)).nonzero()[0]
        picks = [run.positions.searchsorted(positions) for run in runs]
        verdicts = [
            run.verdicts[name][pick]
            for run, pick in zip(runs, picks, strict=True)
            for name in VERDICT[:PER_MEMBER]
        ]
        rows = np.array([runs[0].rows[TIME][picks[0]], np.ones(len(positions)), verdicts[ACTUAL], *verdicts])
        out, steps, own = self.engine.run(rows, pieces := pieces.among(positions), own)

        estimates = np.full((2 * len(self.terms), len(positions)), np.nan)
        first, stop = len(self.fixed_terms) - len(runs), len(self.fixed_terms)
        estimates[2 * first : 2 * stop], weights = out[: 2 * len(runs)], out[: 2 * len(runs) : 2]
        for place, term in enumerate(self.terms):
            if not first <= place < stop and all(term in member.terms for member in self.members):
                paths = np.full((2, len(runs), len(positions)), np.nan)
                for k, (member, run) in enumerate(zip(self.members, runs, strict=True)):
                    # A label that a later member found first has no estimates in this run.
                    if len(found := run.estimates[2 * member.terms.index(term) :]):
                        paths[:, k] = found[:2, picks[k]]
                estimates[2 * place : 2 * place + 2] = _mix(weights, *paths)
        named = dict(zip(self.shown, out[2 * len(runs) :], strict=True))
        states = Ragged.join([own, *(run.states for run in runs)])
        return Folded(positions, steps, rows[:FEATURES], estimates, named, pieces, _once(runs), states)

    def header(self, saved: Ragged) -> Floats:
        return self.engine.read(self._split(saved)[0]).header

    def describe(self, saved: Ragged) -> Posterior:
        own, theirs = self._split(saved)
        rivals = self.model.describe(self.engine.read(own), list(self.model.members))
        weights = np.array([term.belief.mean for term in rivals.terms])
        beliefs = [{t.name: t.belief for t in member.describe(state).terms} for member, state in theirs]
        shared = [
            Term(
                name,
                Normal(
                    *map(
                        float,
                        _mix(weights, *np.transpose([(b[name].mean, b[name].deviation) for b in beliefs])),
                    )
                ),
            )
            for name in beliefs[0]
            if all(name in belief for belief in beliefs)
        ]
        return rivals._replace(terms=[*shared, *rivals.terms])

    def predict(self, saved: Ragged, given: Mapping[str, Any], level: float) -> Floats:
        own, theirs = self._split(saved)
        verdicts = [member.predict(state, given, level)[:PER_MEMBER] for member, state in theirs]
        row = np.concatenate([[0.0, 1.0, np.nan], *verdicts])
        return Engine(self.model, len(self.members), VERDICT).forecast(row, own)

    def can_resume(self, key: str, state: bytes) -> bool:
        theirs = self._split(Ragged.from_bytes([state]))[1]
        return all(member.can_resume(key, part[0].tobytes()) for member, part in theirs)

    def _split(self, saved: Ragged) -> tuple[Ragged, list[tuple[Fold, Ragged]]]:
        own, *theirs = saved.split(1 + len(self.members))
        return own, list(zip(self.members, theirs, strict=True))


def _once(runs: list[Folded]) -> list[SetAside]:
    """The rows that any member set aside, each with the first reason given."""
    aside, seen = [], np.empty(0, np.int64)
    for positions, reason in (entry for run in runs for entry in run.set_aside):
        if len(new := np.setdiff1d(positions, seen)):
            aside.append(SetAside(new, reason))
            seen = np.union1d(seen, new)
    return aside
