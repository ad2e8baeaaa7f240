import bz2
import gzip
import io
import lzma
import tempfile
import zipfile
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betatrail.stream.errors import InputError
from betatrail.stream.files import limits, read_file
from betatrail.stream.layout import Layout

TEXT = b"date,x\n2024-01-01,1\n2024-01-02,2\n"


def zipped(data, names=("a.csv",)):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, data)
    return file.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped, zstd])
def test_compressed(read, pack):
    assert read(pack(TEXT))["x"] == [1, 2]
    with pytest.raises(InputError, match="cannot be read"):
        read(pack(TEXT)[:-9])


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT)))
    with read_file("-", Layout()) as recording:
        assert recording.rows == 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><p>Sign in", "web page"),
        (b"PAR1 and then nothing", "cannot be read"),
        (zipped(TEXT, ["a", "b"]), "holds 2 files"),
        (gzip.compress(b"1\n" * 100_000), "unpacks to over"),
        (b"x\n" + b"1" * 2 * limits.MB, "line of over"),
        (b"a," * 3000, "3,001 columns"),
        (b'[{"a": 1}', "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_leave_no_files(read, data, message, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match=message):
        read(data)
    assert not list(tmp_path.iterdir())


def test_no_such_file(read, tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: there is no such file"):
        read(tmp_path / "gone.csv")


def test_a_stray_byte_spoils_one_cell(read):
    got = read(b"x,note\n1,\xc3\xbc\n2,\xfc\n", encoding="utf-8")
    assert (got["x"], got["note"]) == ([1, 2], ["ü", "\\xfc"])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_accents(read, encoding):
    assert read("x;Börse\n1;München\n2;Köln\n".encode(encoding))["börse"] == ["München", "Köln"]


def test_parquet_types(read, tmp_path):
    days = pd.date_range("2025-03-03", periods=2, tz="Europe/Berlin")
    columns = {
        "When": pa.array(days),
        "user": [{"ID": 7}, {"ID": 2**60}],
        "flag": [True, None],
        "price": [Decimal("0.10"), Decimal("1234.57")],
        "f": pa.array([np.nan, 0.1], pa.float32()),
        "label": pa.array(["a", "1.5"]).dictionary_encode(),
        "tags": [["a"], None],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.bin")
    got = read(path)
    assert got.times == ["2025-03-03", "2025-03-04"]
    assert [got[name] for name in got.names] == [
        [7, str(2**60)],
        ["true", None],
        [0.1, 1234.57],
        [None, float(np.float32(0.1))],
        ["a", 1.5],
        ['["a"]', None],
    ]
    assert read(path, "price", only_needed=True, key="user.id")["_key"] == ["7", str(2**60)]


def test_parquet_dataset(read, tmp_path):
    table = pa.table({"date": [date(2024, 1, 2), date(2024, 1, 1)], "k": ["007", "b"], "x": [2, 1]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["k"])
    (tmp_path / "_SUCCESS").touch()
    for path in (tmp_path, tmp_path / "*/*.parquet"):
        got = read(path, "x", key="k")
        assert (got["_key"], got["x"]) == (["b", "007"], [1, 2])


def test_frames(read):
    days = pd.date_range("2025-03-03", periods=2, tz="Europe/Berlin")
    got = read(pd.DataFrame({"Adj Close": [1.5, np.nan], 0: ["a", 2], "s": ["b", None]}, days))
    assert got.times == ["2025-03-03", "2025-03-04"]
    assert (got["adj_close"], got["0"], got["s"]) == ([1.5, None], ["a", 2], ["b", None])
    assert read(pd.DataFrame({"x": [1]}, pd.Index(["a"], name="k")), key="k")["_key"] == ["a"]
    assert not read(pd.DataFrame({"x": []}), "x").recording.rows
    tickers = pd.MultiIndex.from_product([["Close"], ["A", "B"]])
    got = read(pd.DataFrame([[1, 2.5], [3, 4]], days, tickers), "close")
    assert (got["_key"], got["close"]) == (["A", "B", "A", "B"], [1, 2.5, 3, 4])


def test_workbook(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported today"])
    sheet = book.create_sheet("Kurse")
    rows = [["DAX"], [], ["Datum", "Kurs", "Nr"], [datetime(2024, 1, 2), 1.234, 7], []]
    for row in [*rows, [date(2024, 1, 3), "2,5", "007"], ["Summe", 3.734, 0]]:
        sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    got = read(path, "kurs", key="nr")
    assert got.times == ["2024-01-02", "2024-01-03"]
    assert (got["kurs"], got["_key"], got.rejects[0][0]) == ([1.234, 2.5], ["7", "007"], "row 7")
    with pytest.raises(InputError, match="Did you mean 'Kurse'"):
        read(path, sheet="Kurs")
