"""Queries on a store. The commands and the HTTP API ask the same ones.

Each imports what it needs when it is asked: reading stored rows should not wait for a compiler.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from betatrail.storage.database import Database
from betatrail.storage.scope import Scope
from betatrail.storage.status import status
from betatrail.stream.errors import InputError
from betatrail.stream.times import Moment

if TYPE_CHECKING:
    import pandas as pd

    from betatrail.storage.history import Selection
    from betatrail.stream.listing import Listing

log = logging.getLogger(__name__)


class Store:
    """A store, by path or URL. Queries never write, and each sees one consistent snapshot.

    `known_at` asks what the store would have said then; `at` is a time in the data, or a step.
    """

    def __init__(self, location: str | Path, *, create: bool = False) -> None:
        self.database = Database.at(location)
        self.database.open(create)

    def history(
        self,
        model: str,
        key: str | Sequence[str] | None = None,
        *,
        start: Moment | None = None,
        end: Moment | None = None,
        every: int = 1,
        known_at: Moment | None = None,
        revisions: bool = False,
    ) -> "pd.DataFrame":
        """The trajectory, or with `revisions` what was restated."""
        from betatrail.storage.history import Selection

        with self.listing(model, Selection(key, start, end, every), known_at, revisions) as listing:
            return listing.frame()

    @contextmanager
    def listing(
        self, model: str, selection: "Selection", known_at: Moment | None = None, revisions: bool = False
    ) -> Iterator["Listing"]:
        """The same, page by page."""
        from betatrail.storage import history
        from betatrail.stream.listing import Listing

        with self.scope(model, known_at) as scope:
            pages = (
                [history.revisions(scope, selection)] if revisions else history.trajectory(scope, selection)
            )
            yield Listing(pages, scope.precision)

    def summary(
        self,
        model: str,
        key: str | None = None,
        *,
        at: Moment | int | None = None,
        known_at: Moment | None = None,
        tests: Sequence[str] = (),
        level: float = 0.95,
        full: bool = False,
    ) -> dict[str, Any]:
        """One key's fit in full. With several keys and none named, a row for each under "keys"."""
        from betatrail.storage import inquiry

        with self.scope(model, known_at) as scope:
            return inquiry.summary(scope, key, at, tests, level, full)

    def predict(
        self,
        model: str,
        key: str | None = None,
        *,
        values: Mapping[str, Any] | None = None,
        level: float = 0.95,
        at: Moment | int | None = None,
        known_at: Moment | None = None,
    ) -> list[dict[str, Any]]:
        """Each key's next forecast. `values` gives the features, or columns, that are not lags."""
        from betatrail.storage import inquiry

        with self.scope(model, known_at) as scope:
            return inquiry.predictions(scope, key, at, level, values or {})

    def compare(
        self,
        *models: str,
        keys: Sequence[str] = (),
        term: str | None = None,
        start: Moment | None = None,
        at: Moment | int | None = None,
        known_at: Moment | None = None,
        seed: int | None = None,
    ) -> dict[str, Any]:
        """Rank several models on the same rows, or the keys of one by a term."""
        from betatrail.storage import inquiry

        if not models:
            raise InputError("Name one model to compare its keys, or several to compare them.")
        if start is not None and len(models) == 1:
            raise InputError("--from is for models. For keys, half_life or window sets which rows count.")
        with self.database.reading() as connection:
            scopes = [Scope(connection, model, known_at) for model in models]
            if len(scopes) == 1:
                return inquiry.compare_keys(scopes[0], term, keys, at, seed)
            return inquiry.compare_models(scopes, keys, start, at, seed)

    def status(self) -> dict[str, Any]:
        with self.database.reading() as connection:
            return status(connection)

    @contextmanager
    def scope(self, model: str, known_at: Moment | None = None) -> Iterator[Scope]:
        with self.database.reading() as connection:
            scope = Scope(connection, model, known_at)
            if scope.has_stopped:
                cause = f"failed ({scope.model.error})" if scope.model.error else "left the config"
                log.warning("%s has learned nothing since it %s.", model, cause)
            yield scope

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
