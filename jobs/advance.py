"""The one step that moves a stream forward, for the daemon, `ingest`, HTTP and Kafka alike.

One transaction commits the observations, the cursors, every model's state and trajectory, and the
alerts that they raise.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import local
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from betatrail.jobs.alerts.watch import Watch
from betatrail.jobs.config import Config
from betatrail.jobs.metrics import COMMIT_SECONDS
from betatrail.jobs.report import Report, count_fates
from betatrail.storage import catalog, feeds, schema
from betatrail.storage.catalog import ModelRecord
from betatrail.storage.database import Database, NeedsSoleAccess, Transaction
from betatrail.storage.follower import Stretch
from betatrail.storage.identity import Fate
from betatrail.storage.intake import ARRIVAL, Intake
from betatrail.storage.ledger import Change
from betatrail.storage.log import KEY_ID, SEQ
from betatrail.storage.screening import misfits
from betatrail.storage.tracker import Tracker, looked_up
from betatrail.stream.errors import StoreError
from betatrail.stream.folds import Fold
from betatrail.stream.observations import Ints, Reject, with_column
from betatrail.stream.sources.base import Delivery
from betatrail.stream.times import LATEST
from betatrail.stream.writers import to_json

log = logging.getLogger(__name__)
Result = TypeVar("Result")


class Advancer:
    def __init__(self, database: Database, config: Config) -> None:
        self.database, self.config = database, config
        self._folds: dict[int, Fold] = {}
        self._own = local()

    def advance(self, stream: str, delivery: Delivery) -> Report:
        can_repeat = isinstance(delivery.batches, list | tuple)
        return self.transact(lambda transaction: self.within(transaction, stream, delivery), can_repeat)

    def transact(self, work: Callable[[Transaction], Result], can_repeat: bool = True) -> Result:
        """Run beside other writers if the work allows it, and otherwise alone."""
        with COMMIT_SECONDS.time():
            if can_repeat:
                with suppress(NeedsSoleAccess), self.database.writing(alone=False) as transaction:
                    return work(transaction)
            with self.database.writing() as transaction:
                return work(transaction)

    def within(
        self, transaction: Transaction, stream: str, delivery: Delivery, is_pushed: bool = False
    ) -> Report:
        return _Step(self, transaction, stream, delivery, is_pushed).take()

    def fold(self, transaction: Transaction, model: ModelRecord) -> Fold:
        """Folds are kept between commits. Threads that may write at once each have their own."""
        folds = self._folds if transaction.is_alone else vars(self._own).setdefault("folds", {})
        if model.id not in folds:
            folds[model.id] = model.fold(detailed=True)
        if not folds[model.id].saves_whole_state:
            transaction.require_alone()
        return folds[model.id]


@contextmanager
def isolated(transaction: Transaction, model: ModelRecord, problems: dict[str, str]) -> Iterator[None]:
    """A model that fails stops where it was, and the others go on. The next start retries it."""
    before = replace(model)
    try:
        with transaction.savepoint():
            yield
    except Exception as error:
        if isinstance(error, (*transaction.database.failures, NeedsSoleAccess, StoreError)):
            raise
        vars(model).update(vars(before))
        problems[model.name] = message = str(error) or repr(error)
        catalog.update_model(transaction, model, error=message, removed=transaction.commit)


class _Unused(NamedTuple):
    """New rows that a model set aside."""

    rows: Ints
    model: str
    reason: str


class _Step:
    def __init__(
        self, advancer: Advancer, transaction: Transaction, name: str, delivery: Delivery, is_pushed: bool
    ) -> None:
        self.advancer, self.transaction, self.delivery = advancer, transaction, delivery
        self.streams = catalog.streams(transaction.connection)
        self.stream, self.report = self.streams[name], Report()
        live = catalog.live_models(transaction.connection)
        models = [m for m in live if m.stream == self.stream.id or any(join[1] == name for join in m.joins)]
        if any(model.joins for model in models):
            transaction.require_alone()  # or two writers might each miss the other's half of a pair
        by_id = {stream.id: stream for stream in self.streams.values()}
        self.trackers = [
            Tracker(transaction, by_id[m.stream], m, advancer.fold(transaction, m)) for m in models
        ]
        needed = {source for tracker in self.trackers for source in tracker.inputs_from(self.stream)}
        self.intake = Intake(transaction, self.stream, needed, delivery.may_repeat, delivery.replace)
        self.ledger = self.intake.ledger
        alerts, first_seqs = advancer.config.alerts, self.ledger.first_seqs
        self.watch = Watch(transaction, alerts, first_seqs, is_pushed)
        self.rejects = list(delivery.rejects)
        self.lacks_rows = bool(self.rejects)  # some of the input never reached the log
        self.set_aside: list[_Unused] = []
        self.restated = [np.empty(0, np.int64)]  # the new rows that replace others

    def take(self) -> Report:
        transaction, stream, report = self.transaction, self.stream, self.report
        feeds.move_cursors(transaction, stream.id, self.delivery.cursors)
        report.counts = count_fates(np.full(len(self.rejects), Fate.REFUSED))
        last = None
        for batch in filter(len, self.delivery.batches):
            last = self._log_and_learn(batch)
        if self.delivery.replace and self.lacks_rows:
            log.warning("Nothing is retracted: the rows set aside might be the ones that seem absent.")
        elif self.delivery.replace:
            report.counts["retracted"] = self.intake.retract_absent()
        if self.delivery.retraction:
            report.counts["retracted"] = self.intake.retract(self.delivery.retraction)
        self.intake.finish()

        for tracker in self._running():
            with isolated(transaction, tracker.model, report.problems):
                self._note(tracker, tracker.rewind(self._changes(tracker), self.watch.lags(tracker)))
                tracker.finish()
                self.watch.raise_alerts(tracker)
            self._check_columns(tracker)
        self._recount(last)
        feeds.keep_rejects(transaction, stream.id, self.rejects)
        feeds.keep_gaps(transaction, stream.id, self.delivery.gaps)
        report.reasons.update(("", f"{reject.place}: {reject.reason}") for reject in self.rejects)
        return report

    def _check_columns(self, tracker: Tracker) -> None:
        model, columns = tracker.model, tracker.fold.columns
        problem = catalog.unknown_column(columns, tracker.stream, model.joins, self.streams)
        if problem and self.ledger.keys:
            self.report.problems[model.name] = problem

    def _running(self) -> list[Tracker]:
        return [tracker for tracker in self.trackers if not tracker.model.error]

    def _log_and_learn(self, batch: pa.Table) -> pa.Table | None:
        """Returns the rows written, with their places in the batch."""
        refusals = misfits(self.ledger, self.stream, batch)
        self.lacks_rows |= bool(refusals)
        fates = np.full(len(batch), Fate.REFUSED, np.int8)
        places, rows = np.delete(np.arange(len(batch)), list(refusals)), None
        if len(places):
            if self.stream.layout["identity"] == "time":
                feeds.close_gaps(self.transaction, self.stream.id, batch)
            rows, fates[places] = self.intake.admit(batch.take(places) if refusals else batch)
            arrivals = places[rows[ARRIVAL].to_numpy()]
            rows = with_column(rows, ARRIVAL, arrivals)
            self.restated.append(_identities(rows)[fates[arrivals] != Fate.ACCEPTED])
            self._learn(rows)
        self.report.row_reasons = {}
        for row in (fates == Fate.REFUSED).nonzero()[0].tolist():
            cells = {
                name: cell for name, cell in batch.slice(row, 1).to_pylist()[0].items() if cell is not None
            }
            reason = self.report.row_reasons[row] = refusals.get(
                row, "an unreadable value cannot correct a stored number"
            )
            self.rejects.append(Reject("a row", reason, to_json(cells).decode()[:1000]))
        self.report.counts.update(count_fates(fates))
        self.report.fates = fates
        return rows

    def _learn(self, rows: pa.Table) -> None:
        if changes := self.ledger.changes:  # those keys are folded again at the end
            rows = rows.filter(~np.isin(rows[KEY_ID].to_numpy(), list(changes)))
        for tracker in self._running():
            if len(rows) and tracker.stream is self.stream:
                with isolated(self.transaction, tracker.model, self.report.problems):
                    self._note(tracker, tracker.append(rows))

    def _changes(self, tracker: Tracker) -> dict[int, Change]:
        """The model's own keys that changed, and those that a joined key's new rows reach."""
        changes = dict(self.ledger.changes) if tracker.stream is self.stream else {}
        for _, stream, name in tracker.model.joins:
            partner = self.ledger.keys.get(name) if stream == self.stream.name else None
            if partner is None or (since := partner.touched_from) is None:
                continue
            cause, keys = self.ledger.changes.get(partner.id, Change(since)), schema.keys.c
            reached = sa.select(keys.id).where(keys.stream == tracker.stream.id, keys.last_time >= since)
            for number in self.transaction.execute(reached).scalars():
                own = changes.get(number, cause)
                changes[number] = replace(own, since=min(own.since, since))
        return changes

    def _note(self, tracker: Tracker, stretches: Iterator[Stretch]) -> None:
        for stretch in stretches:
            self.watch.observe(tracker, stretch)
            for positions, reason in stretch.folded.set_aside if tracker.stream is self.stream else ():
                rows = stretch.batch.select([KEY_ID, SEQ]).take(positions)
                first_seqs = looked_up(self.ledger.first_seqs, rows[KEY_ID].to_numpy(), default=LATEST)
                if len(new := _identities(rows)[rows[SEQ].to_numpy() >= first_seqs]):
                    self.set_aside.append(_Unused(new, tracker.model.name, reason))
                    self.report.reasons[tracker.model.name, reason] += len(new)

    def _recount(self, last: pa.Table | None) -> None:
        """Count as set aside the accepted rows that a sound model could not use.

        A correction stays one: it has taken the place of a row, usable or not.
        """
        report = self.report
        if not (unused := [entry for entry in self.set_aside if entry.model not in report.problems]):
            return
        aside = np.setdiff1d(np.concatenate([entry.rows for entry in unused]), np.concatenate(self.restated))
        report.counts.update(accepted=-len(aside), set_aside=len(aside))
        if last is not None:
            places, identities = last[ARRIVAL].to_numpy(), _identities(last)
            report.fates[places[np.isin(identities, aside)]] = Fate.REFUSED
            for rows, model, reason in unused:
                told = places[np.isin(identities, rows)].tolist()
                report.row_reasons |= dict.fromkeys(told, f"{model}: {reason}")


def _identities(rows: pa.Table) -> Ints:
    return rows[KEY_ID].to_numpy() << 36 | rows[SEQ].to_numpy()  # type: ignore[no-any-return]
