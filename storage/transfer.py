"""Copying a whole store, and deleting from one."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import sqlalchemy as sa

from betatrail.storage import catalog, schema
from betatrail.storage.database import Database, Transaction
from betatrail.storage.scope import Scope
from betatrail.storage.sqlite import SQLite
from betatrail.stream.errors import InputError

ROWS_AT_ONCE = 20_000


def back_up(database: Database, target: Path) -> None:
    """To a SQLite file, which appears only once it is whole."""
    if target.exists():
        raise InputError(f"{target} exists. A backup overwrites nothing: choose a new name.")
    with TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
        draft = Path(folder) / "store"
        if isinstance(database, SQLite):
            database.back_up(draft)
        else:
            copy(database, SQLite(draft))
        draft.rename(target)


def copy(source: Database, target: Database, progress: Callable[[int], None] = lambda rows: None) -> None:
    """One snapshot, with every version and commit time, into an empty store."""
    target.open(create=True)
    try:
        with source.reading() as reader, target.writing() as writer:
            if catalog.streams(writer.connection):
                raise InputError(f"{target.name} already holds streams. Copy into an empty database.")
            for table in schema.metadata.sorted_tables:
                for rows in reader.execute(
                    sa.select(table), execution_options={"stream_results": True}
                ).partitions(1_000):
                    writer.execute(table.insert(), [row._asdict() for row in rows])
                target.continue_numbering(writer.connection, table)
            models = catalog.models(reader).values()
            for record in [*catalog.streams(reader).values(), *models]:
                _copy_rows(reader, writer, record.table, progress)  # type: ignore[attr-defined]
            for model in models:
                catalog.define_view(writer, model)
    finally:
        target.close()


def _copy_rows(
    reader: sa.Connection, writer: Transaction, table: sa.Table, progress: Callable[[int], None]
) -> None:
    table.create(writer.connection)
    for rows in reader.execute(sa.select(table), execution_options={"stream_results": True}).partitions(
        ROWS_AT_ONCE
    ):
        writer.insert_columns(
            table, dict(zip(table.c.keys(), map(pa.array, zip(*rows, strict=True)), strict=True))
        )
        progress(len(rows))


def delete_model(transaction: Transaction, name: str) -> None:
    catalog.drop_derived(transaction, Scope(transaction.connection, name).model)
    transaction.execute(schema.models.delete().where(schema.models.c.name == name))
    transaction.execute(schema.revisions.delete().where(schema.revisions.c.model == name))


def delete_stream(transaction: Transaction, name: str) -> None:
    stream = catalog.stream(transaction.connection, name)
    for model in catalog.models(transaction.connection).values():
        if model.stream == stream.id or any(partner == name for _, partner, _ in model.joins):
            raise InputError(f"The model {model.name} reads {name}. Delete it first.")
    stream.table.drop(transaction.connection)
    for table in schema.metadata.sorted_tables:
        if "stream" in table.c:
            transaction.execute(table.delete().where(table.c.stream == stream.id))
    transaction.execute(schema.streams.delete().where(schema.streams.c.id == stream.id))
