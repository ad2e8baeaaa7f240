"""Judges new trajectory rows inside the commit that stores them, so no alert is lost or made up."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import pairwise

import numpy as np

from betatrail.jobs.alerts.judges import Case, Change, Condition, Memory
from betatrail.jobs.alerts.rules import Alert
from betatrail.storage import outbox
from betatrail.storage.database import Transaction
from betatrail.storage.follower import Stretch
from betatrail.storage.log import SEQ
from betatrail.storage.tracker import Tracker, looked_up
from betatrail.stream import expressions
from betatrail.stream.observations import KEY, run_starts
from betatrail.stream.times import EARLIEST, LATEST, Precision, format_time

BACKFILL_ROWS = 1_000  # more for one key in one commit is history being loaded, not news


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
            spans = {key: slice(*span) for key, span in zip(names, pairwise(bounds.tolist()), strict=True)}
            spans = {key: rows for key, rows in spans.items() if alert.key in (None, key)}
            if not spans:
                continue
            self._open_cases(name, tracker, stretch, spans)
            judge = self._judge(alert, tracker, stretch)
            for key, rows in spans.items():
                case = self.cases[name][key]
                if (row := judge(case, rows)) is not None:
                    case.news = _describe(tracker, stretch, row)
                case.latest = _describe(tracker, stretch, rows.stop - 1) if case.memory.holds else ""
                case.memory.step, case.memory.time = (
                    int(folded.steps[rows][-1]),
                    int(stretch.times[rows][-1]),
                )

    def raise_alerts(self, tracker: Tracker) -> None:
        for name, alert in self._on(tracker):
            for key, case in self.cases[name].items():
                # A restatement can bring a key into its condition with no new row at all.
                news = case.news or (case.latest if not case.held_before else None)
                is_backfill = case.is_backfill or case.memory.step - case.step_before > BACKFILL_ROWS
                if news and not is_backfill:
                    title = f"{alert.model} {key}".strip() + f": {alert.when or 'a change'}"
                    outbox.post(self.transaction, name, len(alert.notify), title, news)
            outbox.remember(
                self.transaction, name, {key: asdict(case.memory) for key, case in self.cases[name].items()}
            )

    def _on(self, tracker: Tracker) -> Iterator[tuple[str, Alert]]:
        return ((name, alert) for name, alert in self.alerts.items() if alert.model == tracker.model.name)

    def _judge(self, alert: Alert, tracker: Tracker, stretch: Stretch) -> Condition | Change:
        if alert.change:
            keys = outbox.count_keys(self.transaction, tracker.stream.id) if alert.key is None else 1
            return Change(alert, tracker.fold, stretch.folded, keys)
        seqs = stretch.batch[SEQ].to_numpy()[stretch.folded.positions]
        are_written = seqs >= looked_up(self.first_seqs, stretch.keys, default=LATEST)
        return Condition(alert, tracker.fold, stretch.folded, are_written)

    def _open_cases(self, name: str, tracker: Tracker, stretch: Stretch, spans: Mapping[str, slice]) -> None:
        alert, cases = self.alerts[name], self.cases[name]
        rule, new = alert.when or alert.change, [key for key in spans if key not in cases]
        stored = outbox.recall(self.transaction, name, new)
        for key in new:
            head = tracker.before[int(stretch.keys[spans[key].start])]
            memory = Memory(**stored[key]) if key in stored and head.position else None
            if not memory or (memory.rule, memory.model) != (rule, tracker.model.id):
                # A rebuild voids all but this: a condition that was reported is not news again.
                holds = bool(memory and memory.rule == rule and memory.holds)
                time = head.time if head.position else EARLIEST
                memory = Memory(rule, tracker.model.id, head.step, time, holds)
            is_backfill = not head.position and not self.is_pushed
            cases[key] = Case(memory, head.step, memory.time, memory.holds, is_backfill)


def _describe(tracker: Tracker, stretch: Stretch, row: int) -> str:
    estimates = zip(tracker.fold.terms, stretch.folded.estimates[::2, row].tolist(), strict=True)
    told = ", ".join(f"{term} = {value:.6g}" for term, value in estimates if np.isfinite(value))
    time = format_time(int(stretch.times[row]), Precision(tracker.stream.precision))
    return f"At {time}, step {stretch.folded.steps[row]}: {told}"
