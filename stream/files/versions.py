"""Of the lines that share an id, the last one counts, wherever its time would sort it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from betatrail.stream.observations import ID, KEY, TIME

Tables = Callable[[], Iterable[pa.Table]]


def last_versions(tables: Tables) -> tuple[Tables, int]:
    """The tables without the lines that a later one overrules, and how many those are."""
    hashes: list[Any] = [np.empty(0, np.uint64)]
    for table in tables():
        identity = table.select([KEY, ID if ID in table.column_names else TIME]).to_pandas()
        hashes.append(pd.util.hash_pandas_object(identity, index=False).to_numpy())
    joined = np.concatenate(hashes)
    hashes.clear()
    ordered = np.sort(joined)
    # As a rule few ids repeat, and a table of those alone is small.
    suspects = np.isin(joined, ordered[1:][ordered[1:] == ordered[:-1]]).nonzero()[0]
    is_last = np.ones(len(joined), np.bool_)
    is_last[suspects] = ~pd.Index(joined[suspects]).duplicated("last")

    def kept() -> Iterator[pa.Table]:
        done = 0
        for table in tables():
            yield table.filter(is_last[done : (done := done + len(table))])

    return kept, len(is_last) - int(is_last.sum())
