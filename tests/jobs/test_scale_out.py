"""Several daemons, Kafka and Dask give the bits that one process gives."""

import json
import signal
import sys
import time

import pandas as pd
import pytest

from betatrail.jobs import replay
from betatrail.storage import feeds, postgres
from betatrail.stream.errors import StoreError
from betatrail.stream.sources.base import Move, StaleCursorError
from support.fake_feeds import FakeFeed
from support.kafka_cluster import Topic
from support.models import LINE, sample_rows
from support.project import assert_same_bits, command
from support.services import eventually

ROWS = sample_rows(3000, keys="abcdefghijkl").round({"x": 6, "y": 6})
RECORDS = json.loads(ROWS.to_json(orient="records", date_format="iso"))
LAYOUT = {"time": "time", "key": "who"}


@pytest.fixture
def shared(project, new_postgres):
    project.location = project.settings["store"] = new_postgres()
    return project


def rows_stored(project):
    return project.store.status()["streams"][0]["rows"]


def test_an_overtaken_writer_commits_nothing(each_project):
    project = each_project.configure(streams={"s": {"source": "push", **LAYOUT}}, models={"m": LINE})
    project.push("s", RECORDS[:10], cursors={"part": Move(None, {"offset": 10})})
    with pytest.raises(StaleCursorError):
        project.push("s", RECORDS[:20], cursors={"part": Move(None, {"offset": 20})})
    assert (rows_stored(project), feeds.StoredStream(project.store.database, "s").cursors()) == (
        10,
        {"part": {"offset": 10}},
    )


def test_a_writer_that_stalls_within_a_statement_loses_its_keys(shared, monkeypatch):
    monkeypatch.setattr(postgres, "STALL_SECONDS", 0.5)
    shared.configure(streams={"s": {"source": "push", **LAYOUT}}, models={"m": LINE}).push("s", RECORDS[:50])
    with pytest.raises(StoreError), shared.store.database.writing(alone=False) as stalled:
        stalled.connection.exec_driver_sql("SELECT * FROM bt_keys FOR UPDATE")
        with stalled.connection.connection.cursor().copy("COPY bt_commits FROM STDIN"):
            with pytest.raises(StoreError, match="lock timeout"):
                shared.push("s", RECORDS[50:60])
            shared.push("s", RECORDS[50:60])
    assert rows_stored(shared) == 60


@pytest.mark.parametrize(
    ("module", "words", "extra"),
    [
        ("distributed", ["replay", "x.csv", "--target", "y", "--workers", "2"], "dask"),
        ("psycopg", ["status"], "postgres"),
    ],
)
def test_a_missing_extra_gets_one_line(project, monkeypatch, module, words, extra):
    monkeypatch.setitem(sys.modules, module, None)
    [line] = (
        project.configure(store="postgresql+psycopg://127.0.0.1:1/none")
        .run(*words, ok=False)
        .stderr.splitlines()
    )
    assert f'pip install -e ".[{extra}]"' in line


@pytest.mark.slow
def test_three_kafka_workers_with_one_killed_and_one_frozen(shared):
    with Topic() as topic:
        quick = {"group.protocol": "classic", "session.timeout.ms": "6000", "heartbeat.interval.ms": "500"}
        shared.configure(
            streams={"s": topic.settings(**quick) | LAYOUT | {"schedule": "500ms"}}, models={"m": LINE}
        ).run("sync")
        workers, waiting = [shared.start() for _ in range(3)], iter(RECORDS)

        def send(count):
            for _, record in zip(range(count), waiting, strict=False):
                # One key strays over all partitions, which must not corrupt its model.
                topic.send(record, key=record["time"] if record["who"] == "a" else record["who"])

        def owners():
            cursors = feeds.StoredStream(shared.store.database, "s").cursors()
            return {name: cursor["epoch"] for name, cursor in cursors.items()}

        def all_have_worked():
            send(3)
            time.sleep(0.1)
            return all("accepted" in worker.log.read_text() for worker in workers)

        eventually(all_have_worked)
        before = owners()
        send(200)
        workers[0].stop(signal.SIGKILL)
        send(200)
        workers[1].popen.send_signal(signal.SIGSTOP)
        send(200)
        eventually(lambda: all(epoch > before[name] for name, epoch in owners().items()), 120)
        send(200)
        workers[1].popen.send_signal(signal.SIGCONT)
        topic.send(b"not JSON")
        send(len(RECORDS))
        eventually(
            lambda: rows_stored(shared) >= len(RECORDS) and shared.store.status()["streams"][0]["set_aside"],
            120,
        )
        assert [worker.stop() for worker in workers[1:]] == [0, 0]
    assert_same_bits(shared.store.history("m"), replay(ROWS, **LAYOUT, **LINE))
    shared.run("verify")


@pytest.mark.slow
def test_with_two_daemons_each_pull_happens_once_and_either_answers(shared):
    with FakeFeed() as feed:
        feed.serve(RECORDS[:100])
        shared.configure(
            streams={"s": {"source": "http", "url": feed.url, "schedule": "1s", **LAYOUT}}, models={"m": LINE}
        )
        daemons = [shared.start() for _ in range(2)]
        eventually(lambda: all(daemon.url for daemon in daemons) and len(feed.requests) > 2)
        first, began = len(feed.requests), time.time()
        eventually(lambda: len(feed.requests) >= first + 6)
        assert len(feed.requests) - first <= int(time.time()) - int(began) + 1
    assert (
        daemons[0].http.get("/api/models/m/history").json()
        == daemons[1].http.get("/api/models/m/history").json()
        != []
    )


@pytest.fixture(scope="module")
def scheduler():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster.scheduler_address


MODELS = {
    "keys": ["--target", "log(y)", "--feature", "lag(x)", "--window", "30"],
    "settings": ["--target", "y", "--feature", "x", "--half-life", "5,50,500"],
    "labels": ["--learner", "categorical", "--target", "colour"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_dask_gives_the_same_bytes(project, scheduler, monkeypatch, name):
    monkeypatch.setattr("betatrail.jobs.replay_inputs.BATCH_CELLS", 20_000)
    words = ["replay", project.file(ROWS), "--key", "who", *MODELS[name]]
    for more in (["--out", "-"], ["--only", "c"]):
        assert command(*words, *more, "--scheduler", scheduler).output == command(*words, *more).output


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_workers_read_and_write_their_own_partitions(tmp_path, scheduler, name):
    ROWS.to_parquet(tmp_path / "in", partition_cols=["who"])
    words = ["replay", tmp_path / "in", "--key", "who", *MODELS[name], "--out"]
    cluster = ["--workers", "2"] if name == "keys" else ["--scheduler", scheduler]
    assert (
        command(*words, f"{tmp_path}/out/", *cluster).stdout
        == command(*words, tmp_path / "local.parquet").stdout
    )
    assert len(list((tmp_path / "out").iterdir())) == 12
    assert_same_bits(pd.read_parquet(tmp_path / "out"), pd.read_parquet(tmp_path / "local.parquet"))
