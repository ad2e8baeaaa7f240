import json
import random
import tempfile
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betatrail.stream.files import read_file
from betatrail.stream.layout import Layout


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        path.write_text("\n".join(",".join(map(str, row)) for row in [rows[0], *map(dict.values, rows)]))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("order", ["oldest first", "newest first", "shuffled"])
@pytest.mark.parametrize("large", [False, True])
def test_batches_are_in_order_and_keep_each_time_whole(suffix, order, large, tmp_path, request):
    if large:
        request.getfixturevalue("small_blocks")
    seconds = random.Random(1).choices(range(1_700_000_000, 1_700_000_020), k=80)
    if order != "shuffled":
        seconds.sort(reverse=order == "newest first")
    rows = [{"time": s, "n": n, "note": "x" if n == 40 else "1"} for n, s in enumerate(seconds)]
    write(path := tmp_path / f"rows{suffix}", rows)
    expected = rows[::-1] if order == "newest first" else sorted(rows, key=lambda row: row["time"])
    with read_file(path, Layout()) as recording:
        for size in (1, 9, 1000):
            batches = list(recording.batches(size))
            assert [n for b in batches for n in b["n"].to_pylist()] == [row["n"] for row in expected]
            assert all(a["_time"][-1] != b["_time"][0] for a, b in pairwise(batches))
            assert sum("note:text" in batch.column_names for batch in batches) == 1
        assert len(list(recording.batches(1))) == len(set(seconds))


def test_closing_removes_the_spool(small_blocks, tmp_path, monkeypatch):
    write(path := tmp_path / "rows.csv", [{"x": n} for n in range(200)])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with read_file(path, Layout()) as recording:
        assert [len(batch) for batch in recording.batches(90)] == [90, 90, 20]
        assert len(list(tmp_path.iterdir())) == 2
    assert list(tmp_path.iterdir()) == [path]
