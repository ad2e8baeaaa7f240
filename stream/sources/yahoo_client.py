"""One request for bars through yfinance, with every failure made visible."""

import atexit
import shutil
import tempfile
from functools import cache
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pandas as pd
import yfinance
from curl_cffi import CurlOpt, requests
from yfinance.data import YfData
from yfinance.exceptions import YFPricesMissingError, YFTzMissingError

from betatrail.stream import times
from betatrail.stream.sources.base import SourceError
from betatrail.stream.sources.markets import NO_TIMES, micros
from betatrail.stream.sources.schedules import parse_retry_after

COLUMNS = {
    "Open": "open",
    "High": "high",
    "Low": "low",
    "Close": "close",
    "Adj Close": "adj_close",
    "Volume": "volume",
}

_lock = Lock()  # yfinance has one session, one crumb and one cache for the whole process


class OutageError(SourceError):
    """A failure that the next symbol is likely to meet too."""


class Chart(NamedTuple):
    bars: pd.DataFrame  # indexed by time; finished or not
    splits: "pd.Series[float]"  # new shares for each old one, by time
    zone: str | None
    quoted_at: int  # the time of the newest quote, or 0


class Session(requests.Session[requests.Response]):
    """Sends every request to `base_url` if there is one, and keeps the replies to chart requests.

    yfinance looks only at a reply's body, and would take some errors for an empty chart.
    """

    def __init__(self, base_url: str | None) -> None:
        super().__init__(
            impersonate="chrome",
            use_thread_local_curl=False,
            trust_env=base_url is None,
            curl_options={CurlOpt.NOPROXY: "*"} if base_url else {},
        )
        self.stand_in = base_url
        self.reply: requests.Response | None = None

    def request(self, method: Any, url: str, *args: Any, **options: Any) -> Any:
        parts = urlsplit(url)
        if self.stand_in:
            url = self.stand_in.rstrip("/") + parts._replace(scheme="", netloc="").geturl()
            options["allow_redirects"] = False
        if "/finance/chart/" not in parts.path:
            return super().request(method, url, *args, **options)
        # yfinance repeats a refused request at once. It may renew its cookie, but we back off.
        if self.refusal() is None:
            self.reply = super().request(method, url, *args, **options)
        return self.reply

    def refusal(self) -> SourceError | None:
        if self.reply is None or (status := self.reply.status_code) < 429:
            return None
        wait = parse_retry_after(self.reply.headers.get("Retry-After"))
        if status == 429:
            return OutageError("Yahoo is limiting the rate of requests (HTTP 429).", wait)
        return SourceError(f"Yahoo failed (HTTP {status}).", wait)


@cache
def _configure() -> None:
    folder = tempfile.mkdtemp(prefix="betatrail-yahoo-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    yfinance.set_tz_cache_location(folder)
    yfinance.config.debug.hide_exceptions = False


@cache
def _session(base_url: str | None) -> Session:
    return Session(base_url)


def fetch(symbol: str, interval: str, start: int, end: int, base_url: str | None) -> Chart:
    """The bars from `start` up to `end`. For daily bars, `start` is a trading date."""
    first = times.to_datetime(start)
    with _lock:
        _configure()
        session = _session(base_url)
        session.reply = None
        YfData.cache_get.cache_clear()  # it keeps old prices, and failures, for good
        try:
            ticker = yfinance.Ticker(symbol, session=session)
            history = ticker.history(
                interval=interval,
                start=first.date() if interval == "1d" else first,
                end=times.to_datetime(end),
                auto_adjust=False,
            )
        except Exception as error:  # a malformed reply can raise anything
            if not _is_empty_chart(error, session) or not _zone(ticker):
                raise session.refusal() or _explain(error, session) from None
            history = None
        if refusal := session.refusal():
            raise refusal
        return _chart(history, interval, ticker)


def _is_empty_chart(error: Exception, session: Session) -> bool:
    succeeded = session.reply is not None and session.reply.status_code == 200
    return succeeded and isinstance(error, YFPricesMissingError) and error.yahoo_reason is None


def _zone(ticker: Any) -> str | None:
    zone: str | None = ticker.history_metadata.get("exchangeTimezoneName")
    return zone


def _explain(error: Exception, session: Session) -> SourceError:
    status = session.reply.status_code if session.reply is not None else None
    if status == 404 or (status == 200 and isinstance(error, YFTzMissingError)):
        return SourceError("Yahoo does not know this symbol. Check its spelling and its suffix.")
    if isinstance(error, requests.exceptions.ConnectionError | requests.exceptions.Timeout):
        return OutageError(f"Yahoo could not be reached ({type(error).__name__}).")
    return SourceError(f"Yahoo sent no prices (HTTP {status}; {type(error).__name__}: {error}).")


def _chart(history: pd.DataFrame | None, interval: str, ticker: Any) -> Chart:
    if history is None or history.empty:
        history = pd.DataFrame(index=NO_TIMES, columns=[*COLUMNS, "Stock Splits"])
    else:
        moments = pd.DatetimeIndex(history.index)
        if interval == "1d":
            moments = moments.tz_localize(None).normalize()
        history = history.set_axis(micros(moments))
    bars = history[list(COLUMNS)].rename(columns=COLUMNS).astype("float64")
    splits = history["Stock Splits"].astype("float64")
    quoted = ticker.history_metadata.get("regularMarketTime")
    quoted_at = times.from_datetime(quoted) if isinstance(quoted, pd.Timestamp) else 0
    return Chart(bars.dropna(subset="close"), splits[splits > 0], _zone(ticker), quoted_at)
