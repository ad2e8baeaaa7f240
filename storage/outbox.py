"""Alerts that wait to be sent, and what each alert remembers between commits."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from betatrail.storage import schema
from betatrail.storage.database import Database, Transaction, in_groups
from betatrail.stream import times
from betatrail.stream.times import LATEST

_outbox = schema.outbox


class Letter(NamedTuple):
    id: int
    alert: str
    receiver: int  # its place in `notify`: addresses hold secrets, and are never stored
    title: str
    body: str
    attempts: int


def post(transaction: Transaction, alert: str, receivers: int, title: str, body: str) -> None:
    letter = {"alert": alert, "title": title, "body": body, "at": times.now(), "due": 0, "attempts": 0}
    transaction.execute(_outbox.insert(), [letter | {"receiver": number} for number in range(receivers)])


def waiting(database: Database, due_by: int | None) -> list[Letter]:
    due = _outbox.c.due <= (LATEST if due_by is None else due_by)
    with database.reading() as connection:
        return sorted(
            Letter(*row) for row in connection.execute(sa.select(*_outbox.c[Letter._fields]).where(due))
        )


def settle(database: Database, letter: Letter, error: str | None, due: int | None) -> None:
    outcome = {"attempts": letter.attempts + 1, "last_error": error, "due": due}
    with database.writing(alone=False) as transaction:
        transaction.execute(_outbox.update().where(_outbox.c.id == letter.id), outcome)


def recall(transaction: Transaction, alert: str, keys: Sequence[str]) -> dict[str, Any]:
    c = schema.alert_states.c
    query = sa.select(c.key, c.value).where(c.alert == alert)
    return {
        key: value
        for group in in_groups(keys)
        for key, value in transaction.execute(query.where(c.key.in_(group)))
    }


def remember(transaction: Transaction, alert: str, states: Mapping[str, Any]) -> None:
    transaction.upsert(
        schema.alert_states, [{"alert": alert, "key": key, "value": v} for key, v in states.items()]
    )


def count_keys(transaction: Transaction, stream: int) -> int:
    return transaction.execute(sa.select(sa.func.count()).where(schema.keys.c.stream == stream)).scalar_one()
