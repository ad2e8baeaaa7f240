"""The loop that every learner runs: forecast a row, score the forecast, forget, learn, report.

A learner supplies a few functions over its sufficient statistic. Keys, memory and scoring are
written here once. A state is `[header | memo | statistic]`, and all zeros is a fresh one.

A window never subtracts. Its older rows form a stack of suffix statistics and its newer rows one
running statistic, and the two are merged for each estimate. When the stack runs out it is built
again from the rows in the window, so a row that has left leaves no trace.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from betatrail.stream.kernels.compiler import inline, kernel
from betatrail.stream.kernels.lanes import LANES, Address, at, load, spread, store
from betatrail.stream.observations import Floats, Ints

# A row of input. A NaN target asks for a forecast and teaches nothing.
TIME, WEIGHT, TARGET, FEATURES = range(4)

# The verdict on a row. Each of the three levels has a lower and an upper bound.
VERDICT = (
    *("actual", "forecast", "forecast_lo", "forecast_hi", "lo_50", "hi_50", "lo_99", "hi_99"),
    *("log_score", "residual", "naive_last", "naive_mean"),
)
ACTUAL, FORECAST, BOUNDS = range(3)
LOG_SCORE, RESIDUAL, NAIVE_LAST, NAIVE_MEAN = range(8, 12)
NOTES, VERDICT_SIZE = len(VERDICT), 2 * LANES  # `forecast` may leave four notes for `calibrate`
LEVELS = (0.95, 0.5, 0.99)

# The header of a state: its position, then the scorecard of its forecasts.
STEP, LAST_TIME, STACKED, LAST_ACTUAL, MEAN_ACTUAL = range(5)
FORECASTS, SQUARED_ERROR, SQUARED_ERROR_LAST, SQUARED_ERROR_MEAN, HITS, HITS_LAST = range(5, 11)
SCORES, SCORE_SUM, INTERVALS, COVERED = range(11, 15)
HEADER = 3 * LANES

# The options of a run; the learner's own constants follow them. SHOWN has a bit for each part of
# the verdict that is written out.
TERMS, MEMO_SIZE, HALF_LIFE, BY_CLOCK, SHOWN, CONSTANTS = range(6)

# A piece is a run of one key's rows that ends in a saved state. OLDEST is the first row in its
# window: the loop reads it where a key begins, and writes it where each piece ends. Rows before
# REPORTED are learned in silence.
BEGINS_KEY, OLDEST, START, STOP, OUTPUT, REPORTED = range(6)


class Workspace(NamedTuple):
    terms: int
    size: int  # of a statistic
    constants: Address  # the learner's settings
    memo: Address  # state that memory does not touch, such as what past errors have shown
    posterior: Address  # each term's estimate and standard error, then whatever `forecast` needs


@inline
def as_forecast(space: Workspace, verdict: Address) -> None:
    """The `calibrate` of a learner whose `forecast` says all."""


class Update(NamedTuple):
    """A learner's arithmetic. Each function takes the workspace first."""

    absorb: Callable[[Workspace, Address, Address], None]  # a row into a statistic
    decay: Callable[[Workspace, Address, float], None]  # a statistic by a factor
    merge: Callable[[Workspace, Address, Address], None]  # a second statistic into the first
    estimate: Callable[[Workspace, Address], None]  # the posterior from a statistic
    forecast: Callable[[Workspace, Address, Address], None]  # a row's verdict from the posterior
    # A learner that touches its memo only here lets two threads share one key's rows.
    calibrate: Callable[[Workspace, Address], None] = as_forecast


@inline
def whole_lanes(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inline
def copy(target: Address, source: Address, count: int) -> None:
    """Like `fill`, this rounds the count up to whole lanes."""
    for k in range(0, count, LANES):
        store(target, k, load(source, k))


@inline
def fill(target: Address, count: int, value: float) -> None:
    for k in range(0, count, LANES):
        store(target, k, spread(value))


@inline
def read_row(row: Address, rows: Floats, index: int) -> None:
    cells = at(rows, index)
    for k in range(rows.shape[0]):
        row[k] = cells[k * rows.shape[1]]


@inline
def line_of(matrix: Floats, line: int) -> Address:
    return at(matrix, line * matrix.shape[1])


@inline
def tally(header: Address, verdict: Address) -> None:
    """Add a verdict to the scorecard."""
    actual, forecast, last = verdict[ACTUAL], verdict[FORECAST], verdict[NAIVE_LAST]
    if not math.isnan(forecast) and not math.isnan(last):
        header[FORECASTS] += 1
        header[HITS] += actual == forecast
        header[HITS_LAST] += actual == last
        if abs(actual) + abs(forecast) + abs(verdict[NAIVE_MEAN]) < 1e150:  # not label codes
            header[SQUARED_ERROR] += (actual - forecast) ** 2
            header[SQUARED_ERROR_LAST] += (actual - last) ** 2
            header[SQUARED_ERROR_MEAN] += (actual - verdict[NAIVE_MEAN]) ** 2
    if not math.isnan(verdict[LOG_SCORE]):
        header[SCORES] += 1
        header[SCORE_SUM] += verdict[LOG_SCORE]
    if not math.isnan(verdict[BOUNDS]):
        header[INTERVALS] += 1
        for level in range(len(LEVELS)):
            low, high = verdict[BOUNDS + 2 * level], verdict[BOUNDS + 2 * level + 1]
            header[COVERED + level] += (low <= actual) & (actual <= high)


@inline
def score(header: Address, verdict: Address) -> None:
    """Put the naive forecasts beside the model's, tally them, and take the step."""
    if header[STEP] > 0:
        verdict[NAIVE_LAST], verdict[NAIVE_MEAN] = header[LAST_ACTUAL], header[MEAN_ACTUAL]
    tally(header, verdict)
    header[STEP] += 1
    header[LAST_ACTUAL] = verdict[ACTUAL]
    header[MEAN_ACTUAL] += (verdict[ACTUAL] - header[MEAN_ACTUAL]) / header[STEP]


@inline
def _write_verdict(verdict: Address, shown: int, cells: Address, height: int) -> None:
    for k in range(NOTES):
        if shown >> k & 1:
            cells[0] = verdict[k] + 0.0  # that turns -0.0, which SQL would drop, into 0.0
            cells = at(cells, height)


@cache
def compile_fold(update: Update, fixed_terms: int = 0) -> Callable[..., None]:
    """For any number of terms; or, faster and with the same bits, for `fixed_terms`."""
    absorb, decay, merge, estimate, forecast, calibrate = update

    def fold(
        rows: Floats,  # one column per row of input
        window_starts: Ints,  # for each row, the first row of its window; empty without one
        pieces: Ints,
        states: Floats,  # one per piece: given where a key begins, and left as each piece ends
        options: Floats,
        scratch: Floats,  # a row, a verdict, the posterior and a merged statistic
        stack: Floats,
        out: Floats,  # one column per row: the terms, then the shown parts of the verdict
        pending: Floats,  # if not empty, verdicts are left here for `compile_judge` to finish
    ) -> None:
        terms, statistic_at = fixed_terms or int(options[TERMS]), HEADER + int(options[MEMO_SIZE])
        half_life, by_clock, shown = options[HALF_LIFE], options[BY_CLOCK] > 0, int(options[SHOWN])
        per_step = math.exp2(-1.0 / half_life) if half_life > 0 else 1.0
        size, height = states.shape[1] - statistic_at, out.shape[1]
        row, verdict = line_of(scratch, 0), line_of(scratch, 1)
        posterior, merged = line_of(scratch, 2), line_of(scratch, 3)
        oldest = split = 0  # rows from `oldest` to `split` are stacked; later ones are `recent`

        for number in range(len(pieces)):
            piece, state = pieces[number], line_of(states, number)
            begins_key, start, reported = piece[BEGINS_KEY], piece[START], piece[REPORTED]
            recent = at(state, statistic_at)
            space = Workspace(terms, size, at(options, CONSTANTS), at(state, HEADER), posterior)
            if begins_key:
                oldest, split = piece[OLDEST], piece[OLDEST] + int(state[STACKED])
            elif number:
                copy(state, line_of(states, number - 1), states.shape[1])
            must_stack = begins_key > 0

            # The turn before a key's first row only restores the posterior.
            for i in range(start - begins_key, piece[STOP]):
                cells = at(out, piece[OUTPUT] + i - start)
                if i >= start:
                    read_row(row, rows, i)
                    if len(pending):
                        verdict = at(pending, max(i - reported, 0) * VERDICT_SIZE)
                    if i >= reported:
                        fill(verdict, VERDICT_SIZE, math.nan)
                        verdict[ACTUAL] = row[TARGET]
                        forecast(space, row, verdict)
                    is_question, has_past = math.isnan(row[TARGET]), state[STEP] > 0
                    if len(pending):
                        state[STEP] += 1
                    else:
                        calibrate(space, verdict)
                        if not is_question:
                            score(state, verdict)
                        _write_verdict(verdict, shown, at(cells, 2 * terms * height), height)
                    if is_question:
                        continue

                    if half_life > 0 and has_past:
                        elapsed = row[TIME] - state[LAST_TIME]
                        kept = math.exp2(-elapsed / half_life) if by_clock else per_step
                        decay(space, recent, kept)
                    state[LAST_TIME] = row[TIME]
                    absorb(space, recent, row)
                    if len(window_starts):
                        oldest = window_starts[i]
                        if oldest > split:
                            split, must_stack = i + 1, True
                            fill(recent, size, 0.0)
                if i + 1 < reported:
                    continue

                current = recent
                if oldest < split:
                    if must_stack:
                        fill(merged, size, 0.0)
                        for depth in range(split - oldest):
                            read_row(row, rows, split - 1 - depth)
                            absorb(space, merged, row)
                            copy(at(stack, depth * size), merged, size)
                    current = merged
                    copy(merged, at(stack, (split - 1 - oldest) * size), size)
                    merge(space, merged, recent)
                must_stack = False
                estimate(space, current)
                for k in range(2 * terms if i >= reported else 0):
                    cells[k * height] = posterior[k] + 0.0

            state[STACKED] = split - oldest
            piece[OLDEST] = oldest

    return kernel(fold, built_from=update.estimate)


@cache
def compile_judge(update: Update) -> Callable[..., None]:
    """Finishes the verdicts that a fold left pending, which are those of the last rows."""
    calibrate = update.calibrate

    def judge(pending: Floats, state: Floats, options: Floats, out: Floats) -> None:
        terms, height, count = int(options[TERMS]), out.shape[1], len(pending) // VERDICT_SIZE
        space = Workspace(terms, 0, at(options, CONSTANTS), at(state, HEADER), at(pending, 0))
        for i in range(count):
            verdict = at(pending, i * VERDICT_SIZE)
            calibrate(space, verdict)
            score(at(state, 0), verdict)
            _write_verdict(
                verdict, int(options[SHOWN]), at(out, (2 * terms + 1) * height - count + i), height
            )

    return kernel(judge, built_from=update.estimate)


@kernel
def find_window_starts(times: Floats, pieces: Ints, size: float, by_clock: bool, out: Ints) -> int:
    """Fill `out` with the first row of each row's window; return the most rows in any window."""
    oldest = most = 0
    for number in range(len(pieces)):
        if pieces[number, BEGINS_KEY]:
            oldest = pieces[number, OLDEST]
            most = max(most, pieces[number, START] - oldest)
        for i in range(pieces[number, START], pieces[number, STOP]):
            while (times[i] - times[oldest] if by_clock else i - oldest) >= size:
                oldest += 1
            out[i] = oldest
            most = max(most, i + 1 - oldest)
    return most
