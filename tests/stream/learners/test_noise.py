"""Adaptive intervals hold, on real prices and on noise whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from betatrail.jobs import sample
from betatrail.stream import Normal
from support.calibration import calibration

DAX = "dax/gdaxi_1987_2026_yfinance.csv"


@pytest.mark.parametrize("target", ["close", "logret(close)"])
@pytest.mark.parametrize("has_lag", [False, True])
def test_the_dax_since_1987(reference, target, has_lag):
    if target == "close" and not has_lag:
        has_lag, target = True, "log(close)"
    found = calibration(reference / DAX, target=target, features=[f"lag({target})"] * has_lag)
    assert 0.94 <= found["cover_95"] <= 0.96
    assert 0.985 <= found["cover_99"] <= 0.995
    assert found["worst_year"] >= 0.88
    assert target != "logret(close)" or found["log_score"] >= 3.059


@pytest.mark.parametrize("index", ["dax", "smi", "cac", "ftse"])
def test_the_bundled_indices(index):
    found = calibration(sample.PRICES, skip=250, target=f"logret({index})")
    assert found["cover_95"] == pytest.approx(0.95, abs=0.015)
    assert found["worst_year"] >= 0.88


@pytest.mark.parametrize("truth", [stats.norm(0, 1e-9), stats.t(3, 5, 1e6), stats.laplace()])
def test_steady_noise_scores_nearly_as_well_as_its_own_distribution(truth):
    y = truth.rvs(20_000, random_state=1)
    found = calibration(pd.DataFrame({"y": y}), target="y")
    assert found["log_score"] > truth.logpdf(y[1000:]).mean() - 0.03
    assert (found["cover_95"], found["cover_99"]) == pytest.approx((0.95, 0.99), abs=0.008)


@pytest.mark.parametrize("jump", [1e-8, 1e8, 0])
def test_intervals_recover_from_a_change_of_scale(jump):
    y = np.random.default_rng(2).normal(size=3000)
    y[1000:1500] *= jump
    after = Normal(window=50).trace(y)[1700:]
    assert after["actual"].between(after["forecast_lo"], after["forecast_hi"]).mean() == pytest.approx(
        0.95, abs=0.025
    )
    assert (after["forecast_hi"] - after["forecast_lo"]).median() == pytest.approx(4, rel=0.15)
