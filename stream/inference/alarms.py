"""Change alarms that keep to a budget of false ones: a Shiryaev-Roberts scheme over fair bets.

A bet pays 1 on average while the model's forecasts are unbiased, however the noise varies. Each
row stakes a little of the budget, all stakes ride on, and an alarm sounds when they are worth 1.
So the expected number of false alarms is at most the total staked.
"""

import numpy as np

from betatrail.stream.kernels.compiler import kernel
from betatrail.stream.observations import Floats

BOLDNESS = np.array([0.95, -0.95, 0.4, -0.4])[:, None]  # the share of capital on each surprise
ODDS_RATIOS = np.array([4, 1 / 4, 1.6, 1 / 1.6])[:, None]
# Estimates are never exact, so real forecasts are a little biased. Part of the budget is therefore
# held back, and a bet on amounts must beat a bias of about a tenth of the noise.
STAKED, TOLERATED_BIAS = 0.25, 0.02
LARGEST_STAKE = 0.01  # so that a long pause cannot itself sound an alarm


def bets_on_amounts(surprises: Floats) -> Floats:
    """`surprises` has a row for each term: errors that are signed by which way they push it, in
    units of the largest that should count in full."""
    stake_back = 1 - TOLERATED_BIAS * np.abs(BOLDNESS)
    return np.vstack([stake_back + BOLDNESS * np.nan_to_num(row).clip(-1, 1) for row in surprises])


def bets_on_chances(outcomes: Floats, chances: Floats) -> Floats:
    """Likelihood ratios, for odds that have moved."""
    ratios: Floats = np.nan_to_num(ODDS_RATIOS**outcomes / (1 + chances * (ODDS_RATIOS - 1)), nan=1.0)
    return ratios


@kernel
def ride(bets: Floats, stakes: Floats, capital: Floats) -> int:
    """Carry `capital` over the rows, afresh after each alarm. Returns the last one's row or -1."""
    alarm = -1
    for i in range(len(stakes)):
        worth = 0.0
        for k in range(len(capital)):
            capital[k] = (capital[k] + min(STAKED * stakes[i], LARGEST_STAKE) / len(capital)) * bets[k, i]
            worth += capital[k]
        if worth >= 1:
            alarm = i
            for k in range(len(capital)):
                capital[k] = 0.0
    return alarm
