"""The one step that moves a stream forward, for the daemon, `ingest`, HTTP and Kafka alike.

One transaction commits the observations, the cursors, every model's state and trajectory, and the
alerts that they raise.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import local
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from numpy.typing import NDArray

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
from betatrail.storage.tracker import Tracker, looked_up
from betatrail.stream.errors import StoreError
from betatrail.stream.folds import Fold
from betatrail.stream.observations import Ints, Reject
from betatrail.stream.sources.base import Delivery
from betatrail.stream.writers import to_json

Result = TypeVar("Result")


class Advancer:
    def __init__(self, database: Database, config: Config) -> None:
        self.database, self.config = database, config
        self._folds: dict[int, Fold] = {}
        self._own = local()

    def advance(self, stream: str, delivery: Delivery) -> Report:
        can_repeat = isinstance(delivery.batches, list | tuple)
        return self.transact(
            lambda transaction: self.within(transaction, stream, delivery), can_repeat
        )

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
def isolated(
    transaction: Transaction, model: ModelRecord, problems: dict[str, str]
) -> Iterator[None]:
    """A model that fails stops where it was, and the others go on. The next start retries it."""
    before = replace(model)
    transaction.connection.exec_driver_sql("SAVEPOINT model")
    try:
        yield
    except Exception as error:
        if isinstance(error, (*transaction.database.failures, NeedsSoleAccess, StoreError)):
            raise
        transaction.connection.exec_driver_sql("ROLLBACK TO model")
        vars(model).update(vars(before))
        problems[model.name] = message = str(error) or repr(error)
        catalog.update_model(transaction, model, error=message, removed=transaction.commit)
    transaction.connection.exec_driver_sql("RELEASE model")


class _Step:
    def __init__(
        self,
        advancer: Advancer,
        transaction: Transaction,
        name: str,
        delivery: Delivery,
        is_pushed: bool,
    ) -> None:
        self.advancer, self.transaction, self.delivery = advancer, transaction, delivery
        self.streams = catalog.streams(transaction.connection)
        self.stream, self.report = self.streams[name], Report()
        live = catalog.live_models(transaction.connection)
        models = [
            m
            for m in live
            if m.stream == self.stream.id or any(join[1] == name for join in m.joins)
        ]
        if any(model.joins for model in models):
            transaction.require_alone()  # or two writers might each miss the other's half of a pair
        by_id = {stream.id: stream for stream in self.streams.values()}
        self.trackers = [
            Tracker(transaction, by_id[m.stream], m, advancer.fold(transaction, m)) for m in models
        ]
        self.watch = Watch(transaction, advancer.config.alerts, is_pushed)
        needed = {
            source for tracker in self.trackers for source in tracker.inputs_from(self.stream)
        }
        self.intake = Intake(
            transaction, self.stream, needed, delivery.may_repeat, delivery.replace
        )
        self.ledger = self.intake.ledger
        self.rejects = list(delivery.rejects)
        self.set_aside: list[
            tuple[Ints, str]
        ] = []  # the new rows that models could not use, and why
        self.restated: list[tuple[Ints, NDArray[Any]]] = []  # the new rows that replace others

    def take(self) -> Report:
        transaction, stream, report = self.transaction, self.stream, self.report
        feeds.move_cursors(transaction, stream.id, self.delivery.cursors)
        report.counts = count_fates(np.full(len(self.rejects), Fate.REFUSED))
        last = None
        for batch in filter(len, self.delivery.batches):
            last = self._log_and_learn(batch)
        if self.delivery.replace:
            report.counts["retracted"] = self.intake.retract_absent()
        self.ledger.save()

        for tracker in self._running():
            with isolated(transaction, tracker.model, report.problems):
                self._note(tracker, tracker.rewind(self._changes(tracker)))
                tracker.finish()
                self.watch.raise_alerts(tracker)
            if last is not None and (
                problem := catalog.unknown_column(
                    tracker.fold.columns, tracker.stream, tracker.model.joins, self.streams
                )
            ):
                report.problems[tracker.model.name] = problem
        self._recount(last)
        feeds.keep_rejects(transaction, stream.id, self.rejects)
        feeds.keep_gaps(transaction, stream.id, self.delivery.gaps)
        report.reasons.update(("", f"{reject.place}: {reject.reason}") for reject in self.rejects)
        return report

    def _running(self) -> list[Tracker]:
        return [tracker for tracker in self.trackers if not tracker.model.error]

    def _log_and_learn(self, batch: pa.Table) -> pa.Table | None:
        """Returns the rows written, with their places in the batch."""
        fates, refusals = np.full(len(batch), Fate.REFUSED, np.int8), self.intake.misfits(batch)
        places, rows = np.delete(np.arange(len(batch)), list(refusals)), None
        if len(places):
            if self.stream.layout["identity"] == "time":
                feeds.close_gaps(self.transaction, self.stream.id, batch)
            rows, fates[places] = self.intake.admit(batch.take(places) if refusals else batch)
            arrivals = places[rows[ARRIVAL].to_numpy()]
            rows = rows.set_column(
                rows.schema.get_field_index(ARRIVAL), ARRIVAL, pa.array(arrivals)
            )
            if (is_restated := fates[arrivals] != Fate.ACCEPTED).any():
                self.restated.append((_identities(rows)[is_restated], fates[arrivals][is_restated]))
            self._learn(rows)
        self.report.row_reasons = {}
        for row in (fates == Fate.REFUSED).nonzero()[0].tolist():
            cells = {
                name: cell
                for name, cell in batch.slice(row, 1).to_pylist()[0].items()
                if cell is not None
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
            reached = sa.select(keys.id).where(
                keys.stream == tracker.stream.id, keys.last_time >= since
            )
            for number in self.transaction.execute(reached).scalars():
                own = changes.get(number, cause)
                changes[number] = replace(own, since=min(own.since, since))
        return changes

    def _note(self, tracker: Tracker, stretches: Iterator[Stretch]) -> None:
        for stretch in stretches:
            self.watch.observe(tracker, stretch)
            for positions, reason in (
                stretch.folded.set_aside if tracker.stream is self.stream else ()
            ):
                rows = stretch.batch.select([KEY_ID, SEQ]).take(positions)
                first_seqs = looked_up(
                    self.ledger.first_seqs, rows[KEY_ID].to_numpy(), default=2**62
                )
                if len(new := _identities(rows)[rows[SEQ].to_numpy() >= first_seqs]):
                    self.set_aside.append((new, f"{tracker.model.name}: {reason}"))
                    self.report.reasons[tracker.model.name, reason] += len(new)

    def _recount(self, last: pa.Table | None) -> None:
        """Move the rows that models set aside out of the other counts."""
        if not self.set_aside:
            return
        aside = np.unique(np.concatenate([rows for rows, _ in self.set_aside]))
        earlier = np.full(len(aside), Fate.ACCEPTED, np.int8)
        for identities, fates in self.restated:
            is_aside = np.isin(identities, aside)
            earlier[aside.searchsorted(identities[is_aside])] = fates[is_aside]
        self.report.counts.subtract(count_fates(earlier))
        self.report.counts["set_aside"] += len(aside)
        if last is None:
            return
        for rows, reason in self.set_aside:
            places = last[ARRIVAL].to_numpy()[np.isin(_identities(last), rows)]
            self.report.fates[places] = Fate.REFUSED
            self.report.row_reasons |= dict.fromkeys(places.tolist(), reason)


def _identities(rows: pa.Table) -> Ints:
    return rows[KEY_ID].to_numpy() << 36 | rows[SEQ].to_numpy()  # type: ignore[no-any-return]
