"""Checks that everything stored is what folding the log gives, and rebuilds what is not."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import sqlalchemy as sa

from betatrail.storage import catalog, checkpoints, schema
from betatrail.storage.catalog import StreamRecord
from betatrail.storage.checkpoints import START, Checkpoint
from betatrail.storage.database import Database, streamed
from betatrail.storage.follower import Follower
from betatrail.storage.recall import Recall
from betatrail.storage.scope import Scope
from betatrail.storage.tracker import Tracker, trajectory_rows


def verify(database: Database, progress: Callable[[int], None] = lambda rows: None) -> dict[str, list[str]]:
    """The faults of each stream and model, under headings such as "model betas"."""
    with database.reading() as connection:
        faults = {
            f"stream {name}": [
                f"key {key!r} has lost or gained rows in the log"
                for _, key, _, _ in _miscounted(connection, stream)
            ]
            for name, stream in catalog.streams(connection).items()
        }
        for model in catalog.live_models(connection):
            faults[f"model {model.name}"] = list(_faults(Scope(connection, model.name), progress))
    return faults


def repair(database: Database, faults: Mapping[str, list[str]]) -> None:
    """Take the log as it now is, and fold the faulty models from it again."""
    with database.writing() as transaction:
        connection, keys = transaction.connection, schema.keys
        streams = {stream.id: stream for stream in catalog.streams(connection).values()}
        for stream in streams.values():
            for key, _, current, versions in _miscounted(connection, stream):
                counts = {"row_count": current, "lost": keys.c.next_seq - versions}
                transaction.execute(keys.update().where(keys.c.id == key).values(counts))
        for model in catalog.live_models(connection):
            if faults.get(f"model {model.name}"):
                catalog.drop_derived(transaction, model)
                model.table.create(connection)
                catalog.define_view(transaction, model)
                tracker = Tracker(transaction, streams[model.stream], model, model.fold())
                for _ in tracker.rebuild():
                    pass
                tracker.finish()


def _miscounted(connection: sa.Connection, stream: StreamRecord) -> list[tuple[int, str, int, int]]:
    """Keys whose rows are not those written: id, name, current rows and all versions."""
    keys, log = schema.keys, stream.table
    versions = sa.func.count(log.c.seq)
    current = versions - sa.func.count(log.c.removed)
    query = (
        sa.select(keys.c.id, keys.c.name, current, versions)
        .outerjoin_from(keys, log, keys.c.id == log.c.key)
        .where(keys.c.stream == stream.id)
        .group_by(keys.c.id)
        .having((current != keys.c.row_count) | (versions != keys.c.next_seq - keys.c.lost))
    )
    return list(connection.execute(query))


def _faults(scope: Scope, progress: Callable[[int], None]) -> Iterator[str]:
    """Only the first fault in the trajectory, since all that follows it may be shifted."""
    connection, model, recall = scope.connection, scope.model, Recall(scope)
    names = {number: name for name, number in scope.keys(None).items()}
    spelled = {column.name: name for name, column in model.columns.items()}
    follower, aside, c = Follower(recall.fold), 0, schema.checkpoints.c
    trajectory = sa.select(model.table).order_by(*model.table.primary_key)
    saved = sa.select(c.key, *c[Checkpoint._fields]).filter_by(model=model.id).order_by(c.key, c.position)
    with streamed(connection, trajectory) as rows, streamed(connection, saved) as points:
        for stretch in recall.stretches(sorted(names), follower=follower):
            expected = trajectory_rows(recall.fold, stretch)
            count = len(expected["step"])
            if count and (fault := _difference(expected, rows(count))):
                row, column = fault
                place = f"key {names[expected['key'][row]]!r}, step {expected['step'][row]}"
                what = "the row" if column in ("key", "step") else spelled.get(column, column)
                yield f"{place}: {what} differs"
                return
            for key, point in stretch.checkpoints:
                if not any(row[0] == key and _same(Checkpoint._make(row[1:]), point) for row in points(1)):
                    yield f"key {names[key]!r}: the checkpoint at step {point.step} differs"
                    return
            aside += sum(len(entry.positions) for entry in stretch.folded.set_aside)
            progress(len(stretch.batch))
        if rows(1) or points(1):
            yield "it has rows that the log does not give"
    heads = checkpoints.heads(connection, model.id)
    for key, name in names.items():
        if not _same(heads.get(key, START), follower.heads.get(key, START)):
            yield f"key {name!r}: the saved state differs"
    if aside != connection.scalar(sa.select(sa.func.count()).where(schema.set_aside.c.model == model.id)):
        yield "the rows set aside differ"


def _same(stored: Checkpoint, fresh: Checkpoint) -> bool:
    """An outline lacks the terms that were found after it was saved."""
    ours, theirs = np.frombuffer(stored.outline), np.frombuffer(fresh.outline)
    agree = np.array_equal(ours, theirs[: len(ours)], equal_nan=True) and np.isnan(theirs[len(ours) :]).all()
    return bool(agree) and stored._replace(outline=b"") == fresh._replace(outline=b"")


def _difference(expected: Mapping[str, Any], rows: Any) -> tuple[int, str] | None:
    """The first row, and its first column, that is not as expected."""
    found = [(len(rows), "step")] if len(rows) < len(expected["step"]) else []
    cells = np.array(rows, [(name, object) for name in expected])
    for name, values in expected.items():
        try:
            ours, theirs = values[: len(rows)], cells[name].astype(values.dtype)
        except (TypeError, ValueError):  # SQLite lets anything into any column
            return 0, name
        if (differs := (ours != theirs) & ((ours == ours) | (theirs == theirs))).any():
            found.append((int(differs.argmax()), name))
    return min(found, key=lambda fault: fault[0], default=None)
