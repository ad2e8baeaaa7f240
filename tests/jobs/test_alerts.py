import json
import signal
from threading import Event

import numpy as np
import pandas as pd
import pytest

from betatrail.jobs.alerts.courier import Courier
from betatrail.storage import outbox
from betatrail.stream import times
from betatrail.stream.files import read_records
from betatrail.stream.sources.base import Delivery
from support.alarm_rates import alarms
from support.loopback import Loopback
from support.services import eventually

STREAMS = {"s": {"source": "push", "time": "time", "key": "who", "id": "time"}}
LATEST = {"m": {"learner": "normal", "target": "y", "window": 1}}
DAYS = pd.date_range("2024-01-01", periods=2000).strftime("%Y-%m-%d")


class Webhook(Loopback):
    def __init__(self):
        super().__init__()
        self.is_up, self.messages = Event(), []

    def answer(self, request):
        if not self.is_up.is_set():
            return 503, {}, b""
        self.messages.append(json.loads(request.body))
        return 200, {}, b""


def watch(project, **alert):
    return project.configure(
        streams=STREAMS, models=LATEST, alerts={"a": {"model": "m", "notify": "${HOOK}", **alert}}
    )


def send(project, day, y, who="k"):
    project.push("s", [{"time": DAYS[day], "who": who, "y": y}])


def waiting(project):
    return [
        letter.body.split(",")[0].removeprefix("At ")
        for letter in outbox.waiting(project.store.database, None)
    ]


def test_an_alert_fires_on_entering_its_condition(each_project):
    project = watch(each_project, when="mean > 5", key="k")
    for day, y in enumerate([1, 6, 7, 2, 9, 9]):
        send(project.configure(), day, y)
        send(project, day, y, who="other")
    assert waiting(project) == [DAYS[1], DAYS[4]]


def test_a_key_whose_rows_were_all_retracted_starts_anew(project):
    advancer = watch(project, when="mean > 5").advancer
    for day in DAYS[:2]:
        batch, _ = read_records([{"time": day, "who": "k", "y": 9}], advancer.config.stream("s"))
        with advancer.database.writing() as transaction:
            advancer.within(transaction, "s", Delivery([batch]), is_pushed=True)
        project.run("retract", "s", "--key", "k")
    assert waiting(project) == [DAYS[0], DAYS[1]]


def test_a_condition_can_look_back(project):
    watch(project, when="diff(mean, 2) > 5")
    for day, y in enumerate([0, 1, 2, 9, 4, 5, 20]):
        send(project, day, y)
    assert waiting(project) == [DAYS[3], DAYS[6]]


def test_backfills_rebuilds_and_refolded_rows_are_silent(project):
    watch(project, when="mean > 5").ingest("s", {"time": DAYS[:8], "who": "k", "y": [1, 9] * 4})
    project.ingest("s", {"time": DAYS[8:1500], "who": "k", "y": [1, 9] * 746})
    send(project, 1400, 2)
    project.configure(models={"m": LATEST["m"] | {"noise": "constant"}}).run("sync")
    send(project, 1500, 8)
    assert waiting(project) == []
    send(project, 1501, 1)
    send(project, 1501, 7)  # a correction that brings the key into the condition
    assert waiting(project) == [DAYS[1501]]


def test_a_stale_feed_is_reported_once(project, monkeypatch):
    streams = {"s": STREAMS["s"] | {"stale_after": "3d"}}
    project.configure(streams=streams, alerts={"a": {"stale": "s", "notify": "${HOOK}"}})
    courier, counts = Courier(project.advancer.database, project.advancer.config), []
    for newest, today in [(0, 1), (0, 5), (0, 6), (6, 7), (6, 20)]:
        send(project, newest, 1)
        monkeypatch.setattr(times, "now", lambda today=today: times.parse_time(DAYS[today]))
        courier.check_feeds()
        counts.append(len(waiting(project)))
    assert counts == [0, 1, 1, 1, 2]


def test_an_alert_outlasts_a_receiver_that_is_down_and_a_restart(project):
    with Webhook() as hook:
        env = {"HOOK": hook.url.replace("http", "json") + "/s3cret"}
        daemon = watch(project, when="mean > 5").start(env=env)
        daemon.http.post(
            "/api/streams/s/events", json={"time": DAYS[0], "who": "k", "y": 6}
        ).raise_for_status()
        daemon.wait_for("tried again")
        daemon.stop(signal.SIGKILL)
        hook.is_up.set()
        project.start(env=env)
        eventually(lambda: not waiting(project))
    assert [(m["title"], m["message"]) for m in hook.messages] == [
        ("betatrail a: m k: mean > 5", "At 2024-01-01, step 1: mean = 6")
    ]
    assert not any(b"s3cret" in path.read_bytes() for path in project.folder.iterdir())


def market(days, keys, seed):
    """Returns with clustered volatility, heavy tails and a beta of 1."""
    random = np.random.default_rng(seed)
    scale = 0.01 * np.exp(np.sin(np.arange(days) / 40))[:, None]
    x = scale * random.standard_t(4, (days, 1))
    y = x + scale * random.standard_t(4, (days, keys))
    return pd.DataFrame(
        {
            "time": DAYS[:days].repeat(keys),
            "who": np.tile(range(keys), days).astype(str),
            "x": x.repeat(keys),
            "y": y.ravel(),
        }
    )


def test_change_alerts_keep_their_budget_and_find_a_change(project):
    rows = market(1500, 12, seed=0)
    rows.loc[(rows["who"] == "3") & (rows["time"] >= DAYS[1200]), "y"] += 2 * rows["x"]
    raised = alarms(project, rows, {"target": "y", "features": {"beta": "x"}}, budget="1y")
    assert sum(key != "3" or time < DAYS[1200] for key, time in raised) <= 1500 / 365
    assert any(key == "3" and DAYS[1200] < time < DAYS[1320] for key, time in raised)


@pytest.mark.parametrize(("learner", "before", "after"), [("bernoulli", 0.05, 0.3), ("poisson", 0.8, 0.2)])
def test_change_alerts_on_rates(project, learner, before, after):
    rates = np.where(np.arange(2000) < 1700, before, after)
    y = np.random.default_rng(0).binomial(1 if learner == "bernoulli" else 10, rates)
    raised = alarms(
        project, pd.DataFrame({"time": DAYS, "who": "k", "y": y}), {"learner": learner, "target": "y"}, "50y"
    )
    assert DAYS[1700] < raised[0][1] < DAYS[1800]


def test_a_new_row_is_judged_wherever_its_id_sorts_it_and_keeps_its_lags(project):
    alert = {"model": "m", "when": "diff(actual, 20) > 50", "notify": "${HOOK}"}
    project.configure(streams={"s": STREAMS["s"] | {"id": "n"}}, models=LATEST, alerts={"a": alert})
    project.ingest("s", {"time": DAYS[:1030], "who": "k", "n": [f"m{n}" for n in range(1030)], "y": 1})
    project.push("s", [{"time": DAYS[1029], "who": "k", "n": "a", "y": 99}])
    project.push("s", [{"time": DAYS[1029], "who": "k", "n": "b", "y": 1}])
    assert waiting(project) == [DAYS[1029]]
