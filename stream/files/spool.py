"""Tables kept in memory while they are few and on disk beyond, and put in order of time."""

from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from betatrail.stream.files import limits, raw
from betatrail.stream.observations import TEXT, TIME, concatenate

MEMORY_BYTES = 64 * limits.MB
SORT_MEMORY = "200MB"


class Scratch:
    """A temporary folder, made when first needed."""

    def __init__(self) -> None:
        self._folder: TemporaryDirectory[str] | None = None
        self._names = count()

    def new_path(self) -> Path:
        if self._folder is None:
            self._folder = TemporaryDirectory(prefix="betatrail-", ignore_cleanup_errors=True)
        return Path(self._folder.name, str(next(self._names)))

    def close(self) -> None:
        if self._folder is not None:
            self._folder.cleanup()


class Spool:
    def __init__(self, scratch: Scratch, tables: Iterable[pa.Table] = ()) -> None:
        self._scratch = scratch
        self._parts: list[pa.Table | Path] = []
        self._schemas: set[pa.Schema] = set()
        self._bytes = 0
        for table in tables:
            self.append(table)

    def append(self, table: pa.Table) -> None:
        self._schemas.add(table.schema)
        self._bytes += table.get_total_buffer_size()
        if self._bytes <= MEMORY_BYTES:
            self._parts.append(table)
            return
        self._parts.append(path := self._scratch.new_path())
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table)

    def __iter__(self) -> Iterator[pa.Table]:
        return map(_load, self._parts)

    def backwards(self) -> Iterator[pa.Table]:
        for table in map(_load, reversed(self._parts)):
            yield table.take(np.arange(len(table))[::-1])

    def sorted(self) -> "Spool":
        """Equal times keep their order."""
        if self._bytes <= MEMORY_BYTES:
            return Spool(self._scratch, [concatenate(self).sort_by(TIME)])
        import duckdb

        empty = pa.unify_schemas(list(self._schemas)).empty_table()

        def numbered() -> Iterator[pa.RecordBatch]:
            start = 0
            for table in self:
                rows = pa.array(np.arange(start, start := start + len(table)))
                yield from concatenate([empty, table]).append_column("_row", rows).to_batches()

        schema = empty.schema.append(pa.field("_row", pa.int64()))
        spill = str(self._scratch.new_path())
        settings = {"memory_limit": SORT_MEMORY, "temp_directory": spill, "threads": "2"}
        with duckdb.connect(config=dict(settings)) as sorter:
            rows = sorter.from_arrow(pa.RecordBatchReader.from_batches(schema, numbered()))
            ordered = rows.order(f"{TIME}, _row").to_arrow_reader(raw.CHUNK_ROWS)
            return Spool(self._scratch, (pa.table(part).drop_columns("_row") for part in ordered))


def _load(part: pa.Table | Path) -> pa.Table:
    if not isinstance(part, Path):
        return part
    with pa.memory_map(str(part)) as file:
        return pa.ipc.open_stream(file).read_all()


def in_batches(tables: Iterable[pa.Table], size: int, *, timed: bool) -> Iterator[pa.Table]:
    """Batches of `size` rows, each lengthened to the last row that shares its last time."""
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) <= size:
            continue
        rest, start = concatenate(held), 0
        times = rest[TIME].to_numpy() if timed else np.arange(len(rest))
        while start + size < len(rest):
            end = int(times.searchsorted(times[start + size - 1], "right"))
            if end == len(rest):
                break  # that time may go on in the next table
            yield _finished(rest[start:end])
            start = end
        held = [rest[start:]]
    if sum(map(len, held)):
        yield _finished(concatenate(held))


def _finished(batch: pa.Table) -> pa.Table:
    texts = [name for name in batch.column_names if name.endswith(TEXT)]
    return batch.drop_columns([name for name in texts if batch[name].null_count == len(batch)])
