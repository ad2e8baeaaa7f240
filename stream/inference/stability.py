"""Has the process changed? The CUSUM test, and change points."""

import math

import numpy as np
from scipy import special

from betatrail.stream.engine import Engine
from betatrail.stream.folds import LearnerFold
from betatrail.stream.kernels.changes import RUNS, compile_change_scan
from betatrail.stream.kernels.lanes import aligned_zeros
from betatrail.stream.observations import Floats
from betatrail.stream.ragged import Ragged

SHORTEST_REGIME = 5  # rows; anything shorter is an outlier


def cusum(residuals: Floats) -> dict[str, float] | None:
    """Brown, Durbin and Evans' test (1975), on standardised one-step errors."""
    errors = residuals[~np.isnan(residuals)]
    count = len(errors)
    if count < 10 or not (deviation := errors.std(ddof=1)) > 0:
        return None
    boundary = math.sqrt(count) * (1 + 2 * np.arange(1, count + 1) / count)
    peak = float((np.abs(errors.cumsum()) / deviation / boundary).max())
    p = 2 * (special.ndtr(-3 * peak) + math.exp(-4 * peak**2) * special.ndtr(peak))
    return {"statistic": peak, "p": min(float(p), 1.0), "rows": count}


def change_points(fold: LearnerFold, saved: Ragged, rows: Floats) -> list[int]:
    """The rows at which new regimes began, read back from the last one."""
    reading = fold.read(saved)
    learner, share = fold.model.after_change(reading)
    engine = Engine(learner, len(fold.terms), levels=(0.0, 0.0, 0.0))  # intervals are not needed
    starts = np.zeros(rows.shape[1], np.int64)
    width = max(engine.scratch_width, len(reading.memo))
    compile_change_scan(learner.update)(
        *(np.ascontiguousarray(rows), engine.options, reading.statistic.copy(), share, reading.memo),
        *(aligned_zeros(RUNS, size) for size in (engine.statistic_size, width, 3)),
        *(aligned_zeros(3, width), starts),
    )
    found, end = [], len(starts)
    while end > 0 and (start := int(starts[end - 1])) >= SHORTEST_REGIME:
        if end - start >= SHORTEST_REGIME:
            found.append(start)
        end = start
    return found[::-1]
