import logging
from contextlib import closing

import pytest

from betatrail.stream.sources.base import StaleCursorError
from support.kafka_cluster import Topic
from support.memory_log import MemoryLog


@pytest.fixture
def topic():
    with Topic() as fresh:
        yield fresh


def events(*numbers):
    return [{"x": number} for number in numbers]


def next_rows(pull, log):
    """Commit the claims, and hand back the first delivery of rows uncommitted."""
    while not (delivery := next(pull)).batches:
        log.commit(delivery)
    return delivery


def test_each_event_is_taken_once_across_a_kill(topic):
    log = MemoryLog(**topic.settings())
    for partition in range(4):
        topic.send(*events(partition, partition), partition=partition)
    log.pull()
    topic.send(*events(7), partition=1)
    with closing(log.open(once=False)) as killed:
        next_rows(killed, log)
    assert sorted(log.pull().column("x")) == [0, 0, 1, 1, 2, 2, 3, 3, 7]
    assert log.positions[f"{topic.name}/1"] == {"offset": 3, "epoch": 3}
    assert not log.failures + log.gaps


def test_a_former_owner_is_fenced_before_the_new_one_has_taken_anything(topic):
    log = MemoryLog(**topic.settings())
    topic.send(*events(1, 2), partition=0)
    with closing(log.open(once=False)) as frozen:
        in_hand = next_rows(frozen, log)
        log.stream = log.stream.model_copy(update={"group": f"{topic.name}-after"})
        with closing(log.open()) as successor:
            log.commit(next(successor))
            with pytest.raises(StaleCursorError):
                log.commit(in_hand)
            for delivery in successor:
                log.commit(delivery)
    assert log.column("x") == [1, 2]


def test_unreadable_messages_are_set_aside_under_the_classic_protocol(topic):
    log = MemoryLog(**topic.settings(**{"group.protocol": "classic"}), key="user.name")
    topic.send(b"\xff{", None, [1], {"x": 1, "user": {"name": "a"}}, partition=2)
    assert log.pull().column("_key") == ["a"]
    assert [reject.place for reject in log.rejects] == [
        f"{topic.name}/2, offset {offset}" for offset in range(3)
    ]


def test_discarded_offsets_are_a_gap(topic):
    if not topic.is_mock:
        pytest.skip("only the mock cluster discards at once")
    log = MemoryLog(**topic.settings())
    topic.send(*events(0), partition=0)
    log.pull()
    for number in range(1, 13):
        topic.send({"x": number, "padding": "p" * 600_000}, partition=0)
    first = int(log.pull().column("x")[1])
    assert log.column("x") == [0, *range(first, 13)]
    reason = f"{topic.name}/0: the broker has discarded offsets 1 to {first - 1}"
    assert log.gaps == [("", None, None, reason)]


def test_an_offset_beyond_the_end_is_a_failure(topic):
    log = MemoryLog(**topic.settings())
    topic.send(*events(1), partition=0)
    log.positions[f"{topic.name}/0"] = {"offset": 50, "epoch": 1}
    assert "ends before" in str(log.pull().failures[0])


def test_a_new_stream_may_start_at_the_end(topic):
    log = MemoryLog(**topic.settings(**{"auto.offset.reset": "latest"}))
    topic.send(*events(1))
    log.pull()
    topic.send(*events(2))
    assert log.pull().column("x") == [2]


def test_a_stop_ends_the_pull(topic):
    log = MemoryLog(**topic.settings())
    pull = log.open(once=False)
    log.commit(next(pull))
    log.stop.set()
    assert list(pull) == []


@pytest.mark.parametrize("setting", ["security.protocol", "client.id"])
def test_failures_hold_no_secret(monkeypatch, caplog, setting):
    monkeypatch.setenv("SECRET", "hunter2")
    caplog.set_level(logging.DEBUG)
    with Topic() as gone:
        settings = gone.settings(**{setting: "${SECRET}"})
    if not gone.is_mock:
        pytest.skip("only the mock cluster can be shut down")
    [failure] = MemoryLog(**settings).pull().failures
    assert "Kafka: " in str(failure)
    assert "hunter2" not in str(failure) + caplog.text
