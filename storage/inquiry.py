"""The questions that need a model's full state: summary, prediction and comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from betatrail.storage.log import SEQ
from betatrail.storage.recall import At, Recall, bounds, require_step
from betatrail.storage.scope import Scope
from betatrail.stream.errors import InputError, NotFoundError, suggest
from betatrail.stream.inference import comparison
from betatrail.stream.inference.summary import RECENT_ROWS, check_level, estimates_by_key, summarise
from betatrail.stream.kernels.fold import STEP, VERDICT
from betatrail.stream.times import EARLIEST, LATEST, Moment, parse_time


def summary(
    scope: Scope, key: str | None, at: At, tests: Sequence[str], level: float, full: bool
) -> dict[str, Any]:
    check_level(level)
    recall = Recall(scope)
    if key is None and not tests and len(states := recall.each(at)) > 1:
        return {"model": scope.model.name, "keys": estimates_by_key(recall.fold, states)}
    if key is None and not tests and states:
        [key] = states
    key, found = recall.one(key, at, None if full else RECENT_ROWS)
    told = summarise(recall.fold, found.state, found.recent, scope.precision, tests, level)
    return {"model": scope.model.name, "key": key, **told}


def predictions(
    scope: Scope, key: str | None, at: At, level: float, values: Mapping[str, Any]
) -> list[dict[str, Any]]:
    check_level(level)
    recall = Recall(scope)
    fold = recall.fold
    fold.check_given(values)
    states = recall.each(at) if key is None else {}
    if not states:
        name, found = recall.one(key, at)
        states = {name: found.state}
    told = []
    for name, state in states.items():
        _, forecast, low, high, *_ = fold.predict(state, values, level).tolist()
        [shown] = fold.shown_values("forecast", np.array([forecast])).tolist()
        step = int(fold.header(state)[STEP]) + 1
        told.append(
            {
                "key": name,
                "step": step,
                "forecast": shown,
                "forecast_lo": low,
                "forecast_hi": high,
                "level": level,
            }
        )
    return told


def compare_keys(
    scope: Scope, term: str | None, keys: Sequence[str], at: At, seed: int | None
) -> dict[str, Any]:
    recall = Recall(scope)
    fold, states = recall.fold, recall.each(at)
    _check_step(recall, at)
    if keys:
        states = {key: recall.one(key, at)[1].state for key in keys}
    if not fold.terms:
        raise InputError(f"{scope.model.name} has no terms by which to compare its keys.")
    if (term := term or fold.main_term) not in fold.terms:
        raise NotFoundError(f"{scope.model.name} has no term {term!r}. {suggest(term, fold.terms)}")
    beliefs = {
        key: found.belief
        for key, state in states.items()
        for found in fold.describe(state).terms
        if found.name == term and np.isfinite(found.belief.quantile(0.75))
    }
    if len(beliefs) < 2:
        raise InputError(
            f"Comparing needs two models, or two keys with a posterior for {term}; "
            f"{scope.model.name} has {len(beliefs)}."
        )
    steps = {key: int(fold.header(states[key])[STEP]) for key in beliefs}
    outcomes = None
    if fold.model.is_mean_of_outcomes:
        numbers, actual = scope.keys(None), VERDICT.index("actual")
        outcomes = {key: recall.at(numbers[key], at, rows=None).recent.verdicts[actual] for key in beliefs}
    ranked = comparison.compare_keys(beliefs, steps, outcomes, np.random.default_rng(seed))
    return {"compared": "keys", "model": scope.model.name, "by": term, **ranked}


def compare_models(
    scopes: Sequence[Scope], keys: Sequence[str], start: Moment | None, at: At, seed: int | None
) -> dict[str, Any]:
    recalls = {scope.model.name: Recall(scope) for scope in scopes}
    subjects = {f"{recall.fold.model.outcome()} on {recall.scope.stream.name}" for recall in recalls.values()}
    if len(subjects) > 1 or len(recalls) < 2:
        raise InputError(
            f"Compare different models of one target; these forecast {' and '.join(sorted(subjects))}."
        )
    _check_step(recalls[scopes[0].model.name], at)
    numbers = list(scopes[0].keys(list(keys) or None).values())
    rows = pd.concat(
        {name: _verdicts(recall, numbers, start, at) for name, recall in recalls.items()},
        axis=1,
        join="inner",
    )
    # A model without a predictive density leaves only the errors to go by.
    by = "log_score" if rows.xs("log_score", axis=1, level=1).notna().any().all() else "minus_squared_error"
    scores = rows.xs(by, axis=1, level=1).dropna()
    if len(scores) < 2:
        raise InputError("These models have not yet forecast the same rows.")
    errors = rows.xs("error", axis=1, level=1).loc[scores.index]
    # Keys move together, as shares do, so the rows of one time count as one piece of evidence.
    ranked = comparison.compare_models(
        {name: scores[name].to_numpy() for name in recalls},
        {name: errors[name].to_numpy() for name in recalls},
        scores.index.get_level_values("time").to_numpy() if len(numbers) > 1 else None,
        np.random.default_rng(seed),
    )
    return {"compared": "models", "by": by, **ranked}


def _check_step(recall: Recall, at: At) -> None:
    if bounds(at)[1] != LATEST:
        steps = (int(recall.fold.header(state)[STEP]) for state in recall.each().values())
        require_step(at, max(steps, default=0))


def _verdicts(recall: Recall, keys: list[int], start: Moment | None, at: At) -> pd.DataFrame:
    since, (until, last_step) = EARLIEST if start is None else parse_time(start), bounds(at)
    parts = [pd.DataFrame(columns=["time", "key", "seq", "log_score", "error"], dtype=np.int64)]
    for stretch in recall.stretches(keys, until):
        verdicts, seqs = (stretch.folded.verdicts, stretch.batch[SEQ].to_numpy()[stretch.folded.positions])
        error = np.nan if recall.fold.model.has_labels else verdicts["actual"] - verdicts["forecast"]
        place = {"time": stretch.times, "key": stretch.keys, "seq": seqs}
        part = pd.DataFrame({**place, "log_score": verdicts["log_score"], "error": error})
        parts.append(part[(stretch.times >= since) & (stretch.folded.steps <= last_step)])
    rows = pd.concat(parts).set_index(["time", "key", "seq"])
    return rows.assign(minus_squared_error=-(rows["error"] ** 2))
