"""Trajectories and their revisions, as pages. Stored rows are read without loading any learner."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from betatrail.storage import schema
from betatrail.storage.database import streamed
from betatrail.storage.scope import Scope
from betatrail.stream.errors import InputError
from betatrail.stream.listing import Page, Text, length, page_of, select
from betatrail.stream.times import EARLIEST, LATEST, Moment, Precision, format_time, parse_time

PAGE_ROWS = 20_000


@dataclass(frozen=True)
class Selection:
    """Which rows of a trajectory. They come by key, then by step."""

    key: str | Sequence[str] | None = None
    start: Moment | None = None
    end: Moment | None = None
    every: int = 1
    after: tuple[str, int] | None = None  # a key and a step, to go on from an earlier page
    limit: int | None = None

    def __post_init__(self) -> None:
        if self.every < 1:
            raise InputError("every must be 1 or more.")

    @property
    def span(self) -> tuple[int, int]:
        since = EARLIEST if self.start is None else parse_time(self.start)
        return since, LATEST if self.end is None else parse_time(self.end, end_of_day=True)


def trajectory(scope: Scope, selection: Selection) -> Iterator[Page]:
    pages = _stored(scope, selection) if scope.is_present else _refolded(scope, selection)
    left = selection.limit
    for page in pages:
        yield page if left is None else select(page, slice(left))
        if left is not None and (left := left - length(page)) <= 0:
            return


def _stored(scope: Scope, selection: Selection) -> Iterator[Page]:
    table, keys, columns = scope.model.table, schema.keys, scope.model.columns
    query = (
        sa.select(table.c.time, keys.c.name, table.c.step, *columns.values())
        .join_from(keys, table, keys.c.id == table.c.key)
        .where(keys.c.stream == scope.stream.id)
        .order_by(keys.c.name, table.c.step)
        .limit(selection.limit)
    )
    if selection.key is not None:
        query = query.where(keys.c.name.in_(scope.keys(selection.key)))
    if selection.every > 1:
        query = query.where(table.c.step % selection.every == 0)
    if selection.after is not None:
        name, step = selection.after
        query = query.where(keys.c.name >= name, table.c.step > sa.case((keys.c.name == name, step), else_=0))
    if selection.start is not None or selection.end is not None:
        since, until = selection.span
        # Rows are found by step, and the checkpoints know which steps a time can lie between.
        c = schema.checkpoints.c
        steps = sa.select(c.step).where(c.model == scope.model.id, c.key == keys.c.id).limit(1)
        before = steps.where(c.time < since).order_by(c.time.desc(), c.position.desc()).scalar_subquery()
        beyond = steps.where(c.time > until).order_by(c.time, c.position).scalar_subquery()
        bounds = sa.func.coalesce(before, 0), sa.func.coalesce(beyond, LATEST)
        query = query.where(table.c.time.between(since, until), table.c.step.between(*bounds))

    kinds = {"time": "i8", "key": "O", "step": "i8"}
    kinds |= {name: "O" if isinstance(c.type, sa.Text) else "f8" for name, c in columns.items()}

    def as_page(rows: list[Any]) -> Page:
        records = np.array(rows, list(kinds.items()))
        page: Page = {
            name: Text.of(records[name].tolist()) if kind == "O" else records[name].copy()
            for name, kind in kinds.items()
        }
        return page | {"time": records["time"].astype("M8[us]")}

    with streamed(scope.connection, query) as fetch:
        yield as_page(fetch(PAGE_ROWS))
        while rows := fetch(PAGE_ROWS):
            yield as_page(rows)


def _refolded(scope: Scope, selection: Selection) -> Iterator[Page]:
    from betatrail.storage.recall import Recall

    since, until = selection.span
    first_key, first_step = selection.after or ("", 0)
    keys = {name: key for name, key in scope.keys(selection.key).items() if name >= first_key}
    for page in Recall(scope).pages(keys, until):
        steps, times, names = page["step"], page["time"], page["key"]
        assert isinstance(names, Text) and not isinstance(steps, Text) and not isinstance(times, Text)
        is_done = names.spelled([word == first_key for word in names.words], False).astype(bool) & (
            steps <= first_step
        )
        yield select(page, (times.view(np.int64) >= since) & (steps % selection.every == 0) & ~is_done)


def revisions(scope: Scope, selection: Selection) -> Page:
    """Each restatement: when it was made, how far back it reached, and how the estimates moved."""
    revised, commits, keys = schema.revisions, schema.commits, schema.keys
    query = (
        sa.select(commits.c.at, keys.c.name, revised)
        .join_from(revised, commits, commits.c.id == revised.c.added)
        .join(keys, keys.c.id == revised.c.key)
        .where(revised.c.model == scope.model.name, revised.c.since.between(*selection.span))
        .order_by(revised.c.id.desc())
        .limit(selection.limit)
    )
    if selection.key is not None:
        query = query.where(revised.c.key.in_(scope.keys(selection.key).values()))
    if scope.horizon is not None:
        query = query.where(revised.c.added <= scope.horizon)
    records = [
        {
            "known_at": format_time(row.at, Precision.MICROSECOND),
            "key": row.name,
            "from": format_time(row.since, scope.precision),
            **{name: row._mapping[name] for name in ("late", "corrected", "retracted")},
            **_moves(row.before, row.after),
        }
        for row in reversed(scope.connection.execute(query).all())
    ]
    return page_of(records, ["known_at", "key", "from", "late", "corrected", "retracted"])


def _moves(before: Mapping[str, float | None], after: Mapping[str, float | None]) -> dict[str, Any]:
    moves: dict[str, Any] = {}
    for term in {**before, **after}:
        old, new = before.get(term), after.get(term)
        change = None if old is None or new is None else new - old
        moves |= {f"{term}_before": old, f"{term}_after": new, f"{term}_change": change}
    return moves
