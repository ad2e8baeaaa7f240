"""How cost grows with the length of the history and with the number of keys."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
from harness import BETATRAIL, Lap, Peers, Row, cost, generated, new_project, process, timed, typical

from betatrail.jobs.advance import Advancer
from betatrail.jobs.sync import synced
from betatrail.storage import Store
from betatrail.stream.files import read_records
from betatrail.stream.sources.base import Delivery

COLUMNS = ("work", "small", "large", "large over small")


def push(advancer: Advancer, **event: Any) -> None:
    batch, _ = read_records([{"x0": 1.0, "y": 2.0, **event}], advancer.config.streams["s"])
    advancer.advance("s", Delivery([batch]))


def compared(work: str, small: float, large: float, shown: Callable[[float], str] = cost) -> Row:
    return work, shown(small), shown(large), f"{large / small:.2f}"


def run(folder: Path, peers: Peers) -> Iterator[Row]:
    source, laps, configs = folder / "rows.parquet", {}, {}
    for rows in (100_000, 1_000_000, 10_000_000):
        generated(rows).to_parquet(source)
        config = configs[rows] = new_project(folder, str(rows), id="time")
        for work, words in {
            "replay": ("replay", source, "--target", "y", "--feature", "x0", "--out", folder / "out.parquet"),
            "ingest": ("ingest", "s", source, "--config", config),
            "export": ("history", "m", "--out", folder / "out.parquet", "--config", config),
        }.items():
            laps[work, rows] = process(BETATRAIL, *words)
    for work in ("replay", "ingest", "export"):
        small, large = laps[work, 1_000_000], laps[work, 10_000_000]
        yield compared(
            f"{work}, 1 and 10 million rows", small.seconds / 1e6, large.seconds / 1e7, partial(cost, rows=1)
        )
        yield compared("its peak memory", small.megabytes, large.megabytes, "{:.0f} MB".format)

    small, large = (on_history(configs[rows], rows) for rows in (100_000, 10_000_000))
    for work in small:
        yield compared(f"{work}, 100,000 and 10 million rows", small[work], large[work])
    small, large = (on_keys(folder, keys) for keys in (1_000, 100_000))
    yield compared("one event, 1,000 and 100,000 keys", small, large)

    script = "import numpy, betatrail.stream as s; s.RLS().trace(numpy.eye({0}), numpy.ones({0}))"
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "cache")
    first, other = (process(sys.executable, "-c", script.format(width)).seconds for width in (2, 37))
    del os.environ["NUMBA_CACHE_DIR"]
    yield compared("the first process ever, then one with a new width", first, other)


def on_history(config: Path, rows: int) -> dict[str, float]:
    def moment(second: int) -> str:
        return (pd.Timestamp("2020-01-01") + pd.Timedelta(seconds=second)).isoformat()

    numbers = count()

    def resume() -> None:
        with synced(config) as fresh:
            push(fresh, time=moment(rows + next(numbers)))

    with synced(config) as advancer, Store(advancer.config.file.store) as store:
        works = {
            "correcting the row 1,500 back": lambda: push(
                advancer, time=moment(rows - 1500), y=next(numbers)
            ),
            "opening the store and learning a row": resume,
            "`summary --at` 90% of the way": lambda: store.summary("m", at=rows * 9 // 10),
        }
        return {work: typical(partial(timed, do), 9) for work, do in works.items()}


def on_keys(folder: Path, keys: int) -> float:
    generated(500_000, keys=keys).to_parquet(folder / "keyed.parquet")
    process(
        BETATRAIL,
        "ingest",
        "s",
        folder / "keyed.parquet",
        "--config",
        config := new_project(folder, "keyed", key="who"),
    )
    numbers = count()
    with synced(config) as advancer:

        def one_event() -> Lap:
            return timed(
                lambda: push(advancer, time="2021-01-01T00:00:01", who=f"k{next(numbers) * 7919 % keys}")
            )

        return typical(one_event, 300)
