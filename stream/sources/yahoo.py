"""Prices from Yahoo: which bars to ask for, and how to keep a history on one price basis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from betatrail.stream import times
from betatrail.stream.observations import KEY, TIME, Bools, Ints
from betatrail.stream.sources.background import unless_stopped
from betatrail.stream.sources.base import Context, Cursor, Delivery, Gap, Move, Pull, SourceError
from betatrail.stream.sources.markets import MINUTE, Market, market_of
from betatrail.stream.sources.schedules import next_multiple
from betatrail.stream.sources.settings import YahooStream, resolve_start
from betatrail.stream.sources.yahoo_client import COLUMNS, Chart, OutageError, fetch
from betatrail.stream.times import DAY

WEEK = 7 * DAY
LOOK_BACK_DAYS = {"1m": 30, "60m": 730, "1h": 730, "1d": 99 * 365}  # otherwise 60
DAILY_OVERLAP = 30 * DAY
INTRADAY_OVERLAP = 4 * DAY  # reaches over a weekend
OUTAGES_IN_A_ROW = 3


def pull(stream: YahooStream, context: Context) -> Pull:
    cursors = context.stored.cursors()
    outages = 0
    for symbol in dict.fromkeys(stream.symbols):
        try:
            delivery = Update(stream, symbol, context, times.now()).deliver(cursors.get(symbol))
        except SourceError as error:
            failure = SourceError(f"{symbol}: {error}", error.retry_after)
            outages = outages + 1 if isinstance(error, OutageError) else 0
            if outages == OUTAGES_IN_A_ROW:
                raise failure from None
            yield failure
        else:
            outages = 0
            yield delivery


@dataclass(frozen=True)
class Update:
    """One pull of one symbol. Frames of bars are indexed by time."""

    stream: YahooStream
    symbol: str
    context: Context
    now: int

    def deliver(self, before: Cursor | None) -> Delivery:
        cursor = self._resume(before)
        start, latest = cursor["from"], cursor["latest"]
        if start is not None and start >= self.now:
            return Delivery(cursors={self.symbol: Move(before, cursor)})
        since = origin = self._reach if start is None else start
        if latest is not None:
            overlap = DAILY_OVERLAP if self.stream.span == DAY else INTRADAY_OVERLAP
            since = max((latest - overlap) // DAY * DAY, origin)
            bars, market = self._finished_bars(since)
            stored = self._stored(int(min([since, *bars.index[:1]])))
        carried = None
        if latest is None or _may_have_changed_basis(stored, bars):
            stored = self._stored(None)
            since = int(min([origin, *stored.index[:1]]))
            bars, market = self._finished_bars(since)
            if bars.empty and stored.empty and since < self.now - WEEK:
                raise SourceError("Yahoo has no prices for this symbol. It may be delisted.")
            carried = self._carried_over(stored, bars)
        gaps = [
            *self._out_of_reach(start if latest is None else latest + self.stream.span, bars),
            *self._vanished(stored, bars, since),
            *self._missing_sessions(stored, bars, market),
        ]
        if not bars.empty:
            cursor = cursor | {"latest": int(max([bars.index[-1], *stored.index[-1:]]))}
        rows = pd.concat([carried, bars]).sort_index()
        batches = [] if rows.empty else [self._batch(rows)]
        return Delivery(batches, {self.symbol: Move(before, cursor)}, gaps=gaps)

    def _resume(self, cursor: Cursor | None) -> Cursor:
        """The stored cursor, or a fresh one if the stream is new or has a new `start`."""
        interval, start = self.stream.interval, self.stream.start
        if cursor and times.parse_span(cursor["interval"]) != self.stream.span:
            raise SourceError(
                f"this stream holds {cursor['interval']} bars. Give the stream of {interval} bars a new name."
            )
        if cursor and cursor["start"] == start:
            return cursor
        first = None if start is None else resolve_start(start, self.now)
        if first is not None:
            first -= first % self.stream.span
        return {"interval": interval, "start": start, "from": first, "latest": None}

    @property
    def _limit(self) -> int:
        return self.now - LOOK_BACK_DAYS.get(self.stream.interval, 60) * DAY

    @property
    def _reach(self) -> int:
        """The earliest time to ask for: inside the limit on arrival, and not inside a bar."""
        return next_multiple(self._limit + MINUTE, 30 * MINUTE)

    def _fetch(self, interval: str, start: int, end: int) -> Chart:
        request = partial(fetch, self.symbol, interval, start, end, self.stream.base_url)
        return unless_stopped(request, self.context.stop)

    def _finished_bars(self, since: int) -> tuple[pd.DataFrame, Market]:
        since, end = max(since, self._reach), self.now + DAY
        step = WEEK if self.stream.interval == "1m" else end - self._limit
        charts = [
            self._fetch(self.stream.interval, start, min(start + step, end))
            for start in range(min(since, self.now - 1), self.now, step)
        ]
        bars = pd.concat(chart.bars for chart in charts)
        bars = bars[~bars.index.duplicated(keep="last")].sort_index()
        market = market_of(self.symbol, charts[-1].zone)
        finished = market.finished(_times(bars), self.stream.span, charts[-1].quoted_at, self.now)
        return bars[finished], market

    def _stored(self, since: int | None) -> pd.DataFrame:
        rows: pd.DataFrame = self.context.stored.rows(self.symbol, since).to_pandas()
        return rows.set_index(TIME).reindex(columns=list(COLUMNS.values())).astype("float64")

    def _carried_over(self, stored: pd.DataFrame, bars: pd.DataFrame) -> pd.DataFrame | None:
        """The stored bars that Yahoo no longer serves, where its new basis changes them."""
        unserved = stored.drop(bars.index, errors="ignore")
        if unserved.empty or bars.empty:
            return None
        common = stored.index.intersection(bars.index)
        if common.empty:
            # No bar links the two histories, which leaves only the splits reported in between.
            last = int(stored.index[-1]) // DAY * DAY
            splits = self._fetch("1d", last, self.now + DAY).splits
            ratio = splits[splits.index > last].to_numpy().prod()
            rebased = (unserved / ratio).assign(volume=unserved["volume"] * ratio)
        else:
            # The median tells a new basis, which moves every bar, from the correction of one.
            ratios = bars.loc[common] / stored.loc[common]
            factors = ratios.rolling(5, center=True, min_periods=1).median()
            rebased = unserved * factors.reindex(unserved.index, method="nearest").fillna(1)
        changed: pd.DataFrame = rebased[_differ(rebased, unserved)]
        return changed

    def _out_of_reach(self, wanted: int | None, bars: pd.DataFrame) -> Iterator[Gap]:
        if wanted is not None and not bars.empty and wanted < min(self._limit, bars.index[0]):
            reason = f"older than the {self.stream.interval} bars that Yahoo keeps"
            yield Gap(self.symbol, wanted, int(min(self._reach, bars.index[0])) - 1, reason)

    def _vanished(self, stored: pd.DataFrame, bars: pd.DataFrame, since: int) -> Iterator[Gap]:
        expected = _times(stored[stored.index >= max(since, self._reach)])
        absent = ~np.isin(expected, _times(bars))
        return self._gaps(expected, expected, absent, "no longer served by Yahoo; the bar is kept")

    def _missing_sessions(self, stored: pd.DataFrame, bars: pd.DataFrame, market: Market) -> Iterator[Gap]:
        """Sessions without a bar between two that have one. Those after the last bar are lag."""
        known = market.dates(np.union1d(_times(stored), _times(bars)), self.stream.span)
        if len(known):
            between = (market.days > max(known[0], self._limit)) & (market.days < known[-1])
            absent = between & ~np.isin(market.days, known)
            starts, ends = market.days, market.days
            if self.stream.span != DAY:
                starts, ends = market.opens, market.closes - 1
            yield from self._gaps(starts, ends, absent, "Yahoo has no bar for the session")

    def _gaps(self, starts: Ints, ends: Ints, absent: Bools, reason: str) -> Iterator[Gap]:
        """One gap for each unbroken run of absent spans."""
        edges = np.flatnonzero(np.diff(absent, prepend=False, append=False))
        for first, after in edges.reshape(-1, 2):
            yield Gap(self.symbol, int(starts[first]), int(ends[after - 1]), reason)

    def _batch(self, bars: pd.DataFrame) -> pa.Table:
        prices = {name: pa.array(bars[name], pa.float64()) for name in COLUMNS.values()}
        return pa.table({TIME: _times(bars), KEY: pa.repeat(self.symbol, len(bars)), **prices})


def _times(bars: pd.DataFrame) -> Ints:
    return bars.index.to_numpy(np.int64)


def _differ(these: pd.DataFrame, those: pd.DataFrame) -> "pd.Series[bool]":
    return ((these != those) & (these.notna() | those.notna())).any(axis="columns")


def _may_have_changed_basis(stored: pd.DataFrame, bars: pd.DataFrame) -> bool:
    """A split or a dividend rewrites every earlier bar, so the oldest one in both shows it."""
    oldest = stored.index.intersection(bars.index)[:1]
    if oldest.empty:
        return not bars.empty
    return bool(_differ(stored.loc[oldest], bars.loc[oldest]).any())
