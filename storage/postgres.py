"""The store in PostgreSQL, which several daemons can share.

Transactions that only add to what exists run side by side, each locking its own keys. Whatever
changes the catalog or reaches across streams runs alone.
"""

import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from betatrail.storage.database import Database, Transaction
from betatrail.stream.errors import import_extra
from betatrail.stream.times import Precision

WRITE_LOCK, TASK_LOCKS = 0x62657461, 0x62657462  # advisory locks
# A worker that stalls inside a commit would hold its keys for good. The server ends one that is
# silent between statements; one that stalls within a statement is ended by whoever waits for it.
STALL_SECONDS = 20
BESIDE_OTHERS = "betatrail, beside others"
LOCK_TIMED_OUT = "55P03"


class Postgres(Database):
    is_shared = True

    def __init__(self, url: sa.URL) -> None:
        self.failures = sa.exc.DBAPIError, import_extra("psycopg", "postgres").Error
        self.name = url.set(query={}).render_as_string(hide_password=True)
        url = url.set(drivername="postgresql+psycopg")
        self.writer = sa.create_engine(url, pool_pre_ping=True, max_overflow=-1)
        self.reader = self.writer.execution_options(isolation_level="REPEATABLE READ")

    @contextmanager
    def begin_writing(self, alone: bool) -> Iterator[Transaction]:
        limits = ("idle_in_transaction_session_timeout", "lock_timeout")
        settings = {"application_name": BESIDE_OTHERS, **dict.fromkeys(limits, f"{STALL_SECONDS}s")}
        shared = [sa.func.pg_advisory_xact_lock_shared(WRITE_LOCK)]
        shared += [sa.func.set_config(name, value, True) for name, value in settings.items()]
        try:
            with self.writer.begin() as connection:
                connection.execute(
                    sa.select(*[sa.func.pg_advisory_xact_lock(WRITE_LOCK)] if alone else shared)
                )
                yield Transaction(self, connection, alone)
        except self.failures as error:
            if getattr(getattr(error, "orig", error), "sqlstate", None) == LOCK_TIMED_OUT:
                self._end_stalled()
            raise

    def _end_stalled(self) -> None:
        stalled = sa.text(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() "
            "AND application_name = :name AND wait_event = 'ClientRead' "
            "AND query_start < now() - make_interval(secs => :seconds)"
        )
        with self.writer.begin() as connection:
            connection.execute(stalled, {"name": BESIDE_OTHERS, "seconds": STALL_SECONDS})

    def insert_columns(self, connection: sa.Connection, table: sa.Table, columns: Mapping[str, Any]) -> None:
        import pyarrow as pa
        from pyarrow import csv

        rows = pa.table({name: pa.array(column, from_pandas=True) for name, column in columns.items()})
        csv.write_csv(rows, text := io.BytesIO(), csv.WriteOptions(include_header=False))
        cursor: Any = connection.connection.cursor()
        with cursor.copy(f"COPY {table.name} ({', '.join(columns)}) FROM STDIN (FORMAT csv)") as copy:
            copy.write(text.getbuffer())

    def insert(self, table: sa.Table) -> Any:
        return postgresql.insert(table)

    def iso_time(self, column: str, precision: Precision) -> str:
        # In two parts, since an interval is multiplied by a float.
        moment = (
            f"timestamp 'epoch' + {column} / 1000000 * interval '1 s' + mod({column}, "
            "1000000) * interval '1 us'"
        )
        clock = ("", '"T"HH24:MI:SS"Z"', '"T"HH24:MI:SS.US"Z"')[precision]
        return f"to_char({moment}, 'YYYY-MM-DD{clock}')"

    def daemon_lock(self) -> nullcontext[None]:
        return nullcontext()

    @contextmanager
    def turn(self, task: str, shared: bool = False) -> Iterator[bool]:
        if shared:
            yield True
            return
        lock = sa.func.pg_try_advisory_lock(
            TASK_LOCKS, sa.literal(zlib.crc32(task.encode()) >> 1, sa.Integer)
        )
        with (
            self.explained(),
            self.writer.connect().execution_options(isolation_level="AUTOCOMMIT") as connection,
        ):
            connection.detach()  # closing it frees the lock, as a crash would
            yield bool(connection.scalar(sa.select(lock)))

    def continue_numbering(self, connection: sa.Connection, table: sa.Table) -> None:
        if (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))

    def explain(self, error: Exception) -> str:
        return f"Cannot use {self.name} ({' '.join(str(error).split())[:300]}). Nothing was lost."
