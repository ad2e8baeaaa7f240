"""Times and spans. Inside betatrail both are whole microseconds; times count from 1970 in UTC."""

import re
import time
from datetime import UTC, date, datetime, timedelta
from enum import IntEnum

from betatrail.stream.errors import InputError

SECOND = 1_000_000
DAY = 86_400 * SECOND
EARLIEST, LATEST = -(2**62), 2**62  # beyond every time, step and commit number
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UNITS = {
    "ms": SECOND // 1000,
    "s": SECOND,
    "m": 60 * SECOND,
    "min": 60 * SECOND,
    "h": 3600 * SECOND,
    "d": DAY,
    "w": 7 * DAY,
    "y": 365 * DAY + DAY // 4,
}

Moment = str | date | datetime


class Precision(IntEnum):
    """How much of a stream's times is shown: the least that loses nothing."""

    DATE = 0
    SECOND = 1
    MICROSECOND = 2


def now() -> int:
    return time.time_ns() // 1000


def from_datetime(moment: datetime) -> int:
    """A time without a zone is taken as UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - EPOCH) // timedelta(microseconds=1)


def to_datetime(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)


def parse_span(text: str) -> int:
    """A span such as `30d` or `1.5h`."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", text.strip())
    if not found or found[2] not in UNITS or (span := round(float(found[1]) * UNITS[found[2]])) < 1:
        raise InputError(
            f"{text!r} is not a span of time. Write a positive number and one of "
            f"{', '.join(UNITS)}, such as 30d."
        )
    return span


def parse_time(moment: Moment, *, end_of_day: bool = False) -> int:
    """An ISO 8601 time. A bare date is the start of that day in UTC, or with the flag its end."""
    text = moment.strip() if isinstance(moment, str) else moment.isoformat()
    try:
        micros = from_datetime(datetime.fromisoformat(text))
    except ValueError:
        raise InputError(
            f"{text!r} is not a time. Write it as 2026-03-03 or 2026-03-03T17:30:00+01:00."
        ) from None
    is_bare_date = len(text) <= len("2026-03-03")
    return micros + DAY - 1 if end_of_day and is_bare_date else micros


def format_time(micros: int, precision: Precision = Precision.SECOND) -> str:
    moment = to_datetime(micros).replace(tzinfo=None)
    if precision == Precision.DATE:
        return moment.date().isoformat()
    unit = "seconds" if precision == Precision.SECOND else "microseconds"
    return f"{moment.isoformat(timespec=unit)}Z"
