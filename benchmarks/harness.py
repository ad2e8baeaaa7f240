"""Interleaved timing, the peers' process, and generated data."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
BETATRAIL = Path(sys.executable).with_name("betatrail")
REFERENCE = Path(folder) if (folder := os.environ.get("BETATRAIL_REFERENCE_DATA")) else None
PEER_PACKAGES = [
    "polars-online",
    "river",
    "pyarrow",
    "sqlalchemy",
    "adbc-driver-sqlite",
    "fastapi",
    "uvicorn[standard]",
]
RACE = ("work", "against", "ours", "theirs", "ratio")

Row = Sequence[str]


class Lap(NamedTuple):
    seconds: float
    result: Any = None  # to check against the other side's
    megabytes: float = 0.0


class Peers:
    """Calls the functions of `peers.py` in the peers' own environment, one at a time."""

    def __init__(self) -> None:
        self.python = Path(os.environ.get("BETATRAIL_PEERS_PYTHON", ROOT / ".venv-peers/bin/python"))
        if not self.python.exists():
            subprocess.run(["python3.12", "-m", "venv", self.python.parents[1]], check=True)
            subprocess.run([self.python, "-m", "pip", "install", "-q", *PEER_PACKAGES], check=True)

    def __enter__(self) -> Self:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([self.python, HERE / "peers.py"], **pipes)
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.communicate()

    def __call__(self, function: str, *arguments: Any) -> Lap:
        print(json.dumps([function, *arguments], default=str), file=self.process.stdin, flush=True)
        return Lap(*json.loads(self.process.stdout.readline()))


def timed(work: Callable[[], Any], summarise: Callable[[Any], Any] = lambda result: None) -> Lap:
    began = time.perf_counter()
    result = work()
    return Lap(time.perf_counter() - began, summarise(result))


def process(*words: Any, cwd: Path | None = None) -> Lap:
    """A whole process, from start to exit. Its peak memory is taken by a small parent of its own,
    since a child's count starts at its parent's size."""
    measured = subprocess.run(
        [sys.executable, "-S", HERE / "measure.py", *map(str, words)], cwd=cwd, capture_output=True, text=True
    )
    if measured.returncode:
        raise RuntimeError(measured.stderr)
    seconds, megabytes = map(float, measured.stdout.split())
    return Lap(seconds, None, megabytes)


def race(
    work: str,
    against: str,
    ours: Callable[[], Lap],
    theirs: Callable[[], Lap],
    rows: int = 0,
    rounds: int = 5,
) -> Row:
    """After a round to warm up, the sides take turns. The ratio is the median over the rounds."""
    laps = [(ours(), theirs()) for _ in range(1 + rounds)][1:]
    if laps[-1][0].result is not None:
        np.testing.assert_allclose(*(lap.result for lap in laps[-1]), rtol=1e-6, atol=1e-9, err_msg=work)
    times = [cost(median(lap.seconds for lap in side), rows) for side in zip(*laps, strict=True)]
    return work, against, *times, f"{median(b.seconds / a.seconds for a, b in laps):.2f}×"


def typical(lap: Callable[[], Lap], rounds: int = 5) -> float:
    return median([lap().seconds for _ in range(1 + rounds)][1:])


def cost(seconds: float, rows: int = 0) -> str:
    if rows:
        return f"{seconds / rows * 1e6:.3g} µs/row"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def generated(rows: int, features: int = 1, keys: int = 1, seed: int = 0) -> pd.DataFrame:
    random = np.random.default_rng([seed, rows, features])
    frame = pd.DataFrame({f"x{j}": random.normal(size=rows) for j in range(features)})
    frame["y"] = 1 + frame.sum(axis=1) + random.standard_t(5, rows)
    frame.insert(0, "time", pd.date_range("2020-01-01", periods=rows, freq="s", unit="us"))
    if keys > 1:
        frame["who"] = pd.Categorical.from_codes(
            random.integers(keys, size=rows), [f"k{n}" for n in range(keys)]
        ).astype(str)
    return frame


def new_project(folder: Path, name: str, store: str = "betatrail.db", **stream: Any) -> Path:
    """The config of an empty store, with one stream `s` and one regression `m`."""
    (folder := folder / name).mkdir(exist_ok=True)
    for old in folder.glob("betatrail.db*"):
        old.unlink()
    settings = {
        **{"store": store, "listen": "127.0.0.1:0"},
        "streams": {"s": {"source": "push", "time": "time", **stream}},
        "models": {"m": {"target": "y", "features": ["x0"]}},
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    return folder / "config.yaml"
