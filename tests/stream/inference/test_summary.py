import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.tsa.adfvalues import mackinnonp
from statsmodels.tsa.stattools import adfuller

from betatrail.jobs import replay, replay_summary, sample
from betatrail.stream.errors import InputError
from betatrail.stream.inference.restrictions import dickey_fuller_p
from betatrail.stream.inference.stability import cusum
from support.models import sample_rows

ROWS = sample_rows(400)
PRICES = pd.read_csv(sample.PRICES)


def column(told, name):
    return [term[name] for term in told["terms"]]


@pytest.mark.parametrize("weight", ["1", "w"])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_fit_matches_statsmodels(weight, intercept):
    tests = ["x = 2", "2*x - count/4 = 3.5, count = 0"]
    told = replay_summary(
        ROWS, target="y", features=["x", "count"], weight=weight, intercept=intercept, tests=tests
    )
    x = sm.add_constant(ROWS[["x", "count"]]).iloc[:, 1 - intercept :]
    model = sm.WLS(ROWS["y"], x, weights=ROWS.get(weight, 1.0))
    fit, robust = model.fit(), model.fit(cov_type="HC1", use_t=True)
    serial = model.fit(cov_type="HAC", cov_kwds={"maxlags": told["fit"]["newey_west_lags"]})
    expected = {
        "estimate": fit.params,
        "se": fit.bse,
        "t": fit.tvalues,
        "se_hc1": robust.bse,
        "se_newey_west": serial.bse,
    }
    for name, values in (expected | {"lo": fit.conf_int()[0], "hi": fit.conf_int()[1]}).items():
        np.testing.assert_allclose(column(told, name), values, rtol=1e-12, err_msg=name)
    np.testing.assert_allclose(column(told, "p"), fit.pvalues, rtol=1e-10)
    ours = [told["fit"][name] for name in ("residual_se", "r_squared", "adjusted_r_squared", "f", "f_p")]
    assert ours == pytest.approx(
        [fit.scale**0.5, fit.rsquared, fit.rsquared_adj, fit.fvalue, fit.f_pvalue], rel=1e-11
    )
    for test, theirs in zip(told["tests"], ["x = 2", "2*x - 0.25*count = 3.5, count = 0"], strict=True):
        assert test["p"] == pytest.approx(float(fit.f_test(theirs).pvalue), rel=1e-10)
        assert test["p_hc1"] == pytest.approx(float(robust.f_test(theirs).pvalue), rel=1e-10)


@pytest.mark.parametrize("lags", [0, 2])
@pytest.mark.parametrize("intercept", [True, False])
def test_slope_one_on_a_level_is_dickey_fuller(lags, intercept):
    features = {"slope": "lag(ftse)"} | {f"d{n}": f"lag(diff(ftse), {n})" for n in range(1, lags + 1)}
    [test] = replay_summary(
        PRICES, target="ftse", features=features, intercept=intercept, tests=["slope = 1"]
    )["tests"]
    statistic, p, *_ = adfuller(
        PRICES["FTSE"], lags, "c" if intercept else "n", autolag=None, result_object=False
    )
    assert test["method"] == "Dickey-Fuller"
    assert (test["statistic"], test["p"]) == pytest.approx((statistic, p), rel=1e-10)


@pytest.mark.parametrize("statistic", np.linspace(-21, 4, 26))
def test_dickey_fuller_p_values_over_their_whole_range(statistic):
    for has_intercept, code in [(True, "c"), (False, "n")]:
        assert dickey_fuller_p(statistic, has_intercept) == pytest.approx(
            mackinnonp(statistic, code), rel=1e-11
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slop = 1", "Did you mean 'slope'"),
        ("slope * slope = 1", "not a linear"),
        ("slope > 1", "not a linear"),
        ("1 = 1", "new way"),
    ],
)
def test_a_bad_restriction_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        replay_summary(ROWS, target="y", features={"slope": "x"}, tests=[text])


@pytest.mark.parametrize(("target", "naive"), [("dax", "last value"), ("logret(dax)", "running mean")])
def test_skill_and_coverage_are_those_of_the_trajectory(target, naive):
    settings = {"target": target, "features": [f"lag({target})"]}
    told, rows = replay_summary(PRICES, **settings), replay(PRICES, **settings)
    rival = (rows["actual"] if naive == "last value" else rows["actual"].expanding().mean()).shift()
    assert told["naive"] == naive
    for span, kept in zip(told["forecasts"], [rows.dropna(subset="forecast"), rows[-250:]], strict=False):
        errors, theirs = kept["actual"] - kept["forecast"], kept["actual"] - rival[kept.index]
        bounded = kept.dropna(subset="forecast_lo")
        assert span["skill"] == pytest.approx(1 - (errors**2).sum() / (theirs**2).sum(), rel=1e-9)
        assert span["log_score"] == pytest.approx(kept["log_score"].mean())
        assert (
            span["cover_95"]
            == bounded["actual"].between(bounded["forecast_lo"], bounded["forecast_hi"]).mean()
        )


def test_cusum_keeps_its_size_and_sees_a_shift():
    noise = np.random.default_rng(0).normal(size=(1000, 500))
    assert 0.025 < np.mean([cusum(errors)["p"] < 0.05 for errors in noise]) < 0.06
    shifted = ROWS.assign(y=ROWS["y"] + 1.5 * (ROWS.index > 200))
    steady, moved = (
        replay_summary(rows, target="y", features=["x"])["cusum"]["p"] for rows in (ROWS, shifted)
    )
    assert moved < 0.001 < 0.05 < steady


@pytest.mark.parametrize(
    ("settings", "draw"),
    [
        ({"learner": "normal"}, lambda random, late, x: random.normal(3 * late)),
        ({"features": ["x"]}, lambda random, late, x: random.normal((1 + 2 * late) * x)),
        ({"learner": "bernoulli"}, lambda random, late, x: random.binomial(1, 0.1 + 0.6 * late)),
        ({"learner": "poisson"}, lambda random, late, x: random.poisson(2 + 5 * late)),
        ({"learner": "categorical"}, lambda random, late, x: random.integers(2 * late, 3 + 2 * late)),
    ],
)
def test_a_change_is_found_where_it_is_and_only_there(settings, draw):
    random = np.random.default_rng(1)
    x = random.normal(size=900)
    for late, expected in [(np.arange(900) >= 600, [601]), (np.zeros(900, int), [])]:
        told = replay_summary(pd.DataFrame({"x": x, "y": draw(random, late, x)}), target="y", **settings)
        assert [found["step"] for found in told["changes"]["found"]] == pytest.approx(expected, abs=8)


def test_the_coal_mining_disaster_rate_changes_around_1890(reference):
    told = replay_summary(
        reference / "events/coal_disasters.csv", learner="poisson", exposure='elapsed("1y")'
    )
    assert "1886" <= told["changes"]["found"][0]["time"][:4] <= "1896"
