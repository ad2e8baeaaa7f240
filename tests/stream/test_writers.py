import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatrail.stream.listing import Listing, Text
from betatrail.stream.times import Precision
from betatrail.stream.writers import WRITERS


def written(style, *pages, precision=Precision.SECOND):
    WRITERS[style](Listing(pages, precision), file := io.BytesIO())
    return file.getvalue()


def csv_rows(*pages, **options):
    return list(csv.reader(io.StringIO(written("csv", *pages, **options).decode(), newline="")))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_floats_read_back_to_the_same_bits(values):
    page = {"x": np.array(values)}
    assert [float(cell) for [cell] in csv_rows(page)[1:]] == values
    assert [row["x"] for row in json.loads(written("json", page, page))] == values * 2
    assert pd.read_parquet(io.BytesIO(written("parquet", page)))["x"].tolist() == values


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\tx", " =1"])
def test_a_spreadsheet_does_not_run_users_text(text):
    page = {text: Text.of([text, "-5", 'a,"b"\nc', None]), "x": np.array([-1.5, np.nan, 0, 1])}
    assert csv_rows(page) == [
        [f"'{text}", "x"],
        [f"'{text}", "-1.5"],
        ["-5", ""],
        ['a,"b"\nc', "0.0"],
        ["", "1.0"],
    ]
    assert json.loads(written("json", page))[0][text] == text


@pytest.mark.parametrize(
    ("precision", "expected"),
    [
        (Precision.DATE, "1851-03-15"),
        (Precision.SECOND, "1851-03-15T00:00:00Z"),
        (Precision.MICROSECOND, "1851-03-15T00:00:00.000000Z"),
    ],
)
def test_times_are_iso_8601(precision, expected):
    page = {"time": np.array(["1851-03-15", "NaT"], "M8[us]"), "step": np.array([1, 2])}
    assert csv_rows(page, precision=precision)[1:] == [[expected, "1"], ["", "2"]]
