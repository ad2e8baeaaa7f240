"""Which rows a stream cannot hold, given what it holds already."""

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from betatrail.storage.catalog import StreamRecord
from betatrail.storage.status import newest_time
from betatrail.stream import times
from betatrail.stream.observations import TIME, cell_columns

MOST_FIELDS = 1_500  # PostgreSQL allows 1,600 columns
LONGEST_LEAP = 7 * times.DAY  # into the future


def misfits(connection: sa.Connection, stream: StreamRecord, batch: pa.Table) -> dict[int, str]:
    """Their places in the batch, with the reasons."""
    found: dict[int, str] = {}
    for name in new_fields(stream, batch)[MOST_FIELDS - len(stream.fields) :]:
        reason = f"{name} would take the stream past {MOST_FIELDS:,} columns"
        found |= dict.fromkeys(batch[name].is_valid().to_numpy().nonzero()[0].tolist(), reason)
    has_time = batch[TIME].is_valid().to_numpy()
    timed = has_time.mean() > 0.5 if stream.timed is None else stream.timed
    theirs, ours = ("no time", "do") if timed else ("a time", "do not")
    reason = f"it has {theirs}, and the stream's rows {ours}"
    misdated = dict.fromkeys(_misdated(connection, stream, batch), "its time lies over a week in the future")
    return found | misdated | dict.fromkeys((has_time != timed).nonzero()[0].tolist(), reason)


def new_fields(stream: StreamRecord, batch: pa.Table) -> list[str]:
    unknown = (name for name in cell_columns(batch) if name not in stream.fields)
    return [name for name in unknown if batch[name].null_count < len(batch)]


def _misdated(connection: sa.Connection, stream: StreamRecord, batch: pa.Table) -> list[int]:
    """On a live stream, such a row would stay the newest, and make all that follow it late."""
    moments, now = batch[TIME].to_numpy(), times.now()
    if not (is_ahead := moments > now).any():
        return []
    path = np.append(now, np.sort(moments[is_ahead]))
    if not len(leaps := (np.diff(path) > LONGEST_LEAP).nonzero()[0]):
        return []
    newest = newest_time(connection, stream)
    is_live = newest is not None and abs(newest - now) <= times.DAY
    return (moments > path[leaps[0]]).nonzero()[0].tolist() if is_live else []
