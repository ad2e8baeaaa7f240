import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from betatrail.stream.errors import InputError
from betatrail.stream.layout import Layout
from betatrail.stream.sources.settings import SOURCES, StreamJoin, parse_stream

YAHOO = {"source": "yahoo", "symbols": ["SAP.DE"], "base_url": "http://127.0.0.1:9"}
PUSH = {"source": "push"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "streams.s: write the stream's settings"),
        ({}, "streams.s.source: this setting is required. Choose from: push, yahoo"),
        ({"sorce": "push"}, "unknown setting 'sorce'. Did you mean 'source'?"),
        ({"source": "yaho"}, "streams.s.source: unknown source 'yaho'. Did you mean 'yahoo'?"),
        (YAHOO | {"intervall": "1d"}, "unknown setting 'intervall'. Did you mean 'interval'?"),
        (YAHOO | {"interval": "1wk"}, "streams.s.interval: "),
        (YAHOO | {"symbols": []}, "streams.s.symbols: "),
        (YAHOO | {"symbols": "SAP.DE, SIE.DE"}, "is not a symbol"),
        (YAHOO | {"start": "last year"}, "streams.s.start: 'last year' is neither a date"),
        (YAHOO | {"key": "ticker"}, "Remove the setting 'key'"),
        (YAHOO | {"schedule": "0 18 * * 8"}, "streams.s.schedule: '0 18 * * 8' is not a schedule"),
        (YAHOO | {"schedule": "0 0 30 2 *"}, "that day never comes"),
        (YAHOO | {"schedule": 5}, "Write an interval such as 5m"),
        (PUSH | {"schedule": "5m"}, "never pulled"),
        (PUSH | {"stale_after": "soon"}, "streams.s.stale_after: "),
        (PUSH | {"join": {"dax": "^GDAXI"}}, "join.dax: only a Yahoo stream can join a symbol"),
        (PUSH | {"join": {"dax": {"steam": "x"}}}, "join.dax: unknown setting 'steam'. Did you"),
        ({"source": "file"}, "streams.s.path: this setting is required"),
        ({"source": "sse", "url": "localhost/feed"}, "starts with http://"),
        ({"source": "kafka", "topic": "t", "client": {}}, "bootstrap.servers"),
    ],
)
def test_a_mistake_names_its_setting(given, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_stream(given, "streams.s")


def test_settings_are_taken_as_yaml_gives_them():
    join = {"DAX": "^GDAXI", "rate": {"stream": "rates", "key": 10}}
    stream = parse_stream(YAHOO | {"symbols": "SAP.DE", "start": date(2003, 8, 18), "join": join})
    assert (stream.symbols, stream.start) == (["SAP.DE"], "2003-08-18")
    assert stream.join == {"dax": "^GDAXI", "rate": StreamJoin(stream="rates", key="10")}
    assert parse_stream(stream.model_dump(mode="json")) == stream


@pytest.mark.parametrize(
    ("given", "identity"),
    [
        (YAHOO, "time"),
        (PUSH | {"time": "Date", "id": "date"}, "time"),
        (PUSH | {"time": "date", "id": "event"}, "id"),
        (PUSH, "content"),
    ],
)
def test_identity(given, identity):
    assert parse_stream(given).identity == identity


def test_settings_load_without_the_libraries_of_the_sources():
    script = f"""
import sys
from betatrail.stream.sources.settings import parse_stream
parse_stream({YAHOO})
heavy = "yfinance pandas exchange_calendars httpx confluent_kafka".split()
assert not [name for name in heavy if name in sys.modules]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("source", SOURCES)
def test_every_setting_is_documented(source):
    page = (Path(__file__).parents[3] / "docs" / "sources.md").read_text()
    names = SOURCES[source].model_fields.keys() - Layout.model_fields.keys()
    assert [name for name in names if f"`{name}`" not in page] == []
