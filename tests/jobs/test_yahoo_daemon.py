"""The real yfinance code against a fake Yahoo, through the daemon and into the store."""

import random
import signal
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from threading import Event

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from betatrail.jobs import replay, sample
from betatrail.jobs.config_file import ConfigFile
from betatrail.jobs.pulling import Puller
from betatrail.stream import times
from support.fake_yahoo import FakeYahoo
from support.project import assert_same_bits
from support.services import eventually

DAX = "^GDAXI"
RETURNS = {"target": "ret(adj_close)"}
CLOSES = pd.read_csv(sample.PRICES, index_col="date")["DAX"][:300]


@pytest.fixture
def yahoo():
    with FakeYahoo() as server:
        yield server


@pytest.fixture
def clock(monkeypatch):
    def set_to(berlin_time):
        moment = pd.Timestamp(berlin_time)
        micros = times.from_datetime(moment if moment.tz else moment.tz_localize("Europe/Berlin"))
        monkeypatch.setattr(times, "now", lambda: micros)

    return set_to


def follow(project, yahoo, model=RETURNS, **stream):
    return project.configure(
        streams={"dax": {"source": "yahoo", "symbols": [DAX], "base_url": yahoo.url, **stream}},
        models={"m": model},
    )


def returns(project, **query):
    return project.store.history("m", **query)["actual"].tolist()


def test_the_repository_s_config_learns_each_bar_once_across_a_restart(project, yahoo):
    written = ConfigFile(Path(__file__).parents[2] / "config.yaml").written
    project.configure(
        streams={"dax": written["streams"]["dax"] | {"base_url": yahoo.url}}, models=written["models"]
    )
    for count, how in [(200, signal.SIGTERM), (300, signal.SIGINT)]:
        yahoo.set_bars(DAX, CLOSES[:count].to_dict())
        daemon = project.start()
        daemon.wait_for(r"dax: \d+ accepted")
        assert daemon.stop(how) == 0
    assert project.store.status()["streams"][0]["rows"] == 300
    for name, settings in written["models"].items():
        expected = replay(CLOSES.rename("adj_close").reset_index(), **settings)
        assert_same_bits(project.store.history(name).drop(columns="key"), expected.drop(columns="key"))


def test_plain_sqlite3_reads_the_view_while_the_daemon_writes(project, yahoo):
    yahoo.set_bars(DAX, CLOSES[:10].to_dict())
    follow(project, yahoo, {"target": "close"}, schedule="50ms").start().wait_for("10 accepted")
    seen = set()

    def has_all():
        with closing(sqlite3.connect(project.location)) as connection:
            rows, last = connection.execute("SELECT count(*), max(step) FROM m").fetchone()
        assert rows == last
        seen.add(rows)
        yahoo.set_bars(DAX, CLOSES[: rows + 10].to_dict())
        return rows >= 60

    eventually(has_all)
    assert len(seen) == 6


@pytest.mark.parametrize("status", [429, 500])
def test_a_failed_pull_is_on_record_and_is_never_no_news(project, yahoo, status):
    yahoo.set_bars(DAX, CLOSES[:3].to_dict())
    puller, waits = Puller(follow(project, yahoo, {"target": "close"}).advancer, "dax", Event()), []
    yahoo.fail(status, 100)
    project.run("run", "--once", ok=False)
    waits.append(puller.attempt())
    [stream] = project.store.status()["streams"]
    assert (stream["failures"], stream["failing"], stream["last_success"]) == (2, True, None)
    assert str(status) in project.run("status").stdout
    waits += [puller.attempt(), puller.attempt()]
    yahoo.recover()
    assert (puller.attempt(), puller.attempt()) == (None, None)
    assert 1 <= waits[0] <= 2 <= waits[1] <= 4 <= waits[2]
    assert returns(project) == CLOSES[:3].tolist()
    assert not project.store.status()["streams"][0]["failing"]


def test_an_unfinished_bar_waits_and_a_revised_one_is_corrected(project, yahoo, clock):
    follow(project, yahoo)
    for moment, close, expected in [
        ("03-04 11:00", 206, []),
        ("03-04 19:00", 202, [0.01]),
        ("03-05 08:00", 203, [0.015]),
    ]:
        clock(f"2025-{moment}")
        yahoo.set_bars(DAX, {"2025-03-03": 200, "2025-03-04": close})
        project.run("run", "--once")
        assert returns(project) == expected
    assert returns(project, known_at="2025-03-04") == [0.01]


def test_a_split_puts_the_whole_history_on_one_basis(project, yahoo):
    yahoo.set_bars(DAX, {"2025-03-03": 80, "2025-03-04": 84})
    follow(project, yahoo).run("run", "--once")
    yahoo.set_bars(DAX, {"2025-03-03": 40, "2025-03-04": 42, "2025-03-05": 43.05})
    project.run("run", "--once")
    assert returns(project) == pytest.approx([0.05, 0.025])


def test_a_day_that_one_symbol_lacks_is_a_gap_until_it_arrives(project, yahoo):
    days = ["2025-03-03", "2025-03-04", "2025-03-05", "2025-03-06"]
    share = dict(zip(days, [50, 51, 52.02, 50.9796], strict=True))
    yahoo.set_bars(DAX, dict(zip(days, [100, 102, 104.04, 101.9592], strict=True)))
    beta = {"target": "ret(close)", "features": {"beta": "ret(dax_close)"}, "intercept": False}
    follow(project, yahoo, beta, symbols=["GONE.DE", "SAP.DE"], join={"dax": DAX})
    for bars, pairs, gaps in [
        ({d: c for d, c in share.items() if c != 51}, 2, ["2025-03-04"]),
        (share, 3, []),
    ]:
        yahoo.set_bars("SAP.DE", bars)
        assert "GONE.DE" in project.run("run", "--once", ok=False).stderr
        assert project.store.history("m")["beta"].tolist() == pytest.approx([1] * pairs)
        assert [gap["from"] for gap in project.store.status()["streams"][0]["latest_gaps"]] == gaps


def test_close_keeps_its_meaning_and_a_missing_column_is_an_error(project, yahoo):
    yahoo.set_bars(DAX, {"2025-03-03": {"close": 100, "adj_close": 97}, "2025-03-04": 97})
    follow(project, yahoo).configure(
        models={"m": RETURNS, "raw": {"target": "ret(close)"}, "typo": {"target": "price"}}
    )
    assert "has no column 'price'" in project.run("run", "--once", ok=False).stderr
    assert (returns(project), project.store.history("raw")["actual"].tolist()) == ([0], [-0.03])


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Pacific/Kiritimati"])
def test_a_bar_shows_its_trading_date_in_any_zone(project, yahoo, zone):
    yahoo.set_bars(DAX, {"2025-03-03 00:00": 100})
    assert (
        follow(project, yahoo, {"target": "close"}).start("run", "--once", env={"TZ": zone}).popen.wait() == 0
    )
    assert project.json("history", "m")[0]["time"] == "2025-03-03"


def test_one_late_run_gets_every_missed_bar(project, yahoo, clock):
    yahoo.set_bars(DAX, {f"2025-03-{day:02}": 100 + day for day in (3, 4, 5, 6, 7, 10, 11)})
    puller = Puller(
        follow(project, yahoo, {"target": "close"}, schedule="0 18 * * 1-5").advancer, "dax", Event()
    )
    for moment, bars in [("2025-03-03 18:07", 1), ("2025-03-11 18:07", 7)]:
        clock(moment)
        puller()
        assert len(returns(project)) == bars


@pytest.mark.slow
def test_a_year_with_holidays_clock_changes_a_split_outages_and_restarts(project, yahoo, clock):
    days = exchange_calendars.get_calendar("XETR", start="2023-12-01", end="2025-01-31").sessions_in_range(
        "2023-12-01", "2024-12-31"
    )
    chance, split = random.Random(0), pd.Timestamp("2024-06-10")
    walks = np.exp(np.random.default_rng(0).normal(0, 0.01, (len(days), 2)).cumsum(axis=0))
    final = pd.DataFrame((walks * [100, 16_000]).round(2), days.strftime("%Y-%m-%d"), ["SAP.DE", DAX])
    model = {"target": "logret(adj_close)", "features": {"beta": "logret(dax_adj_close)"}, "half_life": 60}
    follow(project, yahoo, model, symbols=["SAP.DE"], join={"dax": DAX})

    moment, outages = pd.Timestamp("2024-01-02 12:00", tz="Europe/Berlin"), 0
    clock(moment)
    puller = Puller(project.advancer, "dax", Event())
    while moment < pd.Timestamp("2025-01-01", tz="UTC") or puller.failures:
        clock(moment)
        served = final.copy()
        served["SAP.DE"] *= 2 if moment.tz_localize(None) < split else 1
        # Revised overnight.
        served.loc[served.index == f"{moment:%Y-%m-%d}"] += chance.choice([0, 0, 0.5])
        for symbol in served:
            yahoo.set_bars(symbol, served[symbol].to_dict())
        yahoo.recover()
        if chance.random() < 0.06:
            yahoo.fail(chance.choice([429, 500]), 50)
            outages += 1
        wait = puller.attempt()
        due = puller.trigger.get_next_fire_time(None, moment.to_pydatetime())
        moment = moment + timedelta(seconds=wait) if wait else pd.Timestamp(due).tz_convert(moment.tz)
        if chance.random() < 0.04:
            moment += timedelta(days=chance.uniform(0, 9))
            puller = Puller(project.configure().advancer, "dax", Event())
    clock(moment)
    yahoo.recover()
    for symbol in final:
        yahoo.set_bars(symbol, final[symbol].to_dict())
    puller.attempt()

    expected = replay(
        final.set_axis(["adj_close", "dax_adj_close"], axis=1).rename_axis("date").reset_index(), **model
    )
    assert_same_bits(
        project.store.history("m", known_at="2025-02-01").drop(columns="key"), expected.drop(columns="key")
    )
    assert_same_bits(project.store.history("m").drop(columns="key"), expected.drop(columns="key"))
    assert outages > 5
    assert len(project.store.history("m", revisions=True)) > 20
