"""Comparisons and alarms keep their error rates however often they are looked at."""

import math

import numpy as np
import pytest
from scipy import special, stats

from betatrail.stream.inference.comparison import ALPHA, chances_of_highest, paired_log_evidence
from betatrail.stream.inference.posterior import Beta, Normal

THRESHOLD = -math.log(ALPHA)


def is_ever_decided(a, b):
    return max(paired_log_evidence(a, b).max(), paired_log_evidence(b, a).max()) >= THRESHOLD


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, size: random.binomial(1, 0.01, size),
        lambda random, size: random.binomial(1, 0.5, size),
        lambda random, size: random.standard_cauchy(size),
    ],
    ids=["rare clicks", "coins", "wild amounts"],
)
def test_equal_arms_looked_at_after_every_event_are_rarely_called_different(draw):
    runs = draw(np.random.default_rng(0), (400, 2, 4000)).astype(float)
    assert np.mean([is_ever_decided(a, b) for a, b in runs]) <= ALPHA


def test_a_real_difference_is_found():
    runs = np.random.default_rng(1).binomial(1, [[0.14], [0.10]], (50, 2, 4000)).astype(float)
    assert np.mean([paired_log_evidence(a, b)[-1] >= THRESHOLD for a, b in runs]) > 0.9


@pytest.mark.parametrize(("a", "b"), [((3, 9), (5, 4)), ((47, 9955), (70, 9932)), ((1, 1), (400, 600))])
def test_the_chance_of_being_best_matches_the_closed_form_for_two_rates(a, b):
    i = np.arange(b[0])
    terms = special.betaln(a[0] + i, a[1] + b[1]) - np.log(b[1] + i) - special.betaln(1 + i, b[1])
    exact = np.exp(terms - special.betaln(*a)).sum()
    assert chances_of_highest([Beta(*a), Beta(*b)])[1] == pytest.approx(exact, abs=1e-7)


def test_the_chance_of_being_best_among_several():
    means, deviations = np.array([0, 0.5, 0.4, -30]), np.array([2, 1, 0.3, 1])
    draws = stats.norm(means, deviations).rvs((400_000, 4), random_state=0)
    expected = np.bincount(draws.argmax(axis=1), minlength=4) / len(draws)
    assert chances_of_highest(list(map(Normal, means, deviations))) == pytest.approx(expected, abs=0.003)
