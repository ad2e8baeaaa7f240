"""Trading hours: when a bar is finished, when to ask for it, and when it is overdue."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

import exchange_calendars
import numpy as np
import pandas as pd

from betatrail.stream import times
from betatrail.stream.observations import Bools, Ints
from betatrail.stream.sources.schedules import next_multiple
from betatrail.stream.times import DAY, SECOND

MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
GRACE = 30 * MINUTE  # the closing auction, then quotes that lag by a quarter of an hour
PATIENCE = 2 * HOUR  # longer than any exchange's lunch break
LONG_WEEKEND = 5 * DAY

# Each calendar with its Yahoo suffixes and indices. The German floor exchanges are left out, as
# they trade for hours after their calendars close.
LISTINGS = {
    "XETR": ".DE ^GDAXI ^GDAXIP ^MDAXI ^SDAXI ^TECDAX",
    "XNYS": "^GSPC ^DJI ^IXIC ^NDX ^NYA ^RUT",
    "XLON": ".L ^FTSE ^FTMC",
    "XPAR": ".PA ^FCHI",
    "XSWX": ".SW ^SSMI",
    "XAMS": ".AS ^AEX",
    "XBRU": ".BR ^BFX",
    "XMAD": ".MC ^IBEX",
    "XWBO": ".VI ^ATX",
    "XMIL": ".MI",
    "XLIS": ".LS",
    "XDUB": ".IR",
    "XSTO": ".ST",
    "XCSE": ".CO",
    "XHEL": ".HE",
    "XOSL": ".OL",
    "XWAR": ".WA",
    "XTSE": ".TO .V ^GSPTSE",
    "BVMF": ".SA ^BVSP",
    "XTKS": ".T ^N225",
    "XHKG": ".HK ^HSI",
    "XSHG": ".SS .SZ",
    "XKRX": ".KS .KQ ^KS11",
    "XBOM": ".BO .NS ^BSESN ^NSEI",
    "XASX": ".AX ^AXJO",
}
CALENDARS = {mark: name for name, marks in LISTINGS.items() for mark in marks.split()}
ZONES = {"America/New_York": "XNYS", "Europe/Berlin": "XETR"}
NO_TIMES: Ints = np.empty(0, np.int64)


def micros(moments: "pd.Index[pd.Timestamp] | pd.Series[pd.Timestamp]") -> Ints:
    return np.asarray(pd.DatetimeIndex(moments).as_unit("us").astype("int64"))


@dataclass(frozen=True)
class Market:
    """An exchange's sessions. On any other day, trading is taken to last until local midnight."""

    zone: str
    days: Ints  # trading dates, as midnight in UTC
    opens: Ints
    closes: Ints

    def dates(self, starts: Ints, span: int) -> Ints:
        """The trading date of each bar."""
        if span == DAY:
            return starts
        local = pd.to_datetime(starts, unit="us", utc=True).tz_convert(self.zone)
        return micros(local.tz_localize(None)) // DAY * DAY

    def finished(self, starts: Ints, span: int, quoted_at: int, now: int) -> Bools:
        """Which bars can no longer move, when the newest quote is from `quoted_at`."""
        closes = self._closes_on(self.dates(starts, span))
        if span == DAY:
            return closes + GRACE <= now
        ends = np.where(starts < closes, np.minimum(starts + span, closes), starts + span)
        overtaken = (ends != closes) & (ends <= min(quoted_at, now))
        # Yahoo appends the live quote as a row of its own, off the grid.
        on_grid = starts % np.gcd(span, 15 * MINUTE) == 0
        finished: Bools = on_grid & (overtaken | (ends + GRACE <= now))
        return finished

    def next_pull(self, after: int, span: int) -> int:
        """Daily bars are fetched after the close, and at the open for those published late."""
        session = np.searchsorted(self.closes, after - GRACE, side="right")
        if session == len(self.days):
            return next_multiple(after, min(span, HOUR))
        opening, settled = int(self.opens[session]), int(self.closes[session]) + GRACE
        if span == DAY:
            return opening if after < opening else settled
        return min(opening + next_multiple(max(after - opening, 0), min(span, GRACE)), settled)

    def deadline(self, latest: int, span: int) -> int:
        """The time by which the bar after `latest` must have come."""
        session = np.searchsorted(self.closes, latest + span, side="right")
        if span == DAY:
            session = np.searchsorted(self.days, latest, side="right")
        if session == len(self.days):
            return latest + LONG_WEEKEND
        start = max(latest + span, self.opens[session])
        return int(min(start + span, self.closes[session])) + GRACE + PATIENCE

    def _closes_on(self, dates: Ints) -> Ints:
        midnights = pd.to_datetime(dates + DAY, unit="us").tz_localize(
            self.zone, ambiguous=np.zeros(len(dates), bool), nonexistent="shift_forward"
        )
        closes = micros(midnights).copy()
        in_session = np.isin(dates, self.days)
        closes[in_session] = self.closes[np.searchsorted(self.days, dates[in_session])]
        return closes


def market_of(symbol: str, zone: str | None = None) -> Market:
    """Where a symbol trades, going by its name and by the zone that Yahoo reports for it."""
    name = _calendar_name(symbol.upper(), zone)
    if name is None:
        return Market(zone or "UTC", NO_TIMES, NO_TIMES, NO_TIMES)
    market = _sessions(name, times.to_datetime(times.now()).year + 1)
    return replace(market, zone=zone or market.zone)


def _calendar_name(symbol: str, zone: str | None) -> str | None:
    if re.search(r"=|-[A-Z]{3,}$", symbol):  # currencies, futures and coins
        return None
    if "." in symbol or symbol in CALENDARS:
        return CALENDARS.get(symbol[max(symbol.rfind("."), 0) :])
    if zone is not None:
        return ZONES.get(zone)
    return None if symbol.startswith("^") else "XNYS"


@lru_cache(maxsize=64)
def _sessions(name: str, last_year: int) -> Market:
    # A calendar's default end is fixed at import, and a daemon may outlive it.
    calendar = exchange_calendars.get_calendar(name)
    end = min(pd.Timestamp(last_year, 12, 31), calendar.bound_max() or pd.Timestamp.max)
    if end > calendar.last_session:
        calendar = exchange_calendars.get_calendar(name, end=end)
    return Market(
        str(calendar.tz), micros(calendar.sessions), micros(calendar.opens), micros(calendar.closes)
    )
