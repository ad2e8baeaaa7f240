"""Rows grouped by key, and cut into pieces wherever a state is wanted."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from betatrail.stream.errors import DamagedStateError
from betatrail.stream.kernels.arrays import group_rows
from betatrail.stream.observations import Bools, Floats, Ints
from betatrail.stream.ragged import Ragged, offsets_of, ranges


@dataclass(frozen=True, slots=True)
class Pieces:
    """Piece i holds the rows from `offsets[i]` to `offsets[i + 1]`, which may be none.

    A piece either begins a key or continues the piece before it.
    """

    offsets: Ints
    begins_key: Bools
    # How many floats of earlier rows each piece's state may hold. Where they do not fit, `tails`
    # sets this to 0 and, unless the piece ends its key, leaves them out: that state is void.
    room: Ints | None = None

    @classmethod
    def of_keys(cls, counts: Ints | list[int]) -> Self:
        """One piece for each key."""
        return cls(offsets_of(np.asarray(counts, np.int64)), np.ones(len(counts), np.bool_))

    def __len__(self) -> int:
        return len(self.begins_key)

    @property
    def key_numbers(self) -> Ints:
        """For each piece, which of the keys it belongs to."""
        begun: Ints = self.begins_key.cumsum()
        return begun - 1

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    def among(self, kept: Ints) -> "Pieces":
        """The same pieces, once only the rows at the rising positions `kept` are left."""
        return Pieces(kept.searchsorted(self.offsets), self.begins_key, self.room)

    def shares(self, most: int) -> list[slice]:
        """Runs of pieces with about as many rows each, cut only between keys."""
        if most < 2:
            return [slice(0, len(self))]
        beginnings = np.append(self.begins_key.nonzero()[0], len(self))
        cuts = beginnings[self.offsets[beginnings].searchsorted(np.arange(most) * self.offsets[-1] // most)]
        return [slice(a, b) for a, b in pairwise(sorted({0, *cuts.tolist(), len(self)}))]


def group_by_code(codes: Ints, keys: int) -> tuple[Ints, Pieces]:
    """The order that brings each key's rows together and keeps their order, and the pieces."""
    pieces = Pieces.of_keys(np.bincount(codes, minlength=keys))
    order = np.empty(len(codes), np.int64)
    group_rows(codes.astype(np.int64), pieces.offsets.copy(), order)
    return order, pieces


class Continued(NamedTuple):
    """New rows, with each key's last rows from earlier batches put before them."""

    rows: Floats  # one column per row
    oldest: Ints  # for each piece, where its key's rows begin, the earlier ones included
    starts: Ints
    stops: Ints
    pieces: Pieces

    @classmethod
    def of(cls, rows: Floats, pieces: Pieces, tails: Ragged) -> Self:
        if (tails.lengths % len(rows)).any():
            raise DamagedStateError
        counts, keys = tails.lengths // len(rows), pieces.key_numbers
        key_starts = pieces.offsets[:-1][pieces.begins_key]
        shifts = counts.cumsum()
        if counts.any():
            earlier = tails.flatten().reshape(-1, len(rows)).T
            rows = np.insert(rows, key_starts.repeat(counts), earlier, axis=1)
        return cls(
            np.ascontiguousarray(rows),
            (key_starts + shifts - counts)[keys],
            pieces.offsets[:-1] + shifts[keys],
            pieces.offsets[1:] + shifts[keys],
            pieces,
        )

    def tails(self, firsts: Ints) -> Ragged:
        """For each piece, the rows from `firsts` to its end: what the next batch will need."""
        if (room := self.pieces.room) is not None:
            room[(self.stops - firsts) * len(self.rows) > room] = 0
            goes_on = ~np.append(self.pieces.begins_key[1:], True)
            firsts = np.where(goes_on & (room == 0), self.stops, firsts)
        values = self.rows[:, ranges(firsts, self.stops)].T.ravel()
        return Ragged.end_to_end(values, (self.stops - firsts) * len(self.rows))
