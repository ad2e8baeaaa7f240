import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, metrics, preprocessing

from betatrail.stream import RLS, Bernoulli, Categorical, Normal, Poisson, engine
from betatrail.stream.errors import InputError
from support.models import sample_rows
from support.project import assert_same_bits

ROWS = sample_rows(200, keys="abc")


@pytest.mark.parametrize(
    "model", [RLS(), RLS(half_life=50, prior={"precision": 0.1})], ids=["exact", "bayesian"]
)
def test_river_s_own_checks(model):
    names = []
    for check in checks.yield_checks(model):
        names.append(check.__name__)
        check(model.clone())
    assert "check_emerging_features" in names


def test_it_works_in_a_pipeline_under_progressive_validation():
    pipeline = preprocessing.StandardScaler() | RLS(half_life=20, prior={"precision": 0.01})
    assert evaluate.progressive_val_score(datasets.TrumpApproval(), pipeline, metrics.MAE()).get() < 0.6


@pytest.mark.parametrize("memory", [{}, {"window": 30}])
@pytest.mark.parametrize("width", [1, 6, 7])
def test_a_new_feature_counts_as_zero_in_earlier_rows(memory, width):
    random = np.random.default_rng(0)
    x, y = pd.DataFrame(random.normal(size=(40, width + 2))), random.normal(size=40)
    x.iloc[:20, width:] = 0
    model = RLS(**memory)
    for row, outcome in zip(x.to_dict("records"), y, strict=True):
        model.learn_one({name: value for name, value in row.items() if value}, outcome)
    expected = RLS(**memory).trace(x, y).iloc[-1, 3:-5:2].astype(float)
    np.testing.assert_allclose(model.posterior()["estimate"], expected, rtol=1e-14)


def test_keys_are_learned_apart_on_any_number_of_threads():
    rows = sample_rows(50_000, keys="abcdefg")
    keyed = RLS(window=20).trace(rows[["x"]], rows["y"], key=rows["who"], time=rows["time"])
    for key, own in rows.groupby("who"):
        alone = RLS(window=20).trace(own[["x"]], own["y"], time=own["time"])
        assert_same_bits(keyed[keyed["key"] == key].drop(columns="key"), alone.drop(columns="key"))
    assert keyed["actual"].sort_index().tolist() == rows["y"].tolist()


@pytest.mark.parametrize(
    ("kind", "column"), [(Bernoulli, "hit"), (Categorical, "colour"), (Normal, "y"), (Poisson, "count")]
)
def test_single_rows_pickling_and_batches_agree(kind, column):
    model = kind(half_life=40)
    for outcome in ROWS[column][:100].tolist():
        model.learn_one(outcome)
    rest = pickle.loads(pickle.dumps(model)).trace(ROWS[column][100:])
    assert_same_bits(rest, kind(half_life=40).trace(ROWS[column])[100:])


def test_learn_one_sets_bad_rows_aside():
    model = RLS(intercept=False)
    for x, y in [(1, 2), (np.inf, 1), (2, np.nan), (None, 3), ("?", 3), (3, 6)]:
        model.learn_one({"size": x}, y)
    assert model.predict_one({"size": 5}) == 10
    assert model.set_aside == {
        "size is not finite": 1,
        "y is missing": 1,
        "size is missing": 1,
        "size is not a number": 1,
    }


def test_memory_by_the_clock_needs_ordered_times():
    with pytest.raises(InputError, match="pass time"):
        Normal(half_life="1d").trace(ROWS["y"])
    with pytest.raises(InputError, match="time order"):
        Normal(half_life="1d").trace(ROWS["y"], time=ROWS["time"][::-1])


def test_misaligned_inputs_are_refused():
    with pytest.raises(InputError, match="different indexes"):
        RLS().trace(ROWS[["x"]], ROWS["y"][::-1])


@pytest.mark.parametrize("memory", [{}, {"half_life": "9h"}, {"window": 700}, {"window": "30d"}])
def test_one_key_on_two_threads_gives_the_bits_of_one(monkeypatch, memory):
    rows, results = sample_rows(62_000), []
    for cores, worth_compiling in [(1, 10**9), (2, 30_000)]:
        monkeypatch.setattr(engine, "CORES", cores)
        monkeypatch.setattr(engine, "ROWS_WORTH_COMPILING", worth_compiling)
        model = RLS(**memory)
        parts = (rows[:20_000], rows[20_000:61_000], rows[61_000:])
        results.append(pd.concat(model.trace(p[["x"]], p["y"], time=p["time"]) for p in parts))
    assert_same_bits(*results)
