"""What a query is about: one model, as the store knew it at one moment."""

from collections.abc import Sequence

import sqlalchemy as sa

from betatrail.storage import catalog
from betatrail.stream.errors import NotFoundError, suggest
from betatrail.stream.times import Moment, Precision


class Scope:
    def __init__(self, connection: sa.Connection, name: str, known_at: Moment | None = None) -> None:
        self.connection = connection
        self.is_present = known_at is None
        self.horizon = catalog.horizon_at(connection, known_at)
        if name not in (models := catalog.models(connection, self.horizon)):
            if name in catalog.models(connection):
                raise NotFoundError(f"The store did not yet have the model {name} at {known_at}.")
            raise NotFoundError(f"The store has no model {name!r}. {suggest(name, models)}")
        self.model = models[name]
        self.stream = next(s for s in catalog.streams(connection).values() if s.id == self.model.stream)
        self.precision = Precision(self.stream.precision)
        removed = self.model.removed
        self.has_stopped = removed is not None and (self.horizon is None or removed <= self.horizon)
        if removed is not None and self.has_stopped:
            self.horizon = removed - 1

    def keys(self, wanted: str | Sequence[str] | None) -> dict[str, int]:
        """The numbers of one key, of several or of all, in order of name."""
        if wanted is None:
            return catalog.key_ids(self.connection, self.stream.id)
        names = [str(name) for name in wanted] if isinstance(wanted, list | tuple) else [str(wanted)]
        return catalog.chosen_keys(self.connection, self.stream, names)
