"""`ingest`, with every step stored and durable. Each side reads the same Parquet file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import RACE, Lap, Peers, Row, generated, new_project, race, timed

from betatrail.jobs.ingest import ingest
from betatrail.jobs.sync import synced
from betatrail.storage import Store

COLUMNS = RACE


def ingested(config: Path, source: Path) -> Lap:
    with synced(config):  # the tables are made beforehand on both sides
        pass

    def work() -> str:
        with synced(config) as advancer:
            ingest(advancer, "s", str(source))
        return advancer.config.file.store

    def last_slope(location: str) -> float:
        with Store(location) as store:
            return store.summary("m")["terms"][1]["estimate"]

    return timed(work, last_slope)


def run(folder: Path, peers: Peers) -> Iterator[Row]:
    source = folder / "rows.parquet"
    for rows, function, against in [
        (200_000, "store_with_river", "River with SQLAlchemy"),
        (1_000_000, "store_bare", "bare `sqlite3` inserts"),
        (1_000_000, "store_with_adbc", "polars-online with ADBC"),
        (20_000, "store_with_adbc", "polars-online with ADBC"),
    ]:
        generated(rows).to_parquet(source)
        theirs = partial(peers, function, source, folder / "theirs.db")
        yield race(
            f"`ingest`, {rows:,} rows",
            against,
            lambda: ingested(new_project(folder, "ours"), source),
            theirs,
            rows,
            3,
        )
