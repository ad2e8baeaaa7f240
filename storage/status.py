"""How each stream and model is doing."""

from typing import Any

import sqlalchemy as sa

from betatrail.storage import catalog, schema
from betatrail.storage.catalog import ModelRecord, StreamRecord
from betatrail.stream import times
from betatrail.stream.times import Precision, format_time

LISTED = 20  # of the latest gaps, failures and rejects


def status(connection: sa.Connection) -> dict[str, Any]:
    streams = {stream.id: stream for stream in catalog.streams(connection).values()}
    outbox = schema.outbox.c
    waiting = sa.select(outbox.alert, outbox.title, outbox.attempts).where(outbox.due.is_not(None))
    return {
        "streams": [_stream(connection, stream) for stream in streams.values()],
        "models": [_model(connection, m, streams[m.stream]) for m in catalog.models(connection).values()],
        "undelivered_alerts": [row._asdict() for row in connection.execute(waiting.limit(LISTED))],
    }


def latest_commit(connection: sa.Connection) -> int:
    """A number that grows whenever anything is learned or restated."""
    return connection.scalar(sa.select(sa.func.max(schema.commits.c.at))) or 0


def row_count(connection: sa.Connection, stream: StreamRecord) -> int:
    keys = schema.keys.c
    return int(connection.scalar(sa.select(sa.func.sum(keys.row_count)).where(keys.stream == stream.id)) or 0)


def newest_time(connection: sa.Connection, stream: StreamRecord) -> int | None:
    keys = schema.keys.c
    newest: int | None = connection.scalar(
        sa.select(sa.func.max(keys.last_time)).where(keys.stream == stream.id, keys.row_count > 0)
    )
    return newest


def _when(micros: int | None, precision: int = Precision.SECOND) -> str | None:
    return None if micros is None else format_time(micros, Precision(precision))


def _stream(connection: sa.Connection, stream: StreamRecord) -> dict[str, Any]:
    def rows_of(table: sa.Table, *columns: Any) -> sa.Select[Any]:
        return sa.select(*columns or [table]).where(table.c.stream == stream.id)

    newest, health = (newest_time(connection, stream), connection.execute(rows_of(schema.health)).first())
    failures = connection.execute(
        rows_of(schema.failures).order_by(schema.failures.c.id.desc()).limit(LISTED)
    ).all()
    rejects = connection.execute(rows_of(schema.rejects).order_by(schema.rejects.c.at.desc()).limit(LISTED))
    gaps = _open_gaps(connection, stream)
    succeeded = health.last_success if health else None
    return {
        "name": stream.name,
        "rows": row_count(connection, stream),
        "keys": connection.scalar(rows_of(schema.keys, sa.func.count())),
        "newest": _when(newest, stream.precision),
        "lag_seconds": None if newest is None else (times.now() - newest) / times.SECOND,
        "last_success": _when(succeeded),
        "last_error": failures[0].message if failures else None,
        "failing": bool(failures) and failures[0].at >= (succeeded or 0),
        "failures": health.failures if health else 0,
        "latest_failures": [{"at": _when(row.at), "message": row.message} for row in failures],
        "gaps": len(gaps),
        "latest_gaps": gaps[:LISTED],
        "set_aside": connection.scalar(rows_of(schema.rejects, sa.func.count())),
        "latest_set_aside": [{"place": r.place, "reason": r.reason, "content": r.content} for r in rejects],
    }


def _open_gaps(connection: sa.Connection, stream: StreamRecord) -> list[dict[str, Any]]:
    gaps = schema.gaps.c
    query = sa.select(gaps.key, gaps.start, gaps.stop, gaps.reason).where(gaps.stream == stream.id)
    return [
        {
            "key": key,
            "from": None if stop is None else _when(start, stream.precision),
            "to": _when(stop, stream.precision),
            "reason": reason,
        }
        for key, start, stop, reason in connection.execute(query.order_by(gaps.start.desc()))
    ]


def _model(connection: sa.Connection, model: ModelRecord, stream: StreamRecord) -> dict[str, Any]:
    heads, aside = schema.heads.c, schema.set_aside.c
    learned = sa.select(sa.func.count(), sa.func.sum(heads.step)).where(
        heads.model == model.id, heads.step > 0
    )
    counted = sa.select(aside.reason, sa.func.count()).where(aside.model == model.id).group_by(aside.reason)
    keys, steps = connection.execute(learned).one()
    reasons = dict(connection.execute(counted).all())
    return {
        "name": model.name,
        "stream": stream.name,
        "learner": model.settings["learner"],
        "state": "failed"
        if model.error
        else "removed"
        if model.removed
        else "stuck"
        if reasons and not steps
        else "learning",
        "error": model.error,
        "keys": keys,
        "steps": int(steps or 0),
        "set_aside": sum(reasons.values()),
        "reasons": reasons,
    }
