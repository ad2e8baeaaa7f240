"""The least, the greatest and the last value of each column over a stretch of trajectory.

They let a chart of a million rows keep its extremes without reading the rows.
"""

from collections.abc import Sequence

import numpy as np

from betatrail.stream.observations import Bools, Floats, Ints
from betatrail.stream.pieces import Pieces
from betatrail.stream.trajectory import RECORDED

LOW, HIGH, LAST = range(3)
COLUMNS = ("time", "step", *RECORDED)  # and then each term's estimate and standard error


def unpack(blobs: Sequence[bytes], terms: int) -> Floats:
    """Indexed by outline, column and part. Terms that were not yet met are NaN."""
    size = (len(COLUMNS) + 2 * terms) * 3 * 8
    blank = np.full(size // 8, np.nan, "<f8").tobytes()
    data = bytearray().join(blob + blank[len(blob) :] for blob in blobs)
    return np.frombuffer(data, "<f8").reshape(len(blobs), size // 24, 3)


def extend(earlier: Floats, is_open: Bools, columns: Sequence[Floats | Ints], pieces: Pieces) -> Floats:
    """Each piece's outline. A key's first piece goes on from `earlier` if that stretch is open."""
    outlines = np.full((len(pieces), *earlier.shape[1:]), np.nan)
    firsts, filled = pieces.begins_key.nonzero()[0], pieces.lengths > 0
    outlines[firsts[is_open]] = earlier[is_open]
    outlines[firsts, :, LAST] = earlier[:, :, LAST]
    if filled.any():
        values, starts = np.array(columns), pieces.offsets[:-1][filled]
        for part, extreme in ((LOW, np.fmin), (HIGH, np.fmax)):
            outlines[filled, :, part] = extreme(
                outlines[filled, :, part], extreme.reduceat(values, starts, axis=1).T
            )
        outlines[filled, :, LAST] = values[:, pieces.offsets[1:][filled] - 1].T
    latest = np.maximum.accumulate(np.arange(len(pieces)) * (filled | pieces.begins_key))
    outlines[:, :, LAST] = outlines[latest, :, LAST]
    return outlines


def estimates(blob: bytes, terms: Sequence[str]) -> dict[str, float | None]:
    last = unpack([blob], len(terms))[0, len(COLUMNS) :: 2, LAST].tolist()
    return {term: value if np.isfinite(value) else None for term, value in zip(terms, last, strict=True)}
