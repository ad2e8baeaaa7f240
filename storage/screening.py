"""Which rows a stream cannot hold, given what it holds already."""

import numpy as np
import pyarrow as pa

from betatrail.storage.catalog import StreamRecord
from betatrail.storage.ledger import Ledger
from betatrail.storage.status import newest_time
from betatrail.stream import times
from betatrail.stream.observations import TIME, cell_columns

MOST_FIELDS = 1_500  # PostgreSQL allows 1,600 columns
LONGEST_LEAP = 7 * times.DAY  # into the future
PROMPT = times.DAY // 24  # a row that comes this near its own time shows a live stream


def misfits(ledger: Ledger, stream: StreamRecord, batch: pa.Table) -> dict[int, str]:
    """Their places in the batch, with the reasons."""
    found: dict[int, str] = {}
    for name in new_fields(stream, batch)[MOST_FIELDS - len(stream.fields) :]:
        reason = f"{name} would take the stream past {MOST_FIELDS:,} columns"
        found |= dict.fromkeys(batch[name].is_valid().to_numpy().nonzero()[0].tolist(), reason)
    has_time = batch[TIME].is_valid().to_numpy()
    timed = has_time.mean() > 0.5 if stream.timed is None else stream.timed
    theirs, ours = ("no time", "do") if timed else ("a time", "do not")
    reason = f"it has {theirs}, and the stream's rows {ours}"
    misdated = dict.fromkeys(_misdated(ledger, stream, batch), "its time lies over a week in the future")
    return found | misdated | dict.fromkeys((has_time != timed).nonzero()[0].tolist(), reason)


def new_fields(stream: StreamRecord, batch: pa.Table) -> list[str]:
    unknown = (name for name in cell_columns(batch) if name not in stream.fields)
    return [name for name in unknown if batch[name].null_count < len(batch)]


def is_live(batch: pa.Table) -> bool:
    return bool((np.abs(batch[TIME].to_numpy() - times.now()) <= PROMPT).any())


def _misdated(ledger: Ledger, stream: StreamRecord, batch: pa.Table) -> list[int]:
    """On a live stream, such a row would stay the newest, and make all that follow it late."""
    moments, now = batch[TIME].to_numpy(), times.now()
    if not (moments > now + LONGEST_LEAP).any() or not (stream.live or is_live(batch)):
        return []
    stored = newest_time(ledger.transaction.connection, stream) or now
    start = max(now, stored, *(key.last_time for key in ledger.keys.values()))
    path = np.append(start, np.sort(moments[moments > start]))
    leaps = (np.diff(path) > LONGEST_LEAP).nonzero()[0]
    return (moments > path[leaps[0]]).nonzero()[0].tolist() if len(leaps) else []
