"""A Yahoo on loopback, for the real yfinance code to talk to.

with FakeYahoo() as yahoo:
    yahoo.set_bars("^GDAXI", {"2025-03-03": 200, "2025-03-04": {"close": 202, "adj_close": 201}})
    yahoo.fail(429, count=2)
    settings = {"source": "yahoo", "symbols": ["^GDAXI"], "base_url": yahoo.url}
"""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

from betatrail.stream import times
from support.loopback import Loopback

CHART = "/v8/finance/chart/"
JSON = {"Content-Type": "application/json"}
DAY = 86_400
LOOK_BACK = {"1m": 30 * DAY, "5m": 60 * DAY, "15m": 60 * DAY, "1h": 730 * DAY}


class FakeYahoo(Loopback):
    """Serves the bars that have begun by `times.now()`, so it follows a fake clock."""

    def __init__(self, *, minimal=False):
        """A `minimal` Yahoo ignores the period, and sends no adjclose or regularMarketTime."""
        super().__init__()
        self.minimal = minimal
        self.quote_lag = 0  # seconds by which regularMarketTime trails the clock
        self._symbols = {}
        self._bodies = {}
        self._failures = []

    def set_bars(self, symbol, bars, *, zone="Europe/Berlin", splits=None):
        """Replace a symbol's history.

        `bars` maps a date, or a local time such as "2025-03-03 09:05", to a close, to None for a
        row of nulls, or to a dict of close and any of open, high, low, adj_close and volume.
        `splits` maps a date to the new shares for each old one; it does not change the prices.
        """
        rows = {_stamp(moment, zone): _bar(bar) for moment, bar in bars.items()}
        events = {_stamp(day, zone): ratio for day, ratio in (splits or {}).items()}
        self._symbols[symbol] = (zone, dict(sorted(rows.items())), events)
        self._bodies.pop(symbol, None)

    def serve(self, symbol, body, status=200):
        """Answer every chart request for the symbol with these bytes, such as a recorded reply."""
        self._bodies[symbol] = (status, JSON, body)

    def fail(self, status, count=1, *, symbol=None, body=b"<html>Error</html>", retry_after=None):
        """Queue failures for the next chart requests, of one symbol or of any."""
        headers = {} if retry_after is None else {"Retry-After": retry_after}
        self._failures += [(symbol, (status, headers, body))] * count

    def recover(self):
        """Drop the failures that are still queued."""
        self._failures.clear()

    def charts(self, symbol):
        """The query of each request for the symbol's bars, without the time-zone probes."""
        queries = [request.query for request in self.requests if request.path == CHART + symbol]
        return [query for query in queries if "period1" in query]

    def answer(self, request):
        if request.path.endswith("/getcrumb"):
            return 200, {}, b"crumb"
        if request.path == "/v7/finance/quote":
            return 200, JSON, b'{"quoteResponse": {"result": [], "error": null}}'
        if not request.path.startswith(CHART):
            return 200, {}, b""
        symbol = request.path.removeprefix(CHART)
        for index, (target, _) in enumerate(self._failures):
            if target in (None, symbol):
                return self._failures.pop(index)[1]
        if symbol in self._bodies:
            return self._bodies[symbol]
        if symbol not in self._symbols:
            return _error(404, "No data found, symbol may be delisted")
        return self._chart(symbol, request.query)

    def _chart(self, symbol, query):
        zone, bars, splits = self._symbols[symbol]
        now = times.now() // times.SECOND
        start, end = int(query.get("period1", now - DAY)), int(query.get("period2", now))
        if not self.minimal:
            too_old = now - start > LOOK_BACK.get(query["interval"], float("inf"))
            if too_old or (query["interval"] == "1m" and end - start > 8 * DAY):
                return _error(422, "The requested range is not available")
            bars = {at: bar for at, bar in bars.items() if start <= at < end and at <= now}
        meta = {
            "currency": "EUR",
            "instrumentType": "EQUITY",
            "exchangeTimezoneName": zone,
            "validRanges": ["1d", "5d", "1mo", "max"],
        }
        result = {"meta": meta, "indicators": {"quote": [{}]}}
        if bars:
            quote = {name: [bar[name] for bar in bars.values()] for name in _bar(None)}
            adjusted = [{"adjclose": quote.pop("adj_close")}]
            result["timestamp"] = list(bars)
            result["indicators"] = {"quote": [quote]}
            if query["interval"] == "1d" and not self.minimal:
                result["indicators"]["adjclose"] = adjusted
            if reported := {at: _split(at, splits[at]) for at in splits if start <= at <= now}:
                result["events"] = {"splits": reported}
        if not self.minimal:
            meta["regularMarketTime"] = now - self.quote_lag
        return 200, JSON, json.dumps({"chart": {"result": [result], "error": None}}).encode()


def _stamp(moment, zone):
    text = str(moment)
    local = datetime.fromisoformat(text if len(text) > 10 else f"{text} 09:00")
    return int((local if local.tzinfo else local.replace(tzinfo=ZoneInfo(zone))).timestamp())


def _bar(given):
    given = given if isinstance(given, dict) else {"close": given}
    prices = dict.fromkeys(("open", "high", "low", "close", "adj_close"), given["close"])
    return prices | {"volume": None if given["close"] is None else 1000} | given


def _split(at, ratio):
    return {"date": at, "numerator": ratio, "denominator": 1, "splitRatio": f"{ratio}:1"}


def _error(status, description):
    chart = {"result": None, "error": {"code": str(status), "description": description}}
    return status, JSON, json.dumps({"chart": chart}).encode()
