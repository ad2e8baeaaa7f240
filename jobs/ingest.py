"""Stores a file's rows and learns them."""

import time
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from betatrail.jobs.advance import Advancer
from betatrail.jobs.progress import counted, prefetched, progress_bar
from betatrail.jobs.report import Report
from betatrail.storage import catalog
from betatrail.storage.log import BATCH_ROWS
from betatrail.stream.errors import InputError
from betatrail.stream.files import Recording, read_file
from betatrail.stream.observations import KEY, TIME, with_column
from betatrail.stream.sources.base import Delivery
from betatrail.stream.sources.settings import Stream, YahooStream
from betatrail.stream.times import parse_span

TICK = 0.2  # seconds between the commits of a paced ingest


def ingest(
    advancer: Advancer,
    name: str,
    source: str,
    replace: bool = False,
    speed: str | None = None,
    key: str | None = None,
) -> Report:
    """All of the file or none of it; with `speed`, commit by commit at that pace."""
    stream = advancer.config.stream(name)
    if replace and (stream.identity == "content" or speed):
        raise InputError(f"--replace needs `id` on the stream {name}, and cannot be paced.")
    if key is not None and not (stream.key or isinstance(stream, YahooStream)):
        raise InputError(f"--as-key needs `key` on the stream {name}.")
    layout = stream if key is None else stream.model_copy(update={"key": None})
    with progress_bar("Reading"):
        recording = read_file(source, layout, advancer.config.needed(name))
    with recording, progress_bar("Learning", recording.rows) as advance:
        _check_times(advancer, name, recording, bool(speed))
        batches = counted(
            (_keyed(batch, stream, key) for batch in prefetched(recording.batches(BATCH_ROWS))), advance
        )
        if not speed:
            delivery = Delivery(batches, {}, recording.rejects, (), True, replace)
        else:
            delivery = Delivery(rejects=recording.rejects)
        total = advancer.advance(name, delivery)
        total.counts["duplicate"] += recording.repeats
        for batch in paced(batches, speed) if speed else ():
            report = advancer.advance(name, Delivery([batch], may_repeat=True))
            total.counts.update(report.counts)
            total.reasons.update(report.reasons)
            total.problems |= report.problems
        return total


def _check_times(advancer: Advancer, name: str, recording: Recording, is_paced: bool) -> None:
    with advancer.database.reading() as connection:
        timed = catalog.stream(connection, name).timed
    if (
        recording.rows
        and not recording.timed
        and (timed or is_paced or advancer.config.streams[name].identity == "time")
    ):
        raise InputError(f"No time column was found in the file. Name it with `time` on the stream {name}.")
    if advancer.config.streams[name].identity == "time" and recording.repeats > recording.rows + 10:
        raise InputError(
            "The file has several rows for most of its times, and only the last of each would "
            "count. If it holds several series, the stream needs a `key`. Nothing was stored."
        )
    if recording.timed and timed is False:
        raise InputError(f"The file has times, and the stored rows of {name} have none. Use another stream.")


def _keyed(batch: pa.Table, stream: Stream, key: str | None) -> pa.Table:
    """A file of bars belongs to the stream's symbol, unless it names its own."""
    if key is not None:
        return with_column(batch, KEY, pa.repeat(key, len(batch)))
    if not isinstance(stream, YahooStream) or batch[KEY][0].as_py():
        return batch
    if column := next((name for name in ("symbol:text", "ticker:text") if name in batch.column_names), None):
        symbols, batch = batch[column].fill_null(""), batch.drop_columns(column)
    elif len(stream.symbols) == 1:
        symbols = pa.repeat(stream.symbols[0], len(batch))
    else:
        raise InputError("The stream has several symbols, so the file needs a column `symbol` or `ticker`.")
    return with_column(batch, KEY, symbols)


def paced(batches: Iterable[pa.Table], speed: str) -> Iterator[pa.Table]:
    """Rows as they fall due. `speed` is rows a second, or a span of the data's time a second."""
    try:
        pace, by_clock = float(speed), False
    except ValueError:
        pace, by_clock = parse_span(speed if speed[-1] != "x" else f"{speed[:-1]}s"), True
    if not 0 < pace < np.inf:
        raise InputError("--speed is rows a second, such as 50, or data time a second, such as 30d.")
    began, origin, done = time.monotonic(), None, 0
    for batch in batches:
        times = batch[TIME].to_numpy()
        origin = times[0] if origin is None else origin
        # Rows of one time go together, so that each is matched against the log once.
        due = (times - origin if by_clock else done + times.searchsorted(times)) / pace
        start, done = 0, done + len(batch)
        while start < len(batch):
            time.sleep(max(due[start] - (time.monotonic() - began), TICK))
            stop = max(
                int(due.searchsorted(time.monotonic() - began, "right")),
                int(due.searchsorted(due[start], "right")),
            )
            yield batch.slice(start, stop - start)
            start = stop
