"""Keeps one model's stored states and trajectory equal to a fold of its stream's log."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from betatrail.storage import catalog, checkpoints, outlines, schema
from betatrail.storage.catalog import ModelRecord, StreamRecord
from betatrail.storage.checkpoints import START, Checkpoint
from betatrail.storage.database import Transaction
from betatrail.storage.follower import Follower, Stretch
from betatrail.storage.ledger import Change
from betatrail.storage.log import KEY_ID, SEQ, Log, Partners
from betatrail.stream.expressions import Input
from betatrail.stream.folds import Fold
from betatrail.stream.listing import as_array
from betatrail.stream.observations import KEY, TIME, Ints, run_starts
from betatrail.stream.times import EARLIEST
from betatrail.stream.trajectory import RECORDED


def trajectory_rows(fold: Fold, stretch: Stretch) -> dict[str, Any]:
    """The rows to store, by the names of the stored columns."""
    folded = stretch.folded
    columns = {
        **{"key": stretch.keys, "step": folded.steps, "time": stretch.times},
        **{name: as_array(fold.shown_values(name, folded.verdicts[name])) for name in RECORDED},
        **{schema.term_column(place): values for place, values in enumerate(folded.estimates)},
    }
    return (
        columns
        if fold.model.record_every == 1
        else _only(columns, folded.steps % fold.model.record_every == 0)
    )


def set_aside_rows(stretch: Stretch) -> Iterator[dict[str, Any]]:
    for positions, reason in stretch.folded.set_aside:
        place = (stretch.batch[name].to_numpy()[positions] for name in (KEY_ID, TIME, SEQ))
        yield dict(
            zip(("key", "time", "seq"), place, strict=True), reason=np.full(len(positions), reason, object)
        )


def _only(columns: Mapping[str, Any], rows: Any) -> dict[str, Any]:
    return {name: values[rows] for name, values in columns.items()}


@lru_cache(maxsize=256)
def _erasure(table: sa.Table) -> sa.Delete:
    conditions = [table.c.key == sa.bindparam("number"), table.c.time >= sa.bindparam("since")]
    if "model" in table.c:
        return table.delete().where(table.c.model == sa.bindparam("version"), *conditions)
    return table.delete().where(table.c.step > sa.bindparam("kept"), *conditions)


class Tracker:
    """For one transaction: `append` as rows are logged, then `rewind`, then `finish`."""

    def __init__(
        self, transaction: Transaction, stream: StreamRecord, model: ModelRecord, fold: Fold
    ) -> None:
        self.transaction, self.stream, self.model, self.fold = transaction, stream, model, fold
        self.connection = transaction.connection
        fold.found[:] = model.found
        self.follower = Follower(fold)
        self.partners = Partners(self.connection, model.joins)
        self.before: dict[int, Checkpoint] = {}  # each touched key's head as the transaction began
        self._behind: dict[int, int] = {}  # keys that must fold again, and from when

    def inputs_from(self, stream: StreamRecord) -> set[Input]:
        """What the model reads of a stream, its own or a joined one, by that stream's names."""
        prefixes = [f"{prefix}_" for prefix, name, _ in self.model.joins if name == stream.name]
        return {
            source._replace(column=source.column.removeprefix(prefix))
            for prefix in prefixes + [""] * (stream.id == self.stream.id)
            for source in self.fold.inputs
            if source.column.startswith(prefix)
        }

    def append(self, rows: pa.Table) -> Iterator[Stretch]:
        """Learn rows that come after all that their keys had."""
        keys = rows[KEY_ID].to_numpy()
        firsts = run_starts(keys)
        self._load(keys[firsts].tolist())
        if not self.fold.saves_whole_state:
            for first in firsts.tolist():
                key, head = int(keys[first]), self.follower.heads[int(keys[first])]
                if key not in self._behind and not self.fold.can_resume(
                    rows[KEY][first].as_py(), head.state or b""
                ):
                    self._behind[key] = rows[TIME][first].as_py()
            rows = rows.filter(~np.isin(keys, list(self._behind)))
        if len(rows):
            yield self._learn(rows, {})

    def rewind(self, changes: Mapping[int, Change], lags: int = 0) -> Iterator[Stretch]:
        """Fold each changed key again, from a checkpoint `lags` steps or more before the change."""
        since = dict(self._behind)
        since.update(
            (key, min(change.since, since.get(key, change.since))) for key, change in changes.items()
        )
        if not since:
            return
        self._load(list(since))
        starts = {key: self._last_checkpoint(key, time, lags) for key, time in since.items()}
        erased = [
            {"version": self.model.id, "number": key, "since": since[key], "kept": starts[key].step}
            for key in since
        ]
        for table in (self.model.table, schema.checkpoints, schema.set_aside):
            self.transaction.execute(_erasure(table), erased)
        self.follower.heads.update(starts)

        restated = {
            key: change for key, change in changes.items() if self.before[key].position and change.rows
        }
        after = {key: outlines.estimates(starts[key].outline, self.fold.terms) for key in restated}
        log = Log(self.connection, self.stream, columns=self.fold.columns)
        for batch in log.after({key: start.place for key, start in starts.items()}):
            yield (stretch := self._learn(batch, since))
            self._estimates_where_heads_were(stretch, after)
        self._record_revisions(restated, after)

    def rebuild(self) -> Iterator[Stretch]:
        """Learn the whole log, into a model that has nothing stored."""
        keys = catalog.key_ids(self.connection, self.stream.id).values()
        for batch in Log(self.connection, self.stream, columns=self.fold.columns).after(
            dict.fromkeys(sorted(keys))
        ):
            yield self._learn(batch, {})

    def finish(self) -> None:
        checkpoints.save(self.transaction, schema.heads, self.model.id, self.follower.heads.items())

    def _load(self, keys: list[int]) -> None:
        if new := [key for key in keys if key not in self.before]:
            found = dict.fromkeys(new, START) | checkpoints.heads(self.connection, self.model.id, new)
            self.before |= found
            self.follower.heads |= found

    def _last_checkpoint(self, key: int, since: int, lags: int) -> Checkpoint:
        if not self.fold.saves_whole_state:
            return START
        head = self.follower.heads[key]
        if head.time < since or not head.position:
            return head
        latest = partial(checkpoints.latest, self.connection, self.model.id, key)
        found = latest("time", since - 1)
        return latest("step", found.step - lags) if lags else found

    def _learn(self, batch: pa.Table, since: Mapping[int, int]) -> Stretch:
        """Rows before their key's time in `since` are stored already, and come out the same."""

        def unstored(columns: dict[str, Any]) -> dict[str, Any]:
            return _only(columns, columns["time"] >= looked_up(since, columns["key"])) if since else columns

        stretch = self.follower.follow(self.partners.join(batch))
        if self.fold.found != self.model.found:
            catalog.update_model(
                self.transaction, self.model, found=list(self.fold.found), terms=self.fold.terms
            )
        self.transaction.insert_columns(self.model.table, unstored(trajectory_rows(self.fold, stretch)))
        for columns in map(unstored, set_aside_rows(stretch)):
            self.transaction.insert_columns(
                schema.set_aside, {"model": np.full(len(columns["key"]), self.model.id), **columns}
            )
        passed = [
            (key, point) for key, point in stretch.checkpoints if point.time >= since.get(key, EARLIEST)
        ]
        checkpoints.save(self.transaction, schema.checkpoints, self.model.id, passed)
        return stretch

    def _estimates_where_heads_were(
        self, stretch: Stretch, after: dict[int, dict[str, float | None]]
    ) -> None:
        """So that a revision shows what the restatement moved, and not what newer rows did."""
        old_ends = looked_up({key: self.before[key].time for key in after}, stretch.keys)
        rows = (stretch.times <= old_ends).nonzero()[0]
        for row in rows[np.append(np.diff(stretch.keys[rows]) != 0, True)] if len(rows) else ():
            values = stretch.folded.estimates[::2, row].tolist()
            after[int(stretch.keys[row])] = {
                t: v if np.isfinite(v) else None for t, v in zip(self.fold.terms, values, strict=True)
            }

    def _record_revisions(self, restated: Mapping[int, Change], after: Mapping[int, Any]) -> None:
        rows = [
            {
                **{
                    "model": self.model.name,
                    "stream": self.stream.id,
                    "key": key,
                    "added": self.transaction.commit,
                },
                **{
                    "before": outlines.estimates(self.before[key].outline, self.fold.terms),
                    "after": after[key],
                },
                **vars(change),
            }
            for key, change in restated.items()
            if change.since <= self.before[key].time
        ]
        if rows:
            self.transaction.execute(schema.revisions.insert(), rows)


def looked_up(times: Mapping[int, int], keys: Ints, default: int = EARLIEST) -> Ints:
    distinct, places = np.unique(keys, return_inverse=True)
    return np.array([times.get(key, default) for key in distinct.tolist()], np.int64)[places]
