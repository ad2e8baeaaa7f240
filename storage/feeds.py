"""What a stream records beside its rows: cursors, receipts, rejects, gaps and failures."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from betatrail.storage import catalog, schema
from betatrail.storage.database import Database, Transaction, in_groups
from betatrail.storage.log import KEY_ID, SEQ, Log
from betatrail.stream import times
from betatrail.stream.observations import KEY, TIME, Reject
from betatrail.stream.sources.base import Cursor, Gap, Move, StaleCursorError
from betatrail.stream.times import EARLIEST

FAILURES_KEPT = 100


def move_cursors(transaction: Transaction, stream: int, moves: Mapping[str, Move]) -> None:
    """This is the fence: a process that has been overtaken commits nothing."""
    if not moves:
        return
    c = schema.cursors.c
    blank = [{"stream": stream, "name": name, "value": None} for name in sorted(moves)]
    transaction.upsert(schema.cursors, blank, keep=True)
    held = sa.select(c.name, c.value).where(c.stream == stream, c.name.in_(moves)).order_by(c.name)
    for name, value in transaction.execute(held.with_for_update()).all():
        if value != moves[name].before:
            raise StaleCursorError(f"Another process has taken over {name}.")
    transaction.upsert(schema.cursors, [row | {"value": moves[str(row["name"])].after} for row in blank])


def claim_receipts(transaction: Transaction, stream: int, digests: Mapping[str, str]) -> dict[str, str]:
    """Record idempotency keys. Returns those seen before, with the digests of their bodies then."""
    if not digests:
        return {}
    c, rows = (
        schema.receipts.c,
        [{"stream": stream, "name": n, "digest": digests[n]} for n in sorted(digests)],
    )
    claim = transaction.database.insert(schema.receipts).on_conflict_do_nothing().returning(c.name)
    repeated = sorted(digests.keys() - set(transaction.execute(claim, rows).scalars()))
    earlier = sa.select(c.name, c.digest).where(c.stream == stream)
    return {
        n: d
        for group in in_groups(repeated)
        for n, d in transaction.execute(earlier.where(c.name.in_(group)))
    }


def keep_rejects(transaction: Transaction, stream: int, rejects: Sequence[Reject]) -> None:
    rows = []
    for reject in rejects:
        told = {name: _storable(text) for name, text in reject._asdict().items()}
        # The same bad line, met again in the same place, is kept once.
        digest = hashlib.blake2b(repr(reject).encode(errors="replace"), digest_size=16).hexdigest()
        rows.append({"stream": stream, "digest": digest, "at": times.now(), **told})
    transaction.upsert(schema.rejects, rows, keep=True)


def keep_gaps(transaction: Transaction, stream: int, gaps: Sequence[Gap]) -> None:
    rows = [
        {
            "stream": stream,
            "key": key,
            "start": EARLIEST if start is None else start,
            "stop": end,
            "reason": reason,
        }
        for key, start, end, reason in gaps
    ]
    transaction.upsert(schema.gaps, rows, keep=True)


def close_gaps(transaction: Transaction, stream: int, batch: pa.Table) -> None:
    """Forget the gaps that a row of the batch lies in."""
    c = schema.gaps.c
    for gap in transaction.execute(
        sa.select(schema.gaps).where(c.stream == stream, c.stop.is_not(None))
    ).all():
        moments = batch[TIME].filter(pc.equal(batch[KEY], gap.key)).to_numpy()
        if ((gap.start <= moments) & (moments <= gap.stop)).any():
            transaction.execute(schema.gaps.delete().filter_by(**gap._asdict()))


def record_pull(database: Database, name: str, failures: Sequence[str]) -> int:
    """Returns the time recorded."""
    with database.writing(alone=False) as transaction:
        stream, now = catalog.stream(transaction.connection, name).id, times.now()
        health, log = schema.health, schema.failures
        transaction.upsert(health, [{"stream": stream, "failures": 0}], keep=True)
        outcome = {"failures": health.c.failures + len(failures)} if failures else {"last_success": now}
        transaction.execute(health.update().where(health.c.stream == stream).values(outcome))
        if failures:
            transaction.execute(
                log.insert(), [{"stream": stream, "at": now, "message": _storable(m)} for m in failures]
            )
            latest = sa.select(log.c.id).where(log.c.stream == stream).order_by(log.c.id.desc())
            transaction.execute(
                log.delete().where(log.c.stream == stream, log.c.id.not_in(latest.limit(FAILURES_KEPT)))
            )
    return now


def last_success(database: Database, name: str) -> int | None:
    with database.reading() as connection:
        stream, c = catalog.stream(connection, name).id, schema.health.c
        time: int | None = connection.scalar(sa.select(c.last_success).where(c.stream == stream))
        return time


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


class StoredStream:
    """What a source may know of its stream."""

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name

    def cursors(self) -> dict[str, Cursor]:
        c, streams = schema.cursors.c, schema.streams
        query: Any = sa.select(c.name, c.value).join_from(schema.cursors, streams, streams.c.id == c.stream)
        with self.database.reading() as connection:
            return dict(connection.execute(query.where(streams.c.name == self.name)).all())

    def rows(self, key: str, since: int | None = None) -> pa.Table:
        with self.database.reading() as connection:
            stream = catalog.stream(connection, self.name)
            keys = list(catalog.key_ids(connection, stream.id, [key]).values())
            rows = Log(connection, stream).between(keys, EARLIEST if since is None else since)
        return rows.drop_columns([KEY_ID, SEQ])
