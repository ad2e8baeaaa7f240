"""The least store that a source can be tested against."""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path
from threading import Event, Lock

import pyarrow as pa

from betatrail.stream.observations import ID, KEY, TIME, no_observations
from betatrail.stream.sources.base import Context, SourceError, StaleCursorError
from betatrail.stream.sources.settings import parse_stream


class MemoryLog:
    def __init__(self, folder=Path(), **settings):
        self.folder = folder
        self.stream = parse_stream(settings)
        self.stop = Event()
        self.positions = {}
        self.observations = {}
        self.deliveries, self.rejects, self.gaps, self.failures = [], [], [], []
        self._lock = Lock()

    def cursors(self):
        return dict(self.positions)

    def rows(self, key, since=None):
        rows = [row for row in self.observations.values() if row[KEY] == key]
        rows = [row for row in rows if since is None or row[TIME] >= since]
        return pa.Table.from_pylist(rows).sort_by(TIME) if rows else no_observations()

    def column(self, name, key=None):
        """One key's cells in time order, or all cells in order of arrival."""
        rows = self.observations.values() if key is None else self.rows(key).to_pylist()
        return [row.get(name) for row in rows]

    def open(self, once=True):
        """Begin a pull, for the test to step through."""
        return self.stream.pull(Context("feed", self, self.folder, frozenset(), self.stop, once))

    def pull(self, once=True):
        """Pull as the daemon does."""
        try:
            with closing(self.open(once)) as pull:
                for item in pull:
                    self.commit(item)
        except SourceError as error:
            self.failures.append(error)
        return self

    def commit(self, delivery):
        if isinstance(delivery, SourceError):
            self.failures.append(delivery)
            return
        with self._lock:
            for name, move in delivery.cursors.items():
                if self.positions.get(name) != move.before:
                    raise StaleCursorError(name)
            rows = [row for batch in delivery.batches for row in batch.to_pylist()]
            seen = Counter()
            for row in rows:
                self.observations[self._identity(row, delivery.may_repeat, seen)] = row
            for name, move in delivery.cursors.items():
                self.positions[name] = json.loads(json.dumps(move.after))
            self.deliveries.append(rows)
            self.rejects += delivery.rejects
            self.gaps += [gap for gap in delivery.gaps if gap not in self.gaps]

    def _identity(self, row, may_repeat, seen):
        if self.stream.identity != "content":
            return row[KEY], row[TIME if self.stream.identity == "time" else ID]
        content = frozenset(cell for cell in row.items() if cell[1] is not None)
        seen[content] += 1
        while not may_repeat and (content, seen[content]) in self.observations:
            seen[content] += 1
        return content, seen[content]
