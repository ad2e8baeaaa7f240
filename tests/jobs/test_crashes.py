"""What was acknowledged survives, and nothing is learned twice."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from threading import Event

import httpx
import pandas as pd
import pytest

from betatrail.jobs import replay
from betatrail.storage import sqlite
from support.fake_feeds import FakeEvents, FakeFeed
from support.kill_runs import KINDS, kill_runs
from support.models import LINE, sample_rows
from support.project import COMMAND, assert_same_bits
from support.services import eventually, need

ROWS = sample_rows(20_000)
EVENTS = {"source": "push", "time": "time", "key": "who"}


def steps(project):
    return project.store.status()["models"][0]["steps"]


def test_commits_are_synced_to_disk(project):
    with project.configure().advancer.database.writing() as transaction:
        settings = [
            transaction.connection.exec_driver_sql(f"PRAGMA {name}").scalar()
            for name in ("journal_mode", "synchronous")
        ]
    assert settings == ["wal", 2]  # FULL


def test_a_full_disk_loses_nothing(project):
    project.configure(streams={"s": EVENTS}, models={"m": LINE}).ingest("s", ROWS[:100])
    words = [*COMMAND, "ingest", "s", project.file(ROWS), "--config", project.config]
    result = subprocess.run(
        words,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)),
    )
    assert (result.returncode, "disk is full" in result.stderr, "Traceback" in result.stderr) == (
        1,
        True,
        False,
    )
    assert steps(project) == 94
    project.ingest("s", ROWS)
    assert_same_bits(project.store.history("m"), replay(ROWS, key="who", **LINE))


def test_a_locked_file_loses_nothing(project, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    project.configure(streams={"s": EVENTS}, models={"m": LINE}).ingest("s", ROWS[:100])
    with closing(sqlite3.connect(project.location)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "locked by another program" in project.ingest("s", ROWS[:200], ok=False).stderr
        assert steps(project) == 94
    assert project.ingest("s", ROWS[:200]).stdout == "s: 100 accepted, 100 duplicate.\n"


@pytest.mark.slow
def test_kills_during_ingest_pull_rewind_and_rebuild():
    assert {kind for kind, _ in kill_runs(8)} == set(KINDS)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["file", "http", "sse"])
def test_a_source_killed_in_mid_stream_learns_every_event_once(project, source):
    records = json.loads(ROWS[:900].to_json(orient="records", date_format="iso", double_precision=3))
    with FakeFeed() as feed, FakeEvents() as events:
        where = {"file": {"path": "events.jsonl"}, "http": {"url": feed.url}, "sse": {"url": events.url}}[
            source
        ]
        project.configure(
            streams={"s": EVENTS | where | {"source": source, "schedule": "20ms"}}, models={"m": LINE}
        ).run("sync")
        (project.folder / "events.jsonl").touch()

        def publish():
            for start in range(0, 900, 3):
                with (project.folder / "events.jsonl").open("a") as file:
                    file.writelines(json.dumps(record) + "\n" for record in records[start : start + 3])
                feed.serve(records[: start + 3])
                events.send(*records[start : start + 3])
                time.sleep(0.02)

        with ThreadPoolExecutor() as pool:
            publishing = pool.submit(publish)
            while not publishing.done():
                daemon, learned = project.start(), steps(project)
                eventually(lambda learned=learned: steps(project) > learned + 20 or publishing.done())
                daemon.stop(signal.SIGKILL)
        project.start()
        eventually(lambda: steps(project) >= 894)
    assert_same_bits(project.store.history("m"), replay(pd.DataFrame(records), key="who", **LINE))


def push_through(project, disturb, seconds):
    """32 clients push, retrying until acknowledged, and two read. `disturb` comes halfway."""
    project.configure(streams={"s": {"source": "push", "key": "who"}}, models={"m": {"target": "y"}})
    daemons, done, memory = [project.start()], Event(), []
    project.configure(listen=daemons[0].url.removeprefix("http://"))

    def client(who):
        with httpx.Client(base_url=daemons[0].url, timeout=60, trust_env=False, verify=False) as http:
            for sent in count():
                if done.is_set():
                    return sent
                while True:
                    with suppress(httpx.TransportError):
                        if who < 32:
                            reply = http.post(
                                "/api/streams/s/events",
                                json={"who": who, "y": sent},
                                headers={"Idempotency-Key": f"{who} {sent}"},
                            )
                        else:
                            reply = http.get("/api/models/m/history?limit=500")
                        if reply.status_code != 503:
                            reply.raise_for_status()
                            break
                    time.sleep(0.1)

    def run_for(duration):
        learned = steps(project)
        eventually(lambda: steps(project) > learned + 200)
        for _ in range(4):
            time.sleep(duration / 4)
            memory.append(
                int(Path(f"/proc/{daemons[-1].popen.pid}/statm").read_text().split()[1])
                * resource.getpagesize()
            )

    with ThreadPoolExecutor(34) as pool:
        clients = [pool.submit(client, who) for who in range(34)]
        try:
            run_for(seconds / 2)
            disturb(daemons)
            run_for(seconds / 2)
        finally:
            done.set()
    learned = project.store.history("m").groupby("key")["actual"].agg(list).to_dict()
    assert learned == {str(who): list(range(clients[who].result())) for who in range(32)}
    project.run("verify")
    return memory


@pytest.mark.slow
def test_32_clients_push_for_a_minute_through_a_kill(project):
    def kill(daemons):
        daemons[0].stop(signal.SIGKILL)
        daemons.append(project.start())

    memory = push_through(project, kill, seconds=60)
    assert max(memory) < 1.15 * min(memory)


@pytest.mark.slow
def test_the_daemon_carries_on_through_a_database_restart(project, new_postgres):
    restart = need(
        os.environ.get("BETATRAIL_TEST_POSTGRES_RESTART"), "BETATRAIL_TEST_POSTGRES_RESTART is not set"
    )
    project.location = project.settings["store"] = new_postgres()
    push_through(project, lambda daemons: subprocess.run(restart, shell=True, check=True), seconds=4)
