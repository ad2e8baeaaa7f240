"""Bayesian online change-point detection (Adams and MacKay 2007), over any learner's update.

Each run is the hypothesis that the present regime began at some row. Memory is bounded: a new run
takes the place of the least probable one that is no longer young.
"""

import math
from collections.abc import Callable
from functools import cache

from betatrail.stream.kernels.compiler import kernel
from betatrail.stream.kernels.fold import (
    CONSTANTS,
    LOG_SCORE,
    TERMS,
    VERDICT_SIZE,
    Update,
    Workspace,
    copy,
    fill,
    line_of,
    read_row,
)
from betatrail.stream.kernels.lanes import at
from betatrail.stream.observations import Floats, Ints

RUNS, YOUNG = 48, 16
HAZARD = 1 / 500  # the prior chance of a change at each row
BORN, LOG_CHANCE, SCORE = range(3)


@cache
def compile_change_scan(update: Update) -> Callable[..., None]:
    absorb, decay, _, estimate, forecast, calibrate = update

    def scan(
        rows: Floats,
        options: Floats,
        start: Floats,  # the statistic that a new regime starts from, once scaled by `share`
        share: float,
        memo: Floats,
        statistics: Floats,  # one per run, as are the next two
        posteriors: Floats,
        runs: Floats,
        scratch: Floats,
        regime_starts: Ints,  # for each row, the most probable first row of its regime
    ) -> None:
        terms, constants, size = int(options[TERMS]), at(options, CONSTANTS), len(start)
        row, verdict, own_memo = line_of(scratch, 0), line_of(scratch, 1), line_of(scratch, 2)
        decay(Workspace(terms, size, constants, own_memo, at(posteriors, 0)), at(start, 0), share)
        for i in range(rows.shape[1]):
            read_row(row, rows, i)
            newest, alive = min(i, RUNS - 1), min(i + 1, RUNS)
            if i >= RUNS:
                least = math.inf
                for run in range(RUNS):
                    if i - runs[run, BORN] > YOUNG and runs[run, LOG_CHANCE] < least:
                        newest, least = run, runs[run, LOG_CHANCE]
            runs[newest, BORN], runs[newest, LOG_CHANCE] = i, math.log(HAZARD / (1 - HAZARD))
            copy(line_of(statistics, newest), at(start, 0), size)

            is_scored = True
            for run in range(alive):
                copy(own_memo, at(memo, 0), len(memo))
                space = Workspace(terms, size, constants, own_memo, line_of(posteriors, run))
                estimate(space, line_of(statistics, run))
                fill(verdict, VERDICT_SIZE, math.nan)
                forecast(space, row, verdict)
                calibrate(space, verdict)
                absorb(space, line_of(statistics, run), row)
                runs[run, SCORE] = verdict[LOG_SCORE]
                is_scored &= math.isfinite(verdict[LOG_SCORE])

            best = 0
            for run in range(alive):
                runs[run, LOG_CHANCE] += runs[run, SCORE] if is_scored else 0.0
                best = run if runs[run, LOG_CHANCE] > runs[best, LOG_CHANCE] else best
            peak, total = runs[best, LOG_CHANCE], 0.0
            for run in range(alive):
                total += math.exp(runs[run, LOG_CHANCE] - peak)
            for run in range(alive):
                runs[run, LOG_CHANCE] -= peak + math.log(total)
            regime_starts[i] = runs[best, BORN]

    return kernel(scan, built_from=estimate)
