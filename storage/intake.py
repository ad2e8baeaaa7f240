"""Writing to a stream's log. A correction never overwrites: it marks a row removed and adds one."""

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from numpy.typing import NDArray

from betatrail.storage import catalog, schema
from betatrail.storage.catalog import StreamRecord
from betatrail.storage.database import Transaction
from betatrail.storage.identity import Fate, Matcher
from betatrail.storage.ledger import Key, Ledger
from betatrail.storage.log import KEY_ID, SEQ, Log
from betatrail.storage.screening import is_live, new_fields
from betatrail.stream import times
from betatrail.stream.errors import InputError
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
    run_starts,
    with_column,
)
from betatrail.stream.sources.base import Retraction
from betatrail.stream.times import EARLIEST, LATEST

ZERO = pa.scalar(0.0)  # made once, since that takes longer than adding it
ARRIVAL = "_arrival"  # a written row's place in the batch that brought it


class Admitted(NamedTuple):
    rows: pa.Table  # as written, in learning order
    fates: NDArray[Any]  # for each row of the batch


class Intake:
    """One transaction's writes to one stream. `needed` is what its models read."""

    def __init__(
        self,
        transaction: Transaction,
        stream: StreamRecord,
        needed: Collection[Input],
        may_repeat: bool,
        replace: bool,
    ) -> None:
        self.transaction, self.stream, self.replace = transaction, stream, replace
        self.ledger = Ledger(transaction, stream.id)
        self.log = Log(transaction.connection, stream)
        self._places = Log(transaction.connection, stream, columns=())
        self.matcher = Matcher(self.log, needed, may_repeat)
        self._spans: dict[str, tuple[int, int]] = {}  # with `replace`: each key's times in the input
        self._confirmed: dict[int, list[Ints]] = defaultdict(list)  # and its stored rows that came

    def admit(self, batch: pa.Table) -> Admitted:
        """Log a batch that has no misfits."""
        self._extend_stream(batch)
        encoded = batch[KEY].combine_chunks().dictionary_encode()
        keys, codes = self.ledger.lock(encoded.dictionary.to_pylist()), encoded.indices.to_numpy()
        last_times = np.array([key.last_time for key in keys])[codes]
        batch = self._as_stored(batch, np.array([key.id for key in keys])[codes], last_times)
        stored, fates, written, replaced, confirmed = self.matcher.match(batch, last_times)
        if self.replace:
            self._note_extent(batch, stored.take(confirmed))

        rows = batch if len(written) == len(batch) else batch.take(written)
        rows = rows.append_column(ARRIVAL, pa.array(written))
        since = rows[TIME].to_numpy().copy()  # from when each row changes its key's history
        if (is_correction := replaced >= 0).any():
            self._remove(old := stored.take(replaced[is_correction]))
            since[is_correction] = np.minimum(since[is_correction], old[TIME].to_numpy())
            if not self.stream.timed:  # a correction keeps its row's place
                rows = with_column(rows, TIME, since)

        order = learning_order(rows, codes[written])
        if (np.diff(order) < 0).any():
            rows = rows.take(order)
        places = written[order]
        counted = codes[places], since[order], is_correction[order], fates[places]
        rows = rows.append_column(SEQ, pa.array(self._count(keys, rows, *counted)))
        self._write(rows)
        return Admitted(rows, fates)

    def retract_absent(self) -> int:
        """Retract the stored rows that the batches lacked, within each key's span in them."""
        retracted = 0
        for name, span in self._spans.items():
            key = self.ledger.keys[name]
            kept = np.concatenate([np.empty(0, np.int64), *self._confirmed[key.id]])
            absent, first_new = [], self.ledger.first_seqs[key.id]
            for page in self._places.pages([key.id], *span):
                seqs = page[SEQ].to_numpy()
                absent.append(page.filter((seqs < first_new) & ~np.isin(seqs, kept)))
            retracted += self._retract(key, absent)
        return retracted

    def retract(self, chosen: Retraction) -> int:
        self.transaction.require_alone()  # the rows are read before their keys are known
        stored = catalog.chosen_keys(self.transaction.connection, self.stream, chosen.keys or None)
        if chosen.ids and not self.log.has_ids:
            raise InputError(
                f"The rows of {self.stream.name} are told apart by time or content. Use --from and --to."
            )
        names = {number: name for name, number in stored.items()}
        by_key = defaultdict(list)
        for page in self._places.pages(sorted(names), chosen.since, chosen.until):
            rows = page.filter(pc.is_in(page[ID], pa.array(chosen.ids))) if chosen.ids else page
            numbers = rows[KEY_ID].to_numpy()
            for start, stop in pairwise([*run_starts(numbers), len(rows)]):
                by_key[names[numbers[start]]].append(rows[start:stop])
        return sum(map(self._retract, self.ledger.lock(list(by_key)), by_key.values()))

    def finish(self) -> None:
        """Save the ledger. Where a key's newest row is gone, later rows need not count as late."""
        for key in self.ledger.keys.values():
            if (change := self.ledger.changes.get(key.id)) and (change.corrected or change.retracted):
                newest = self._places.newest(key.id)
                key.last_time = newest[TIME][-1].as_py() if len(newest) else EARLIEST
                key.last_id = newest[ID][-1].as_py() if len(newest) and self.log.has_ids else None
        self.ledger.save()

    def _retract(self, key: Key, pages: list[pa.Table]) -> int:
        for rows in filter(len, pages):
            self._remove(rows)
            key.touch(since := rows[TIME][0].as_py())
            key.row_count -= len(rows)
            self.ledger.change(key, since).retracted += len(rows)
        return sum(map(len, pages))

    def _extend_stream(self, batch: pa.Table) -> None:
        stream, timed = self.stream, batch[TIME].null_count == 0
        precision = precision_of(batch[TIME].to_numpy()) if timed else times.Precision.MICROSECOND
        catalog.update_stream(
            self.transaction,
            stream,
            fields=stream.fields + new_fields(stream, batch),
            timed=timed,
            live=stream.live or (timed and is_live(batch)),
            precision=max(stream.precision, int(precision)),
        )

    def _as_stored(self, batch: pa.Table, key_ids: Ints, last_times: Ints) -> pa.Table:
        """What is learned now must be what the log will give back."""
        for name in cell_columns(batch):
            if not name.endswith(TEXT):  # SQLite stores -0.0 as 0.0
                batch = with_column(batch, name, pc.add(batch[name], ZERO))
        if not self.stream.timed:  # a microsecond apart, so that ids cannot reorder them
            start = max(times.now(), int(last_times.max()) + 1)
            batch = with_column(batch, TIME, start + np.arange(len(batch)))
        return batch.append_column(KEY_ID, pa.array(key_ids))

    def _count(
        self, keys: list[Key], rows: pa.Table, codes: Any, since: Ints, is_correction: Any, fates: Any
    ) -> Ints:
        """Enter rows that are in learning order in the ledger, and return their numbers."""
        starts, moments = run_starts(codes), rows[TIME].to_numpy()
        ids = rows[ID].to_numpy() if self.log.has_ids else np.full(len(rows), None)
        last_times = np.array([key.last_time for key in keys])[codes]
        is_late = ~is_correction & (moments < last_times)
        tallies = np.ones(len(codes), np.bool_), is_correction, is_late, fates == Fate.CORRECTED
        sums = [np.add.reduceat(tally, starts, dtype=np.int64).tolist() for tally in tallies]
        firsts, first_seqs = [codes[starts], starts, np.minimum.reduceat(since, starts)], []
        for code, start, earliest, count, replacing, late, corrected in zip(
            *(values.tolist() for values in firsts), *sums, strict=True
        ):
            key, last = keys[code], start + count - 1
            if replacing or key.is_before_last(earliest, ids[start]):
                change = self.ledger.change(key, earliest)
                change.late += late
                change.corrected += corrected
            first_seqs.append(key.next_seq)
            key.touch(earliest)
            key.next_seq += count
            key.row_count += count - replacing
            if not key.is_before_last(moments[last], ids[last]):
                key.last_time, key.last_id = int(moments[last]), ids[last]
        return np.arange(len(codes)) + (np.array(first_seqs, np.int64) - starts).repeat(sums[0])

    def _note_extent(self, batch: pa.Table, confirmed: pa.Table) -> None:
        for row in confirmed.group_by(KEY_ID).aggregate([(SEQ, "list")]).to_pylist():
            self._confirmed[row[KEY_ID]].append(np.array(row[f"{SEQ}_list"]))
        for row in batch.group_by(KEY).aggregate([(TIME, "min_max")]).to_pylist():
            span = row[f"{TIME}_min_max"].values() if self.stream.timed else (EARLIEST, LATEST)
            ends = [*span, *self._spans.get(row[KEY], ())]
            self._spans[row[KEY]] = min(ends), max(ends)

    def _remove(self, rows: pa.Table) -> None:
        table, place = self.stream.table, [KEY_ID, TIME, SEQ]
        is_it = (c == sa.bindparam(name) for c, name in zip(table.primary_key, place, strict=True))
        removal = table.update().where(*is_it).values(removed=self.transaction.commit)
        self.transaction.execute(removal, rows.select(place).to_pylist())

    def _write(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        stored_as = {KEY_ID: "key", TIME: "time", SEQ: "seq", ID: "id"}
        stored_as |= {name: schema.field_column(n) for n, name in enumerate(self.stream.fields)}
        names = [name for name in rows.column_names if name in stored_as]
        columns = {stored_as[name]: rows[name].to_numpy() for name in names}
        added = np.full(len(rows), self.transaction.commit)
        self.transaction.insert_columns(self.stream.table, {"added": added, **columns})
