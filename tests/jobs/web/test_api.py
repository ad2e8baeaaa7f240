import asyncio
import io
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import httpx
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from betatrail.jobs.web import pushes
from betatrail.jobs.web.push_route import PushRoute
from support.project import now
from support.services import eventually

CLICKS = "/api/streams/clicks/events"
NOTHING = {"accepted": 0, "duplicate": 0, "corrected": 0, "extended": 0, "set_aside": 0}


@pytest.fixture
def http(served):
    return served.daemon.http


def click(arm, number, value=1):
    return {
        "time": f"2024-01-01T00:{number // 60:02}:{number % 60:02}Z",
        "arm": arm,
        "id": number,
        "click": value,
    }


def test_a_push_is_learned_when_it_is_answered_and_its_rows_are_counted(served, http):
    assert http.post(CLICKS, json=click("a", 1)).json() == NOTHING | {"accepted": 1}
    assert served.store.history("ctr", "a")["p"].tolist() == [2 / 3]
    events = [click("a", 1), click("a", 2), click("a", 2, "no"), click("a", 3, "maybe"), {"arm": "a"}]
    reply = http.post(CLICKS, content="\n".join([*map(json.dumps, events), "{oops"])).json()
    assert [reason["event"] for reason in reply.pop("reasons")] == [3, 4, 5]
    assert reply == NOTHING | {"accepted": 1, "duplicate": 1, "corrected": 1, "set_aside": 3}
    assert served.store.history("ctr", "a")["actual"].tolist() == [1, 0]


def test_a_retry_with_the_same_idempotency_key_adds_nothing(served, http):
    def post(y, key):
        return http.post(
            "/api/streams/plain/events", json={"y": y}, headers={"Idempotency-Key": key} if key else {}
        )

    replies = [post(1, "one"), post(1, "one"), post(1, None), post(1, None)]
    assert [reply.json()["accepted"] for reply in replies] == [1, 0, 1, 1]
    assert post(2, "one").status_code == 409
    assert len(served.store.history("count")) == 3


def test_concurrent_pushes_share_commits_and_each_gets_its_own_answer(served, http):
    def commits():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return next(
            s.value for f in families for s in f.samples if s.name == "betatrail_commit_seconds_count"
        )

    before = commits()
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda n: http.post(CLICKS, json=click("many", n, n % 3)).json(), range(300)))
    assert [reply["set_aside"] for reply in replies] == [n % 3 == 2 for n in range(300)]
    assert served.store.history("ctr", "many")["actual"].tolist() == [0, 1] * 100
    assert commits() - before < 300


def test_a_full_queue_is_refused_and_takes_pushes_again_later(project, monkeypatch):
    monkeypatch.setattr(pushes, "MOST_WAITING_BYTES", 2.5 * pushes.OVERHEAD)
    advancer = project.configure(streams={"s": {"source": "push"}}).advancer
    daemon = SimpleNamespace(advancer=advancer, config=advancer.config)

    async def push_three_twice():
        transport = httpx.ASGITransport(PushRoute(daemon, others=None))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            post = partial(client.post, "/api/streams/s/events", json={"y": 1})
            return [reply for _ in range(2) for reply in await asyncio.gather(post(), post(), post())]

    answers = [(r.status_code, r.headers.get("Retry-After")) for r in asyncio.run(push_three_twice())]
    assert answers == [(200, None), (200, None), (429, "1")] * 2
    assert project.store.status()["streams"][0]["rows"] == 4


@pytest.mark.parametrize(
    ("route", "words"),
    [
        (
            "m/history?key=a&every=9&from=2024-01-05&to=2024-01-12",
            "history m --key a --every 9 --from 2024-01-05 --to 2024-01-12",
        ),
        ("m/summary?key=b&at=200&test=slope=2", "summary m --key b --at 200 --test slope=2"),
        ("colours/summary", "summary colours"),
        ("m/predict?value=x=0.5&level=0.8", "predict m x=0.5 --level 0.8"),
        ("m/compare?term=slope&seed=3", "compare m --term slope --seed 3"),
        ("m/compare?with=flat&seed=3", "compare m flat --seed 3"),
        (
            "m/compare?with=flat&seed=3&from=2024-01-02&at=30",
            "compare m flat --seed 3 --from 2024-01-02 --at 30",
        ),
    ],
)
def test_routes_give_the_commands_numbers(served, http, route, words):
    assert http.get(f"/api/models/{route}").json() == served.json(*words.split())


def test_history_as_csv_and_parquet(served, http):
    assert (
        http.get("/api/models/m/history?format=csv").text
        == served.run("history", "m", "--format", "csv").stdout
    )
    frame = pd.read_parquet(io.BytesIO(http.get("/api/models/m/history?format=parquet").content))
    pd.testing.assert_frame_equal(frame, served.store.history("m"))


@pytest.mark.parametrize("is_past", [False, True])
def test_pages_follow_each_other_across_keys(http, is_past):
    reply = http.get("/api/models/m/history", params={"limit": 99} | ({"known_at": now()} if is_past else {}))
    rows = reply.json()
    while "next" in reply.links:
        rows += (reply := http.get(reply.links["next"]["url"])).json()
    assert rows == http.get("/api/models/m/history").json()


def test_new_rows_and_restatements_come_as_events(http):
    http.post(CLICKS, json=click("live", 1))
    with http.stream("GET", "/api/models/ctr/events?key=live") as stream:
        lines = (line for line in stream.iter_lines() if line[:1] not in ("", ":"))
        http.post(CLICKS, json=click("live", 2))
        assert (next(lines), json.loads(next(lines)[5:])["p"]) == ("event: message", 0.75)
        http.post(CLICKS, json=click("live", 1, 0))
        assert next(lines) == "event: restated"


@pytest.mark.parametrize(
    ("route", "status", "message"),
    [
        ("mm/history", 404, "Did you mean 'm'"),
        ("m/summary?knownat=2020-01-01", 400, "Did you mean 'known_at'"),
        ("m/history?key=z", 404, "no key"),
        ("m/history?to=soon", 400, "not a time"),
    ],
)
def test_a_mistake_is_explained(http, route, status, message):
    reply = http.get(f"/api/models/{route}")
    assert (reply.status_code, message in reply.json()["detail"]) == (status, True)


def test_every_route_with_data_needs_the_token(served, http):
    paths = http.get("/openapi.json").json()["paths"]
    with httpx.Client(base_url=served.daemon.url, trust_env=False) as stranger:
        for path, methods in paths.items():
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                reply = stranger.request(next(iter(methods)), path.replace("{name}", "m"), headers=headers)
                assert reply.status_code == (200 if path == "/healthz" else 401), path
    assert len(paths) > 10


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example.org"}, 403),
        ({"Host": "127.0.0.1.evil.example.org"}, 403),
        ({"Origin": "https://evil.example.org"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "stats.example.org", "Origin": "https://stats.example.org"}, 200),
    ],
)
def test_foreign_hosts_and_cross_site_writes_are_refused(http, headers, status):
    assert http.post(CLICKS, json=[], headers=headers).status_code == status


def test_a_large_body_is_refused_before_it_is_sent(served, http):
    with socket.create_connection(("127.0.0.1", http.base_url.port), timeout=30) as connection:
        token = http.headers["Authorization"]
        head = f"Host: localhost\r\nAuthorization: {token}\r\nContent-Length: 16000001"
        connection.sendall(f"POST {CLICKS} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)
    assert http.post(CLICKS, content=iter([b" " * 10**6] * 17)).status_code == 413


def test_metrics_tell_rows_and_lag(http):
    samples = {
        (s.name, *s.labels.values()): s.value
        for f in text_string_to_metric_families(http.get("/metrics").text)
        for s in f.samples
    }
    assert (samples["betatrail_stream_rows", "s"], samples["betatrail_stream_failures_total", "s"]) == (
        600,
        0,
    )
    assert samples["betatrail_stream_lag_seconds", "s"] > 86_400


def test_another_address_needs_a_token(project, monkeypatch):
    monkeypatch.delenv("BETATRAIL_TOKEN", raising=False)
    assert "BETATRAIL_TOKEN" in project.configure(listen="0.0.0.0:0").run("run", ok=False).stderr


def test_a_second_daemon_is_refused_by_name_but_ingest_and_backup_work(served):
    assert f"process {served.daemon.popen.pid}" in served.run("run", "--once", ok=False).stderr
    assert served.ingest("clicks", [click("beside", 1)]).stdout == "clicks: 1 accepted.\n"
    served.daemon.http.post(CLICKS, json=click("beside", 2))
    assert served.store.history("ctr", "beside")["p"].tolist() == [2 / 3, 3 / 4]
    served.run("backup", served.folder / "copy.db")


def test_sighup_adopts_a_good_config_and_keeps_the_old_over_a_bad_one(served, http):
    models = served.settings["models"]
    served.configure(models=models | {"new": {"stream": "s", "targte": "y"}})
    served.daemon.popen.send_signal(signal.SIGHUP)
    served.daemon.wait_for("Keeping the old config.*Did you mean 'target'")
    assert http.post(CLICKS, json=click("reload", 1)).json()["accepted"] == 1
    served.configure(models=models | {"new": {"stream": "s", "target": "y"}})
    served.daemon.popen.send_signal(signal.SIGHUP)
    assert (
        len(eventually(lambda: (reply := http.get("/api/models/new/history")).is_success and reply.json()))
        == 600
    )
