"""Saved states: each key's latest, and one every so many rows to rewind to."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from betatrail.storage import schema
from betatrail.storage.database import Transaction, in_groups
from betatrail.stream.times import LATEST

SPACING = 1024  # rows of the log


class Place(NamedTuple):
    """Just after one row of a key."""

    time: int
    seq: int


class Checkpoint(NamedTuple):
    position: int  # how many of the key's rows have been folded, learned or not
    time: int  # and `seq`: the last of them
    seq: int
    step: int
    outline: bytes  # of the trajectory since the checkpoint before
    state: bytes | None  # large states are kept only at some checkpoints

    @property
    def place(self) -> Place | None:
        return Place(self.time, self.seq) if self.position else None


START = Checkpoint(0, 0, 0, 0, b"", b"")


def _select(table: sa.Table) -> sa.Select[Any]:
    return sa.select(table.c.key, *table.c[Checkpoint._fields]).where(table.c.model == sa.bindparam("model"))


_c = schema.checkpoints.c
_HEADS = _select(schema.heads)
_SOME_HEADS = _HEADS.where(schema.heads.c.key.in_(sa.bindparam("keys")))
_OF_KEY = _select(schema.checkpoints).where(_c.key == sa.bindparam("key"))
_LAST_BY = {
    column: _OF_KEY.where(
        _c[column] <= sa.bindparam("bound"), _c.state.is_not(None), _c.added <= sa.bindparam("horizon")
    )
    .order_by(_c[column].desc(), _c.position.desc())
    .limit(1)
    for column in ("time", "step")
}


def heads(connection: sa.Connection, model: int, keys: Sequence[int] | None = None) -> dict[int, Checkpoint]:
    if keys is None:
        rows: Iterable[Any] = connection.execute(_HEADS, {"model": model})
    else:
        rows = (
            row
            for group in in_groups(keys)
            for row in connection.execute(_SOME_HEADS, {"model": model, "keys": group})
        )
    return {key: Checkpoint(*rest) for key, *rest in rows}


def of_key(connection: sa.Connection, model: int, key: int, horizon: int | None = None) -> list[Checkpoint]:
    query = _OF_KEY.where(_c.added <= (LATEST if horizon is None else horizon)).order_by(_c.position)
    return [Checkpoint._make(row[1:]) for row in connection.execute(query, {"model": model, "key": key})]


def latest(
    connection: sa.Connection, model: int, key: int, by: str, bound: int, horizon: int | None = None
) -> Checkpoint:
    """The last whose time or step is at most `bound`.

    One that is still stored has seen no change to its rows since it was written, so it holds for
    every horizon from then on.
    """
    values = {"model": model, "key": key, "bound": bound, "horizon": LATEST if horizon is None else horizon}
    row = connection.execute(_LAST_BY[by], values).first()
    return Checkpoint._make(row[1:]) if row else START


def time_by_step(connection: sa.Connection, model: int, key: int, step: int, horizon: int | None) -> int:
    """A time by which the key had taken so many steps, as far as its checkpoints tell."""
    known = _c.added <= (LATEST if horizon is None else horizon)
    query = sa.select(_c.time).filter_by(model=model, key=key).where(_c.step >= step, known)
    time: int | None = connection.scalar(query.order_by(_c.step, _c.position).limit(1))
    return LATEST if time is None else time


def room_at(positions: Any) -> Any:
    """How many floats a checkpoint's state may have: more at every second one, more again at every
    fourth. So states lie about as far apart as they are large, and cannot swamp the store."""
    numbers = -(-positions // SPACING)
    return 8 * SPACING * (numbers & -numbers)


def save(
    transaction: Transaction, table: sa.Table, model: int, saved: Iterable[tuple[int, Checkpoint]]
) -> None:
    rows = [
        {"model": model, "key": key, "added": transaction.commit, **point._asdict()} for key, point in saved
    ]
    transaction.upsert(table, rows)
