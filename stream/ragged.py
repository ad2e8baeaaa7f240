"""Float arrays of unequal length, one per key, handled with no Python loop over the keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from betatrail.stream.errors import DamagedStateError
from betatrail.stream.kernels.arrays import copy_runs, find_parts, trim_zeros
from betatrail.stream.observations import Floats, Ints


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def ranges(starts: Ints, stops: Ints) -> Ints:
    """All the integers from each start to its stop."""
    offsets = offsets_of(lengths := stops - starts)
    if len(starts) == 1:
        return np.arange(starts[0], stops[0])
    integers: Ints = (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])
    return integers


@dataclass(frozen=True, slots=True)
class Ragged:
    """Array i is `values[starts[i]:starts[i] + lengths[i]]`."""

    values: Floats
    starts: Ints
    lengths: Ints

    @classmethod
    def end_to_end(cls, values: Floats, lengths: Ints) -> Self:
        return cls(values, offsets_of(lengths)[:-1], lengths)

    @classmethod
    def empty(cls, count: int) -> Self:
        return cls(np.empty(0), np.zeros(count, np.int64), np.zeros(count, np.int64))

    @classmethod
    def from_bytes(cls, blobs: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, blobs), np.int64, len(blobs)) // 8
        return cls.end_to_end(np.frombuffer(bytearray().join(blobs), "<f8"), lengths)

    @classmethod
    def from_matrix(cls, matrix: Floats, start: int, stop: int) -> Self:
        """Columns `start` to `stop` of each row, less the zeros at their end."""
        starts = np.arange(start, matrix.size, matrix.shape[1])
        trim_zeros(values := matrix.ravel(), starts, lengths := np.full(len(starts), stop - start))
        return cls(values, starts, lengths)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """For each key, the lengths of its parts and then the parts, as one array."""
        lengths = np.array([part.lengths for part in parts])
        sizes = lengths.sum(axis=0) + len(parts)
        joined = cls.end_to_end(np.empty(sizes.sum()), sizes)
        joined.values[joined.starts + np.arange(len(parts))[:, None]] = lengths
        places = joined.starts + len(parts)
        for part in parts:
            copy_runs(part.values, part.starts, joined.values, places, part.lengths)
            places += part.lengths
        return joined

    def split(self, count: int) -> list["Ragged"]:
        """The inverse of `join`. An empty array splits into empty parts."""
        starts, lengths = np.zeros((2, count, len(self)), np.int64)
        # The compiled code trusts these lengths, and they come from a file.
        if not find_parts(self.values, self.starts, self.lengths, starts, lengths):
            raise DamagedStateError
        return [Ragged(self.values, *part) for part in zip(starts, lengths, strict=True)]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Floats:
        return self.values[self.starts[index] : self.starts[index] + self.lengths[index]]

    def take(self, indices: Ints) -> "Ragged":
        return Ragged(self.values, self.starts[indices], self.lengths[indices])

    def copy_into(self, target: Floats, places: Ints) -> None:
        copy_runs(self.values, self.starts, target, places, self.lengths)

    def flatten(self) -> Floats:
        flat = np.empty(self.lengths.sum())
        self.copy_into(flat, offsets_of(self.lengths))
        return flat

    def to_bytes(self) -> list[bytes]:
        data = self.flatten().astype("<f8", copy=False).tobytes()
        return [data[a:b] for a, b in pairwise((offsets_of(self.lengths) * 8).tolist())]
