"""Judges new trajectory rows inside the commit that stores them, so no alert is lost or made up."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from betatrail.jobs.alerts.rules import Alert
from betatrail.storage import outbox
from betatrail.storage.database import Transaction
from betatrail.storage.follower import Stretch
from betatrail.storage.log import SEQ
from betatrail.storage.tracker import Tracker, looked_up
from betatrail.stream import expressions
from betatrail.stream.design import Design
from betatrail.stream.folds import Fold, Folded
from betatrail.stream.inference.alarms import bets_on_amounts, bets_on_chances, ride
from betatrail.stream.kernels.fold import TIME as ROW_TIME
from betatrail.stream.listing import Text, as_array
from betatrail.stream.observations import KEY, TEXT, TIME, Bools, Floats, column_name, run_starts
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged
from betatrail.stream.times import EARLIEST, LATEST, Precision, format_time, parse_span

BACKFILL_ROWS = 1_000  # more for one key in one commit is history being loaded, not news


@dataclass
class Memory:
    """What an alert remembers of one key, as JSON. Floats that may be NaN are kept in hex."""

    rule: str | None
    model: int  # its version
    step: int
    time: int
    holds: bool
    lagged: str = ""  # a condition's earlier rows
    estimates: str = ""  # a change detector's last, and its bets' worth
    capital: list[float] = field(default_factory=list)


@dataclass
class Case:
    """One alert on one key, during one commit."""

    memory: Memory
    step_before: int
    time_before: int
    held_before: bool
    is_backfill: bool
    news: str | None = None
    latest: str = ""


class Watch:
    def __init__(
        self,
        transaction: Transaction,
        alerts: Mapping[str, Alert],
        first_seqs: Mapping[int, int],
        is_pushed: bool,
    ) -> None:
        self.first_seqs = first_seqs  # by key, the number of its first row in this commit
        self.transaction, self.alerts, self.is_pushed = transaction, alerts, is_pushed
        self.cases: dict[str, dict[str, Case]] = {name: {} for name in alerts}

    def lags(self, tracker: Tracker) -> int:
        """How many steps before a change the model's conditions need to see."""
        conditions = (alert.when for _, alert in self._on(tracker) if alert.when)
        return max((expressions.parse(text).depth + 1 for text in conditions), default=0)

    def observe(self, tracker: Tracker, stretch: Stretch) -> None:
        for name, alert in self._on(tracker):
            folded, keys = stretch.folded, stretch.keys
            bounds = np.append(run_starts(keys), len(keys))
            names = stretch.batch[KEY].take(folded.positions[bounds[:-1]]).to_pylist()
            spans = {
                key: slice(*span)
                for key, span in zip(names, pairwise(bounds.tolist()), strict=True)
            }
            spans = {key: rows for key, rows in spans.items() if alert.key in (None, key)}
            if not spans:
                continue
            self._open_cases(name, tracker, stretch, spans)
            seqs = stretch.batch[SEQ].to_numpy()[folded.positions]
            are_written = seqs >= looked_up(self.first_seqs, keys, default=LATEST)
            judge = (
                _Condition(alert, tracker.fold, folded, are_written)
                if alert.when
                else _Change(alert, tracker, folded)
            )
            for key, rows in spans.items():
                case = self.cases[name][key]
                if (row := judge(case, rows)) is not None:
                    case.news = _describe(tracker, stretch, row)
                case.latest = (
                    _describe(tracker, stretch, rows.stop - 1) if case.memory.holds else ""
                )
                case.memory.step, case.memory.time = (
                    int(folded.steps[rows][-1]),
                    int(stretch.times[rows][-1]),
                )

    def raise_alerts(self, tracker: Tracker) -> None:
        for name, alert in self._on(tracker):
            for key, case in self.cases[name].items():
                # A restatement can bring a key into its condition with no new row at all.
                news = case.news or (case.latest if not case.held_before else None)
                if (
                    news
                    and not case.is_backfill
                    and case.memory.step - case.step_before <= BACKFILL_ROWS
                ):
                    subject = f"{alert.model} {key}".strip()
                    outbox.post(
                        self.transaction,
                        name,
                        len(alert.notify),
                        f"{subject}: {alert.when or 'a change'}",
                        news,
                    )
            outbox.remember(
                self.transaction,
                name,
                {key: asdict(case.memory) for key, case in self.cases[name].items()},
            )

    def _on(self, tracker: Tracker) -> Iterator[tuple[str, Alert]]:
        return (
            (name, alert)
            for name, alert in self.alerts.items()
            if alert.model == tracker.model.name
        )

    def _open_cases(
        self, name: str, tracker: Tracker, stretch: Stretch, spans: Mapping[str, slice]
    ) -> None:
        alert, cases = self.alerts[name], self.cases[name]
        rule, new = alert.when or alert.change, [key for key in spans if key not in cases]
        stored = outbox.recall(self.transaction, name, new)
        for key in new:
            head = tracker.before[int(stretch.keys[spans[key].start])]
            memory = Memory(**stored[key]) if key in stored else None
            if not memory or (memory.rule, memory.model) != (rule, tracker.model.id):
                # A rebuild voids all but this: a condition that was reported is not news again.
                holds = bool(memory and memory.rule == rule and memory.holds)
                time = head.time if head.position else EARLIEST
                memory = Memory(rule, tracker.model.id, head.step, time, holds)
            is_backfill = not head.position and not self.is_pushed
            cases[key] = Case(memory, head.step, memory.time, memory.holds, is_backfill)


class _Condition:
    """Finds the last new row at which an expression turns true."""

    def __init__(self, alert: Alert, fold: Fold, folded: Folded, are_written: Bools) -> None:
        self.are_written = are_written  # by this commit
        self.design = Design([expressions.parse(alert.when or "")], lambda rows: ())
        columns = {TIME: folded.rows[ROW_TIME], "step": folded.steps.astype(float)}
        for name, column in fold.trajectory(folded).items():
            columns[column_name(name) + TEXT * isinstance(column, Text)] = as_array(column)
        self.rows, self.steps = pa.table(columns), folded.steps

    def __call__(self, case: Case, rows: slice) -> int | None:
        memory, table = case.memory, self.rows[rows]
        goes_on = self.steps[rows.start] == memory.step + 1
        lagged = Ragged.from_bytes([bytes.fromhex(memory.lagged) if goes_on else b""])
        prepared = self.design.prepare(table, Pieces.of_keys([len(table)]), lagged)
        memory.lagged = prepared.tails.to_bytes()[0].hex()
        if not len(prepared.positions):
            return None
        times, holds = prepared.rows[0], np.nan_to_num(prepared.rows[1]) != 0
        # Rows that were only folded again have been judged before. A tie may be new wherever its
        # id puts it; but a correction of the newest row is not news if that was reported.
        is_new_tie = (times == case.time_before) & self.are_written[rows][prepared.positions]
        is_new_tie[-1] &= not case.held_before or self.steps[rows][-1] > case.step_before
        held = np.append(memory.holds if goes_on else case.held_before, holds[:-1])
        entries = (holds & ~held & (is_new_tie | (times > case.time_before))).nonzero()[0]
        memory.holds = bool(holds[-1])
        return rows.start + int(prepared.positions[entries[-1]]) if len(entries) else None


class _Change:
    """Finds the last new row at which the evidence of a change passes the budget's threshold."""

    def __init__(self, alert: Alert, tracker: Tracker, folded: Folded) -> None:
        keys = (
            1
            if alert.key is not None
            else outbox.count_keys(tracker.transaction, tracker.stream.id)
        )
        self.budget = parse_span(alert.change or "") * keys
        self.tracker, self.folded = tracker, folded

    def __call__(self, case: Case, rows: slice) -> int | None:
        folded, memory = self.folded, case.memory
        first = rows.start + int(folded.steps[rows].searchsorted(memory.step, "right"))
        if first == rows.stop:
            return None
        times = folded.rows[ROW_TIME, first : rows.stop]
        stakes = np.diff(
            times, prepend=max(memory.time, times[0] - self.budget) if memory.step else times[0]
        )
        earlier = (
            folded.estimates[::2, first - 1]
            if first > rows.start
            else np.frombuffer(bytes.fromhex(memory.estimates))
        )
        bets = _bets(self.tracker.fold, folded, slice(first, rows.stop), earlier)
        capital = np.array(memory.capital or np.zeros(len(bets)))
        alarm = ride(bets, stakes.clip(0) / self.budget, capital)
        memory.capital, memory.estimates = (
            capital.tolist(),
            folded.estimates[::2, rows.stop - 1].tobytes().hex(),
        )
        return first + alarm if alarm >= 0 else None


def _bets(fold: Fold, folded: Folded, rows: slice, earlier: Floats) -> Floats:
    """`earlier` has the estimates before these rows, if they are known."""
    actual, forecast, high, low = (
        folded.verdicts[name][rows] for name in ("actual", "forecast", "hi_99", "lo_99")
    )
    if fold.model.kind == "binary":
        return bets_on_chances(actual, forecast)
    # Half again the 99% interval leaves so little to clip that skewed errors stay fair.
    with np.errstate(all="ignore"):
        surprises = (actual - forecast) / (
            1.5 * np.maximum(high - forecast, forecast - low) + 2 * (fold.model.kind == "count")
        )
    if not (places := [fold.terms.index(term) for term in fold.model.coefficients()]):
        return bets_on_amounts(surprises[None])
    before = earlier[places, None] if len(earlier) else np.nan
    return bets_on_amounts(
        np.abs(surprises) * np.sign(np.diff(folded.estimates[::2][places, rows], prepend=before))
    )


def _describe(tracker: Tracker, stretch: Stretch, row: int) -> str:
    estimates = zip(tracker.fold.terms, stretch.folded.estimates[::2, row].tolist(), strict=True)
    told = ", ".join(f"{term} = {value:.6g}" for term, value in estimates if np.isfinite(value))
    time = format_time(int(stretch.times[row]), Precision(tracker.stream.precision))
    return f"At {time}, step {stretch.folded.steps[row]}: {told}"
