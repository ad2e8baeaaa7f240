import csv
import io
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatrail.stream.errors import InputError

HEADER = "Date,Close,Volume\n"
ROWS = "2024-01-02,10.5,100\n2024-01-03,11.25,200\n2024-01-04,12,300\n"
GERMAN = (HEADER + ROWS).replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "text",
    [
        GERMAN,
        "Kurse, täglich\n" + GERMAN,
        "sep=;\n" + GERMAN,
        GERMAN.encode("utf-16"),
        ("Börse €\n\n" + GERMAN).encode("cp1252"),
        "\ufeff# " + HEADER + ROWS,
        (HEADER + ROWS).replace(",", "\t"),
        (HEADER + ROWS).replace(",", "|"),
        (HEADER + ROWS).replace(",", ", "),
        (HEADER + ROWS).replace("\n", "\r"),
        (HEADER + ROWS).replace("\n", ",\r\n"),
        (HEADER + ROWS).replace("\n", "\n\n  \n,,\n"),
        HEADER + ROWS.replace("\n", ",\n"),
        "Prices,,\n,,\n" + HEADER + ROWS,
        "Created,2024-02-01\nRows,3\n" + HEADER + ROWS,
        "2024-02-01,export,7\n" + HEADER + ROWS,
        ",Prices,Prices\n" + HEADER + ROWS,
        HEADER + "day,EUR,shares\n" + ROWS,
    ],
)
def test_ways_to_save_one_table(read, text):
    got = read(text, "close")
    assert got.times == ["2024-01-02", "2024-01-03", "2024-01-04"]
    assert (got["close"], got["volume"]) == ([10.5, 11.25, 12], [100, 200, 300])
    assert (got.names, got.rejects) == (["close", "volume"], [])


def test_one_column(read):
    got = read("Wert\n1,5\n\n2,5\n3\n", "wert")
    assert (got["wert"], got["_time"], got.recording.timed) == ([1.5, 2.5, 3], [None] * 3, False)
    assert read("1\n2\n")["column_1"] == [1, 2]
    assert read("colour\nred\nblue, dark\n")["colour"] == ["red", "blue, dark"]


def test_first_rows_without_numbers_are_data(read):
    assert read("plan,x\nlifetime,NA\nb,1\nc,2\nd,3\n")["plan"] == ["lifetime", "b", "c", "d"]


def test_data_is_not_taken_for_a_header_or_a_note(read):
    assert read("n,fruit\n1,fig\n2,date\n3,lime\n")["n"] == [1, 2, 3]
    assert read("Title\nRows,2\n\nx,y\n1,2\n3,4\n")["y"] == [2, 4]
    assert len(read("date,x\nbad,a\n2024-01-01,b\n2024-01-02,c\n").rejects) == 1


def test_separators_inside_cells(read):
    assert read("x,agent\n1,a; b\n2,c; d\n", "x")["agent"] == ["a; b", "c; d"]


def test_short_long_and_empty_rows(read):
    got = read(HEADER + "2024-01-01,1\n2024-01-02,2,3,4\n2024-01-03,,\n")
    assert (got["close"], got["volume"]) == ([1, None], [None, None])
    assert got.recording.rejects[0].content == "2024-01-02,2,3,4"
    assert got.rejects[0][0] == "line 3"


def test_unquoted_decimal_commas_are_refused(read):
    with pytest.raises(InputError, match=r"line 2: it has more fields.*quotes"):
        read(HEADER + ROWS.replace(".", ","))


def test_a_row_of_totals_is_never_learned(read):
    assert read(HEADER + ROWS + "Total,33.75,600\n")["volume"] == [100, 200, 300]
    assert read("shop,x\na,1\nb,2\nTotal,3\n", "x", only_needed=True)["x"] == [1, 2]


def test_a_stray_quote_swallows_no_lines(read):
    assert read('x,note\n1,a\n2,"open\n3,5" disk\n4,"fine"\n5,"open\n6,b\n')["x"] == [1, 2, 3, 4, 5, 6]


def test_line_numbers_count_every_line(read, small_blocks):
    got = read("Title\n\ndate,note\n" + '2024-01-01,"a\nb"\n\n' * 40 + "never,c\n")
    assert (got["note"], got.rejects[0][0]) == (["a\nb"] * 40, "line 124")


@given(
    st.lists(st.text('ab ,;"\n\tü', max_size=6).map(lambda text: f"a{text}z"), min_size=1),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(read, notes, separator):
    writer = csv.writer(file := io.StringIO(), delimiter=separator)
    writer.writerows([("n", "note"), *enumerate(notes)])
    assert read(file.getvalue(), separator=separator)["note"] == notes


@given(st.text('12,;."\n\r a-/:{}[', max_size=40) | st.binary(max_size=40))
def test_any_input_is_read_or_refused(read, text):
    try:
        got = read(text)
    except InputError:
        return
    assert len(got.table) == got.recording.rows


def test_keys_and_ids_are_verbatim(read):
    text = "date,k,n,x\n2024-01-01, 007 ,1.0,5\n2024-01-02,NA,2,6\n2024-01-03,,3,7\n"
    got = read(text, key="k", id="n")
    assert (got["_key"], got["_id"], got.names) == (["007", "NA"], ["1.0", "2"], ["x"])
    assert got.rejects == [("line 4", "it has no k")]
    assert "_id" not in read(text, id="date").table.column_names
    got = read(text, "n", only_needed=True, id="n")
    assert (got.names, got["n"], got["_id"]) == (["n"], [1, 2, 3], ["1.0", "2", "3"])


def test_missing_and_repeated_columns(read):
    with pytest.raises(InputError, match="Did you mean 'close'"):
        read(HEADER + ROWS, "clos")
    with pytest.raises(InputError, match="no column 'when'"):
        read(HEADER + ROWS, time="when")
    with pytest.raises(InputError, match="two of its columns are called 'a'"):
        read("a,A,x\n1,2,3\n", "a")
    assert read("a,A,x\n1,2,3\n", "x").names == ["a", "a_2", "x"]


@pytest.mark.parametrize(
    "text",
    [
        "Price,Close,Close,Open,Open\nTicker,A,B.DE,A,B.DE\nDate,,,,\n2024-01-02,1,2,3,x\n",
        "Ticker,A,A,B.DE,B.DE\nPrice,Close,Open,Close,Open\nDate,,,,\n2024-01-02,1,3,2,x\n",
    ],
)
def test_tickers_become_keys(read, text):
    got = read(text, "close")
    assert (got["_key"], got["close"], got["open"]) == (["A", "B.DE"], [1, 2], [3, "x"])
    assert read(text, "close", only_needed=True, key="ticker")["close"] == [1, 2]


def test_real_exports(read, reference):
    with (reference / "files/expected.csv").open() as file:
        cases = list(csv.DictReader(file))
    for case in cases:
        got = read(reference / "files" / case["file"], case["column"], only_needed=True)
        rows = zip(got.times, got["_key"], got[case["column"]], strict=True)
        rows = [(time[:10], x) for time, key, x in rows if x is not None and case["key"] in ("", key)]
        assert len(rows) == int(case["rows"]), case["file"]
        assert rows[0] == (case["first_date"], float(case["first_value"]))
        assert rows[-1] == (case["last_date"], float(case["last_value"]))
        assert fmean(x for _, x in rows) == pytest.approx(float(case["mean"]), rel=1e-13)
    with pytest.raises(InputError, match="more fields"):
        read(reference / "files/broken_comma_is_sep_and_decimal.csv")


def test_real_prices_and_events_need_no_settings(read, reference):
    for path in [*reference.glob("dax/*"), *reference.glob("events/*")]:
        got = read(path)
        assert got.recording.timed and not got.rejects, path.name
