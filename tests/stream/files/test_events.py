import json
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatrail.stream.errors import InputError
from betatrail.stream.files import read_more, read_records
from betatrail.stream.layout import Layout

T = 1_700_000_000
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from(["1.5", "1,234", "n/a", "2024-01-01", "10:15", "2024-01-01T00:00+01:00", T])
)
names = st.sampled_from(["a", "A", "a_b", "b", "k"])
values = st.recursive(scalars, lambda inner: st.dictionaries(names, inner) | st.lists(inner), max_leaves=3)


def filled(table):
    return [{name: v for name, v in row.items() if v is not None} for row in table.to_pylist()]


def test_records():
    records = [
        {"timestamp": "2023-11-14T23:13:20+01:00", "user": {"ID": 7.0}, "x": "1.5", "ok": True},
        {"time": T * 1000, "user": {"id": " 007 "}, "x": 2**70, "tags": [1]},
        {"date": "2023-11-14", "time": "22:13:20", "user.id": 7, "x": float("nan")},
        {"user_id": "e\u0301", "x": "1,234"},
    ]
    table, rejected = read_records(records, Layout(key="user.id"))
    time = {"_time": T * 10**6}
    assert not rejected
    assert filled(table) == [
        {**time, "_key": "7", "x": 1.5, "ok:text": "true"},
        {**time, "_key": "007", "x:text": str(2**70), "tags:text": "[1]"},
        {**time, "_key": "7"},
        {"_key": "é", "x:text": "1,234"},
    ]


def test_the_layout_says_how_to_read_text():
    layout = Layout(time="at", date_format="%m/%d/%Y", decimal=",")
    table, _ = read_records([{"at": "01/02/1970", "x": "1.234", "y": 1.234}], layout)
    assert filled(table) == [{"_time": 86_400 * 10**6, "_key": "", "x": 1234, "y": 1.234}]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"time": None}, "no time"),
        ({"time": "13/01/2024"}, "not a time"),
        ({"time": 1e300}, "not a time"),
        ({"time": True}, "not a time"),
        ({"time": "0000-01-01"}, "not a time"),
        ({"time": "9999-12-31T23:00:00-05:00"}, "not a time"),
        ({"k": " "}, "no k"),
        ({"k": "k" * 1001}, "over 1,000 characters"),
        ({"x": "a\0"}, "NUL"),
        ({"x": "\ud800"}, "Unicode"),
        ({"x": 10**5000}, "too large"),
        ({"x": reduce(lambda inner, _: {"a": inner}, range(5000), 1)}, "nested"),
        ({"x": reduce(lambda inner, _: [inner], range(5000), 1)}, "too deep"),
        (dict.fromkeys(map(str, range(2001))), "2,000 fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_spoils_only_itself(change, reason):
    good = {"time": T, "k": "a", "x": 1}
    table, rejected = read_records([good, good | change, [], good], Layout(time="time", key="k"))
    assert filled(table) == [{"_time": T * 10**6, "_key": "a", "x": 1}] * 2
    assert list(rejected) == [1, 2] and reason in rejected[1]


@given(
    st.lists(st.dictionaries(names | st.sampled_from(["time", "date"]), values) | values, max_size=4),
    st.sampled_from([Layout(), Layout(time="date"), Layout(key="k", timezone="Asia/Tokyo")]),
)
def test_a_record_means_the_same_alone(records, layout):
    table, rejected = read_records(records, layout)
    alone = [read_records([record], layout) for record in records]
    assert filled(table) == [row for single, _ in alone for row in filled(single)]
    assert rejected == {index: reasons[0] for index, (_, reasons) in enumerate(alone) if reasons}


@given(st.lists(st.dictionaries(names, values), min_size=1, max_size=4))
def test_a_file_and_a_push_agree(read, records):
    records = [{"time": T + n} | record for n, record in enumerate(records)]
    table, rejected = read_records(records, Layout())
    if 2 * len(rejected) <= len(records):
        assert filled(read("\n".join(map(json.dumps, records))).table) == filled(table)


def test_json_files(read, small_blocks):
    lines = [json.dumps({"time": T + n, "x": n}) for n in range(20)]
    late = '{"time": "2024-01-01", "late": NaN}'
    got = read("\n".join([*lines, "", '{"time": ', "7", late]), "late")
    assert got["x"] == [*range(20), None]
    assert got.rejects == [("line 22", "it is not valid JSON"), ("line 23", "it is not a JSON object")]
    assert read(f"[{','.join(lines)}]")["x"] == list(range(20))
    with pytest.raises(InputError, match="no column 'y'"):
        read("\n".join(lines), "y")


@pytest.fixture
def more(result):
    def more(before, data, **options):
        dialect = json.loads(json.dumps(before.recording.dialect))
        return result(read_more(data, dialect, Layout(), ["x"], name="log", **options))

    return more


def test_appended_lines_keep_the_formats(read, more):
    start = read("Titel\nDatum;x;Börse\n13/01/2024;1,5;Köln\n".encode("cp1252"), "x")
    got = more(start, "01/02/2024;1.234;Zürich\n45000;1;a\n1;2;3;4\n".encode("cp1252"), first_line=4)
    assert (got.times, got["x"], got["börse"]) == (["2024-02-01"], [1234], ["Zürich"])
    assert [place for place, _ in got.rejects] == ["line 5", "line 6"]


def test_a_file_that_began_plain_can_go_on_in_unicode(read, more):
    assert more(read("x,city\n1,Bonn\n"), "2,Köln\n".encode())["city"] == ["Köln"]


def test_appended_lines_settle_what_a_header_cannot(read, more):
    unsure = more(read("when;x\n", "x"), b"01/02/2024;1.234\n")
    assert (unsure.recording.rows, len(unsure.rejects)) == (0, 1)
    sure = more(unsure, b"01/13/2024;1.5\n")
    assert more(sure, b"01/02/2024;1.234\n").times == ["2024-01-02"]
    assert more(sure, b"").recording.dialect == sure.recording.dialect


def test_appended_json(read, more):
    data = b'{"time": 1700000001, "y": 2}\n{\n' + b"a" * 2**21 + b"\n"
    got = more(read(json.dumps({"time": T, "x": 1})), data)
    assert (got["y"], [place for place, _ in got.rejects]) == ([2], ["line 2", "line 3"])
