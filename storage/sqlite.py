"""The store as one SQLite file."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from betatrail.storage.database import Database, Transaction
from betatrail.stream.errors import StoreError
from betatrail.stream.times import Precision

if TYPE_CHECKING:
    from filelock import BaseFileLock

BUSY_SECONDS = 10  # how long to wait for a program other than betatrail
QUEUE_SECONDS = 600  # and for one of ours, which may be ingesting a large file
VALUES_PER_INSERT = 2_000


class SQLite(Database):
    is_shared = False
    failures = (sa.exc.DBAPIError, sqlite3.Error)

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.name = str(path)
        self.reader = self._engine("ro", "BEGIN", pool_size=4, max_overflow=-1)
        self.writer = self._engine("rwc", "BEGIN IMMEDIATE", pool_size=1, max_overflow=0)
        self._thread_lock = threading.Lock()

    def exists(self) -> bool:
        return self.path.exists()

    @contextmanager
    def begin_writing(self, alone: bool) -> Iterator[Transaction]:
        with self._write_lock(), self.writer.begin() as connection:
            yield Transaction(self, connection, is_alone=True)

    def insert_columns(self, connection: sa.Connection, table: sa.Table, columns: Mapping[str, Any]) -> None:
        # Many rows to a statement are about twice as fast as one.
        width, rows = len(columns), len(next(iter(columns.values())))
        per_insert = max(VALUES_PER_INSERT // width, 1)
        head = f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES "
        row = f"({','.join('?' * width)})"
        cursor, whole = connection.connection.cursor(), rows - rows % per_insert
        statement, values = head + ",".join([row] * per_insert), [None] * (per_insert * width)
        for start in range(0, whole, per_insert):
            for place, column in enumerate(columns.values()):
                values[place::width] = column[start : start + per_insert].tolist()
            cursor.execute(statement, values)
        rest = (column[whole:].tolist() for column in columns.values())
        cursor.executemany(head + row, zip(*rest, strict=True))  # type: ignore[arg-type]

    def insert(self, table: sa.Table) -> Any:
        return sqlite.insert(table)

    def iso_time(self, column: str, precision: Precision) -> str:
        micros = f"({column} % 1000000 + 1000000) % 1000000"
        moment = f"({column} - {micros}) / 1000000, 'unixepoch'"
        if precision == Precision.DATE:
            return f"date({moment})"
        fraction = f"printf('.%06d', {micros}) || " * (precision == Precision.MICROSECOND)
        return f"strftime('%Y-%m-%dT%H:%M:%S', {moment}) || {fraction}'Z'"

    @contextmanager
    def daemon_lock(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        note = self._beside("pid")
        try:
            held = FileLock(self._beside("daemon"), thread_local=False).acquire(timeout=0)
        except Timeout:
            who = f" (process {note.read_text()})" if note.exists() else ""
            raise StoreError(
                f"Another betatrail daemon{who} is running on {self.name}. Stop it, or use another store."
            ) from None
        with held:
            note.write_text(str(os.getpid()))
            try:
                yield
            finally:
                note.unlink(missing_ok=True)

    def turn(self, task: str, shared: bool = False) -> nullcontext[bool]:
        return nullcontext(True)

    def continue_numbering(self, connection: sa.Connection, table: sa.Table) -> None:
        """SQLite does so by itself."""

    def explain(self, error: Exception) -> str:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                advice = "It is locked by another program. Nothing was changed; close that and try again."
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                advice = "The disk is full or failing. Nothing was changed; free some space and try again."
            case sqlite3.SQLITE_NOTADB:
                advice = "It is not a betatrail store, and was not touched. Point `store` somewhere else."
            case sqlite3.SQLITE_CORRUPT:
                advice = "The file is damaged. Restore a backup."
            case _:
                advice = "Nothing was changed. Check that the file and its folder can be read and written."
        return f"Cannot use {self.name} ({error}). {advice}"

    def back_up(self, target: Path) -> None:
        with (
            self.explained(),
            closing(self._connect("ro")) as source,
            closing(sqlite3.connect(target)) as copy,
        ):
            source.backup(copy)

    def close(self) -> None:
        self.reader.dispose()
        if self.writer.pool.checkedin():  # type: ignore[attr-defined]
            with self._write_lock():  # the last connection to close checkpoints the WAL
                self.writer.dispose()

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """SQLite's own lock does not cover WAL checkpoints, and before 3.51.3 one that meets
        another process' commit can corrupt the file."""
        with self._thread_lock:
            try:
                held = self._file_lock.acquire(timeout=QUEUE_SECONDS, poll_interval=0.002)
            except TimeoutError:
                raise StoreError(f"{self.name} is locked by another betatrail process. Try again.") from None
            except OSError as error:
                raise StoreError(self.explain(error)) from error
            with held:
                yield

    @cached_property
    def _file_lock(self) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(self._beside("lock"), thread_local=False)

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f"{self.path.name}-{suffix}")

    def _engine(self, mode: str, begin: str, **pool: int) -> sa.Engine:
        engine = sa.create_engine(
            "sqlite://", creator=lambda: self._connect(mode), poolclass=sa.QueuePool, **pool
        )
        sa.event.listen(engine, "begin", lambda connection: connection.connection.execute(begin))
        return engine

    def _connect(self, mode: str) -> sqlite3.Connection:
        # With no isolation level the driver begins nothing itself, so DDL rolls back too.
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        if mode != "ro":
            connection.executescript(
                "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA fullfsync = ON; PRAGMA cache_size = -65536; "
                "PRAGMA journal_size_limit = 67108864"
            )
        return connection
