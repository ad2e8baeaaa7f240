"""Whether one key's new rows call for an alert: by a condition, or by evidence of a change."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from betatrail.jobs.alerts.rules import Alert
from betatrail.stream import expressions
from betatrail.stream.design import Design
from betatrail.stream.folds import Fold, Folded
from betatrail.stream.inference.alarms import bets_on_amounts, bets_on_chances, ride
from betatrail.stream.kernels.fold import TIME as ROW_TIME
from betatrail.stream.listing import Text, as_array
from betatrail.stream.observations import TEXT, TIME, Bools, Floats, column_name
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged
from betatrail.stream.times import parse_span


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


class Condition:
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


class Change:
    """Finds the last new row at which the evidence of a change passes the budget's threshold."""

    def __init__(self, alert: Alert, fold: Fold, folded: Folded, keys: int) -> None:
        self.fold, self.folded = fold, folded
        self.budget = parse_span(alert.change or "") * keys

    def __call__(self, case: Case, rows: slice) -> int | None:
        folded, memory, estimates = self.folded, case.memory, self.folded.estimates[::2]
        judged = max(memory.step, case.step_before)
        if (first := rows.start + int(folded.steps[rows].searchsorted(judged, "right"))) == rows.stop:
            return None
        times = folded.rows[ROW_TIME, first : rows.stop]
        stakes = np.diff(times, prepend=memory.time if memory.step else times[0]).clip(0) / self.budget
        remembered = np.frombuffer(bytes.fromhex(memory.estimates))
        earlier = estimates[:, first - 1] if first > rows.start else remembered
        bets = _bets(self.fold, folded, slice(first, rows.stop), earlier)
        capital = np.array(memory.capital or np.zeros(len(bets)))
        alarm = ride(bets, stakes, capital)
        memory.capital, memory.estimates = capital.tolist(), estimates[:, rows.stop - 1].tobytes().hex()
        return first + alarm if alarm >= 0 else None


def _bets(fold: Fold, folded: Folded, rows: slice, earlier: Floats) -> Floats:
    """`earlier` has the estimates before these rows, if they are known."""
    actual, forecast, high, low = (
        folded.verdicts[name][rows] for name in ("actual", "forecast", "hi_99", "lo_99")
    )
    if fold.model.kind == "binary":
        return bets_on_chances(actual, forecast)
    # Half again the 99% interval leaves so little to clip that skewed errors stay fair.
    reach = 1.5 * np.maximum(high - forecast, forecast - low) + 2 * (fold.model.kind == "count")
    with np.errstate(all="ignore"):
        surprises = (actual - forecast) / reach
    if not (places := [fold.terms.index(term) for term in fold.model.coefficients()]):
        return bets_on_amounts(surprises[None])
    before = earlier[places, None] if len(earlier) else np.nan
    return bets_on_amounts(
        np.abs(surprises) * np.sign(np.diff(folded.estimates[::2][places, rows], prepend=before))
    )
