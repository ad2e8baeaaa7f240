"""Kill real processes at random moments of ingest, pull, rewind and rebuild.

The slow tests do a few. For many, run from the `tests` folder:

    python -m support.kill_runs 200
"""

import multiprocessing
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from betatrail.jobs import replay
from betatrail.jobs.cli import main
from support.fake_yahoo import FakeYahoo
from support.models import LINE, sample_rows
from support.project import Project, assert_same_bits

ROWS = sample_rows(30_000).rename_axis("n").reset_index()
BARS = pd.Series(100 + ROWS["x"][:4000].to_numpy(), pd.bdate_range("2005-01-03", periods=4000).strftime("%F"))
CHANGED = ROWS.assign(y=ROWS["y"].mask(ROWS["n"] == 2000, 77.0))
KINDS = ("ingest", "pull", "rewind", "rebuild")
BAR_MODEL = {"target": "logret(close)"}

# Forked from a server that has the libraries loaded, so that kills land in work and not in imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["support.project", "support.fake_yahoo", "support.warm"])


def _run(words, ready):
    sys.stdout = sys.stderr = Path("/dev/null").open("w")  # noqa: SIM115
    ready.set()
    main(words)


def _attempt(words, seconds, wal=None):
    """Whether the command ended before it was killed, and how long it ran.

    With `wal`, the seconds count from the first write to that file.
    """
    written = wal and wal.stat().st_mtime_ns
    process = PROCESSES.Process(target=_run, args=(list(map(str, words)), ready := PROCESSES.Event()))
    process.start()
    assert ready.wait(120)
    began = time.monotonic()
    while wal and process.is_alive() and wal.stat().st_mtime_ns == written:
        time.sleep(0.0002)
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode == 0, time.monotonic() - began


def _prepare(project, kind, yahoo):
    """Store the first part. Returns the command for the rest, and the history that it must give."""
    if kind == "pull":
        yahoo.set_bars("X", BARS[:500].to_dict())
        stream = {"source": "yahoo", "symbols": ["X"], "base_url": yahoo.url}
        project.configure(streams={"s": stream}, models={"m": BAR_MODEL}).run("run", "--once")
        yahoo.set_bars("X", BARS.to_dict())
        return ["run", "--once"], replay(
            pd.DataFrame({"date": BARS.index, "close": BARS.values, "who": "X"}), key="who", **BAR_MODEL
        )
    stream = {"source": "push", "time": "time", "key": "who", "id": "n"}
    project.configure(streams={"s": stream}, models={"m": LINE}).ingest(
        "s", ROWS[:3000] if kind == "ingest" else ROWS
    )
    if kind == "rebuild":
        project.configure(models={"m": LINE | {"window": 50}})
        return ["sync"], replay(ROWS, key="who", **LINE, window=50)
    file, truth = (ROWS, ROWS) if kind == "ingest" else (CHANGED[2000:2001], CHANGED)
    return ["ingest", "s", project.file(file)], replay(truth, key="who", **LINE)


def kill_runs(kills, seed=0):
    """Returns how many kills of each kind left the old history, and how many the new."""
    chance, outcomes, durations = random.Random(seed), Counter(), {}
    with FakeYahoo() as yahoo:
        while outcomes.total() < kills:
            kind = KINDS[outcomes.total() % len(KINDS)]
            with TemporaryDirectory() as folder, Project(Path(folder)) as project:
                words, expected = _prepare(project, kind, yahoo)
                words, before = [*words, "--config", project.config], project.store.history("m")
                if kind not in durations:
                    has_ended, durations[kind] = _attempt(words, None)
                elif chance.random() < 0.5:
                    has_ended, _ = _attempt(words, chance.uniform(0, durations[kind]))
                else:  # a commit is so short that even chances would all but never hit it
                    wal = Path(folder) / "betatrail.db-wal"
                    has_ended, _ = _attempt(words, chance.uniform(0, 0.2) ** 2, wal)
                after = project.store.history("m")
                is_old = after.equals(before)
                assert not (has_ended and is_old), "an acknowledged change was lost"
                assert_same_bits(after, before if is_old else expected)
                if not has_ended:
                    outcomes[kind, "old" if is_old else "new"] += 1
                project.run(*words[:-2])
                assert_same_bits(project.store.history("m"), expected)
                project.run("verify")
    return outcomes


if __name__ == "__main__":
    print(sorted(kill_runs(int(sys.argv[1])).items()))
