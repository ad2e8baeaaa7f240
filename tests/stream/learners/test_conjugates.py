import math
from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from betatrail.jobs import replay, replay_summary
from betatrail.stream import Bernoulli, Categorical, Hypotheses, Poisson
from betatrail.stream.errors import InputError

COLUMNS = ["estimate", "se", "lo", "hi"]


def moments_and_interval(distribution):
    return [distribution.mean(), distribution.std(), *distribution.interval(0.95)]


def test_after_one_head_the_chance_is_two_thirds():
    assert Bernoulli().trace([1])["p"].item() == 2 / 3


@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_laplace_s_rule_and_the_evidence_for_a_coin(tosses):
    model, heads = Bernoulli(), np.cumsum(tosses)
    trajectory = model.trace(tosses)
    assert trajectory["p"].tolist() == ((heads + 1) / (np.arange(len(tosses)) + 3)).tolist()
    h, t = int(heads[-1]), len(tosses) - int(heads[-1])
    evidence = math.log(math.factorial(h) * math.factorial(t)) - math.log(math.factorial(h + t + 1))
    table = model.posterior()
    assert [table.attrs["log_evidence"], trajectory["log_score"].sum()] == pytest.approx(
        [evidence] * 2, rel=1e-12
    )
    assert table.loc["p", COLUMNS].tolist() == pytest.approx(
        moments_and_interval(stats.beta(h + 1, t + 1)), rel=1e-12
    )
    assert table.loc["p", ["mle", "map"]].tolist() == pytest.approx([h / (h + t)] * 2)


def test_a_density_with_large_counts():
    model = Bernoulli()
    model.trace([1, 0], weight=[300, 9700])
    assert model.density(0.03) == pytest.approx(233.822473, abs=1e-6)


def test_only_a_clear_yes_is_a_success():
    trajectory = Bernoulli().trace(["0", "false", "no", "NO", math.nan, None, "maybe", 2, "Yes", "TRUE", 1])
    assert trajectory["actual"].tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert trajectory.attrs["set_aside"] == {"y is missing": 2, "y is not a number": 1, "y is not 0 or 1": 1}


def test_forgetting_decays_toward_the_prior():
    model = Bernoulli(half_life=-1 / math.log2(0.9))
    last = model.trace([1, 0] + [0] * 50, weight=[2 / 0.9, 8] + [0] * 50).iloc[-1]
    belief = stats.beta(1 + 2 * 0.9**50, 1 + 8 * 0.9**50)
    assert belief.args == pytest.approx((1.0103, 1.0412), abs=1e-4)
    assert (last["p"], last["p_se"]) == pytest.approx((belief.mean(), belief.std()), rel=1e-13)


def test_categories_appear_as_the_stream_runs():
    model = Categorical()
    trajectory = model.trace(["sun", "sun", "rain", "sun", 7])
    assert trajectory["sun"].tolist() == [1, 1, 3 / 5, 4 / 6, 4 / 8]
    assert trajectory["rain"].isna().tolist() == [True, True, False, False, False]
    assert trajectory["log_score"][3] == math.log(3 / 5)
    assert model.posterior().loc["7", COLUMNS].tolist() == pytest.approx(
        moments_and_interval(stats.beta(2, 6)), rel=1e-12
    )
    assert model.forecast()[0] == "sun"


def test_named_categories_give_the_dirichlet_evidence():
    outcomes, model = (
        list("abacabaa"),
        Categorical(prior={"categories": {"a": 2, "b": 0.5, "c": 1, "d": 1}}),
    )
    trajectory = model.trace(outcomes)
    orders = math.factorial(8) / (math.factorial(5) * 2)
    evidence = stats.dirichlet_multinomial([2, 0.5, 1, 1], 8).logpmf([5, 2, 1, 0]) - math.log(orders)
    assert [model.posterior().attrs["log_evidence"], trajectory["log_score"].sum()] == pytest.approx(
        [evidence] * 2, rel=1e-12
    )


def test_categories_past_the_limit_are_refused_and_change_nothing():
    model = Categorical()
    with pytest.raises(InputError, match="over 700 categories"):
        model.trace([f"c{n}" for n in range(701)])
    assert model.trace(["a"])["a"].tolist() == [1]


@pytest.mark.parametrize("rate", [0.02, 3, 150, 4000, 1e6])
def test_counts_match_the_gamma_poisson(rate):
    random = np.random.default_rng(0)
    exposures = random.uniform(0.5, 2, 200)
    counts, model = (
        random.poisson(rate * exposures),
        Poisson(prior={"shape": 2, "rate": 2 / rate}, noise="constant"),
    )
    trajectory = model.trace(counts, exposure=exposures)
    shapes, rates = 2 + np.append(0, counts.cumsum()), 2 / rate + np.append(0, exposures.cumsum())
    predictive = stats.nbinom(shapes[:-1], rates[:-1] / (rates[:-1] + exposures))
    np.testing.assert_array_equal(trajectory[["forecast_lo", "forecast_hi"]].T, predictive.interval(0.95))
    table, posterior = model.posterior(), stats.gamma(shapes[-1], scale=1 / rates[-1])
    assert table.loc["rate", COLUMNS].tolist() == pytest.approx(moments_and_interval(posterior), rel=1e-12)

    with mpmath.workdps(40):
        a, b, log, log_gamma = (
            2 + int(counts.sum()),
            2 / rate + mpmath.fsum(exposures),
            mpmath.log,
            mpmath.loggamma,
        )
        base = mpmath.fsum(
            int(k) * log(e) - log_gamma(int(k) + 1) for k, e in zip(counts, exposures, strict=True)
        )
        evidence = float(base + log_gamma(a) - a * log(b) + 2 * log(2 / rate))
    assert trajectory["log_score"].sum() == pytest.approx(evidence, rel=1e-13)
    tolerance = 1e-12 if rate < 1e5 else 1e-9  # the log factorials of millions cancel
    assert table.attrs["log_evidence"] == pytest.approx(evidence, rel=tolerance)


@given(st.floats(-2, 12), st.floats(-4, 12), st.floats(-5, 5), st.sampled_from([1, 0, 1e-3, 1e3]))
def test_a_count_s_score_keeps_its_digits_at_any_size(log_shape, log_mean, z, factor):
    shape, rate = 10**log_shape, 10 ** (log_shape - log_mean)
    count = max(round(factor * (shape / rate + z * math.sqrt(shape * (1 + rate)) / rate)), 0) % 2**53
    [score] = Poisson(prior={"shape": shape, "rate": rate}).trace([count])["log_score"]
    with mpmath.workdps(60):
        a, b = mpmath.mpf(shape), mpmath.mpf(rate)
        ways = mpmath.loggamma(a + count) - mpmath.loggamma(a) - mpmath.loggamma(count + 1)
        exact = float(ways - a * mpmath.log1p(1 / b) - count * mpmath.log1p(b))
    # Rounding the mean alone moves the score by the count's distance from it, in these units.
    floor = 1e-15 * abs(count - shape / rate) / (1 + 1 / rate)
    assert score == pytest.approx(exact, rel=1e-13, abs=1e-13 + 2 * floor)


@given(st.floats(-2, 9), st.floats(-2, 14), st.sampled_from([0.1, 0.5, 0.95, 0.9999]))
def test_a_count_s_interval_is_the_negative_binomial_s(log_shape, log_mean, level):
    shape, rate = 10**log_shape, 10 ** (log_shape - log_mean)
    _, *bounds = Poisson(prior={"shape": shape, "rate": rate}).forecast(level=level)
    below = stats.nbinom(shape, rate / (rate + 1)).cdf  # which itself has few digits at high rates
    slack = 1e-12 + 1e-15 * rate * math.sqrt(shape / rate + 1)
    for bound, probability in zip(bounds, [(1 - level) / 2, (1 + level) / 2], strict=True):
        assert below(bound - 1) - slack < probability < below(bound) + slack


def test_jeffreys_prior_has_no_evidence_and_bad_counts_are_set_aside():
    model = Poisson()
    trajectory = model.trace([3, -1, 2.5, 4, 1], exposure=[1, 1, 1, 3, 0])
    assert trajectory["rate"].tolist() == [3.5, 7.5 / 4]
    assert model.posterior().attrs["log_evidence"] is None
    assert model.posterior().loc["rate", ["mle", "map"]].tolist() == [7 / 4, 6.5 / 4]


@pytest.mark.parametrize(("mean", "size"), [(50, 2), (4000, 6)])
def test_intervals_widen_for_overdispersed_counts(mean, size):
    rows = pd.DataFrame({"n": np.random.default_rng(1).negative_binomial(size, size / (size + mean), 4000)})
    cover = {
        noise: replay_summary(rows, learner="poisson", target="n", noise=noise)["forecasts"][0]["cover_95"]
        for noise in ("adaptive", "constant")
    }
    assert cover["constant"] < 0.4
    assert cover["adaptive"] == pytest.approx(0.95, abs=0.015)


def test_raw_event_times_give_a_rate_and_forecast_the_wait():
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 6, 6, 18, 48, 60], "h")
    last = replay(
        pd.DataFrame({"time": times}), learner="poisson", exposure='elapsed("1d")', noise="constant"
    ).iloc[-1]
    wait = stats.lomax(4.5, scale=2)
    assert (last["step"], last["rate"], last["actual"]) == (5, 5.5 / 2.5, 0.5)
    expected = [wait.mean(), *wait.interval(0.95), wait.logpdf(0.5)]
    assert last[["forecast", "forecast_lo", "forecast_hi", "log_score"]].tolist() == pytest.approx(
        expected, rel=1e-12
    )


def test_a_positive_test_for_a_rare_disease():
    table = {
        "ill": {"prior": 0.01, "likelihood": {"positive": 0.95, "negative": 0.05}},
        "well": {"prior": 0.99, "likelihood": {"positive": 0.05, "negative": 0.95}},
    }
    [row] = Hypotheses(table).trace(["positive"]).to_dict("records")
    assert row["ill"] == pytest.approx(float(Fraction(95, 95 + 495)), rel=1e-14)
    assert (round(row["ill"], 3), row["forecast"]) == (0.161, "negative")


URNS = {"first": {"likelihood": {1: 0.3, 0: 0.7}}, "second": {"likelihood": {"yes": 0.6, "no": 0.4}}}


def test_two_urns():
    model = Hypotheses(URNS)
    [row] = model.trace([1]).to_dict("records")
    assert (row["first"], row["forecast"]) == pytest.approx((1 / 3, 0.45), rel=1e-15)
    assert model.posterior().attrs["log_evidence"] == pytest.approx(math.log(0.45), rel=1e-15)


def test_a_hypothesis_comes_back_from_odds_far_below_the_smallest_float():
    table = {"a": {"likelihood": {1: 0.75, 0: 0.25}}, "b": {"likelihood": {1: 0.25, 0: 0.75}}}
    trajectory = Hypotheses(table).trace([1] * 50_000 + [0] * 50_001)
    assert trajectory["b"][49_999] == 0
    assert trajectory["b"].iloc[-1] == pytest.approx(0.75, rel=1e-14)


def test_an_impossible_outcome_refutes_a_hypothesis_until_it_leaves_the_window():
    table = {"trick": {"likelihood": {1: 1}}, "fair": {"likelihood": {1: 0.5, 0: 0.5}}}
    assert Hypotheses(table, window=2).trace([1, 0, 1, 1])["trick"].tolist() == pytest.approx(
        [2 / 3, 0, 0, 0.8]
    )


def test_likelihoods_must_add_up():
    with pytest.raises(InputError, match=r"hypotheses\.a: the likelihoods add up to 0\.3"):
        Hypotheses({"a": {"likelihood": {1: 0.3}}, "b": URNS["first"]}).trace([1])
