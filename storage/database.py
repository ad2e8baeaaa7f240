"""Connections and transactions, and the check that a database is a store that we can read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from betatrail.storage import schema
from betatrail.stream import times
from betatrail.stream.errors import InputError, StoreError


class NeedsSoleAccess(Exception):
    """A transaction that ran beside others must start again, alone."""


class Database(ABC):
    """What differs between SQLite and PostgreSQL."""

    name: str  # for messages; it holds no password
    is_shared: bool  # whether several daemons can use it
    reader: sa.Engine
    writer: sa.Engine
    failures: tuple[type[Exception], ...]  # what the driver raises, bare or wrapped

    @staticmethod
    def at(location: str | Path) -> "Database":
        """A path, or a SQLAlchemy URL."""
        try:
            is_url = "://" in str(location)
            url = sa.make_url(str(location)) if is_url else sa.URL.create("sqlite", database=str(location))
        except (sa.exc.ArgumentError, ValueError):
            raise InputError("store: this is neither a path nor a database URL.") from None
        if url.get_backend_name() == "sqlite" and url.database:
            from betatrail.storage.sqlite import SQLite

            return SQLite(Path(url.database))
        if url.get_backend_name() == "postgresql":
            from betatrail.storage.postgres import Postgres

            return Postgres(url)
        raise InputError("store: give the path of a SQLite file, or a postgresql+psycopg:// URL.")

    @abstractmethod
    def begin_writing(self, alone: bool) -> AbstractContextManager["Transaction"]: ...

    @abstractmethod
    def insert_columns(self, connection: sa.Connection, table: sa.Table, columns: Mapping[str, Any]) -> None:
        """Insert many rows, given as numpy or Arrow arrays. NaN is stored as NULL."""

    @abstractmethod
    def insert(self, table: sa.Table) -> Any:
        """The dialect's own INSERT, which knows ON CONFLICT."""

    @abstractmethod
    def iso_time(self, column: str, precision: times.Precision) -> str:
        """SQL that spells a time as `times.format_time` does."""

    @abstractmethod
    def daemon_lock(self) -> AbstractContextManager[None]:
        """Held while a daemon runs."""

    @abstractmethod
    def turn(self, task: str, shared: bool = False) -> AbstractContextManager[bool]:
        """True unless another daemon is doing this task now, and it is not one to be `shared`."""

    @abstractmethod
    def explain(self, error: Exception) -> str: ...

    @abstractmethod
    def continue_numbering(self, connection: sa.Connection, table: sa.Table) -> None:
        """After rows were inserted with their ids, make new ids follow on."""

    def exists(self) -> bool:
        return True

    def open(self, create: bool) -> None:
        found = None
        if self.exists():
            with self.reading() as connection:
                found = self._format(connection)
        if found == schema.FORMAT:
            return
        if found is None and not create:
            raise StoreError(f"There is no store at {self.name} yet. `betatrail run` or `ingest` makes it.")
        from betatrail.storage import migrations

        if found is not None and found not in migrations.known_formats():
            raise StoreError(
                f"{self.name} has format {found}, from a newer betatrail; this one reads up to "
                f"{schema.FORMAT}. Upgrade betatrail. The store was not touched."
            )
        with self.writing() as transaction:
            migrations.bring_up_to_date(transaction.connection, self._format(transaction.connection))

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One snapshot, whatever commits meanwhile."""
        with self.explained(), self.reader.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, alone: bool = True) -> Iterator["Transaction"]:
        """All or nothing, and on disk when it ends. Unless `alone`, it may run beside others."""
        with self.explained(), self.begin_writing(alone) as transaction:
            yield transaction
            transaction.finish()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except self.failures as error:
            raise StoreError(self.explain(getattr(error, "orig", None) or error)) from error

    def close(self) -> None:
        self.reader.dispose()
        self.writer.dispose()

    def _format(self, connection: sa.Connection) -> str | None:
        tables = sa.inspect(connection).get_table_names()
        if schema.VERSION_TABLE in tables:
            return str(connection.scalar(sa.text(f"SELECT version_num FROM {schema.VERSION_TABLE}")))
        if tables:
            raise StoreError(
                f"{self.name} is not a betatrail store: it holds other tables, "
                f"such as {tables[0]}. "
                "It was not touched. Point `store` somewhere else."
            )
        return None


_NEW_COMMIT = schema.commits.insert()
_LATEST = sa.select(sa.func.max(schema.commits.alias().c.at)).scalar_subquery()
_NOW = sa.bindparam("now", type_=sa.BigInteger)
_STAMP_COMMIT = (
    schema.commits.update()
    .where(schema.commits.c.id == sa.bindparam("number"))
    .values(at=sa.case((_LATEST >= _NOW, _LATEST + 1), else_=_NOW))  # clocks can be set back
)


class Transaction:
    def __init__(self, database: Database, connection: sa.Connection, is_alone: bool) -> None:
        self.database, self.connection, self.is_alone = database, connection, is_alone
        self.execute = connection.execute

    @cached_property
    def commit(self) -> int:
        """This commit's number. Only a transaction that asks for one leaves a mark in time."""
        return int(self.execute(_NEW_COMMIT).inserted_primary_key[0])  # type: ignore[index]

    def finish(self) -> None:
        """Stamp the commit as late as can be: that is when readers begin to see it."""
        if "commit" in vars(self):
            self.execute(_STAMP_COMMIT, {"number": self.commit, "now": times.now()})

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """An exception undoes what was written inside. The driver's cursor is quicker than SQLAlchemy."""
        cursor = self.connection.connection.cursor()
        cursor.execute("SAVEPOINT part")
        try:
            yield
        except Exception as error:
            if not isinstance(error, self.database.failures):  # those may have ended the transaction
                cursor.execute("ROLLBACK TO part")
                cursor.execute("RELEASE part")
            raise
        cursor.execute("RELEASE part")

    def require_alone(self) -> None:
        if not self.is_alone:
            raise NeedsSoleAccess

    def insert_columns(self, table: sa.Table, columns: Mapping[str, Any]) -> None:
        if len(next(iter(columns.values()))):
            self.database.insert_columns(self.connection, table, columns)

    def upsert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], keep: bool = False) -> None:
        """Insert rows. One that exists is updated, or with `keep` left alone."""
        if rows:
            self.execute(_upsert(self.database, table, () if keep else tuple(rows[0])), rows)

    def add_columns(self, table: sa.Table, count: int) -> None:
        """Add the last `count` columns of `table` to the stored one."""
        for column in list(table.c)[len(table.c) - count :]:
            definition = sa.schema.CreateColumn(column).compile(self.connection)
            self.connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {definition}")


_UPSERTS: dict[tuple[type, sa.Table, tuple[str, ...]], Any] = {}


def _upsert(database: Database, table: sa.Table, updated: tuple[str, ...]) -> Any:
    if (known := (type(database), table, updated)) not in _UPSERTS:
        insert = database.insert(table)
        values = {name: insert.excluded[name] for name in updated if not table.c[name].primary_key}
        _UPSERTS[known] = (
            insert.on_conflict_do_update(index_elements=table.primary_key, set_=values)
            if values
            else insert.on_conflict_do_nothing()
        )
    return _UPSERTS[known]


def in_groups(values: Sequence[Any], size: int = 10_000) -> Iterator[Sequence[Any]]:
    """For IN lists, which may hold only so many values."""
    return (values[start : start + size] for start in range(0, len(values), size))


@contextmanager
def streamed(
    connection: sa.Connection, query: sa.Executable, values: Mapping[str, Any] | None = None
) -> Iterator[Callable[[int], list[tuple[Any, ...]]]]:
    """Gives a function that fetches so many more rows, as the plain tuples that arrays are made
    from fastest. A server sends no more than is asked for."""
    is_remote = connection.dialect.supports_server_side_cursors
    options = {"stream_results": is_remote}
    with connection.execute(query, values, execution_options=options) as result:
        cursor: Any = result.cursor
        yield ((lambda rows: list(map(tuple, result.fetchmany(rows)))) if is_remote else cursor.fetchmany)
