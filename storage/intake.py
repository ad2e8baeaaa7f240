"""Writing to a stream's log. A correction never overwrites: it marks a row removed and adds one."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from numpy.typing import NDArray

from betatrail.storage import catalog, schema
from betatrail.storage.catalog import StreamRecord
from betatrail.storage.database import Transaction, in_groups
from betatrail.storage.identity import Fate, Matched, Unmatched, fingerprints, match
from betatrail.storage.log import EARLIEST, KEY_ID, LATEST, SEQ, Log
from betatrail.stream import times
from betatrail.stream.expressions import Input
from betatrail.stream.observations import (
    ID,
    KEY,
    TEXT,
    TIME,
    Ints,
    cell_columns,
    learning_order,
    precision_of,
)

MOST_FIELDS = 1_500  # PostgreSQL allows 1,600 columns
ARRIVAL = "_arrival"  # a written row's place in the batch that brought it

_keys = schema.keys.c
_LOCK_KEYS = (
    sa.select(_keys.name, _keys.id, _keys.next_seq, _keys.last_time, _keys.row_count)
    .where(_keys.stream == sa.bindparam("stream"), _keys.name.in_(sa.bindparam("names")))
    .order_by(_keys.name)
    .with_for_update()
)
_UPDATE_KEY = schema.keys.update().where(_keys.id == sa.bindparam("number"))


@dataclass
class Change:
    """What happened to a key's past. Its models must fold again from `since`."""

    since: int
    late: int = 0
    corrected: int = 0
    retracted: int = 0


class Admitted(NamedTuple):
    rows: pa.Table  # as written, in learning order
    fates: NDArray[Any]  # for each row of the batch


class Intake:
    """One transaction's writes to one stream."""

    def __init__(
        self,
        transaction: Transaction,
        stream: StreamRecord,
        needed: Collection[Input],
        may_repeat: bool,
        replace: bool,
    ) -> None:
        self.transaction, self.stream, self.needed = transaction, stream, needed
        self.may_repeat, self.replace = may_repeat, replace
        self.log = Log(transaction.connection, stream)
        self.changes: dict[int, Change] = {}
        self.first_written: dict[str, int] = {}  # by key name, the earliest time touched
        self.first_seqs: dict[int, int] = {}  # by key, the number of its first new row
        self._keys: dict[str, list[int]] = {}  # id, next_seq, last_time, row_count
        self._untimed: Unmatched | None = None
        self._spans: dict[str, tuple[int, int]] = {}
        self._confirmed: list[Ints] = []

    def admit(self, batch: pa.Table) -> Admitted:
        """Log a batch that has no misfits."""
        self._extend_stream(batch)
        encoded = batch[KEY].combine_chunks().dictionary_encode()
        names, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)
        ids, next_seqs, last_times, row_counts = self._lock_keys(names)
        self.first_seqs = dict(zip(ids.tolist(), next_seqs.tolist(), strict=True)) | self.first_seqs
        batch = _without_negative_zeros(batch).append_column(KEY_ID, pa.array(ids[codes]))
        if not self.stream.timed:
            start = max(
                times.now(), int(last_times.max()) + 1
            )  # apart, so that ids keep their order
            batch = _with_times(batch, start + np.arange(len(batch)))
        stored, (fates, written, replaced, confirmed) = self._match(batch, last_times[codes])
        if self.replace:
            self._note_extent(batch, names, codes, stored.take(confirmed))

        rows = batch.append_column(ARRIVAL, pa.array(np.arange(len(batch))))
        if len(written) < len(batch):
            rows, codes = rows.take(written), codes[written]
        new_times = since = rows[TIME].to_numpy()
        if (is_correction := replaced >= 0).any():
            old = stored.take(replaced[is_correction])
            self._remove(old)
            since = new_times.copy()
            since[is_correction] = np.minimum(new_times[is_correction], old[TIME].to_numpy())
            if not self.stream.timed:  # a correction keeps its row's place
                rows = _with_times(rows, new_times := since)
        self._note_changes(ids[codes], since, last_times[codes], is_correction, fates[written])

        counts, earliest = np.bincount(codes, minlength=len(names)), np.full(len(names), LATEST)
        np.minimum.at(earliest, codes, since)
        np.maximum.at(last_times, codes, new_times)
        row_counts += np.bincount(codes[~is_correction], minlength=len(names))
        if len(names) > 1 or self.log.has_ids or (np.diff(new_times) < 0).any():
            rows = rows.take(learning_order(rows, codes))
        seqs = np.arange(len(rows)) + (next_seqs - (counts.cumsum() - counts)).repeat(counts)
        rows = rows.append_column(SEQ, pa.array(seqs))
        self._write(rows)
        after = np.column_stack([ids, next_seqs + counts, last_times, row_counts]).tolist()
        for place in counts.nonzero()[0].tolist():
            self._keys[names[place]] = after[place]
            self._touch(names[place], int(earliest[place]))
        return Admitted(rows, fates)

    def retract_absent(self) -> int:
        """Retract the stored rows that the batches lacked, within each key's span in them."""
        confirmed, retracted = np.hstack([np.empty((2, 0), np.int64), *self._confirmed]), 0
        c = self.stream.table.c
        for name, span in self._spans.items():
            key = self._keys[name][0]
            older = sa.select(c.time, c.seq).where(
                c.key == key,
                c.time.between(*span),
                c.removed.is_(None),
                c.added != self.transaction.commit,
            )
            kept = np.sort(confirmed[1, confirmed[0] == key])
            found = [
                np.array(list(map(tuple, rows)))
                for rows in self.transaction.execute(older).partitions(50_000)
            ]
            stored = np.vstack([np.empty((0, 2), np.int64), *found])
            if len(absent := stored[~np.isin(stored[:, 1], kept)]):
                self._remove(
                    pa.table({KEY_ID: [key] * len(absent), TIME: absent[:, 0], SEQ: absent[:, 1]})
                )
                self._change(key, since := int(absent[:, 0].min())).retracted += len(absent)
                self._keys[name][3] -= len(absent)
                self._touch(name, since)
                retracted += len(absent)
        return retracted

    def key_id(self, name: str) -> int:
        return self._keys[name][0]

    def finish(self) -> None:
        names = ("number", "next_seq", "last_time", "row_count")
        if rows := [dict(zip(names, self._keys[name], strict=True)) for name in self.first_written]:
            self.transaction.execute(_UPDATE_KEY, rows)

    def misfits(self, batch: pa.Table) -> dict[int, str]:
        """The rows that this stream cannot hold, with the reasons."""
        found: dict[int, str] = {}
        for name in self._new_fields(batch)[MOST_FIELDS - len(self.stream.fields) :]:
            rows = batch[name].is_valid().to_numpy().nonzero()[0]
            found |= dict.fromkeys(
                rows.tolist(), f"{name} would take the stream past {MOST_FIELDS:,} columns"
            )
        has_time = batch[TIME].is_valid().to_numpy()
        timed = has_time.any() if self.stream.timed is None else self.stream.timed
        reason = (
            "it has no time, and the stream's rows do"
            if timed
            else "it has a time, and the stream's rows do not"
        )
        return found | dict.fromkeys((has_time != timed).nonzero()[0].tolist(), reason)

    def _new_fields(self, batch: pa.Table) -> list[str]:
        unknown = (name for name in cell_columns(batch) if name not in self.stream.fields)
        return [name for name in unknown if batch[name].null_count < len(batch)]

    def _extend_stream(self, batch: pa.Table) -> None:
        stream, timed = self.stream, batch[TIME].null_count == 0
        precision = precision_of(batch[TIME].to_numpy()) if timed else times.Precision.MICROSECOND
        changes = {
            "fields": stream.fields + self._new_fields(batch),
            "timed": timed,
            "precision": max(stream.precision, int(precision)),
        }
        catalog.update_stream(self.transaction, stream, **changes)

    def _lock_keys(self, names: list[str]) -> Ints:
        def fetch() -> list[str]:
            for group in in_groups(sorted(name for name in names if name not in self._keys)):
                found = self.transaction.execute(
                    _LOCK_KEYS, {"stream": self.stream.id, "names": group}
                )
                self._keys.update((name, rest) for name, *rest in found.all())
            return sorted(name for name in names if name not in self._keys)

        if missing := fetch():
            blank = {"stream": self.stream.id, "next_seq": 0, "last_time": EARLIEST, "row_count": 0}
            self.transaction.upsert(
                schema.keys, [{"name": name, **blank} for name in missing], keep=True
            )
            fetch()
        return np.array([self._keys[name] for name in names]).T.copy()

    def _match(self, batch: pa.Table, last_times: Ints) -> tuple[pa.Table, Matched]:
        """The stored rows that the batch might repeat, and how it does."""
        identity, timed = self.stream.layout["identity"], bool(self.stream.timed)
        stored, repeats = (
            batch.slice(0, 0).append_column(SEQ, pa.array([], pa.int64())),
            np.zeros(len(batch), np.bool_),
        )
        keys, moments = batch[KEY_ID].to_numpy(), batch[TIME].to_numpy()
        if identity == "id":
            distinct = pc.unique(batch[ID])
            if (last_times > EARLIEST).any():
                stored = self.log.with_ids(distinct.to_pylist())
            if len(stored) or len(distinct) < len(batch):
                return stored, match(stored, batch, timed, self.needed)
        elif identity == "time" or self.may_repeat:
            if (is_old := moments <= last_times).any():
                span = int(moments[is_old].min()), int(moments[is_old].max())
                stored = self.log.between(np.unique(keys[is_old]).tolist(), *span)
            if identity == "time":
                order = learning_order(batch, keys)
                if (
                    len(stored)
                    or ((np.diff(moments[order]) == 0) & (np.diff(keys[order]) == 0)).any()
                ):
                    return stored, match(stored, batch, timed, self.needed)
            elif len(stored) or not timed:
                unmatched = Unmatched(fingerprints(stored, timed)) if timed else self._all_stored()
                repeats = unmatched.claim(fingerprints(batch, timed))
        written = (~repeats).nonzero()[0]
        fates = np.where(repeats, Fate.DUPLICATE, Fate.ACCEPTED)
        return stored, Matched(fates, written, np.full(len(written), -1), written[:0])

    def _all_stored(self) -> Unmatched:
        """Without times, a row might repeat any earlier one."""
        if self._untimed is None:
            keys = list(catalog.key_ids(self.transaction.connection, self.stream.id).values())
            prints = [fingerprints(page, timed=False) for page in self.log.pages(keys)]
            self._untimed = Unmatched(np.concatenate([np.empty(0, np.uint64), *prints]))
        return self._untimed

    def _note_extent(
        self, batch: pa.Table, names: list[str], codes: Ints, confirmed: pa.Table
    ) -> None:
        self._confirmed.append(np.array([confirmed[KEY_ID].to_numpy(), confirmed[SEQ].to_numpy()]))
        spans = (
            pa.table({"code": codes, TIME: batch[TIME]})
            .group_by("code")
            .aggregate([(TIME, "min"), (TIME, "max")])
        )
        for code, first, last in zip(*spans.to_pydict().values(), strict=True):
            earlier = (
                self._spans.get(names[code], (first, last))
                if self.stream.timed
                else (EARLIEST, LATEST)
            )
            self._spans[names[code]] = min(first, earlier[0]), max(last, earlier[1])

    def _note_changes(
        self, keys: Ints, since: Ints, last_times: Ints, is_correction: Any, fates: Any
    ) -> None:
        # Among equal times the id decides, so a tie may belong before a row that was learned.
        reaches_back = is_correction | (
            since <= last_times if self.log.has_ids else since < last_times
        )
        if not reaches_back.any():
            return
        events = {
            "key": keys,
            "since": since,
            "late": ~is_correction & (since < last_times),
            "corrected": is_correction & (fates != Fate.EXTENDED),
        }
        totals = pa.table(events).filter(reaches_back).group_by("key", use_threads=False)
        sums = totals.aggregate([("since", "min"), ("late", "sum"), ("corrected", "sum")])
        for key, earliest, late, corrected in zip(*sums.to_pydict().values(), strict=True):
            change = self._change(key, earliest)
            change.late += late
            change.corrected += corrected

    def _change(self, key: int, since: int) -> Change:
        change = self.changes.setdefault(key, Change(since))
        change.since = min(change.since, since)
        return change

    def _touch(self, name: str, since: int) -> None:
        self.first_written[name] = min(self.first_written.get(name, since), since)

    def _remove(self, rows: pa.Table) -> None:
        table = self.stream.table
        parts = zip((table.c.key, table.c.time, table.c.seq), (KEY_ID, TIME, SEQ), strict=True)
        removal = table.update().where(*(column == sa.bindparam(name) for column, name in parts))
        self.transaction.execute(
            removal.values(removed=self.transaction.commit),
            rows.select([KEY_ID, TIME, SEQ]).to_pylist(),
        )

    def _write(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        stored_as = {KEY_ID: "key", TIME: "time", SEQ: "seq", ID: "id"}
        stored_as |= {name: schema.field_column(n) for n, name in enumerate(self.stream.fields)}
        columns = {
            stored_as[name]: rows[name].to_numpy()
            for name in rows.column_names
            if name in stored_as
        }
        added = np.full(len(rows), self.transaction.commit)
        self.transaction.insert_columns(self.stream.table, {"added": added, **columns})


def _with_times(rows: pa.Table, moments: Ints) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(TIME), TIME, pa.array(moments))


def _without_negative_zeros(batch: pa.Table) -> pa.Table:
    """SQLite stores -0.0 as 0.0, and what is learned must be what is stored."""
    for name in cell_columns(batch):
        if not name.endswith(TEXT):
            batch = batch.set_column(
                batch.schema.get_field_index(name), name, pc.add(batch[name], 0.0)
            )
    return batch
