"""Runs a learner's compiled fold over rows of numbers, for any number of keys."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betatrail.stream.errors import DamagedStateError, InputError
from betatrail.stream.kernels import fold
from betatrail.stream.kernels.fold import HEADER, LEVELS, VERDICT, whole_lanes
from betatrail.stream.kernels.lanes import LANES, aligned_zeros
from betatrail.stream.observations import Floats, Ints, empty_floats
from betatrail.stream.pieces import Continued, Pieces
from betatrail.stream.ragged import Ragged, ranges
from betatrail.stream.trajectory import RECORDED

if TYPE_CHECKING:
    from betatrail.stream.learners.base import Compiled

LARGEST_STACK = 2**28  # floats, which is 2 GiB
WORK_PER_THREAD = 300_000  # rows times the floats in a statistic
ROWS_WORTH_COMPILING = 60_000  # a regression's loop for this very width, which is then cached
CORES = os.cpu_count() or 1
NO_WINDOW, NOTHING = np.empty(0, np.int64), np.empty(0)


class Reading(NamedTuple):
    """One key's state, opened for a report."""

    saved: Ragged
    header: Floats
    memo: Floats
    statistic: Floats  # of all that is remembered
    posterior: Floats


class Engine:
    """A saved state has three parts: header and memo, the statistic, and the rows in the window."""

    def __init__(
        self,
        learner: "Compiled",
        terms: int,
        shown: tuple[str, ...] = RECORDED,
        levels: tuple[float, ...] = LEVELS,
    ) -> None:
        self.learner, self.terms = learner, terms
        self.fold = fold.compile_fold(learner.update)
        memo, statistic, posterior = map(whole_lanes, learner.sizes(terms))
        self.statistic_at, self.statistic_size = HEADER + memo, statistic
        self.width = self.statistic_at + statistic
        self.row_size = learner.row_size()
        self.scratch_width = whole_lanes(max(self.row_size + LANES, fold.VERDICT_SIZE, statistic, posterior))
        half_life, self.window = learner.memory()
        self.shown = shown  # in the order of VERDICT
        options = [terms, memo, half_life.size, half_life.by_clock, sum(1 << VERDICT.index(n) for n in shown)]
        self.options = np.concatenate([options, learner.constants(levels)])

    def run(self, rows: Floats, pieces: Pieces, saved: Ragged) -> tuple[Floats, Ints, Ragged]:
        """Learn `rows` from each key's saved state.

        Returns a column of output and a step for each row, and the state as each piece ends.
        """
        out, states, tails, _ = self._run(rows, pieces, saved)
        after_last = states[:, fold.STEP].astype(np.int64) + 1
        return out, ranges(after_last - pieces.lengths, after_last), self.close(states, tails)

    def close(self, states: Floats, tails: Ragged) -> Ragged:
        head = Ragged.from_matrix(states, 0, self.statistic_at)
        statistic = Ragged.from_matrix(states, self.statistic_at, self.width)
        return Ragged.join([head, statistic, tails])

    def read(self, saved: Ragged) -> Reading:
        _, (state,), _, scratch = self._run(np.empty((self.row_size, 0)), Pieces.of_keys([0]), saved)
        merged, recent = scratch[3, : self.statistic_size], state[self.statistic_at :]
        statistic = merged if state[fold.STACKED] else recent
        return Reading(saved, state[:HEADER], state[HEADER : self.statistic_at], statistic, scratch[2])

    def forecast(self, row: Floats, saved: Ragged) -> Floats:
        """The shown parts of the verdict on a row whose target is NaN."""
        return self._run(row[:, None], Pieces.of_keys([1]), saved)[0][2 * self.terms :, 0]

    def open(self, saved: Ragged, pieces: Pieces) -> tuple[Floats, Ragged]:
        """A row of state for each piece, filled where a key begins; and the rows in each window."""
        head, statistic, tails = saved.split(3)
        if (head.lengths > self.statistic_at).any() or (statistic.lengths > self.statistic_size).any():
            raise DamagedStateError
        states = aligned_zeros(len(pieces), self.width)
        places = pieces.begins_key.nonzero()[0] * self.width
        head.copy_into(states.ravel(), places)
        statistic.copy_into(states.ravel(), places + self.statistic_at)
        stacked = states[pieces.begins_key, fold.STACKED]
        if not ((stacked >= 0) & (stacked * self.row_size <= tails.lengths)).all():
            raise DamagedStateError
        return states, tails

    def _run(self, rows: Floats, pieces: Pieces, saved: Ragged) -> tuple[Floats, Floats, Ragged, Floats]:
        states, tails = self.open(saved, pieces)
        out = empty_floats(2 * self.terms + len(self.shown), rows.shape[1])
        continued = Continued.of(rows, pieces, tails)
        columns = pieces.begins_key, *continued[1:4], pieces.offsets[:-1], continued.starts
        table: Ints = np.column_stack(columns).astype(np.int64, copy=False)
        update, count = self.learner.update, rows.shape[1]
        window_starts, stack_size = self._plan_windows(continued.rows, table)
        is_long = count >= ROWS_WORTH_COMPILING and self.learner.coefficients()
        loop = fold.compile_fold(update, self.terms) if is_long else self.fold

        def run(table: Ints, states: Floats, pending: Floats = NOTHING) -> Floats:
            scratch, [stack] = aligned_zeros(4, self.scratch_width), aligned_zeros(1, stack_size)
            arrays = table, states, self.options, scratch, stack, out, pending
            loop(continued.rows, window_starts, *arrays)
            return scratch

        threads = min(CORES, count * self.statistic_size // WORK_PER_THREAD)
        if threads > 1 and len(pieces) == 1 and update.calibrate is not fold.as_forecast:
            scratch = self._run_in_halves(run, table, states, out)
        else:
            jobs = [partial(run, table[share], states[share]) for share in pieces.shares(threads)]
            scratch = _side_by_side(*jobs)
        if self.window.size:
            return out, states, continued.tails(table[:, fold.OLDEST]), scratch
        return out, states, Ragged.empty(len(pieces)), scratch

    def _run_in_halves(self, run: Callable[..., Floats], table: Ints, states: Floats, out: Floats) -> Floats:
        """One key on two threads. Learning a row costs far less than reporting it, so the second
        thread learns its way to the middle in silence and reports from there. Its verdicts are
        finished last, since each depends on all before it."""
        start, stop = table[0, [fold.START, fold.STOP]]
        middle = start + int((stop - start) * 0.54)
        early, ahead = table.copy(), aligned_zeros(*states.shape)
        early[0, fold.STOP], table[0, fold.REPORTED], ahead[:] = middle, middle, states
        pending = empty_floats(stop - middle, fold.VERDICT_SIZE).ravel()
        scratch = _side_by_side(partial(run, table, ahead, pending), partial(run, early, states))
        fold.compile_judge(self.learner.update)(pending, states[0], self.options, out)
        for part in (fold.LAST_TIME, fold.STACKED, slice(self.statistic_at, None)):
            states[0, part] = ahead[0, part]
        return scratch

    def _plan_windows(self, rows: Floats, table: Ints) -> tuple[Ints, int]:
        if not self.window.size:
            return NO_WINDOW, 0
        starts = np.empty(rows.shape[1], np.int64)
        most = fold.find_window_starts(rows[fold.TIME], table, *self.window, starts)
        if most * self.statistic_size > LARGEST_STACK:
            raise InputError(
                f"A window of this model can hold {LARGEST_STACK // self.statistic_size:,} rows, "
                f"and this one holds {most:,}. Shorten it, or use half_life."
            )
        return starts, most * self.statistic_size


def _side_by_side(first: Callable[[], Floats], *others: Callable[[], Floats]) -> Floats:
    """Run all, and return what the first does."""
    running = [_helpers(os.getpid()).submit(job) for job in others]
    result = first()
    for job in running:
        job.result()
    return result


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Kept, since a new thread may start on its parent's core. A forked process needs its own."""
    return ThreadPoolExecutor(CORES, "fold")
