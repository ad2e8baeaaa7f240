"""Quick looks at the present, from what is stored and with no fold."""

from typing import Any

import sqlalchemy as sa

from betatrail.storage import history, outlines, schema
from betatrail.storage.database import Database
from betatrail.storage.history import Selection
from betatrail.storage.scope import Scope
from betatrail.storage.status import latest_commit
from betatrail.stream.listing import Page, Text
from betatrail.stream.trajectory import term_columns
from betatrail.stream.writers import records_of

GLANCE_KEYS, GLANCE_STEPS = 3, 250
NEWS_ROWS = 5_000


def _heads(scope: Scope, *columns: str) -> Any:
    heads, keys = schema.heads, schema.keys
    query = sa.select(keys.c.name, *heads.c[columns]).join_from(keys, heads, keys.c.id == heads.c.key)
    return query.where(keys.c.stream == scope.stream.id, heads.c.model == scope.model.id).order_by(
        keys.c.name
    )


def latest(scope: Scope, limit: int | None = None) -> list[dict[str, Any]]:
    """Each key's last row of estimates, also where `record_every` did not store it."""
    rows = scope.connection.execute(
        _heads(scope, "outline").where(schema.heads.c.step > 0).limit(limit)
    ).all()
    last = outlines.unpack([row.outline for row in rows], len(scope.model.terms))[:, :, outlines.LAST].T
    page: Page = {
        "key": Text.of([row.name for row in rows]),
        "time": last[0].astype("i8").view("M8[us]"),
        "step": last[1].astype("i8"),
    }
    for name, place in term_columns(scope.model.terms, scope.model.fixed_terms).items():
        page[name] = last[len(outlines.COLUMNS) + place]
    return records_of(page, scope.precision)


def glance(scope: Scope) -> dict[str, Any]:
    """The first few keys' estimates, each with the path that led to it."""
    rows = latest(scope, GLANCE_KEYS)
    terms = list(term_columns(scope.model.terms, scope.model.fixed_terms))[::2]
    members = scope.model.settings.get("members", ())
    terms, shown = [term for term in terms if term not in members] or terms, []
    for row in rows:
        steps = GLANCE_STEPS * scope.model.settings.get("record_every", 1)
        recent = Selection(row["key"], after=(row["key"], max(row["step"] - steps, row["step"] // 10)))
        page = next(history.trajectory(scope, recent))
        for term in terms[-GLANCE_KEYS if len(rows) == 1 else -1 :]:
            shown.append(
                {
                    "key": row["key"],
                    "term": term,
                    "estimate": row[term],
                    "se": row[f"{term}_se"],
                    "path": page[term].tolist(),
                }
            )
    return {"estimates": shown}


class Tail:
    """Follows a model's trajectory from now on, whichever process writes it."""

    def __init__(self, database: Database, name: str, key: str | None) -> None:
        self.database, self.name, self.key = database, name, key
        with database.reading() as connection:
            scope = Scope(connection, name)
            self._seen, self._model = latest_commit(connection), scope.model.id
            self._heads = self._read_heads(scope)

    def news(self) -> list[tuple[str, dict[str, Any]]]:
        """Events as (kind, data), a bounded number at a time."""
        with self.database.reading() as connection:
            if (commit := latest_commit(connection)) == self._seen:
                return []
            scope, news = Scope(connection, self.name), []
            heads = self._read_heads(scope)
            if scope.model.id != self._model:
                self._model, self._heads = scope.model.id, heads
                news.append(("rebuilt", {"model": self.name}))
            for key, head in heads.items():
                if len(news) >= NEWS_ROWS:
                    return news
                if head != self._heads.get(key):
                    news += self._news_of(scope, key, *head)
            if heads == self._heads:
                self._seen = commit
            return news

    def _read_heads(self, scope: Scope) -> dict[str, tuple[int, int]]:
        query = _heads(scope, "step", "added")
        query = query if self.key is None else query.where(schema.keys.c.name == self.key)
        return {name: (step, added) for name, step, added in scope.connection.execute(query)}

    def _news_of(self, scope: Scope, key: str, step: int, added: int) -> list[tuple[str, dict[str, Any]]]:
        told_step, told_commit = self._heads.get(key, (0, 0))
        revised = schema.revisions.c
        restated = sa.exists().where(
            revised.model == self.name, revised.key == scope.keys(key)[key], revised.added > told_commit
        )
        news = (
            [("restated", {"key": key})]
            if told_commit and scope.connection.scalar(sa.select(restated))
            else []
        )
        pages = history.trajectory(scope, Selection(key, after=(key, told_step), limit=NEWS_ROWS))
        rows = [row for page in pages for row in records_of(page, scope.precision)]
        self._heads[key] = rows[-1]["step"] if len(rows) == NEWS_ROWS else step, added
        return [*news, *(("message", row) for row in rows)]
