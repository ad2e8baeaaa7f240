import gzip
import logging

import pytest

from betatrail.stream.sources import http, sse
from betatrail.stream.sources.sse import Event, parse_events
from support.fake_feeds import FakeEvents, FakeFeed
from support.memory_log import MemoryLog

EVENT_STREAM = {"Content-Type": "text/event-stream"}


@pytest.fixture
def feed():
    with FakeFeed() as server:
        yield server


@pytest.fixture
def events():
    with FakeEvents() as server:
        yield server


def at(second, x):
    return {"timestamp": f"2025-03-03T10:00:0{second}Z", "x": x}


def follow(log, count):
    """Commit until the log has so many rows, then break off as a killed process does."""
    pull = log.open(once=False)
    while len(log.observations) < count:
        log.commit(next(pull))
    pull.close()
    return log.column("x")


def test_overlapping_replies_give_each_row_once(feed):
    log = MemoryLog(source="http", url=feed.url, records="data.0.Trades")
    for trades in ([at(2, 5), "junk", at(1, 4)], [at(3, 6), at(2, 5), at(2, 5), "junk"], []):
        feed.serve({"data": [{"Trades": trades}]})
        log.pull().pull()
    assert log.column("x") == [4, 5, 5, 6]
    assert [(reject.place, reject.content) for reject in log.rejects] == [("record 2", '"junk"')]
    assert len(log.deliveries) == 3


@pytest.mark.parametrize(
    "body",
    [
        "Date;X\n14.03.2025;2,5\n13.03.2025;1\n",
        '{"x": 1}\n{"x": 2.5}\n',
        '\ufeff[{"x": 1}, {"x": 2.5, "y": NaN}]',
    ],
)
def test_a_reply_may_be_csv_or_json(feed, body):
    feed.serve(body)
    assert MemoryLog(source="http", url=feed.url).pull().pull().column("x") == [1, 2.5]


def test_an_object_without_a_time_is_a_new_reading_each_time(feed):
    log = MemoryLog(source="http", url=feed.url)
    for reading in ({"x": 1}, {"x": 1}, at(1, 2), at(1, 2)):
        feed.serve(reading)
        log.pull()
    assert log.column("x") == [1, 1, 2]


def test_very_long_ids_stay_apart(feed):
    feed.serve([{"n": 10**25 + 1, "x": 1}, {"n": 10**25 + 2, "x": 2}])
    assert MemoryLog(source="http", url=feed.url, id="n").pull().column("x") == [1, 2]


@pytest.mark.parametrize(
    ("reply", "settings", "message"),
    [
        (("", 503), {}, "HTTP 503 Service Unavailable"),
        (("<html>Sign in</html>",), {}, "HTML"),
        (({"trades": []},), {"records": "trade"}, "no field 'trade'. Did you mean 'trades'?"),
        (("x\n1\n",), {"records": "trades"}, "not JSON"),
        (('[{"x": 1}, {"x"',), {}, "not valid JSON"),
        (("[]", 200, {"Content-Length": 50}), {}, "RemoteProtocolError"),
        (("x\n" * 600,), {}, "over the limit"),
        ((gzip.compress(b"x\n" * 600), 200, {"Content-Encoding": "gzip"}), {}, "over the limit"),
        (("", 302, {"Location": "/next"}), {"headers": {"Key": "k"}}, "the final address"),
        (([],), {"headers": {"Key": "${BETATRAIL_UNSET}"}}, "variable BETATRAIL_UNSET"),
        (([],), {"source": "sse"}, "not an event stream"),
        (("data: " + "x" * 2000, 200, EVENT_STREAM), {"source": "sse"}, "over the limit"),
    ],
)
def test_a_bad_reply_is_a_failure_with_its_cause(feed, monkeypatch, reply, settings, message):
    monkeypatch.setattr(http, "LARGEST_REPLY", 1000)
    monkeypatch.setattr(sse, "LARGEST_EVENT", 1000)
    feed.serve(*reply)
    log = MemoryLog(**{"source": "http", "url": feed.url} | settings).pull()
    assert message in str(log.failures[0])
    assert not log.observations


def test_a_rate_limit_names_its_wait(feed):
    feed.serve("", 429, {"Retry-After": 30})
    assert MemoryLog(source="http", url=feed.url).pull().failures[0].retry_after == 30


@pytest.mark.parametrize("source", ["http", "sse"])
def test_secrets_are_sent_and_never_written_down(feed, monkeypatch, caplog, source):
    monkeypatch.setenv("TOKEN", "hunter2")
    caplog.set_level(logging.DEBUG)
    headers = {"Authorization": "Bearer ${TOKEN}"}
    log = MemoryLog(source=source, url=feed.url + "/?key=${TOKEN}", headers=headers)
    for reply in [
        ("hunter2", 401, {"Echo": "hunter2"}),
        ([{"x": 1}, "bad key hunter2"],),
        ("id: 1\ndata: bad key hunter2\n\n", 200, EVENT_STREAM),
    ]:
        feed.serve(*reply)
        log.pull()
    assert feed.requests[0].query == {"key": "hunter2"}
    assert feed.requests[0].headers["authorization"] == "Bearer hunter2"
    assert "bad key ${TOKEN}" in log.rejects[0].content
    assert "hunter2" not in caplog.text + repr([log.stream, log.failures, log.rejects, log.positions])


def test_a_server_that_is_down_is_a_failure():
    with FakeFeed() as gone:
        log = MemoryLog(source="http", url=gone.url)
    assert "ConnectError" in str(log.pull().failures[0])


@pytest.mark.parametrize("source", ["http", "sse"])
def test_a_stop_ends_a_pull_from_a_silent_server(feed, source):
    log = MemoryLog(source=source, url=feed.url)
    feed.answer = lambda _: (log.stop.set(), feed.closed.wait(), (500, {}, b""))[-1]
    assert not log.pull(once=False).failures


def test_events_resume_after_the_last_one_committed(events):
    log = MemoryLog(source="sse", url=events.url)
    events.send({"x": 1}, {"x": 1})
    assert follow(log, 2) == [1, 1]
    events.send({"x": 2})
    uncommitted = log.open(once=False)
    while not next(uncommitted).batches:
        pass
    uncommitted.close()
    events.send("junk", {"x": 3})
    assert follow(log, 4) == [1, 1, 2, 3]
    assert [asked.headers.get("last-event-id") for asked in events.requests] == [None, "2", "2"]
    assert log.rejects == [("event 4", "it is not valid JSON", "junk")]


def test_a_backlog_of_events_comes_in_batches(events):
    events.hang_up = True
    events.send(*({"x": number} for number in range(3000)))
    log = MemoryLog(source="sse", url=events.url).pull(once=False)
    assert log.column("x") == list(range(3000))
    assert len(log.deliveries) < 3000


def test_a_single_pull_ends_when_the_feed_falls_silent(events, monkeypatch):
    monkeypatch.setattr(sse, "ONCE_QUIET", 0.3)
    events.send({"x": 1}, kind="trade")
    events.send("ping")
    log = MemoryLog(source="sse", url=events.url, event="trade").pull()
    assert (log.column("x"), log.rejects) == ([1], [])


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_events_are_parsed_however_they_are_cut(newline, size):
    text = "\ufeffdata:ä\ndata:  b\n\n: hello\n\n\nid: 7\nevent: e\ndata: c\n\nid: 8\n\ndata: d\n"
    wire = text.encode().replace(b"\n", newline)
    chunks = [wire[start : start + size] for start in range(0, len(wire), size)]
    assert [event for events in parse_events(chunks, "6") for event in events] == [
        Event("6", "message", "ä\n b".encode()),
        Event("7", "e", b"c"),
        Event("8", "message", b""),
    ]
