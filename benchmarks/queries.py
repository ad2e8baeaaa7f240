"""Reading a store: a million rows from Python, and a small store through each command."""

import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd
from harness import (
    BETATRAIL,
    RACE,
    Lap,
    Peers,
    Row,
    cost,
    generated,
    new_project,
    process,
    race,
    timed,
    typical,
)
from serving import started
from storing import ingested

from betatrail.jobs import charts
from betatrail.storage import Store
from betatrail.storage.verify import verify
from support.browser import browser_page
from support.fake_feeds import FakeEvents, FakeFeed
from support.fake_yahoo import FakeYahoo
from support.project import Project, now

COLUMNS = RACE


def filled(folder: Path, name: str, rows: int) -> Path:
    generated(rows).to_parquet(folder / "rows.parquet")
    ingested(config := new_project(folder, name), folder / "rows.parquet")
    return config


def run(folder: Path, peers: Peers) -> Iterator[Row]:
    config = filled(folder, "large", 1_000_000)
    with (
        Store(path := config.with_name("betatrail.db")) as store,
        closing(sqlite3.connect(path)) as connection,
    ):
        yield race(
            *("`history` of 1,000,000 rows into a frame", "`pandas.read_sql` on the view"),
            lambda: timed(lambda: store.history("m"), lambda frame: frame["x0"].sum()),
            lambda: timed(
                lambda: pd.read_sql("SELECT * FROM m", connection), lambda frame: frame["x0"].sum()
            ),
            rounds=3,
        )
        for work, ask in {
            "`history --known-at`": lambda: store.history("m", known_at=now()),
            "`history` of one day": lambda: store.history("m", start="2020-01-05", end="2020-01-05"),
            "`summary`": lambda: store.summary("m"),
            "`predict`": lambda: store.predict("m", values={"x0": 1}),
            "the charts' data": lambda: charts.panels(store, "m"),
            "`verify`": lambda: verify(store.database),
        }.items():
            yield (f"{work}, 1,000,000 rows, from Python", "", cost(typical(partial(timed, ask), 3)), "", "")
    yield from dashboard(config)

    small = filled(folder, "small", 2_000).parent
    for words in ("history m", "status", "--help"):
        ours, theirs = (
            partial(process, BETATRAIL, *words.split(), cwd=small),
            partial(process, sys.executable, "-c", "import pandas"),
        )
        yield race(
            f"`betatrail {words}`, 2,000 rows, whole process", "`import pandas`", ours, theirs, rounds=9
        )
    for words in ("summary m", "predict m x0=1", "plot m --out m.png", "verify", "ingest s ../rows.parquet"):
        lap = partial(process, BETATRAIL, *words.split(), cwd=small)
        yield (
            f"`betatrail {words.split()[0]}`, 2,000 rows, whole process",
            "",
            cost(typical(lap, 3)),
            "",
            "",
        )
    yield from sources(folder)


def dashboard(config: Path) -> Iterator[Row]:
    with started(BETATRAIL, "run", "--config", config) as (port, _), browser_page() as (page, _):

        def drawn() -> Lap:
            page.goto(f"http://127.0.0.1:{port}/")
            page.locator("a.card").wait_for()
            began = time.perf_counter()
            page.locator("a.card").click()
            page.wait_for_function("() => document.querySelectorAll('figure svg').length == 8")
            return Lap(time.perf_counter() - began)

        yield "the dashboard's eight charts, 1,000,000 rows", "", cost(typical(drawn)), "", ""


def sources(folder: Path) -> Iterator[Row]:
    """A first pull, with the fake server in this process."""
    frame = generated(50_000).assign(time=lambda rows: rows["time"].astype(str))
    frame.to_csv(folder / "rows.csv", index=False)
    with FakeFeed() as feed, FakeEvents(hang_up=True) as events, FakeYahoo() as yahoo:
        feed.serve(records := frame.to_dict("records"))
        events.send(*records)
        yahoo.set_bars(
            "X", dict(zip(pd.bdate_range("1990-01-01", periods=9_000).date, 100 + frame["y"], strict=False))
        )
        for source, (where, target, rows) in {
            "file": ({"path": "../rows.csv"}, "y", 50_000),
            "http": ({"url": feed.url}, "y", 50_000),
            "sse": ({"url": events.url}, "y", 50_000),
            "yahoo": ({"symbols": ["X"], "base_url": yahoo.url}, "close", 9_000),
        }.items():

            def pulled(stream: dict[str, object] = where | {"source": source}, target: str = target) -> Lap:
                with Project(new_project(folder, "pulled").parent) as project:
                    project.configure(streams={"s": stream}, models={"m": {"target": target}})
                    return timed(lambda: project.run("run", "--once"))

            yield (f"a first pull from `{source}`, {rows:,} rows", "", cost(typical(pulled, 3), rows), "", "")
