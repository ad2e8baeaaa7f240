"""What every learner promises, under every kind of memory."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from betatrail.jobs import replay
from betatrail.jobs.replay_inputs import Rows
from betatrail.jobs.replays import Replay
from betatrail.stream.files import read_file
from betatrail.stream.layout import Layout
from betatrail.stream.learners import LEARNERS as REGISTERED
from betatrail.stream.learners import parse_model
from betatrail.stream.ragged import Ragged
from betatrail.stream.times import Precision
from support.models import LEARNERS, MODELS, sample_rows
from support.project import assert_same_bits

ROWS = sample_rows(120)
with read_file(ROWS, Layout(key="who")) as recording:
    BATCH = pa.concat_tables(recording.batches())
every_model = pytest.mark.parametrize("name", MODELS)


def fold_in_parts(name, cuts):
    """The trajectory and the last states. States pass between the parts as bytes."""
    parts = [BATCH.slice(a, b - a) for a, b in zip([0, *cuts], [*cuts, len(BATCH)], strict=True) if b > a]
    run = Replay(
        parse_model(MODELS[name]).fold([], detailed=True), Rows(lambda: parts, len(BATCH), Precision.SECOND)
    )
    return run.listing().frame().sort_values(["key", "step"]), run


def test_the_suite_covers_every_registered_learner():
    assert {parse_model(settings).name for settings in MODELS.values()} == set(REGISTERED)


@every_model
@settings(max_examples=3)
@given(cuts=st.lists(st.integers(1, 119), min_size=1, max_size=12).map(sorted))
def test_any_chunking_gives_the_same_bits(name, cuts):
    assert_same_bits(fold_in_parts(name, cuts)[0], fold_in_parts(name, [])[0])


@pytest.mark.parametrize("name", ["rls_all", "rls_window", "bayesian_half_life_by_clock", "average"])
def test_single_rows_give_the_same_bits_and_states(name):
    (singly, stepped), (at_once, whole) = (fold_in_parts(name, range(1, 120)), fold_in_parts(name, []))
    assert_same_bits(singly, at_once)
    assert stepped.states == whole.states


@every_model
def test_no_row_knows_of_a_later_one(name):
    whole, early = (replay(rows, key="who", **MODELS[name]) for rows in (ROWS, ROWS[:50]))
    so_far = whole[whole["time"] <= ROWS["time"][49]]
    assert_same_bits(so_far[early.columns], early)
    assert so_far.drop(columns=early.columns).isna().all().all()


@pytest.mark.parametrize("name", [name for name in MODELS if not name.startswith("waits")])
def test_a_forecast_ignores_its_own_outcome(name):
    changed = ROWS.copy()
    changed.loc[119, ["y", "hit", "count", "colour"]] = 40.0, 1 - ROWS["hit"][119], 30, "blue"
    before, after = (replay(rows, **MODELS[name]).iloc[-1:] for rows in (ROWS, changed))
    assert before["actual"].item() != after["actual"].item()
    assert_same_bits(before.filter(like="forecast"), after.filter(like="forecast"))


@every_model
def test_keys_do_not_affect_each_other(name):
    together = replay(ROWS, key="who", **MODELS[name]).query("key == 'b'")
    alone = replay(ROWS.query("who == 'b'"), key="who", **MODELS[name])
    assert_same_bits(together[alone.columns], alone)


@every_model
def test_reading_changes_nothing_and_agrees_with_the_trajectory(name):
    trajectory, run = fold_in_parts(name, [])
    fold, state = run.fold, Ragged.from_bytes([run.states["a"]])
    first = fold.predict(state, {"x": 0.5, "w": 1}, 0.95)
    described = {term.name: term.belief.mean for term in fold.describe(state).terms}
    np.testing.assert_array_equal(fold.predict(state, {"x": 0.5, "w": 1}, 0.95), first)
    assert state.to_bytes() == [run.states["a"]]
    last = trajectory.query("key == 'a'").iloc[-1]
    for term in described.keys() - {"time", "red"}:  # those two are renamed, to be valid columns
        assert described[term] == pytest.approx(last[term], rel=1e-14)


@pytest.mark.parametrize("name", [name for name in LEARNERS if name not in ("waits", "categorical")])
@pytest.mark.parametrize(("window", "rows"), [(10, 10), ("9h", None)])
def test_a_window_equals_learning_its_rows_alone(name, window, rows):
    settings = LEARNERS[name] | ({"features": {"slope": "x"}} if "features" in LEARNERS[name] else {})
    inside = ROWS[-rows:] if rows else ROWS[ROWS["time"] > ROWS["time"].max() - np.timedelta64(9, "h")]
    windowed, alone = replay(ROWS, **settings, window=window), replay(inside, **settings)
    terms = alone.columns[3:-5]
    np.testing.assert_allclose(windowed[terms].iloc[-1], alone[terms].iloc[-1], rtol=1e-13)


@pytest.mark.parametrize("name", ["bernoulli", "categorical", "poisson", "hypotheses"])
@pytest.mark.parametrize("half_life", [8, "5h"])
def test_forgetting_equals_weighing_rows_by_their_age(name, half_life):
    ages = (
        (ROWS["time"].max() - ROWS["time"]) / np.timedelta64(5, "h")
        if half_life == "5h"
        else ROWS.index[::-1] / 8
    )
    forgetting = replay(ROWS, **LEARNERS[name], half_life=half_life)
    weighted = replay(ROWS.assign(kept=0.5 ** np.asarray(ages)), **LEARNERS[name], weight="kept")
    terms = weighted.columns[3:-5]
    np.testing.assert_allclose(forgetting[terms].iloc[-1], weighted[terms].iloc[-1], rtol=1e-12)
