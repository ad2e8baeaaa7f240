"""Is the model learning? Its forecasts, each made before its row was seen, against naive ones."""

import math
from typing import Any

import numpy as np

from betatrail.stream.kernels import fold
from betatrail.stream.kernels.compiler import kernel
from betatrail.stream.observations import Floats

LATELY = 250  # rows


def is_level(header: Floats) -> bool:
    """A level is a series that its last value forecasts better than its running mean does."""
    return bool(header[fold.SQUARED_ERROR_LAST] < header[fold.SQUARED_ERROR_MEAN])


def naive_name(header: Floats, has_labels: bool) -> str:
    return "last value" if has_labels or is_level(header) else "running mean"


@kernel
def _tally(verdicts: Floats, verdict: Floats, header: Floats) -> None:
    for i in range(verdicts.shape[1]):
        fold.read_row(verdict, verdicts, i)
        fold.tally(header, verdict)


def scorecard_of(verdicts: Floats) -> Floats:
    """What some rows add to a header's scorecard."""
    header = np.zeros(fold.HEADER)
    _tally(np.ascontiguousarray(verdicts), np.empty(len(fold.VERDICT)), header)
    return header


def quality(card: Floats, naive: str, has_labels: bool) -> dict[str, Any]:
    """Skill is the share of the naive forecast's squared error that the model avoids."""

    def mean(total: int, count: int) -> float:
        return float(card[total] / card[count]) if card[count] else math.nan

    scores = {"forecasts": int(card[fold.FORECASTS]), "log_score": mean(fold.SCORE_SUM, fold.SCORES)}
    if has_labels:
        hits, naive_hits = mean(fold.HITS, fold.FORECASTS), mean(fold.HITS_LAST, fold.FORECASTS)
        return scores | {"accuracy": hits, "naive_accuracy": naive_hits}
    rival = fold.SQUARED_ERROR_LAST if naive == "last value" else fold.SQUARED_ERROR_MEAN
    covered = sorted((level, fold.COVERED + place) for place, level in enumerate(fold.LEVELS))
    return scores | {
        "rmse": math.sqrt(mean(fold.SQUARED_ERROR, fold.FORECASTS)),
        "naive_rmse": math.sqrt(mean(rival, fold.FORECASTS)),
        "skill": 1 - mean(fold.SQUARED_ERROR, rival),
        **{f"cover_{level * 100:.0f}": mean(total, fold.INTERVALS) for level, total in covered},
    }
