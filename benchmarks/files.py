"""Reading files, and `replay` as a whole process."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
from harness import BETATRAIL, HERE, RACE, Lap, Peers, Row, generated, process, race, timed
from pyarrow import csv, parquet

from betatrail.stream.files import read_file
from betatrail.stream.layout import Layout

COLUMNS = RACE


def run(folder: Path, peers: Peers) -> Iterator[Row]:
    source, target, text = folder / "in.parquet", folder / "out.parquet", folder / "in.csv"

    def replayed(column: str, *words: object) -> Lap:
        target.unlink(missing_ok=True)
        return process(*words)._replace(result=parquet.read_table(target, columns=[column])[0][-1].as_py())

    for rows in (10_000_000, 100_000):
        generated(rows).to_parquet(source)
        ours = partial(
            replayed, "x0", BETATRAIL, "replay", source, "--target", "y", "--feature", "x0", "--out", target
        )
        theirs = partial(replayed, "coef_y_x0", peers.python, HERE / "peer_replay.py", source, target)
        yield race(
            f"`replay`, {rows:,} rows, Parquet to Parquet, whole process",
            "polars-online",
            ours,
            theirs,
            rounds=3,
        )

    def read() -> None:
        with read_file(text, Layout(), ["y"]) as recording:
            deque(recording.batches(), maxlen=0)

    csv.write_csv(pa.Table.from_pandas(generated(5_000_000, 2).round({"x0": 4, "x1": 4, "y": 4})), text)
    yield race(
        "a clean CSV of 5,000,000 rows",
        "`pyarrow.csv`",
        partial(timed, read),
        partial(timed, partial(csv.read_csv, text)),
    )
