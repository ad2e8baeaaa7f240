"""Learning with no store: the same fold, over a file, a frame or a stored stream."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betatrail.jobs.progress import counted, progress_bar
from betatrail.jobs.replay_inputs import Rows, file_rows
from betatrail.stream.errors import InputError
from betatrail.stream.folds import Fold, Folded
from betatrail.stream.inference.summary import RECENT_ROWS, Recent, estimates_by_key, summarise
from betatrail.stream.layout import Layout
from betatrail.stream.learners import LEARNERS, parse_model
from betatrail.stream.listing import Listing, Page, Text
from betatrail.stream.observations import ID, KEY, TIME, learning_order, with_column
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged
from betatrail.stream.settings import refuse_unknown_names
from betatrail.stream.times import Precision

log = logging.getLogger(__name__)
KEPT_ROWS = 1_000_000  # over all keys, for a summary that needs the rows themselves


class Replay:
    """It keeps about `keep` of the latest rows for the summary; None keeps them all."""

    def __init__(self, fold: Fold, rows: Rows, keep: int | None = 0) -> None:
        self.fold, self.rows, self.keep = fold, rows, keep
        self.states: dict[str, bytes] = {}
        self.steps = 0
        self.set_aside: Counter[str] = Counter()
        self._recent: deque[tuple[list[str], Folded]] = deque()
        if rows.precision is None and fold.model.needs_times:
            raise InputError(
                "This model needs each row's time, and no time column was found. Name it with --time."
            )

    def listing(self, then: Callable[[], None] = lambda: None) -> Listing:
        """`then` runs after the last page, in time to keep a failure from becoming a file."""
        return Listing(self._pages(then), self.rows.precision or Precision.DATE)

    def find_labels(self) -> None:
        """A first pass, so that every page has the same columns."""
        if self.fold.model.finds_labels:
            deque(Replay(self.fold, self.rows).learn(), maxlen=0)

    def learn(self) -> Iterator[Page]:
        with progress_bar("Learning", self.rows.count) as advance:
            for batch in counted(self.rows.batches(), advance):
                keys, batch, pieces = _by_key(batch)
                folded = self.fold.run(
                    batch, pieces, Ragged.from_bytes([self.states.get(key, b"") for key in keys])
                )
                self.states.update(zip(keys, folded.states.to_bytes(), strict=True))
                for positions, reason in folded.set_aside:
                    self.set_aside[reason] += len(positions)
                self.steps += len(folded.steps)
                self._keep(keys, folded)
                times = batch[TIME].to_numpy()[folded.positions]
                if self.rows.precision is None:
                    times[:] = np.iinfo(np.int64).min  # NaT
                yield self.fold.page(
                    folded, times, Text(np.arange(len(keys)).repeat(folded.pieces.lengths), keys)
                )

    def summary(
        self, key: str | None = None, tests: Sequence[str] = (), level: float = 0.95
    ) -> dict[str, Any]:
        """As `Store.summary` gives it, once the rows have been learned."""
        saved = {name: Ragged.from_bytes([self.states[name]]) for name in sorted(self.states)}
        table = estimates_by_key(self.fold, saved)
        learned = [row["key"] for row in table if row["n"]]
        aside = {"set_aside": dict(self.set_aside)}
        if key is None and len(learned) > 1 and not tests:
            return {"keys": [row for row in table if row["n"]], **aside}
        if (key := learned[0] if key is None and len(learned) == 1 else key) not in learned:
            raise InputError(f"Choose the key to summarise with --only, such as {learned[0]!r}.")
        assert key is not None
        recent = self.recent(key)
        return {
            "key": key,
            **summarise(self.fold, saved[key], recent, self.rows.precision, tests, level),
            **aside,
        }

    def recent(self, key: str) -> Recent:
        parts = [Recent.of(self.fold.nothing())]
        for keys, folded in self._recent:
            spans = dict(zip(keys, pairwise(folded.pieces.offsets), strict=True))
            parts.append(Recent.of(folded, slice(*spans.get(key, (0, 0)))))
        return Recent.joined(parts, None if self.keep is None else RECENT_ROWS)

    def conclude(self) -> None:
        """Report the rows set aside. It is an error if none was left."""
        self.warn()
        if not self.steps:
            raise InputError(f"No row could be learned, of {self.rows.count:,}.")

    def warn(self) -> None:
        for reason, count in self.set_aside.most_common(10):
            log.warning("%s set aside: %s", f"{count:,} row{'s' * (count > 1)}", reason)

    def _keep(self, keys: list[str], folded: Folded) -> None:
        if self.keep != 0:
            self._recent.append((keys, folded._replace(estimates=np.empty(0))))
        limit = self.keep and min(self.keep, RECENT_ROWS * len(self.states))
        while limit and sum(len(kept.steps) for _, kept in list(self._recent)[1:]) >= limit:
            self._recent.popleft()

    def _pages(self, then: Callable[[], None]) -> Iterator[Page]:
        self.find_labels()
        yield self.fold.empty_page()
        yield from self.learn()
        then()


def _by_key(batch: pa.Table) -> tuple[list[str], pa.Table, Pieces]:
    """The keys in order of name, the batch in learning order, and a piece for each key."""
    if batch[TIME].null_count:
        batch = with_column(batch, TIME, np.arange(len(batch)))
    has_no_keys = pc.max(pc.binary_length(batch[KEY])).as_py() == 0
    if has_no_keys and ID not in batch.column_names:
        return [""], batch, Pieces.of_keys([len(batch)])
    encoded = batch[KEY].combine_chunks().dictionary_encode()
    names = encoded.dictionary.to_pylist()
    ranks = np.argsort(np.argsort(np.array(names, object)))
    codes = ranks[encoded.indices.to_numpy()]
    if len(names) > 1 or ID in batch.column_names:
        batch = batch.take(learning_order(batch, codes))
    return sorted(names), batch, Pieces.of_keys(np.bincount(codes))


def split_settings(settings: Mapping[str, Any]) -> tuple[Fold, Layout]:
    """A model's settings and a stream's, given together."""
    given = {
        "features" if name == "feature" else name: value
        for name, value in settings.items()
        if value is not None
    }
    refuse_unknown_names(
        given, {"learner", *Layout.model_fields, *(n for m in LEARNERS.values() for n in m.model_fields)}
    )
    layout = Layout.parse({name: given.pop(name) for name in Layout.model_fields if name in given})
    return parse_model(given).fold([], detailed=True), layout


def replay(source: Any, *, join: Mapping[str, Any] | None = None, **settings: Any) -> pd.DataFrame:
    """The trajectory of a model over a file or a frame. The settings are those of the config."""
    fold, layout = split_settings(settings)
    with file_rows(source, layout, fold, join or {}) as rows:
        run = Replay(fold, rows)
        frame = run.listing().frame()
    run.conclude()
    frame = frame if len(run.states) < 2 else frame.sort_values("key", kind="stable", ignore_index=True)
    frame.attrs["set_aside"] = dict(run.set_aside)
    return frame


def replay_summary(
    source: Any,
    *,
    join: Mapping[str, Any] | None = None,
    only: str | None = None,
    tests: Sequence[str] = (),
    level: float = 0.95,
    full: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """What `Store.summary` would give after the same rows."""
    fold, layout = split_settings(settings)
    with file_rows(source, layout, fold, join or {}) as rows:
        run = Replay(fold, rows, None if full else KEPT_ROWS)
        deque(run.learn(), maxlen=0)
    run.conclude()
    return run.summary(only, tests, level)
