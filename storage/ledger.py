"""The keys that one transaction touches: their counters, and how far back each has changed."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from betatrail.storage import schema
from betatrail.storage.database import Transaction, in_groups
from betatrail.stream.observations import id_rank
from betatrail.stream.times import EARLIEST

_c = schema.keys.c
_LOCK = (
    sa.select(_c.name, _c.id, _c.next_seq, _c.last_time, _c.row_count, _c.last_id)
    .where(_c.stream == sa.bindparam("stream"), _c.name.in_(sa.bindparam("names")))
    .order_by(_c.name)
    .with_for_update()
)
_UPDATE = schema.keys.update().where(_c.id == sa.bindparam("number"))


@dataclass
class Change:
    """What happened to a key's past. Its models must fold again from `since`."""

    since: int
    late: int = 0
    corrected: int = 0
    retracted: int = 0

    @property
    def rows(self) -> int:
        return self.late + self.corrected + self.retracted


@dataclass(slots=True)
class Key:
    id: int
    next_seq: int
    last_time: int  # no current row of the key is later
    row_count: int
    last_id: str | None  # the greatest at that time
    touched_from: int | None = None  # the earliest time that this transaction wrote or removed

    def is_before_last(self, time: int, id: str | None) -> bool:
        """Whether such a row would be learned before one that has come already."""
        if time != self.last_time or id is None or self.last_id is None:
            return time < self.last_time
        return id_rank(id) < id_rank(self.last_id)

    def touch(self, time: int) -> None:
        self.touched_from = time if self.touched_from is None else min(self.touched_from, time)


class Ledger:
    def __init__(self, transaction: Transaction, stream: int) -> None:
        self.transaction, self.stream = transaction, stream
        self.keys: dict[str, Key] = {}
        self.changes: dict[int, Change] = {}
        self.first_seqs: dict[int, int] = {}  # by key, the number of its first new row

    def lock(self, names: Sequence[str]) -> list[Key]:
        """These keys, created where they are new, and ours until the commit."""
        if missing := self._fetch(names):
            blank = {"stream": self.stream, "next_seq": 0, "last_time": EARLIEST, "row_count": 0}
            rows = [{"name": name, **blank} for name in missing]
            self.transaction.upsert(schema.keys, rows, keep=True)
            self._fetch(missing)
        return [self.keys[name] for name in names]

    def change(self, key: Key, since: int) -> Change:
        change = self.changes.setdefault(key.id, Change(since))
        change.since = min(change.since, since)
        return change

    def save(self) -> None:
        rows = [
            {
                "number": key.id,
                "next_seq": key.next_seq,
                "last_time": key.last_time,
                "row_count": key.row_count,
                "last_id": key.last_id,
            }
            for key in self.keys.values()
            if key.touched_from is not None
        ]
        if rows:
            self.transaction.execute(_UPDATE, rows)

    def _fetch(self, names: Sequence[str]) -> list[str]:
        """Returns those that are not stored. Locks are taken in one order, so none can deadlock."""
        for group in in_groups(sorted(name for name in names if name not in self.keys)):
            found = self.transaction.execute(_LOCK, {"stream": self.stream, "names": group})
            for name, *counters in found.all():
                key = self.keys[name] = Key(*counters)
                self.first_seqs[key.id] = key.next_seq
        return sorted(name for name in names if name not in self.keys)
