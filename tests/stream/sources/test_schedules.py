from threading import Event

import pytest
from apscheduler.schedulers.background import BackgroundScheduler

from betatrail.stream.sources.schedules import parse_retry_after
from betatrail.stream.sources.settings import parse_stream
from betatrail.stream.times import DAY, from_datetime, parse_time


def yahoo(*symbols, **settings):
    given = {"source": "yahoo", "symbols": list(symbols or ["^GDAXI"])}
    return parse_stream(given | {"base_url": "http://127.0.0.1:9"} | settings)


def firings(stream, now, count, shown="%a %d %H:%M"):
    trigger, fired, found = stream.trigger(), None, []
    for _ in range(count):
        fired = trigger.get_next_fire_time(fired, fired or now)
        found.append(fired.astimezone(now.tzinfo).strftime(shown))
    return found


@pytest.mark.parametrize(
    ("weekdays", "expected"),
    [
        ("1-5", "Mon Tue Wed Thu Fri Mon"),
        ("MON-fri", "Mon Tue Wed Thu Fri Mon"),
        ("0", "Sun Sun"),
        ("7", "Sun Sun"),
        ("fri-sun", "Sun Fri Sat Sun"),
        ("0-2,6", "Sun Mon Tue Sat"),
        ("*/2", "Sun Tue Thu Sat Sun"),
    ],
)
def test_crontab_weekdays_are_the_usual_ones(set_clock, weekdays, expected):
    stream, days = yahoo(schedule=f"0 18 * * {weekdays}"), expected.split()
    assert firings(stream, set_clock("2025-03-02 12:00"), len(days), "%a") == days


def test_a_day_and_a_weekday_mean_either(set_clock):
    found = firings(yahoo(schedule="0 18 5 * 1"), set_clock("2025-03-01"), 3)
    assert found == ["Mon 03 18:00", "Wed 05 18:00", "Mon 10 18:00"]


def test_a_crontab_line_keeps_local_time_across_a_clock_change(set_clock):
    now = set_clock("2025-03-29")
    assert firings(yahoo(schedule="0 18 * * *"), now, 2) == ["Sat 29 18:00", "Sun 30 18:00"]
    in_utc = parse_stream({"source": "file", "path": "x", "schedule": "0 18 * * *"})
    assert firings(in_utc, now, 2) == ["Sat 29 19:00", "Sun 30 20:00"]


def test_an_interval(set_clock):
    found = firings(yahoo(schedule="5m"), set_clock("2025-03-03 10:01"), 2)
    assert found == ["Mon 03 10:05", "Mon 03 10:10"]


def test_the_default_schedule_skips_holidays_and_knows_early_closes(set_clock):
    assert firings(yahoo(), set_clock("2024-12-23 12:00"), 6) == [
        "Mon 23 18:00",
        "Fri 27 09:00",
        "Fri 27 18:00",
        "Mon 30 09:00",
        "Mon 30 14:30",
        "Thu 02 09:00",
    ]


def test_the_default_schedule_serves_every_market_and_any_year(set_clock):
    found = firings(yahoo("SAP.DE", "MSFT"), set_clock("2040-02-01 12:00"), 3, "%H:%M")
    assert found == ["15:30", "18:00", "22:30"]
    assert firings(yahoo("BTC-USD"), set_clock("2025-03-08 12:10"), 1) == ["Sat 08 13:00"]


def test_intraday_bars_are_pulled_only_around_a_session(set_clock):
    found = firings(yahoo(interval="15m"), set_clock("2025-03-07 17:40"), 3)
    assert found == ["Fri 07 17:45", "Fri 07 18:00", "Mon 10 09:15"]


def test_apscheduler_runs_a_trigger():
    scheduler, ran = BackgroundScheduler(timezone="UTC"), Event()
    scheduler.add_job(ran.set, yahoo(schedule="10ms").trigger())
    scheduler.start()
    assert ran.wait(30)
    scheduler.shutdown()


@pytest.mark.parametrize(
    ("stream", "latest", "fresh", "stale"),
    [
        (yahoo(), "2025-04-17", "2025-04-22 19:00", "2025-04-22 21:00"),  # over Easter
        (yahoo(interval="5m"), "2025-03-07T16:25Z", "2025-03-10 09:30", "2025-03-10 12:00"),
        (yahoo(interval="5m"), "2025-03-07T09:00Z", "2025-03-07 10:30", "2025-03-07 13:00"),
        (yahoo("EURUSD=X"), "2025-03-07", "2025-03-11 03:00", "2025-03-13"),
        (yahoo(stale_after="2w"), "2025-03-07", "2025-03-20", "2025-03-22"),
    ],
)
def test_a_feed_is_overdue_by_its_own_calendar(set_clock, stream, latest, fresh, stale):
    assert not stream.overdue(parse_time(latest), from_datetime(set_clock(fresh)))
    assert stream.overdue(parse_time(latest), from_datetime(set_clock(stale)))


def test_an_event_stream_is_overdue_only_with_stale_after():
    assert not parse_stream({"source": "push"}).overdue(0, 9 * DAY)
    watched = parse_stream({"source": "push", "stale_after": "1d"})
    assert [watched.overdue(latest, 2 * DAY) for latest in (None, 0, DAY)] == [False, True, False]


@pytest.mark.parametrize(
    ("failures", "retry_after", "least", "most"),
    [(1, None, 1, 2), (4, None, 8, 16), (10**6, None, 450, 900), (1, 120, 121, 122)],
)
def test_backoff_doubles_with_jitter(failures, retry_after, least, most):
    waits = {yahoo().backoff(failures, retry_after) for _ in range(20)}
    assert least <= min(waits) < max(waits) <= most


def test_retry_after_is_seconds_or_a_date(set_clock):
    set_clock("2025-03-03 13:00")
    headers = ["7", "Mon, 03 Mar 2025 12:01:00 GMT", "soon", None]
    assert [parse_retry_after(header) for header in headers] == [7, 60, None, None]
