"""A folder with a config and a store, driven as a user would drive it."""

import io
import json
import logging
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property
from itertools import count

import httpx
import pandas as pd
from click.testing import CliRunner

from betatrail.jobs.cli import main
from betatrail.jobs.sync import synced
from betatrail.storage import Store
from betatrail.stream import times
from betatrail.stream.files import read_records
from betatrail.stream.sources.base import Delivery
from support.services import eventually

COMMAND = [sys.executable, "-c", "from betatrail.jobs.cli import main; main()"]


def command(*words, ok=True, **options):
    """Run a command in this process. With `ok=False` it must fail, and without a traceback."""
    try:
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **options)
    finally:
        logging.getLogger("betatrail").handlers.clear()
        logging.getLogger("betatrail").propagate = True
    assert (result.exit_code == 0) == ok, result.output
    return result


def read_csv(text):
    return pd.read_csv(io.StringIO(text))


def assert_same_bits(ours, theirs):
    pd.testing.assert_frame_equal(
        ours.reset_index(drop=True), theirs.reset_index(drop=True), check_exact=True, check_dtype=False
    )


def now():
    return times.to_datetime(times.now()).isoformat()


class Project(ExitStack):
    def __init__(self, folder, location="betatrail.db"):
        super().__init__()
        self.folder, self.config = folder, folder / "config.yaml"
        self.location = location if "://" in location else str(folder / location)
        self.settings = {"store": self.location, "listen": "127.0.0.1:0"}
        self._numbers = count()

    def configure(self, **sections):
        """Replace these sections of the config."""
        self.settings |= sections
        self.config.write_text(json.dumps(self.settings))
        vars(self).pop("advancer", None)
        return self

    def run(self, *words, **options):
        return command(*words, "--config", self.config, **options)

    def json(self, *words):
        return json.loads(self.run(*words, "--format", "json").stdout)

    def file(self, rows):
        """A CSV file, from text or from anything that makes a frame."""
        path = self.folder / f"rows{next(self._numbers)}.csv"
        path.write_text(rows if isinstance(rows, str) else pd.DataFrame(rows).to_csv(index=False))
        return path

    def ingest(self, stream, rows, *flags, **options):
        return self.run("ingest", stream, self.file(rows), *flags, **options)

    def push(self, stream, records, **delivery):
        batch, unreadable = read_records(records, self.advancer.config.streams[stream])
        assert not unreadable
        return self.advancer.advance(stream, Delivery([batch], **delivery))

    @cached_property
    def advancer(self):
        return self.enter_context(synced(self.config))

    @cached_property
    def store(self):
        return self.enter_context(Store(self.location))

    def start(self, *words, env=None):
        """A real process, which is killed when the test ends."""
        return Process(self, words or ["run"], env or {})


class Process:
    def __init__(self, project, words, env):
        self.project, self.log = project, project.folder / f"process{next(project._numbers)}.log"
        with self.log.open("w") as file:
            words = [*COMMAND, *map(str, words)]
            self.popen = subprocess.Popen(
                words, cwd=project.folder, stdout=file, stderr=file, env=os.environ | env
            )
        project.callback(self.stop, signal.SIGKILL)

    def wait_for(self, pattern):
        def found():
            has_ended = self.popen.poll() is not None
            match = re.search(pattern, self.log.read_text())
            assert match or not has_ended, self.log.read_text()
            return match

        return eventually(found)

    @cached_property
    def url(self):
        return self.wait_for(r"(http://127\S+)\s")[1]

    @cached_property
    def http(self):
        return self.project.enter_context(httpx.Client(base_url=self.url, timeout=60, trust_env=False))

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        return self.popen.wait(60)
