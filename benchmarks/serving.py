"""Pushing over HTTP, from a client that is cheap enough to leave the servers the processor."""

import asyncio
import os
import re
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harness import BETATRAIL, HERE, RACE, Lap, Peers, Row, generated, new_project, race, timed
from storing import ingested

COLUMNS = RACE


@contextmanager
def started(*words: object) -> Iterator[tuple[int, subprocess.Popen[str]]]:
    """A server's port and process."""
    with subprocess.Popen(list(map(str, words)), stderr=subprocess.PIPE, text=True) as server:
        try:
            yield (
                next(
                    int(found[1]) for line in server.stderr if (found := re.search(r"127.0.0.1:(\d+)", line))
                ),
                server,
            )
        finally:
            server.terminate()


def push(port: int, bodies: list[bytes], clients: int) -> None:
    head = b"POST /api/streams/s/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    waiting = (head % len(body) + body for body in bodies)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in waiting:
            writer.write(request)
            if not (reply := await reader.readuntil(b"}")).startswith(b"HTTP/1.1 200"):
                raise RuntimeError(reply)
        writer.close()

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(all_clients())


def pushed(words: list[object], bodies: list[bytes], clients: int, store: Path, table: str) -> Lap:
    with started(*words) as (port, _):
        push(port, bodies[:3], 1)
        lap = timed(lambda: push(port, bodies[3:], clients))
    with closing(sqlite3.connect(store)) as connection:
        return lap._replace(
            result=connection.execute(f"SELECT t2 FROM {table} ORDER BY step DESC").fetchone()[0]
        )


def run(folder: Path, peers: Peers) -> Iterator[Row]:
    def ours(bodies: list[bytes], clients: int) -> Lap:
        config = new_project(folder, "ours")
        return pushed(
            [BETATRAIL, "run", "--config", config],
            bodies,
            clients,
            config.with_name("betatrail.db"),
            "bt_trajectory_1",
        )

    def as_lines(rows: int) -> list[bytes]:
        (frame := generated(rows).round({"x0": 6, "y": 6})).to_parquet(folder / "rows.parquet")
        return frame.to_json(orient="records", lines=True, date_format="iso").encode().splitlines()

    store = folder / "theirs.db"
    for clients, rows in [(32, 20_000), (1, 2_000)]:
        events, words = as_lines(rows + 3), [peers.python, HERE / "peer_server.py", store]
        yield race(
            *(f"single events from {clients} clients", "FastAPI with River"),
            lambda events=events, clients=clients: ours(events, clients),
            lambda events=events, clients=clients, words=words: pushed(
                words, events, clients, store, "trajectory"
            ),
            *(rows, 3),
        )

    events = as_lines(503_000)
    batches = [b"[%s]" % b",".join(events[n : n + 1000]) for n in range(0, len(events), 1000)]
    yield race(
        *("batches of 1,000 from 4 clients", "our `ingest`"),
        *(
            lambda: ours(batches, 4),
            lambda: ingested(new_project(folder, "file"), folder / "rows.parquet"),
            500_000,
            3,
        ),
    )

    (folder / "idle.csv").write_text("time,x0,y\n2024-01-01,1,2\n")
    with started(
        BETATRAIL, "run", "--config", new_project(folder, "idle", source="file", path="../idle.csv")
    ) as (_, daemon):

        def used() -> float:
            return sum(map(int, Path(f"/proc/{daemon.pid}/stat").read_text().split()[13:15])) / os.sysconf(
                "SC_CLK_TCK"
            )

        time.sleep(3)
        before = used()
        time.sleep(15)
        yield ("an idle daemon that follows a file", "", f"{(used() - before) / 15:.2%} of a core", "", "")
