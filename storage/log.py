"""Reading a stream's log, as it is or as it stood at an earlier commit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from betatrail.storage import catalog, schema
from betatrail.storage.catalog import StreamRecord
from betatrail.storage.checkpoints import Place
from betatrail.storage.database import in_groups, streamed
from betatrail.stream.errors import StoreError
from betatrail.stream.observations import ID, KEY, TEXT, TIME, concatenate, join_by_time, learning_order
from betatrail.stream.times import EARLIEST, LATEST

# Stored rows also carry their key's number, and their own number in order of arrival.
KEY_ID, SEQ = "_key_id", "_seq"
BATCH_ROWS = 50_000


@lru_cache(maxsize=256)
def _selection(table: sa.Table, fields: tuple[int, ...], is_past: bool) -> sa.Select[Any]:
    c, keys = table.c, schema.keys
    query = sa.select(c.key, c.time, c.seq, keys.c.name, c.id, *(c[schema.field_column(n)] for n in fields))
    horizon: Any = sa.bindparam("horizon")
    is_visible = (
        (c.added <= horizon) & (c.removed.is_(None) | (c.removed > horizon))
        if is_past
        else c.removed.is_(None)
    )
    return query.join_from(table, keys, keys.c.id == c.key).where(is_visible)


@lru_cache(maxsize=256)
def _in_span(table: sa.Table, fields: tuple[int, ...], is_past: bool) -> sa.Select[Any]:
    c = table.c
    within = c.key.in_(sa.bindparam("keys")) & c.time.between(sa.bindparam("since"), sa.bindparam("until"))
    return _selection(table, fields, is_past).where(within).order_by(c.key, c.time, c.seq)


@lru_cache(maxsize=256)
def _with_ids(table: sa.Table, fields: tuple[int, ...]) -> sa.Select[Any]:
    # Adding 0 keeps the planner on the index of ids, and off a scan of each key's rows.
    is_of_keys = (table.c.key + 0).in_(sa.bindparam("keys"))
    return _selection(table, fields, False).where(table.c.id.in_(sa.bindparam("ids")), is_of_keys)


class Log:
    """With `columns`, only those are read."""

    def __init__(
        self,
        connection: sa.Connection,
        stream: StreamRecord,
        horizon: int | None = None,
        columns: Iterable[str] | None = None,
    ) -> None:
        self.connection, self.stream, self.horizon = connection, stream, horizon
        self.wanted = None if columns is None else set(columns)
        self.has_ids = stream.layout["identity"] == "id"

    def between(self, keys: Sequence[int], since: int = EARLIEST, until: int = LATEST) -> pa.Table:
        return concatenate([self._table([]), *self.pages(keys, since, until)])

    def newest(self, key: int) -> pa.Table:
        """The key's current rows of its last time."""
        c = self.stream.table.c
        last = sa.select(c.time).where(c.key == key, c.removed.is_(None)).order_by(c.time.desc()).limit(1)
        time = self.connection.scalar(last)
        return self.between([key], LATEST if time is None else time)

    def with_ids(self, ids: Sequence[str], keys: Sequence[int]) -> pa.Table:
        query = _with_ids(self.stream.table, self._fields())
        groups = ({"ids": i, "keys": k} for i in in_groups(ids) for k in in_groups(keys))
        return self._table([tuple(row) for each in groups for row in self.connection.execute(query, each)])

    def pages(self, keys: Sequence[int], since: int = EARLIEST, until: int = LATEST) -> Iterator[pa.Table]:
        """The rows in learning order, key by key. A key's rows of one time share a page."""
        query = _in_span(self.stream.table, self._fields(), self.horizon is not None)
        for group in in_groups(keys):
            values = {"keys": group, "since": since, "until": until, "horizon": self.horizon}
            rows: list[Any] = []
            with streamed(self.connection, query, values) as fetch:
                while more := fetch(BATCH_ROWS):
                    if rows:
                        last = rows[-1][:2]
                        ties = next((n for n, row in enumerate(more) if row[:2] != last), len(more))
                        rows, more = rows + more[:ties], more[ties:]
                    if rows and more:
                        yield self._ordered(rows)
                    rows = more or rows
            if rows:
                yield self._ordered(rows)

    def after(self, places: Mapping[int, Place | None], until: int = LATEST) -> Iterator[pa.Table]:
        """Batches of each key's rows, after its place or else all, in the order of the keys."""
        reads: list[tuple[list[int], Place | None]] = []
        for key, place in places.items():  # one query serves rising keys that start at the start
            if reads and not place and not reads[-1][1] and key > reads[-1][0][-1]:
                reads[-1][0].append(key)
            else:
                reads.append(([key], place))
        gathered: list[pa.Table] = []
        size = 0
        for keys, place in reads:
            for number, page in enumerate(self.pages(keys, place.time if place else EARLIEST, until)):
                gathered.append(self._past(page, place) if place and number == 0 else page)
                if (size := size + len(gathered[-1])) >= BATCH_ROWS:
                    yield concatenate(gathered)
                    gathered, size = [], 0
        if size:
            yield concatenate(gathered)

    def _past(self, page: pa.Table, place: Place) -> pa.Table:
        if (index := pc.index(page[SEQ], place.seq).as_py()) < 0:
            raise StoreError(
                f"The log of {self.stream.name} lacks a row that was learned. Run `betatrail verify`."
            )
        return page.slice(index + 1)

    def _fields(self) -> tuple[int, ...]:
        named = enumerate(self.stream.fields)
        return tuple(n for n, name in named if self.wanted is None or name.removesuffix(TEXT) in self.wanted)

    def _ordered(self, rows: Sequence[Any]) -> pa.Table:
        table = self._table(rows)
        return table.take(learning_order(table, table[KEY_ID].to_numpy())) if self.has_ids else table

    def _table(self, rows: Sequence[Any]) -> pa.Table:
        names = [self.stream.fields[n] for n in self._fields()]
        kinds = {
            **dict.fromkeys([KEY_ID, TIME, SEQ], pa.int64()),
            **dict.fromkeys([KEY, ID], pa.string()),
            **{name: pa.string() if name.endswith(TEXT) else pa.float64() for name in names},
        }
        table = pa.Table.from_struct_array(pa.array(rows, pa.struct(kinds.items())))
        return table if self.has_ids else table.drop_columns(ID)


class Partners:
    """Adds to a batch the columns of other streams' rows at the same times."""

    def __init__(
        self, connection: sa.Connection, joins: Sequence[Sequence[str]], horizon: int | None = None
    ) -> None:
        self.connection, self.joins, self.horizon = connection, joins, horizon

    def join(self, batch: pa.Table) -> pa.Table:
        for prefix, name, key in self.joins:  # looked up each time: this commit may be adding them
            stream = catalog.stream(self.connection, name)
            keys = list(catalog.key_ids(self.connection, stream.id, [key]).values())
            span = pc.min_max(batch[TIME]).as_py()
            theirs = Log(self.connection, stream, self.horizon).between(keys, span["min"], span["max"])
            batch = join_by_time(batch, prefix, theirs)
        return batch
