"""Which streams and models a store has, and which it had at any earlier time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from betatrail.storage import schema
from betatrail.storage.database import Transaction
from betatrail.stream.errors import NotFoundError, suggest
from betatrail.stream.times import Moment, Precision, parse_time
from betatrail.stream.trajectory import RECORDED, term_columns

if TYPE_CHECKING:
    from betatrail.stream.folds import Fold


@dataclass
class StreamRecord:
    id: int
    name: str
    layout: dict[str, Any]  # what identifies a row, which can never change
    fields: list[str]
    precision: int
    timed: bool | None  # whether rows bring their own times; None until the first row
    live: bool  # whether a row has ever come at about its own time

    @property
    def table(self) -> sa.Table:
        return schema.log_table(self.id, tuple(self.fields))


class Join(NamedTuple):
    prefix: str
    stream: str
    key: str


@dataclass
class ModelRecord:
    """One version of a model. Changing its settings starts another."""

    id: int
    name: str
    written: str  # as the config had it, to notice edits without loading the learners
    error: str | None
    stream: int
    added: int
    removed: int | None
    settings: dict[str, Any]
    joins: list[list[str]]
    found: list[str]
    terms: list[str]
    fixed_terms: int
    has_labels: bool

    @property
    def table(self) -> sa.Table:
        return schema.trajectory_table(self.id, len(self.terms), self.has_labels)

    @property
    def columns(self) -> dict[str, sa.Column[Any]]:
        """The stored columns behind those that follow time, key and step."""
        places = term_columns(self.terms, self.fixed_terms)
        named = {name: self.table.c[schema.term_column(place)] for name, place in places.items()}
        return named | {name: self.table.c[name] for name in RECORDED}

    def fold(self, detailed: bool = False) -> "Fold":
        from betatrail.stream.learners import parse_model

        return parse_model(self.settings, self.name).fold(list(self.found), detailed)


_STREAMS = sa.select(schema.streams).order_by(schema.streams.c.id)
_MODELS = sa.select(schema.models).order_by(schema.models.c.id)
_LIVE_MODELS = _MODELS.where(schema.models.c.removed.is_(None))


def streams(connection: sa.Connection) -> dict[str, StreamRecord]:
    return {row.name: StreamRecord(*row) for row in connection.execute(_STREAMS)}


def stream(connection: sa.Connection, name: str) -> StreamRecord:
    if name not in (known := streams(connection)):
        raise NotFoundError(f"The store has no stream {name!r}. {suggest(name, known)}")
    return known[name]


def live_models(connection: sa.Connection) -> list[ModelRecord]:
    return [ModelRecord(*row) for row in connection.execute(_LIVE_MODELS)]


def models(connection: sa.Connection, horizon: int | None = None) -> dict[str, ModelRecord]:
    """Each model's latest version as of a commit, also where it has left the config."""
    query = _MODELS if horizon is None else _MODELS.where(schema.models.c.added <= horizon)
    return {row.name: ModelRecord(*row) for row in connection.execute(query)}


def horizon_at(connection: sa.Connection, known_at: Moment | None) -> int | None:
    """The last commit made by then, or 0; None stands for the present."""
    if known_at is None:
        return None
    commits = schema.commits
    made = commits.c.at <= parse_time(known_at, end_of_day=True)
    return connection.scalar(sa.select(commits.c.id).where(made).order_by(commits.c.at.desc()).limit(1)) or 0


def create_stream(transaction: Transaction, name: str, layout: dict[str, Any]) -> None:
    values = {"name": name, "layout": layout, "fields": [], "precision": Precision.DATE, "live": False}
    transaction.execute(schema.streams.insert(), values)
    stream(transaction.connection, name).table.create(transaction.connection)


def update_stream(transaction: Transaction, record: StreamRecord, **changes: Any) -> None:
    """Store whichever of these values differ, and change the tables and views to match."""
    if (updated := replace(record, **changes)) == record:
        return
    transaction.require_alone()
    transaction.execute(schema.streams.update().where(schema.streams.c.id == record.id), changes)
    transaction.add_columns(updated.table, len(updated.fields) - len(record.fields))
    if updated.precision != record.precision:
        for model in models(transaction.connection).values():
            if model.stream == record.id:
                define_view(transaction, model)
    vars(record).update(changes)


def create_model(transaction: Transaction, **values: Any) -> ModelRecord:
    """Begin a version. The one before it keeps only its settings, from which it can be refolded."""
    if earlier := models(transaction.connection).get(values["name"]):
        retire_model(transaction, earlier)
        drop_derived(transaction, earlier)
    fresh = {"added": transaction.commit, "found": [], "fixed_terms": len(values["terms"])}
    transaction.execute(schema.models.insert(), values | fresh)
    record = models(transaction.connection)[values["name"]]
    record.table.create(transaction.connection)
    define_view(transaction, record)
    return record


def update_model(transaction: Transaction, record: ModelRecord, **changes: Any) -> None:
    if (updated := replace(record, **changes)) == record:
        return
    transaction.require_alone()
    transaction.execute(schema.models.update().where(schema.models.c.id == record.id), changes)
    if added := len(updated.terms) - len(record.terms):
        transaction.add_columns(updated.table, 2 * added)
        define_view(transaction, updated)
    vars(record).update(changes)


def retire_model(transaction: Transaction, record: ModelRecord) -> None:
    update_model(transaction, record, removed=record.removed or transaction.commit)


def drop_derived(transaction: Transaction, record: ModelRecord) -> None:
    _drop_view(transaction, record)
    record.table.drop(transaction.connection, checkfirst=True)
    for table in (schema.heads, schema.checkpoints, schema.set_aside):
        transaction.execute(table.delete().where(table.c.model == record.id))


def define_view(transaction: Transaction, record: ModelRecord) -> None:
    table, keys = record.table, schema.keys
    precision = sa.select(schema.streams.c.precision).where(schema.streams.c.id == record.stream)
    time = transaction.database.iso_time(
        f"{table.name}.time", Precision(transaction.execute(precision).scalar_one())
    )
    query = sa.select(
        *(sa.literal_column(time).label("time"), keys.c.name.label("key"), table.c.step),
        *(column.label(sa.quoted_name(name, True)) for name, column in record.columns.items()),
    ).join_from(table, keys, keys.c.id == table.c.key)
    _drop_view(transaction, record)
    transaction.execute(sa.CreateView(query, sa.quoted_name(record.name, True)))


def _drop_view(transaction: Transaction, record: ModelRecord) -> None:
    transaction.execute(sa.DropView(sa.Table(record.name, sa.MetaData(), quote=True), if_exists=True))


def unknown_column(
    columns: set[str], own: StreamRecord, joins: Sequence[Sequence[str]], streams: Mapping[str, StreamRecord]
) -> str | None:
    """Says so if a model reads a column that its stream has rows but has never had."""
    sources = [("", own), *((f"{prefix}_", streams[name]) for prefix, name, _ in joins)]
    known = {
        prefix + name.removesuffix(schema.TEXT_FIELD) for prefix, stream in sources for name in stream.fields
    }
    if columns <= known or any(stream.timed is None for _, stream in sources):
        return None
    if (column := min(columns - known)) in (own.layout.get(role) for role in ("time", "key", "id")):
        return f"{column!r} is the time, key or id of {own.name}, which a stored model cannot read."
    return f"{own.name} has no column {column!r}. {suggest(column, sorted(known))}"


def chosen_keys(
    connection: sa.Connection, stream: StreamRecord, names: Sequence[str] | None
) -> dict[str, int]:
    """As `key_ids`, for names that a user gave."""
    keys = key_ids(connection, stream.id, names)
    for name in set(names or ()) - keys.keys():
        advice = suggest(name, key_ids(connection, stream.id))
        raise NotFoundError(f"The stream {stream.name} has no key {name!r}. {advice}")
    return keys


def key_ids(connection: sa.Connection, stream_id: int, names: Sequence[str] | None = None) -> dict[str, int]:
    """In order of name."""
    keys = schema.keys
    query = sa.select(keys.c.name, keys.c.id).where(keys.c.stream == stream_id).order_by(keys.c.name)
    return dict(connection.execute(query if names is None else query.where(keys.c.name.in_(names))).all())
