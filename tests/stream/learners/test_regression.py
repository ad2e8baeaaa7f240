import math
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from betatrail.jobs import replay, replay_summary
from betatrail.stream import RLS, Normal
from support.exact import digits, least_squares
from support.project import assert_same_bits

# The digits that the exact fit of the float64 inputs reaches.
NIST_LIMITS = {"Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "NoInt2": 15, "Filip": 7.6, "Longley": 14.6}
NIST_LIMITS |= {"Wampler1": 15, "Wampler2": 13.2, "Wampler3": 15, "Wampler4": 15, "Wampler5": 15}


def line(x, y, **settings):
    return RLS(**settings).trace(pd.DataFrame({"slope": x}, dtype=float), np.array(y, float))


def assert_exact(row, terms, x, y, **options):
    coefficients, errors = least_squares(x, y, **options)
    np.testing.assert_allclose(row[terms].astype(float), coefficients, rtol=1e-14, atol=1e-25)
    np.testing.assert_allclose(row[[f"{t}_se" for t in terms]].astype(float), errors, rtol=1e-14, atol=1e-25)


@pytest.mark.parametrize("name", NIST_LIMITS)
def test_nist_regressions_reach_the_limit_in_any_order(reference, name):
    lines = (reference / "nist" / f"{name}.dat").read_text().splitlines()
    certified = np.array([text.split()[1:] for text in lines if re.match(r"\s+B\d+\s", text)], float)
    rows = pd.DataFrame(np.loadtxt(lines[60:])).add_prefix("c")
    has_intercept = not name.startswith("NoInt")
    powers = range(1, len(certified) + 1 - has_intercept)
    features = [f"c{k}" if name == "Longley" else f"c1**{k}" for k in powers]
    for shuffled in (rows, rows[::-1], *(rows.sample(frac=1, random_state=seed) for seed in range(4))):
        fit = replay(shuffled, target="c0", features=features, intercept=has_intercept).iloc[-1, 3:-5]
        assert min(map(digits, fit.iloc[::2], certified[:, 0])) >= NIST_LIMITS[name] - 0.2
        assert min(map(digits, fit.iloc[1::2], certified[:, 1])) >= (7.6 if name == "Filip" else 13.8) - 0.2


@pytest.mark.parametrize(
    "name", ["Lew", "Lottery", "Mavro", "Michelso", "PiDigits", *(f"NumAcc{n}" for n in "1234")]
)
def test_nist_univariate_sets_reach_the_limit(reference, name):
    lines = (reference / "nist" / f"{name}.dat").read_text().splitlines()
    values = np.array([text for text in lines if re.fullmatch(r"\s*-?[\d.]+\s*", text)], float)
    (mean,), (error,) = least_squares(np.ones((len(values), 1)), values)
    certified = float(re.search(r"(?:ybar|Sample Mean):\s*(-?[\d.]+)", "\n".join(lines))[1])
    fit = Normal().trace(values).iloc[-1]
    assert fit["mean"] == mean == pytest.approx(certified, rel=1e-14)
    assert fit["mean_se"] == pytest.approx(error, rel=1e-15)


def test_the_published_dax_regression_is_exact_along_its_path(reference):
    path = reference / "dax/lecture_window_2003-08-18_2017-04-21.csv"
    trajectory = replay(path, target="adj_close", features={"slope": "lag(adj_close)"})
    last = trajectory.iloc[-1]
    assert last["step"] == 3490
    assert [round(last[name], 7) for name in trajectory.columns[3:7]] == [
        6.007782,
        5.1533966,
        0.9994964,
        0.0006941,
    ]
    closes = pd.read_csv(path)["Adj Close"].to_numpy()
    for step in range(50, 3491, 50):
        x = np.column_stack([np.ones(step), closes[:step]])
        assert_exact(trajectory.iloc[step - 1], ["intercept", "slope"], x, closes[1 : step + 1])


@given(
    seed=st.integers(0, 10**6), width=st.integers(1, 10), unit=st.sampled_from([1e-30, 1e-6, 1, 1e9, 1e40])
)
def test_any_width_in_any_unit_equals_exact_arithmetic(seed, width, unit):
    random = np.random.default_rng(seed)
    x = (random.normal(size=(width + 8, width)) + random.choice([0, 3], width)) * unit
    y, weights = random.normal(size=len(x)), random.uniform(0.5, 2, len(x))
    trajectory = RLS().trace(x, y, weight=weights)
    coefficients, errors = least_squares(np.column_stack([np.ones(len(x)), x]), y, weights)
    np.testing.assert_allclose(trajectory.iloc[-1, 3:-5:2].astype(float), coefficients, rtol=1e-15)
    np.testing.assert_allclose(trajectory.iloc[-1, 4:-5:2].astype(float), errors, rtol=1e-13)


@pytest.mark.parametrize("memory", [{"window": 25}, {"half_life": 1 / math.log2(8 / 7)}])
def test_memory_equals_exact_arithmetic_on_a_wide_model(memory):
    random = np.random.default_rng(1)
    x, y = random.normal(size=(70, 17)), random.normal(size=70)
    kept = math.exp2(-1 / memory["half_life"]) if "half_life" in memory else None
    weights = [Fraction(kept) ** age if kept else int(age < 25) for age in range(69, -1, -1)]
    coefficients, _ = least_squares(x, y, weights)
    fit = RLS(intercept=False, **memory).trace(x, y).iloc[-1, 3:-5:2]
    np.testing.assert_allclose(fit.astype(float), coefficients, rtol=1e-13)


def test_standard_errors_under_forgetting_count_the_rows_remembered():
    x, y = np.array([[1.0], [2], [4], [3], [5]]), [2, 3, 9, 7, 9]
    weights = [Fraction(1, 2) ** age for age in range(4, -1, -1)]
    assert_exact(
        line(x[:, 0], y, intercept=False, half_life=1).iloc[-1],
        ["slope"],
        x,
        y,
        weights=weights,
        rows=sum(weights),
    )


def test_terms_are_empty_until_the_data_identify_them():
    trajectory = line([1, 1, 1, 2, 3, 4], [2, 3, 4, 5, 7, 9])
    assert trajectory["slope"].isna().tolist() == [True] * 3 + [False] * 3
    assert trajectory["forecast"].isna().tolist() == [True, False, False, True, False, False]
    assert trajectory.iloc[-1, 3:7].tolist() == pytest.approx([1, math.sqrt(1 / 3), 2, 0.25], rel=1e-15)


def test_a_redundant_column_is_dropped_and_takes_nothing_from_the_others():
    random = np.random.default_rng(2)
    a, c, y = random.normal(size=(3, 60))
    fit = RLS().trace(pd.DataFrame({"a": a, "b": 0.1 * a + 3, "c": c}), y).iloc[-1]
    assert math.isnan(fit["b"])
    assert_exact(fit, ["intercept", "a", "c"], np.column_stack([np.ones(60), a, c]), y)


def test_there_is_no_hidden_prior():
    x = np.array([0.01, -0.02, 0.015])
    assert line(x, 1.5 * x, intercept=False)["slope"].tolist() == pytest.approx([1.5] * 3, rel=1e-15)


def test_a_quiet_feature_does_not_wind_up():
    model = RLS(intercept=False, half_life=-1 / math.log2(0.9))
    last = model.trace(pd.DataFrame({"a": np.ones(100_000), "b": 0.0}), np.full(100_000, 3.0)).iloc[-1]
    assert (last["a"], last["forecast"], math.isnan(last["b"])) == (3, 3, True)
    moved = model.trace(pd.DataFrame({"a": [1, 1], "b": [1, 2]}), [5, 7]).iloc[-1]
    assert (moved["a"], moved["b"]) == (3, 2)


def test_a_feature_that_stops_moving_becomes_unidentified_and_not_wild():
    random = np.random.default_rng(3)
    x = np.concatenate([random.normal(size=50), np.full(5000, 0.7)])
    trajectory = line(x, 1 + 0.5 * x, half_life=10)
    assert math.isnan(trajectory["slope"].iloc[-1])
    assert trajectory["slope"].dropna().to_numpy() == pytest.approx(0.5)
    assert trajectory["forecast"].iloc[-1] == pytest.approx(1.35, rel=1e-15)


def test_a_history_shorter_than_the_window():
    assert line([1, 2, 3, 4], [2, 4, 6, 8], intercept=False, window=60)["slope"].tolist() == [2] * 4


@pytest.mark.parametrize("tick", [1e7, 1e12, 1e90])
def test_a_bad_tick_leaves_with_its_window(tick):
    x = np.array([0.01, 0.02, tick, 0.01, 0.02, 0.03, 0.01, 0.02, 0.03])
    y = np.where(x == tick, 0.01, 2 * x)
    assert line(x, y, intercept=False, window=3)["slope"][5:].tolist() == [2] * 4


@pytest.mark.parametrize(
    ("bad", "target", "reason"),
    [
        (-math.inf, "y", "y is not finite"),
        (math.nan, "y", "y is missing"),
        (1e101, "y", "y is larger than 1e+100"),
        ("oops", "y", "y is not a number"),
        (0, "y + 0 * log(y)", "y + 0 * log(y) is not finite"),
    ],
)
def test_a_bad_row_is_set_aside_with_its_reason(bad, target, reason):
    rows = pd.DataFrame({"x": range(1, 8), "y": [2, 4, bad, 8, 10, 12, 14]})
    trajectory = replay(rows, target=target, features={"slope": "x"}, intercept=False)
    assert trajectory[["step", "slope"]].iloc[-1].tolist() == [6, 2]
    assert trajectory.attrs["set_aside"] == {reason: 1}


def test_without_an_intercept_r_squared_is_uncentred():
    told = replay_summary(
        pd.DataFrame({"x": [1, 2, 3], "y": [5, 6, 8]}), target="y", features=["x"], intercept=False
    )
    assert told["terms"][0]["estimate"] == 41 / 14
    assert told["fit"]["r_squared"] == pytest.approx(1681 / 1750, rel=1e-15)
    assert told["fit"]["centred"] is False


def test_one_row_at_a_time_gives_the_bits_of_a_batch():
    random = np.random.default_rng(4)
    x, y = pd.DataFrame(random.normal(size=(80, 2)), columns=["a", "b"]), random.normal(size=80)
    whole, model, forecasts = RLS(half_life=30).trace(x, y), RLS(half_life=30), []
    for row, outcome in zip(x[:60].to_dict("records"), y, strict=False):
        forecasts.append(model.predict_one(row))
        model.learn_one(row, outcome)
    assert forecasts[3:] == whole["forecast"][3:60].tolist()
    assert_same_bits(model.trace(x[60:], y[60:]), whole[60:])


@pytest.mark.parametrize("rows", [12, 400, 5000])
def test_the_constant_interval_is_the_textbook_s(rows):
    random = np.random.default_rng(5)
    x = np.column_stack([np.ones(rows), random.normal(size=rows)])
    y = x @ [3, 2] + 40 * random.normal(size=rows)
    last = line(x[:, 1], y, noise="constant").iloc[-1]
    coefficients, (squares,), *_ = np.linalg.lstsq(x[:-1], y[:-1])
    variance = squares / (rows - 3) * (1 + x[-1] @ np.linalg.solve(x[:-1].T @ x[:-1], x[-1]))
    textbook = stats.t(rows - 3, x[-1] @ coefficients, math.sqrt(variance))
    assert (last["forecast_lo"], last["forecast_hi"]) == pytest.approx(textbook.interval(0.95), rel=1e-12)
    assert last["log_score"] == pytest.approx(textbook.logpdf(y[-1]), rel=1e-12)


def test_the_posterior_and_evidence_under_a_prior_match_the_closed_form():
    random = np.random.default_rng(6)
    x = np.column_stack([np.ones(30), random.normal(size=30)])
    y, weights = x @ [1, 2] + 5 * random.normal(size=30), random.uniform(0.5, 2, 30)
    mean, precision, shape, scale = np.array([0, 1.5]), np.array([0.2, 3]), 2.5, 7
    prior = {
        "mean": {"slope": 1.5},
        "precision": {"intercept": 0.2, "slope": 3},
        "shape": shape,
        "scale": scale,
    }
    model = RLS(prior=prior, noise="constant")
    trajectory = model.trace(pd.DataFrame({"slope": x[:, 1]}), y, weight=weights)

    information = np.diag(precision) + x.T * weights @ x
    centre = np.linalg.solve(information, precision * mean + x.T @ (weights * y))
    grown = scale + (weights @ (y - x @ centre) ** 2 + precision @ (centre - mean) ** 2) / 2
    spread = np.sqrt(grown / (shape + 15) * np.linalg.inv(information).diagonal())
    marginals, table = stats.t(2 * shape + 30, centre, spread), model.posterior()
    expected = [
        marginals.mean(),
        marginals.std(),
        *marginals.interval(0.95),
        least_squares(x, y, weights)[0],
        centre,
    ]
    np.testing.assert_allclose(table[["estimate", "se", "lo", "hi", "mle", "map"]].T, expected, rtol=1e-12)
    np.testing.assert_allclose(trajectory[["intercept_se", "slope_se"]].iloc[-1], marginals.std(), rtol=1e-12)

    joint = stats.multivariate_t(
        x @ mean, scale / shape * (np.diag(1 / weights) + x / precision @ x.T), 2 * shape
    )
    assert table.attrs["log_evidence"] == pytest.approx(joint.logpdf(y), rel=1e-12)
    assert trajectory["log_score"].sum() == pytest.approx(joint.logpdf(y), rel=1e-12)


def test_forgetting_returns_to_the_prior():
    model = Normal(half_life=2, prior={"mean": 4, "precision": 1, "shape": 3, "scale": 2})
    last = model.trace(np.full(300, 100.0), weight=np.arange(300) < 10).iloc[-1]
    assert (last["mean"], last["mean_se"]) == pytest.approx((4, 1))
