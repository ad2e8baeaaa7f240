import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from betatrail.stream.observations import TIME
from betatrail.stream.times import format_time, parse_time
from support.fake_yahoo import FakeYahoo
from support.memory_log import MemoryLog

SAP = "SAP.DE"
MON, TUE, WED, THU, FRI = (f"2025-03-0{day}" for day in range(3, 8))


@pytest.fixture
def yahoo(set_clock):
    set_clock("2025-03-08 12:00")
    with FakeYahoo() as server:
        yield server


def log_of(yahoo, *symbols, **settings):
    return MemoryLog(source="yahoo", symbols=list(symbols or [SAP]), base_url=yahoo.url, **settings)


def closes(log, symbol=SAP):
    return log.column("close", symbol)


def spans(log):
    return [(format_time(gap.start)[:10], format_time(gap.end)[:10]) for gap in log.gaps]


def weekdays(first, last):
    return [str(day.date()) for day in pd.bdate_range(first, last)]


def test_a_bar_has_its_trading_date_and_every_column(yahoo):
    bar = {"open": 1.0, "high": 4.0, "low": 0.5, "close": 3.0, "adj_close": 2.0, "volume": 7}
    yahoo.set_bars(SAP, {MON: bar, TUE: {"close": 3, "open": None}})
    [batch] = next(log_of(yahoo).open()).batches
    assert batch.to_pylist()[0] == {TIME: parse_time(MON), "_key": SAP, **bar}
    assert batch["open"].to_pylist() == [1, None]
    assert [str(kind) for kind in batch.schema.types] == ["int64", "string", *["double"] * 6]


def test_an_unfinished_bar_waits_for_the_close_and_is_corrected_later(yahoo, set_clock):
    log = log_of(yahoo)
    for now, price, expected in [
        (f"{TUE} 11:00", 206, [200]),
        (f"{TUE} 17:40", 205, [200]),
        (f"{TUE} 19:00", 202, [200, 202]),
        (f"{WED} 10:00", 203, [200, 203]),
    ]:
        set_clock(now)
        yahoo.set_bars(SAP, {MON: 200, TUE: price})
        assert closes(log.pull()) == expected
    assert len(yahoo.charts(SAP)) == 4
    assert not log.gaps + log.failures


@pytest.mark.parametrize("splits", [None, {FRI: 2}])
def test_a_split_rewrites_the_whole_history_in_one_delivery(yahoo, splits):
    days = weekdays("2025-01-02", THU)
    yahoo.set_bars(SAP, dict.fromkeys(days, 80) | {THU: 84})
    log = log_of(yahoo).pull().pull()
    assert len(log.deliveries[-1]) < len(days)
    yahoo.set_bars(SAP, dict.fromkeys(days, 40) | {THU: 42, FRI: 43.05}, splits=splits)
    assert closes(log.pull()) == [40] * (len(days) - 1) + [42, 43.05]
    assert len(log.deliveries) == 3


def test_a_failed_refetch_leaves_the_old_basis_whole(yahoo):
    yahoo.set_bars(SAP, {MON: 80, TUE: 84})
    log = log_of(yahoo).pull()
    yahoo.set_bars(SAP, {MON: 40, TUE: 42, WED: 43})
    answer = yahoo.answer
    yahoo.answer = lambda asked: (500, {}, b"") if len(yahoo.charts(SAP)) == 3 else answer(asked)
    assert closes(log.pull()) == [80, 84]
    assert closes(log.pull()) == [40, 42, 43]


def test_bars_that_are_no_longer_served_move_to_the_new_basis(yahoo):
    yahoo.set_bars(SAP, {MON: 80, TUE: 84, WED: 86, THU: 88})
    log = log_of(yahoo).pull()
    yahoo.set_bars(SAP, {TUE: 42, THU: 44, FRI: 45})
    assert closes(log.pull().pull()) == [40, 42, 43, 44, 45]
    assert spans(log) == [(MON, MON), (WED, WED)]


def test_one_corrected_bar_is_not_taken_for_a_new_basis(yahoo):
    yahoo.set_bars(SAP, {MON: 80, TUE: 84, WED: 86, THU: 88})
    log = log_of(yahoo).pull()
    yahoo.set_bars(SAP, {TUE: 85, WED: 86, THU: 88})
    assert closes(log.pull()) == [80, 85, 86, 88]


def test_a_dividend_changes_only_the_adjusted_close(yahoo):
    yahoo.set_bars(SAP, {MON: 100})
    log = log_of(yahoo).pull()
    yahoo.set_bars(SAP, {MON: {"close": 100, "adj_close": 97}, TUE: 97})
    assert closes(log.pull()) == [100, 97]
    assert log.column("adj_close", SAP) == [97, 97]


@pytest.mark.parametrize("hole", [{}, {TUE: None}, {TUE: {"close": None, "volume": 5}}])
def test_a_missing_session_is_a_gap_until_it_arrives(yahoo, hole):
    prices = {MON: 50, WED: 52.02, THU: 50.9796}
    yahoo.set_bars(SAP, prices | hole)
    log = log_of(yahoo).pull()
    assert (closes(log), spans(log)) == ([50, 52.02, 50.9796], [(TUE, TUE)])
    yahoo.set_bars(SAP, prices | {TUE: 51})
    assert closes(log.pull()) == [50, 51, 52.02, 50.9796]


def test_a_holiday_is_no_gap(yahoo):
    yahoo.set_bars(SAP, {"2024-12-23": 1, "2024-12-27": 2, "2024-12-30": 3, "2025-01-02": 4})
    assert log_of(yahoo).pull().gaps == []


@pytest.mark.parametrize(("served", "gap"), [({MON: 1, WED: 3}, (TUE, TUE)), ({}, (MON, WED))])
def test_a_vanished_bar_is_reported_and_kept(yahoo, served, gap):
    yahoo.set_bars(SAP, {MON: 1, TUE: 2, WED: 3})
    log = log_of(yahoo).pull()
    yahoo.set_bars(SAP, served)
    assert (closes(log.pull()), spans(log)) == ([1, 2, 3], [gap])


@pytest.mark.parametrize("host", ["America/Los_Angeles", "Pacific/Auckland"])
def test_the_trading_date_holds_in_any_host_zone(yahoo, host):
    yahoo.set_bars("^GDAXI", {f"{MON} 00:00+01:00": 1})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", host)
        time.tzset()
        log = log_of(yahoo, "^GDAXI", start=MON).pull()
    time.tzset()
    assert log.column(TIME) == [parse_time(MON)]


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, b"Too Many Requests"),
        (500, b"<html>Error</html>"),
        (503, b'{"chart": {"result": null, "error": null}}'),
        (200, b"Will be right back"),
        (200, b"{}"),
    ],
)
@pytest.mark.parametrize("known", [False, True])
def test_a_failure_is_never_taken_for_no_news(yahoo, status, body, known):
    symbol = f"F{status}{len(body)}{known:d}.DE"  # new to yfinance's cache of time zones
    yahoo.set_bars(symbol, {MON: 1})
    log = log_of(yahoo, symbol).pull() if known else log_of(yahoo, symbol)
    yahoo.set_bars(symbol, {MON: 1, TUE: 2, WED: 3})
    yahoo.fail(status, 2, body=body)
    log.pull().pull()
    assert (len(log.failures), len(log.deliveries)) == (2, known)
    assert closes(log.pull(), symbol) == [1, 2, 3]
    assert len(log.failures) == 2


def test_a_bad_symbol_does_not_hold_up_the_rest(yahoo):
    yahoo.set_bars(SAP, {MON: 1})
    yahoo.set_bars("GONE.DE", {})
    log = log_of(yahoo, "NOPE.DE", "GONE.DE", "NIX.DE", SAP).pull()
    assert closes(log) == [1]
    assert "NOPE.DE: Yahoo does not know this symbol" in str(log.failures[0])
    assert "GONE.DE: Yahoo has no prices" in str(log.failures[1])


def test_a_lasting_rate_limit_ends_the_pull(yahoo):
    yahoo.fail(429, 100, retry_after=120)
    log = log_of(yahoo, *(f"R{number}.DE" for number in range(10))).pull()
    assert [failure.retry_after for failure in log.failures] == [120] * 3


def test_a_server_that_is_down_is_a_failure():
    with FakeYahoo() as gone:
        log = log_of(gone)
    assert "could not be reached" in str(log.pull().failures[0])


def test_a_stop_ends_a_pull_that_waits_for_yahoo(yahoo):
    log = log_of(yahoo)
    yahoo.answer = lambda _: (log.stop.set(), yahoo.closed.wait(), (500, {}, b""))[-1]
    assert not log.pull().failures + log.deliveries


def test_one_pull_catches_up_after_any_downtime(yahoo, set_clock):
    days = weekdays("2025-01-02", FRI)
    yahoo.set_bars(SAP, {day: index + 1 for index, day in enumerate(days)})
    set_clock("2025-01-03 18:00")
    log = log_of(yahoo).pull()
    assert closes(log) == [1, 2]
    set_clock(f"{FRI} 18:07")
    assert closes(log.pull()) == list(range(1, len(days) + 1))


def test_a_span_is_fixed_at_the_first_pull_and_a_new_start_refetches(yahoo, set_clock):
    yahoo.set_bars(SAP, {MON: 1, TUE: 2, WED: 3, THU: 4, FRI: 5})
    log = log_of(yahoo, start="3d").pull()
    set_clock("2025-03-20 12:00")
    yahoo.set_bars(SAP, {MON: 10, TUE: 20, WED: 30, THU: 40, FRI: 50})
    assert closes(log.pull()) == [30, 40, 50]
    log.stream = log_of(yahoo, start=TUE).stream
    assert closes(log.pull()) == [20, 30, 40, 50]


def test_a_start_in_the_future_waits(yahoo):
    assert not log_of(yahoo, start="2025-04-01").pull().failures + yahoo.requests


def test_a_stream_refuses_a_second_interval(yahoo):
    yahoo.set_bars(SAP, {MON: 1})
    log = log_of(yahoo).pull()
    log.stream = log_of(yahoo, interval="5m").stream
    assert "holds 1d bars" in str(log.pull().failures[0])


def test_a_minimal_server_with_bars_on_holidays_is_learned_whole():
    days = weekdays("2023-12-01", "2024-04-05")
    with FakeYahoo(minimal=True) as yahoo:
        yahoo.set_bars("^GDAXI", dict.fromkeys(days[:60], 1))
        log = log_of(yahoo, "^GDAXI").pull()
        yahoo.set_bars("^GDAXI", dict.fromkeys(days, 1))
        assert log.pull().column("adj_close") == [1] * len(days)
    assert not log.gaps + log.failures


@pytest.mark.parametrize(
    ("symbol", "zone", "early", "late"),
    [
        ("MSFT", "America/New_York", f"{TUE} 22:15", f"{TUE} 22:30"),
        ("7203.T", "Asia/Tokyo", f"{TUE} 07:45", f"{TUE} 08:00"),
        ("BTC-USD", "UTC", f"{WED} 00:59", f"{WED} 01:30"),
        ("GC=F", "America/New_York", f"{WED} 05:59", f"{WED} 06:30"),
    ],
)
def test_each_market_has_its_own_close(yahoo, set_clock, symbol, zone, early, late):
    yahoo.set_bars(symbol, {MON: 1, TUE: 2}, zone=zone)
    log = log_of(yahoo, symbol)
    set_clock(early)
    assert closes(log.pull(), symbol) == [1]
    set_clock(late)
    assert closes(log.pull(), symbol) == [1, 2]


def test_streams_in_threads_keep_to_their_own_servers(yahoo):
    with FakeYahoo() as other, ThreadPoolExecutor() as pool:
        yahoo.set_bars(SAP, {MON: 1})
        other.set_bars(SAP, {MON: 2})
        logs = pool.map(MemoryLog.pull, [log_of(server) for server in [yahoo, other] * 3])
        assert [closes(log) for log in logs] == [[1], [2]] * 3


def test_an_intraday_bar_is_finished_once_a_quote_has_passed_it(yahoo, set_clock):
    bars = {"09:00": 1, "09:05": 2, "09:10": 3, "09:21:07": 9}
    yahoo.set_bars(SAP, {f"{MON} {at}": close for at, close in bars.items()})
    log = log_of(yahoo, interval="5m")
    yahoo.quote_lag = 900
    set_clock(f"{MON} 09:27")
    assert log.pull().column(TIME) == [parse_time(f"{MON}T08:0{minute}Z") for minute in (0, 5)]
    set_clock(f"{MON} 12:00")
    assert closes(log.pull()) == [1, 2, 3]


def test_the_short_last_bar_of_a_session_waits_for_the_auction(yahoo, set_clock):
    yahoo.set_bars(SAP, {f"{MON} 16:00": 1, f"{MON} 17:00": 2})
    log = log_of(yahoo, interval="1h")
    set_clock(f"{MON} 17:45")
    assert closes(log.pull()) == [1]
    set_clock(f"{MON} 18:00")
    assert closes(log.pull()) == [1, 2]


def test_minute_bars_come_a_week_at_a_time_within_the_look_back(yahoo):
    days = [day for day in weekdays("2025-01-02", FRI) if day != TUE]
    yahoo.set_bars(SAP, {f"{day} 10:00": 1 for day in days})
    log = log_of(yahoo, interval="1m", start="2025-01-02").pull()
    assert len(closes(log)) == len(weekdays("2025-02-07", FRI)) - 1
    assert spans(log)[0] == ("2025-01-02", "2025-02-06")
    assert spans(log)[1:] == [(TUE, TUE)]


def test_a_split_during_a_downtime_past_the_look_back_is_applied_once(yahoo, set_clock):
    yahoo.set_bars(SAP, {f"{MON} 10:00": 80, f"{MON} 10:05": 84})
    log = log_of(yahoo, interval="5m").pull()
    set_clock("2025-06-03 12:00")
    yahoo.set_bars(SAP, {"2025-04-01": 41, "2025-06-03 10:00": 43}, splits={"2025-04-01": 2})
    assert closes(log.pull().pull()) == [40, 42, 43]
    assert spans(log)[0] == (MON, "2025-04-04")


@pytest.mark.parametrize(
    "name", ["gs2cde_1d", "inrx_1d_with_null", "msft_1d_dividends", "muv2de_1d", "nvda_1d_split", "wsude_1d"]
)
def test_recorded_daily_replies(yahoo, set_clock, reference, name):
    body = (reference / "yahoo" / f"{name}.json").read_bytes()
    [result] = json.loads(body)["chart"]["result"]
    symbol, served = result["meta"]["symbol"], result["indicators"]["quote"][0]["close"]
    set_clock("2025-11-01 12:00")
    yahoo.serve(symbol, body)
    log = log_of(yahoo, symbol).pull().pull()
    assert not log.failures
    assert closes(log, symbol) == [close for close in served if close is not None]


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("empty_200_no_timestamp.json", 200, "delisted"),
        ("error_404_no_data_found.json", 404, "does not know"),
        ("error_429_too_many_requests.txt", 429, "limiting the rate"),
        ("muv2de_1d_with_null.json", 200, "volume"),  # it has closes only
    ],
)
def test_recorded_failures(yahoo, reference, name, status, cause):
    yahoo.serve(SAP, (reference / "yahoo" / name).read_bytes(), status)
    [failure] = log_of(yahoo).pull().failures
    assert cause in str(failure)


def test_recorded_minute_bars_lose_the_null_and_the_live_quote(yahoo, set_clock, reference):
    set_clock("2024-10-04 12:00")
    yahoo.serve("AAPL", (reference / "yahoo" / "aapl_1m_with_null.json").read_bytes())
    log = log_of(yahoo, "AAPL", interval="1m", start="3d").pull()
    minutes = (np.array(log.column(TIME)) - parse_time("2024-10-02T13:30Z")) // 60_000_000
    assert minutes.tolist() == [minute for minute in range(390) if minute != 105]
    yahoo.serve("AAPL", (reference / "yahoo" / "aapl_1m_weekend_empty.json").read_bytes())
    assert not log.pull().failures
