"""The tables. Times are microseconds since 1970 in UTC; `added` and `removed` are commit numbers.

Each stream also has a log and each model a trajectory, whose columns follow the data.
"""

from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from betatrail.stream.trajectory import LABELLED, RECORDED

FORMAT = "1"
VERSION_TABLE = "bt_format"
TEXT_FIELD = ":text"  # as in `observations`, which queries must not wait to import

metadata = sa.MetaData()
Name = Text().with_variant(Text(collation="C"), "postgresql")  # sorts as in SQLite


def _serial() -> Column[int]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _part(name: str, kind: Any = BigInteger) -> Column[Any]:
    """A part of a primary key."""
    return Column(name, kind, primary_key=True, autoincrement=False)


def _columns(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _numbered(name: str, *columns: Any) -> Table:
    return Table(f"bt_{name}", metadata, _serial(), *columns, sqlite_autoincrement=True)


def _clustered(name: str, *columns: Any, within: sa.MetaData = metadata) -> Table:
    return Table(f"bt_{name}", within, *columns, sqlite_with_rowid=False)


def _checkpoint() -> list[Column[Any]]:
    return [*_columns(BigInteger, "time", "seq", "step", "added"), *_columns(LargeBinary, "outline", "state")]


# No commit is ever deleted, so SQLite need not write a counter as well.
commits = Table("bt_commits", metadata, _serial(), Column("at", BigInteger, index=True))
streams = _numbered(
    "streams",
    Column("name", Text, unique=True),
    *_columns(JSON, "layout", "fields"),
    Column("precision", Integer),
    *_columns(Boolean, "timed", "live"),
)
keys = _numbered(
    "keys",
    Column("name", Name),
    *_columns(BigInteger, "stream", "next_seq", "last_time", "row_count"),
    Column("last_id", Text),  # the greatest at `last_time`
    Column("lost", BigInteger, default=0),  # rows that `verify --repair` found deleted
    Index("bt_keys_by_name", "stream", "name", unique=True),
)
models = _numbered(
    "models",
    *_columns(Text, "name", "written", "error"),
    *_columns(BigInteger, "stream", "added", "removed"),
    *_columns(JSON, "settings", "joins", "found", "terms"),
    Column("fixed_terms", Integer),
    Column("has_labels", Boolean),
)
heads = Table(
    "bt_heads", metadata, _part("model"), _part("key"), Column("position", BigInteger), *_checkpoint()
)
checkpoints = Table(
    "bt_checkpoints",
    metadata,
    *(_part("model"), _part("key"), _part("position"), *_checkpoint()),
    Index("bt_checkpoints_by_time", "model", "key", "time", "position"),
    Index("bt_checkpoints_by_step", "model", "key", "step", "position"),
)
set_aside = _clustered(
    "set_aside", _part("model"), _part("key"), _part("time"), _part("seq"), Column("reason", Text)
)
revisions = _numbered(
    "revisions",
    *_columns(BigInteger, "stream", "key", "added", "since", "late", "corrected", "retracted"),
    Column("model", Text, index=True),
    *_columns(JSON, "before", "after"),
)
rejects = _clustered(
    "rejects",
    *(_part("stream"), _part("digest", Text), Column("at", BigInteger)),
    *_columns(Text, "place", "reason", "content"),
)
cursors = _clustered("cursors", _part("stream"), _part("name", Text), Column("value", JSON))
receipts = _clustered("receipts", _part("stream"), _part("name", Text), Column("digest", Text))
gaps = _clustered(
    "gaps",
    _part("stream"),
    _part("key", Text),
    _part("start"),
    _part("reason", Text),
    Column("stop", BigInteger),
)
health = _clustered("health", _part("stream"), *_columns(BigInteger, "last_success", "failures"))
failures = _numbered("failures", *_columns(BigInteger, "stream", "at"), Column("message", Text))
alert_states = _clustered("alert_states", _part("alert", Text), _part("key", Text), Column("value", JSON))
outbox = _numbered(
    "outbox",
    *_columns(Text, "alert", "title", "body", "last_error"),
    *_columns(BigInteger, "receiver", "at", "attempts"),
    Column("due", BigInteger, index=True),  # null once delivered
)


def field_column(number: int) -> str:
    """Users' column names never reach SQL: `bt_streams.fields` lists them in this order."""
    return f"v{number + 1}"


@lru_cache(maxsize=256)
def log_table(stream: int, fields: tuple[str, ...]) -> Table:
    is_current = sa.text("id IS NOT NULL AND removed IS NULL")
    return _clustered(
        f"log_{stream}",
        *(_part("key"), _part("time"), _part("seq"), *_columns(BigInteger, "added", "removed")),
        Column("id", Text),
        *(
            Column(field_column(n), Text if name.endswith(TEXT_FIELD) else Double)
            for n, name in enumerate(fields)
        ),
        Index(f"bt_log_{stream}_by_id", "id", "key", sqlite_where=is_current, postgresql_where=is_current),
        within=sa.MetaData(),
    )


def term_column(place: int) -> str:
    return f"t{place // 2 + 1}{'_se' * (place % 2)}"


@lru_cache(maxsize=256)
def trajectory_table(model: int, terms: int, has_labels: bool) -> Table:
    return _clustered(
        f"trajectory_{model}",
        *(_part("key"), _part("step"), Column("time", BigInteger)),
        *(Column(name, Text if has_labels and name in LABELLED else Double) for name in RECORDED),
        *_columns(Double, *map(term_column, range(2 * terms))),
        within=sa.MetaData(),
    )
