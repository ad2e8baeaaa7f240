"""Two workers against one, and the cost of an event in PostgreSQL."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import sqlalchemy as sa
from harness import BETATRAIL, RACE, Lap, Peers, Row, cost, generated, new_project, process, race, timed
from serving import started

from betatrail.jobs.sync import synced
from betatrail.storage import Store
from betatrail.stream.files import read_file
from betatrail.stream.sources.base import Delivery
from support.kafka_cluster import Topic
from support.services import eventually

COLUMNS = RACE
SERVER = os.environ.get("BETATRAIL_TEST_POSTGRES")


@contextmanager
def empty_database() -> Iterator[str]:
    engine, name = (
        sa.create_engine(SERVER, isolation_level="AUTOCOMMIT"),
        f"betatrail_benchmark_{os.getpid()}",
    )
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield engine.url.set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


def run(folder: Path, peers: Peers) -> Iterator[Row]:
    frame = generated(2_000_000, 20, keys=8)
    frame.to_parquet(folder / "parts", partition_cols=["who"])
    frame.to_parquet(folder / "whole.parquet")
    model = ["--target", "y", "--key", "who", "--window", "300", *(f"--feature=x{j}" for j in range(20))]

    def replayed(source: str, out: str, workers: int) -> Lap:
        shutil.rmtree(folder / "out", ignore_errors=True)
        return process(BETATRAIL, "replay", source, *model, "--out", out, "--workers", workers, cwd=folder)

    for work, *files in [
        ("partitioned Parquet", "parts", "out/"),
        ("one file", "whole.parquet", "out.parquet"),
    ]:
        two, one = (partial(replayed, *files, workers) for workers in (2, 1))
        yield race(
            f"Dask, 2 million rows, 20 features, a window, {work}: two workers",
            "one worker",
            two,
            one,
            rounds=1,
        )
    if SERVER:
        yield from postgres(folder)


def postgres(folder: Path) -> Iterator[Row]:
    for keys in (100, 100_000):
        with empty_database() as url, synced(new_project(folder, "pg", url, key="who")) as advancer:
            frame = generated(300_000, keys=keys)
            with read_file(frame, advancer.config.streams["s"]) as recording:
                laps = [
                    timed(partial(advancer.advance, "s", Delivery([batch])))
                    for batch in recording.batches(10_000)
                ]
        per_event = cost(float(np.median([lap.seconds for lap in laps[-10:]])), 10_000)
        yield f"PostgreSQL, commits of 10,000 events over {keys:,} keys", "", per_event, "", ""

    records = (
        generated(120_000, keys=1000)
        .round({"x0": 4, "y": 4})
        .assign(time=lambda rows: rows["time"].astype(str))
        .to_dict("records")
    )

    def consumed(workers: int) -> Lap:
        with empty_database() as url, Topic() as topic, ExitStack() as running:
            config = new_project(folder, "kafka", url, key="who", **topic.settings())
            for _ in range(workers):
                running.enter_context(started(BETATRAIL, "run", "--config", config))
            store = running.enter_context(Store(url))

            def send(part: list[dict[str, object]], total: int) -> None:
                topic.send_by_key(part, "who")
                eventually(lambda: time.sleep(0.1) or store.status()["streams"][0]["rows"] == total)

            time.sleep(8)  # until the group has settled
            send(records[:5000], 5000)
            return timed(partial(send, records[5000:], len(records)))

    two, one = partial(consumed, 2), partial(consumed, 1)
    yield race(
        "Kafka's mock into PostgreSQL, 1,000 keys: two daemons",
        "one daemon",
        two,
        one,
        len(records) - 5000,
        1,
    )
