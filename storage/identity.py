"""Has this row come before? Matching arrivals against the log, by id, by time or by content."""

import zlib
from collections.abc import Collection
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from betatrail.storage import catalog
from betatrail.storage.log import KEY_ID, SEQ, Log
from betatrail.stream.expressions import Input
from betatrail.stream.observations import (
    ID,
    TEXT,
    TIME,
    Bools,
    Ints,
    cell_columns,
    concatenate,
    learning_order,
    value_of,
)
from betatrail.stream.times import EARLIEST

NOTHING_STORED = pa.schema(dict.fromkeys([KEY_ID, TIME, SEQ], pa.int64())).empty_table()


class Fate(IntEnum):
    ACCEPTED = 0
    DUPLICATE = 1
    CORRECTED = 2
    EXTENDED = 3  # the same row again, with further columns that no model reads
    REFUSED = 4


class Matched(NamedTuple):
    stored: pa.Table  # the rows that the arrivals might repeat
    fates: NDArray[Any]  # for each arrival
    written: Ints  # the arrivals to store: the last version of each row that changed
    replaced: Ints  # for each of those, the stored row that it replaces, or -1
    confirmed: Ints  # the stored rows that some arrival stands for


class Matcher:
    """Looks up only what a batch could repeat, so that rows which are plainly new cost nothing."""

    def __init__(self, log: Log, needed: Collection[Input], may_repeat: bool) -> None:
        self.log, self.needed, self.may_repeat = log, needed, may_repeat

    def match(self, batch: pa.Table, last_times: Ints) -> Matched:
        """`last_times` has, for each row, the latest time that its key had before."""
        identity, timed = self.log.stream.layout["identity"], bool(self.log.stream.timed)
        keys, moments = batch[KEY_ID].to_numpy(), batch[TIME].to_numpy()
        stored, repeats = NOTHING_STORED, np.zeros(len(batch), np.bool_)
        if identity == "id":
            ids = pc.unique(batch[ID])
            if (last_times > EARLIEST).any():
                stored = self.log.with_ids(ids.to_pylist(), np.unique(keys).tolist())
            if len(stored) or len(ids) < len(batch):
                return _follow_identities(stored, batch, timed, self.needed)
        elif identity == "time":
            stored, order = (self._at_their_times(keys, moments, last_times), learning_order(batch, keys))
            is_twin = (np.diff(moments[order]) == 0) & (np.diff(keys[order]) == 0)
            if len(stored) or is_twin.any():
                return _follow_identities(stored, batch, timed, self.needed)
        elif self.may_repeat and not timed:
            repeats = self._all_stored.claim(fingerprints(batch, timed))
        elif self.may_repeat and len(stored := self._at_their_times(keys, moments, last_times)):
            repeats = Unmatched(fingerprints(stored, timed)).claim(fingerprints(batch, timed))
        written, fates = (~repeats).nonzero()[0], np.where(repeats, Fate.DUPLICATE, Fate.ACCEPTED)
        return Matched(stored, fates, written, np.full(len(written), -1), written[:0])

    def _at_their_times(self, keys: Ints, moments: Ints, last_times: Ints) -> pa.Table:
        if not (is_old := moments <= last_times).any():
            return NOTHING_STORED
        old = moments[is_old]
        return self.log.between(np.unique(keys[is_old]).tolist(), int(old.min()), int(old.max()))

    @cached_property
    def _all_stored(self) -> "Unmatched":
        """Without times, a row might repeat any earlier one."""
        keys = list(catalog.key_ids(self.log.connection, self.log.stream.id).values())
        prints = [fingerprints(page, timed=False) for page in self.log.pages(keys)]
        return Unmatched(np.concatenate([np.empty(0, np.uint64), *prints]))


def fingerprints(rows: pa.Table, timed: bool) -> NDArray[np.uint64]:
    """A hash of each row's key, time and cells, whatever other columns its table has."""
    total = np.zeros(len(rows), np.uint64)
    for name in [KEY_ID, *[TIME] * timed, *cell_columns(rows)]:
        hashes = pd.util.hash_array(rows[name].to_numpy())
        salted = pd.util.hash_array(hashes ^ np.uint64(zlib.crc32(name.encode())))
        total += salted * rows[name].is_valid().to_numpy()
    return total


class Unmatched:
    """Stored rows by content. Each can stand for one arrival."""

    def __init__(self, prints: NDArray[np.uint64]) -> None:
        self.prints, self.counts = np.unique(prints, return_counts=True)

    def claim(self, prints: NDArray[np.uint64]) -> Bools:
        """Which arrivals repeat a stored row: the first n of those alike, if n are left."""
        if not len(self.prints):
            return np.zeros(len(prints), np.bool_)
        places = self.prints.searchsorted(prints).clip(max=len(self.prints) - 1)
        occurrence = pd.Series(prints).groupby(prints).cumcount().to_numpy()
        repeats: Bools = (self.prints[places] == prints) & (occurrence < self.counts[places])
        np.subtract.at(self.counts, places[repeats], 1)
        return repeats


def _follow_identities(
    stored: pa.Table, arrivals: pa.Table, timed: bool, needed: Collection[Input]
) -> Matched:
    """Follow each identity from its stored row through its arrivals, in their order."""
    rows, held = concatenate([stored, arrivals]), len(stored)
    names, _ = pd.factorize(rows[ID if ID in arrivals.column_names else TIME].to_pandas())
    identities, _ = pd.factorize(names * (rows[KEY_ID].to_numpy().max() + 1) + rows[KEY_ID].to_numpy())
    firsts = np.unique(identities, return_index=True)[1]
    origin = firsts[identities]  # the stored row, where there is one

    order = identities.argsort(kind="stable")
    order = order[~_spoils_a_number(rows, order, identities[order], needed)]
    prints = fingerprints(rows, timed)
    follows = np.append(False, np.diff(identities[order]) == 0)
    lasts = order[np.append(~follows[1:], True)]  # by identity
    changes = (lasts >= held) & ((firsts >= held) | (prints[lasts] != prints[firsts]))

    fates = np.full(len(rows), Fate.REFUSED, np.int8)
    fates[order] = np.where(follows, Fate.DUPLICATE, Fate.ACCEPTED)
    previous = np.append(0, order[:-1])
    differs = follows & (prints[order] != prints[previous]) & changes[identities[order]]
    new, old = order[differs], previous[differs]
    fates[new] = np.where(
        _only_adds(rows.take(old), rows.take(new), timed, needed), Fate.EXTENDED, Fate.CORRECTED
    )

    written = np.sort(lasts[changes])
    replaced = np.where(origin[written] < held, origin[written], -1)
    return Matched(
        stored, fates[held:], written - held, replaced, np.unique(origin[held:][origin[held:] < held])
    )


def _spoils_a_number(rows: pa.Table, order: Ints, identities: Any, needed: Collection[Input]) -> Bools:
    """For the rows in that order: an unreadable value is no correction of a good one."""
    spoils = np.zeros(len(rows), np.bool_)
    for name in {column for column, as_label in needed if not as_label} & set(rows.column_names):
        is_bad = _unreadable(rows, name)[order]
        readable = np.maximum.accumulate(np.arange(len(rows)) * ~is_bad)  # the last that was
        had_number = np.isfinite(rows[name].to_numpy()[order][readable])
        spoils |= is_bad & had_number & (identities[readable] == identities)
    return spoils


def _unreadable(rows: pa.Table, name: str) -> Bools:
    is_bad: Bools = np.isinf(rows[name].to_numpy())
    if name + TEXT in rows.column_names:
        places, words = pd.factorize(rows[name + TEXT].to_pandas())
        is_bad |= ~np.isfinite([*map(value_of, words), 0.0])[places]
    return is_bad


def _only_adds(old: pa.Table, new: pa.Table, timed: bool, needed: Collection[Input]) -> Bools:
    is_same = np.ones(len(old), np.bool_)
    for name in [*[TIME] * timed, *cell_columns(old)]:
        was_missing, is_missing = old[name].is_null().to_numpy(), new[name].is_null().to_numpy()
        may_fill = all(column != name.removesuffix(TEXT) for column, _ in needed)
        is_same &= (old[name].to_numpy() == new[name].to_numpy()) | (was_missing & (is_missing | may_fill))
    return is_same
