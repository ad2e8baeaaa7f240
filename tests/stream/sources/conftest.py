from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from betatrail.stream import times


@pytest.fixture
def set_clock(monkeypatch):
    """Stop the clock at a Berlin time."""

    def set_to(text):
        moment = datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("Europe/Berlin"))
        monkeypatch.setattr(times, "now", lambda: times.from_datetime(moment))
        return moment

    return set_to
