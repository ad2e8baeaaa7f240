import gzip
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatrail.stream.sources import file as source
from support.memory_log import MemoryLog

HEADER = "timestamp,x\n"


def rows(*numbers):
    return "".join(f"2025-03-03T10:{n // 60:02}:{n % 60:02}Z,{n}\n" for n in numbers)


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.csv"


@pytest.fixture(params=["events.csv", "events.csv*"])
def log(request, tmp_path):
    return MemoryLog(tmp_path, source="file", path=request.param)


def taken(log):
    assert not log.pull().failures
    return log.column("x")


def test_a_half_written_line_waits(log, path):
    for text, expected in [
        ("timest", []),
        ("amp,x\n", []),
        (rows(1) + rows(23)[:-2], [1]),
        ("3\n", [1, 23]),
        ("", [1, 23]),
    ]:
        append(path, text)
        assert taken(log) == expected
    count = len(log.deliveries)
    assert len(log.pull().deliveries) == count


@given(st.data(), st.sampled_from(["csv", "jsonl"]))
def test_a_file_cut_anywhere_gives_each_row_once(tmp_path_factory, data, kind):
    notes = ["plain", "two\nlines, ä", 'a "word"', "}"] * 2
    if kind == "csv":
        quoted = [note.replace('"', '""') for note in notes]
        text = "x,note\r\n" + "".join(f'1{n},"{note}"\r\n' for n, note in enumerate(quoted))
    else:
        text = "\n".join(json.dumps({"x": 10 + n, "note": note}) for n, note in enumerate(notes))
    folder, content = tmp_path_factory.mktemp("cut"), text.encode()
    log = MemoryLog(folder, source="file", path="events")
    for end in [*sorted(data.draw(st.lists(st.integers(0, len(content)), max_size=4))), None]:
        (folder / "events").write_bytes(content[:end])
        log.pull()
    assert (log.column("x"), log.column("note:text")) == (list(range(10, 18)), notes)
    assert not log.rejects + log.failures


@pytest.mark.parametrize("start", ["", HEADER, HEADER + rows(1)])
def test_rotation_keeps_the_last_lines_of_the_old_file(log, path, start):
    append(path, start)
    log.pull()
    append(path, (HEADER + rows(1, 2)).removeprefix(start))
    old = path.rename(path.with_name("events.csv.1"))
    append(path, HEADER + rows(2, 3))
    assert taken(log) == [1, 2, 2, 3]
    append(old, rows(4))  # the writer had not yet reopened its log
    old.rename(path.with_name("events.csv.2"))
    path.rename(old)
    append(path, HEADER + rows(5))
    assert taken(log) == [1, 2, 2, 3, 4, 5]


def test_rotation_by_copy_and_truncation(log, path):
    append(path, HEADER + rows(1))
    log.pull()
    append(path, rows(2))
    shutil.copy(path, path.with_name("events.csv.1"))
    path.write_text(HEADER + rows(3, 4, 5))
    assert taken(log) == taken(log) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("after", [(3,), (3, 4), (3, 4, 5)])
def test_truncation(log, path, after):
    path.write_text(HEADER + rows(1, 2))
    log.pull()
    path.write_text(HEADER + rows(*after))
    log.pull()
    append(path, rows(9))
    assert taken(log) == [1, 2, *after, 9]


def test_equal_rows_without_times_are_new_after_a_truncation(log, path):
    path.write_text("x\n1\n1\n0\n")
    log.pull()
    path.write_text("x\n1\n")
    assert taken(log) == [1, 1, 0, 1]


def test_a_rewrite_that_is_seen_halfway_adds_only_new_rows(log, path, set_clock):
    set_clock("2025-03-03 12:00")
    path.write_text(HEADER + rows(1, 2, 2, 3))
    log.pull()
    for text in ("", HEADER + rows(0, 1, 2), HEADER + rows(0, 1, 2, 2, 3, 4)):
        path.write_text(text)
        log.pull()
    set_clock("2025-03-03 13:00")
    for number in (5, 6):
        append(path, rows(number))
        log.pull()
    assert taken(log) == [1, 2, 2, 3, 0, 4, 5, 6]
    assert len(log.deliveries[-1]) == 1


def test_an_edit_far_from_the_end_is_a_correction(tmp_path, path):
    log = MemoryLog(tmp_path, source="file", path="events.csv", time="timestamp", id="timestamp")
    path.write_text(HEADER + rows(*range(500)))
    log.pull()
    path.write_text(HEADER + rows(*range(501)).replace("Z,7\n", "Z,8\n"))
    assert taken(log) == [*range(7), 8, *range(8, 501)]


def test_a_longer_copy_under_the_same_name_carries_on(tmp_path, path):
    log = MemoryLog(tmp_path, source="file", path="events.csv")
    path.write_text("x\n1\n1\n")
    log.pull()
    path.rename(tmp_path / "events.csv~")
    path.write_text("x\n1\n1\n1\n")
    assert taken(log) == [1, 1, 1]


def test_a_file_that_comes_back_is_not_read_again(log, path):
    path.write_text("x\n1\n2")
    log.pull()
    path.unlink()
    assert "unfinished last line" in log.pull().gaps[0].reason
    path.write_text("x\n1\n23\n")
    assert taken(log) == [1, 23]


def test_each_file_of_a_glob_has_its_own_format_and_its_own_failure(tmp_path):
    log = MemoryLog(tmp_path, source="file", path="**/*.log")
    assert not log.pull(once=False).failures
    (tmp_path / "deep").mkdir()
    (tmp_path / "a.log").write_text("<html>\n")
    (tmp_path / "b.log").write_text("Datum;x\n13.03.2025;1,5\n")
    (tmp_path / "deep/c.log").write_text('{"x": 2, "user": {"age": 30}}\n')
    log.pull()
    append(tmp_path / "b.log", "01.04.2025;1.234,5\n")
    assert log.pull().column("x") == [1.5, 2, 1234.5]
    assert log.column("user_age") == [None, 30, None]
    assert [str(failure)[:5] for failure in log.failures] == ["a.log"] * 2


def test_a_compressed_rotation_adds_only_what_was_missed(tmp_path, path):
    log = MemoryLog(tmp_path, source="file", path="events.*", time="timestamp", id="timestamp")
    path.write_text(HEADER + rows(1))
    log.pull()
    (tmp_path / "events.csv.1.gz").write_bytes(gzip.compress((HEADER + rows(1, 2)).encode()))
    path.write_text(HEADER + rows(3))
    assert sorted(taken(log)) == [1, 2, 3]


def test_a_json_array_is_read_whole_each_time(log, path):
    for count in (2, 3):
        path.write_text(json.dumps([{"x": 1}] * count, indent=1))
        assert taken(log) == [1] * count


def test_a_bad_line_is_set_aside_with_its_number(log, path):
    append(path, HEADER + rows(1, 2))
    log.pull()
    append(path, 'soon,5" disk\n' + rows(3))
    assert taken(log) == [1, 2, 3]
    assert [reject.place for reject in log.rejects] == ["events.csv, line 4"]


def test_a_backlog_comes_in_pieces_and_survives_a_kill(log, path, monkeypatch):
    monkeypatch.setattr(source, "PIECE", 500)
    path.write_text(HEADER + rows(*range(200)))
    pull = log.open()
    log.commit(next(pull))
    log.commit(next(pull))
    next(pull)  # never committed
    pull.close()
    assert taken(log) == list(range(200))
    assert max(map(len, log.deliveries)) < 50


def test_later_pieces_settle_the_order_of_day_and_month(log, path, monkeypatch):
    monkeypatch.setattr(source, "PIECE", 100)
    path.write_text("date,x\n" + "".join(f"{day:02}/02/2025,{day}\n" for day in range(1, 20)))
    assert taken(log) == list(range(1, 20))


def test_an_endless_line_is_refused(log, path, monkeypatch):
    monkeypatch.setattr(source, "PIECE", 100)
    path.write_text(HEADER + rows(1) + "x" * 200)
    assert "has a line of over" in str(log.pull().failures[0])
    assert log.pull().column("x") == [1]


def test_a_missing_file_is_a_failure(log):
    assert "No file matches" in str(log.pull().failures[0])


def test_a_file_with_two_names_is_read_once(log, path):
    path.with_name("events.csv.2025").write_text("x\n1\n")
    path.symlink_to("events.csv.2025")
    assert taken(log) == taken(log) == [1]
