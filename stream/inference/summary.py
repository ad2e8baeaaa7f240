"""Everything that `summary` says of one key, as plain values."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from betatrail.stream import expressions
from betatrail.stream.errors import InputError
from betatrail.stream.folds import Fold, Folded, LearnerFold
from betatrail.stream.inference import skill
from betatrail.stream.inference.linear import LinearFit, newey_west_lags, robust_covariances
from betatrail.stream.inference.posterior import Chance, Student, Term
from betatrail.stream.inference.restrictions import judge_restrictions
from betatrail.stream.inference.stability import change_points, cusum
from betatrail.stream.kernels.fold import FEATURES, STEP, TARGET, TIME, VERDICT, WEIGHT
from betatrail.stream.learners.base import Learner
from betatrail.stream.observations import Floats
from betatrail.stream.ragged import Ragged
from betatrail.stream.times import Precision, format_time
from betatrail.stream.trajectory import term_columns

# What needs the rows themselves looks only this far back, so that its cost has a ceiling.
RECENT_ROWS = 100_000
CHANGE_ROWS = 10_000


class Recent(NamedTuple):
    """A key's latest rows and their verdicts, a column each."""

    rows: Floats
    verdicts: Floats

    @classmethod
    def of(cls, folded: Folded, rows: slice = slice(None)) -> Self:
        return cls(folded.rows[:, rows], np.array([folded.verdicts[name][rows] for name in VERDICT]))

    @classmethod
    def joined(cls, parts: Sequence[Self], limit: int | None) -> Self:
        rows, verdicts = map(np.hstack, zip(*parts, strict=True))
        first = 0 if limit is None else max(rows.shape[1] - limit, 0)
        return cls(rows[:, first:], verdicts[:, first:])


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.95; {level:g} does not.")


def describe_term(term: Term, level: float) -> dict[str, Any]:
    belief = term.belief
    with np.errstate(all="ignore"):
        row = {
            "term": term.name,
            "estimate": belief.mean,
            "se": belief.deviation,
            "lo": belief.quantile((1 - level) / 2),
            "hi": belief.quantile((1 + level) / 2),
            "mle": term.mle,
            "map": belief.mode if term.joint_mode is None else term.joint_mode,
        }
        if type(belief) is Student:
            t = belief.mean / belief.scale
            row |= {"t": t, "p": 2 * special.stdtr(belief.dof, -abs(t))}
    return row


def estimates_by_key(fold: Fold, states: Mapping[str, Ragged]) -> list[dict[str, Any]]:
    """A row for each key: its terms and their standard errors, and how well it has forecast."""
    columns = term_columns(fold.terms, len(fold.fixed_terms))
    table = []
    for key, saved in states.items():
        header, beliefs = fold.header(saved), {t.name: t.belief for t in fold.describe(saved).terms}
        known = [beliefs.get(term, Chance(math.nan, math.nan)) for term in fold.terms]
        values = [value for belief in known for value in (belief.mean, belief.deviation)]
        quality = skill.quality(
            header, skill.naive_name(header, fold.model.has_labels), fold.model.has_labels
        )
        table.append(
            {"key": key, "n": int(header[STEP])}
            | {name: float(values[place]) for name, place in columns.items()}
            | {name: quality[name] for name in ("skill", "accuracy", "log_score") if name in quality}
        )
    return table


def summarise(
    fold: Fold,
    saved: Ragged,
    recent: Recent,
    precision: Precision | None,
    tests: Sequence[str] = (),
    level: float = 0.95,
) -> dict[str, Any]:
    """`precision` is None where rows have no times."""
    check_level(level)
    tests = [tests] if isinstance(tests, str) else tests
    posterior, header = fold.describe(saved), fold.header(saved)
    steps, held = int(header[STEP]), recent.rows.shape[1]

    def place(row: int) -> dict[str, Any]:
        time = None if precision is None or not held else format_time(int(recent.rows[TIME, row]), precision)
        return {"step": steps - held + row + 1, "time": time}

    summary: dict[str, Any] = {
        "learner": fold.model.name,
        "target": fold.model.outcome(),
        "n": steps,
        "time": place(held - 1)["time"],
        "level": level,
        "bayesian": posterior.linear is None or getattr(fold.model, "prior", None) is not None,
        "terms": [describe_term(term, level) for term in posterior.terms],
        "log_evidence": posterior.log_evidence,
        "fit": dict(posterior.facts),
        **_forecasts(fold, header, recent),
        "cusum": cusum(recent.verdicts[VERDICT.index("residual")]),
        "tests": [],
        "notes": [],
    }
    if (dispersion := posterior.facts.get("dispersion", 1)) > 2:
        summary["notes"].append(
            f"The data vary {dispersion:.3g} times as much as a Poisson's, so the rate is about "
            f"{math.sqrt(dispersion):.2g} times less certain than its posterior says."
        )
    if isinstance(fold, LearnerFold):
        first = max(held - CHANGE_ROWS, 0)
        found = change_points(fold, saved, recent.rows[:, first:])
        summary["changes"] = {"rows": held - first, "found": [place(first + row) for row in found]}
        if posterior.linear:
            _add_tests(summary, fold.model, posterior.linear, recent, tests, skill.is_level(header))
    if tests and not posterior.linear:
        raise InputError("Restrictions need an rls or normal model with one half-life or window.")
    return summary


def _forecasts(fold: Fold, header: Floats, recent: Recent) -> dict[str, Any]:
    steps, held = int(header[STEP]), recent.rows.shape[1]
    naive = skill.naive_name(header, fold.model.has_labels)
    cards = {"overall": header}
    if held > skill.LATELY:
        cards["lately"] = skill.scorecard_of(recent.verdicts[:, -skill.LATELY :])
    if held >= 100:
        for start, stop in pairwise(held * quarter // 4 for quarter in range(5)):
            span = f"steps {steps - held + start + 1}-{steps - held + stop}"
            cards[span] = skill.scorecard_of(recent.verdicts[:, start:stop])
    return {
        "naive": naive,
        "forecasts": [
            {"span": span, **skill.quality(card, naive, fold.model.has_labels)}
            for span, card in cards.items()
        ],
    }


def _add_tests(
    summary: dict[str, Any],
    learner: Learner,
    fit: LinearFit,
    recent: Recent,
    tests: Sequence[str],
    is_level: bool,
) -> None:
    robust = {}
    if not summary["bayesian"] and fit.dof > 0:
        memory = _memory_weights(learner, recent.rows[TIME]) * (recent.rows[WEIGHT] > 0)
        if math.isclose(memory.sum(), fit.rows, rel_tol=1e-9):
            rows, memory = recent.rows[:, memory > 0], memory[memory > 0]
            x = np.vstack([np.ones((int(fit.has_intercept), len(memory))), rows[FEATURES:]])
            robust = robust_covariances(fit, x, rows[TARGET], rows[WEIGHT] * memory)
            summary["fit"]["newey_west_lags"] = newey_west_lags(len(memory))
        else:
            summary["notes"].append("Robust errors need a pass over every row: ask with --full.")
    for name, covariance in robust.items():
        errors = np.where(fit.information > 0, np.sqrt(np.abs(covariance.diagonal())), np.nan)
        for term, error in zip(summary["terms"], errors.tolist(), strict=True):
            term[f"se_{name}"] = error

    terms = learner.terms()
    own_lag = None if summary["bayesian"] else _own_lag(learner)
    if own_lag is not None and is_level and not tests:
        tests = [f"{terms[own_lag]} = 1"]
    summary["tests"] = [judge_restrictions(text, terms, fit, robust, own_lag) for text in tests]
    if own_lag is None and is_level and learner.inputs():
        summary["notes"].append("The target wanders like a level, so t and p may overstate the evidence.")


def _memory_weights(learner: Learner, times: Floats) -> Floats:
    """How much of each row the model still remembers."""
    half_life, window = learner.memory()
    by_clock = half_life.by_clock or window.by_clock
    ages = times[-1] - times if by_clock else np.arange(len(times), dtype=float)[::-1]
    if half_life.size:
        return np.exp2(-ages / half_life.size)
    return (ages < (window.size or np.inf)).astype(float)


def _own_lag(learner: Learner) -> int | None:
    """The term that is the target's own lag, if the others are at most its lagged differences."""
    target = learner.outcome()
    features = [expressions.parse(formula).text for formula in learner.inputs().values()]
    others = [text for text in features if text != f"lag({target})"]
    if len(others) != len(features) - 1 or not all(t.startswith(f"lag(diff({target})") for t in others):
        return None
    return len(learner.terms()) - len(features) + features.index(f"lag({target})")
