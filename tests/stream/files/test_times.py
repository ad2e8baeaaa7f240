from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatrail.stream.errors import InputError
from betatrail.stream.times import Precision


def column(*cells, name="date"):
    return f"{name};x\n" + "".join(f"{cell};{n}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024/03/31", "2024-03-31"),
        ("02.03.24", "2024-03-02"),
        ("3/31/2024 1:05 PM", "2024-03-31 13:05:00"),
        ("31/03/2024 12:05:09 am", "2024-03-31 00:05:09"),
        ("Mar 2, 2024", "2024-03-02"),
        ("2. März 2024", "2024-03-02"),
        ("02-MAR-24", "2024-03-02"),
        ("Sat, 02 Mar 2024 10:00:00 GMT", "2024-03-02 10:00:00"),
        ("02/Mar/2024:10:00:00 -0730", "2024-03-02 17:30:00"),
        ("2024-03-02T10:00:00.123456789Z", "2024-03-02 10:00:00.123456"),
        ("2024-03-02 10:00:00+01:00", "2024-03-02 09:00:00"),
        ("2024-03-02 10:00 CET", "2024-03-02 09:00:00"),
        ("Sat Mar  2 10:00:00 +0100 2024", "2024-03-02 09:00:00"),
        ("Sat Mar 02 2024 10:00:00 GMT+0100 (CET)", "2024-03-02 09:00:00"),
        ("2024-03", "2024-03-01"),
        ("2024-Q2", "2024-04-01"),
        ("20240302", "2024-03-02"),
        ("20240302 101500", "2024-03-02 10:15:00"),
        ("1709373600", "2024-03-02 10:00:00"),
        ("1709373600.25", "2024-03-02 10:00:00.250000"),
        ("1709373600001", "2024-03-02 10:00:00.001000"),
        ("1709373600000001999", "2024-03-02 10:00:00.000001"),
        ("45353.5", "2024-03-02 12:00:00"),
        ("2023.5", "2023-07-02 12:00:00"),
        ("1851", "1851-01-01"),
    ],
)
def test_forms(read, cell, expected):
    assert read(column(cell)).times == [expected]


@given(
    st.lists(st.datetimes(datetime(1000, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%Y-%d-%m", "%b %d %y %I:%M %p", "%H%M %Y%m%d"]),
)
def test_a_given_format_agrees_with_strptime(read, moments, pattern):
    cells = [moment.strftime(pattern) for moment in moments]
    expected = sorted(datetime.strptime(cell, pattern) for cell in cells)
    times = read(column(*cells), date_format=pattern).times
    assert list(map(datetime.fromisoformat, times)) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "line 3.*'01/02/2024'.*month first.*--date-format"),
        (["13/01/2024", "01/14/2024"], "line 3.*another order.*--date-format"),
        (["24/01/15", "24/01/16"], "year first.*--date-format"),
        (["soon", "later", "2024-01-01"], "line 2.*'soon' is not a time.*2 of 3"),
    ],
)
def test_refusals(read, cells, message):
    with pytest.raises(InputError, match=message):
        read(column(*cells))


@pytest.mark.parametrize("pattern", ["dd/mm/yyyy", "%Y %Q", "%Y %Y", "%Y%"])
def test_a_bad_format_is_explained(read, pattern):
    with pytest.raises(InputError, match="not a date format"):
        read(column("01/02/2024"), date_format=pattern)


def test_the_last_row_can_decide_the_order(read, small_blocks):
    assert read(column(*["01/02/2024"] * 60, "02/13/2024")).times[0] == "2024-01-02"


def test_bad_times_are_rejects(read):
    got = read(column("2024-02-28", "2024-02-30", "", "2024-03-01", "2024-03-02"))
    assert got["x"] == [0, 3, 4]
    assert [place for place, _ in got.rejects] == ["line 3", "line 4"]


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_dates_stay_on_their_day(read, zone):
    for cells in (["2025-03-03", "2025-07-01"], ["2025-03-03 00:00+01:00", "2025-07-01 00:00+02:00"]):
        got = read(column(*cells), timezone=zone)
        assert got.times == ["2025-03-03", "2025-07-01"]
        assert got.recording.precision == Precision.DATE


def test_a_midnight_among_other_times_is_an_instant(read, small_blocks):
    got = read(column(*["2025-03-03 00:00+01:00"] * 30, "2025-03-03 01:30+01:00"))
    assert got.times[-2:] == ["2025-03-02 23:00:00", "2025-03-03 00:30:00"]


def test_local_times(read):
    cells = ["2024-01-01 12:00", "2024-07-01 12:00", "2024-07-01 12:00Z", "2024-10-27 02:30"]
    got = read(column(*cells), timezone="Europe/Berlin")
    assert got.times == ["2024-01-01 11:00:00", "2024-07-01 10:00:00", "2024-07-01 12:00:00"]
    assert "clock change" in got.rejects[0][1]


@pytest.mark.parametrize(
    "text",
    [
        "Date,Time,x\n2024-03-02,10:15,1\n",
        "Uhrzeit;x;Datum\n10:15:00;1;02.03.2024\n",
        "<DATE>,<TIME>,x\n20240302,101500,1\n",
        "date,time,x\n2024-03-02 00:00:00,10:15,1\n",
    ],
)
def test_separate_date_and_clock(read, text):
    got = read(text)
    assert (got.times, got.names) == (["2024-03-02 10:15:00"], ["x"])


def test_a_clock_that_lost_its_leading_zero(read):
    got = read("date,time,x\n20240302,93000,1\n20240302,101500,2\n")
    assert got.times == ["2024-03-02 09:30:00", "2024-03-02 10:15:00"]


@pytest.mark.parametrize(
    ("name", "cells", "timed"),
    [
        ("dteday", ["2011-01-01", "2011-01-02"], True),
        ("created_at", [1700000000, 1700000001], True),
        ("year", [1999, 2000, 2001], True),
        ("year", [2001, 1999, 2000], False),
        ("", [19260701, 19260702], True),
        ("volume", [1700000000, 1700000001], False),
        ("response_time", [1900, 2000], False),
        ("time", [0.5, 1.5], False),
        ("time", ["Lunch", "Dinner"], False),
        ("version", ["1.2.10", "1.3.11"], False),
    ],
)
def test_finding_the_time_column(read, name, cells, timed):
    assert read(column(*cells, name=name)).recording.timed == timed
