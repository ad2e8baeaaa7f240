"""When to pull: intervals, crontab lines, and the wait after a failure."""

import random
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Protocol

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger

from betatrail.stream import times
from betatrail.stream.errors import InputError

WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")  # in cron's order
FIRST_WAIT = 2.0  # seconds
LONGEST_WAIT = 900.0
LONGEST_RETRY_AFTER = 6 * 3600.0


class Trigger(Protocol):
    """An APScheduler trigger."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None: ...


class Computed(BaseTrigger):  # type: ignore[misc]
    """Fires at the times that `next_after` gives."""

    def __init__(self, next_after: Callable[[int], int]) -> None:
        self.next_after = next_after

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return times.to_datetime(self.next_after(times.from_datetime(previous_fire_time or now)))


def next_multiple(after: int, step: int) -> int:
    return (after // step + 1) * step


def parse_schedule(text: str, zone: str) -> Trigger:
    """An interval such as `5m`, or a crontab line in `zone`."""
    fields = text.split()
    try:
        if len(fields) == 5:
            return _crontab(fields, zone)
        step = times.parse_span(text)
    except ValueError as error:
        cause = f" ({error})" if len(fields) == 5 else ""
        raise InputError(
            f"{text!r} is not a schedule{cause}. Write an interval such as 5m, "
            "or a crontab line such as '0 18 * * 1-5'."
        ) from None
    return Computed(lambda after: next_multiple(after, step))


def _crontab(fields: list[str], zone: str) -> Trigger:
    """APScheduler counts weekdays from Monday and wants both day and weekday; cron does neither."""
    minute, hour, day, month, weekday = fields
    days = [{"day": day}, {"day_of_week": _weekday_names(weekday)}]
    if day.startswith("*") or weekday.startswith("*"):
        days = [days[0] | days[1]]
    trigger: Trigger = OrTrigger(
        [CronTrigger(minute=minute, hour=hour, month=month, timezone=zone, **on) for on in days]
    )
    if trigger.get_next_fire_time(None, times.EPOCH) is None:
        raise ValueError("that day never comes")
    return trigger


def _weekday_names(field: str) -> str:
    for number, name in enumerate(WEEKDAYS):
        field = field.lower().replace(f"-{name}", f"-{number or 7}").replace(name, str(number))
    chosen: list[int] = []
    for part in field.replace("*", "0-7").split(","):
        span, _, step = part.partition("/")
        first, _, last = span.partition("-")
        last = last or ("7" if step else first)
        if not (first.isdigit() and last.isdigit() and int(first) <= int(last) <= 7):
            raise ValueError("weekdays run from 0 for Sunday to 7 for Sunday again")
        chosen += range(int(first), int(last) + 1, abs(int(step or 1)))
    return ",".join(WEEKDAYS[number % 7] for number in chosen)


def backoff(failures: int, retry_after: float | None = None) -> float:
    """Seconds to wait after so many failures in a row, on top of any wait the server asked for."""
    ceiling = min(FIRST_WAIT * 2.0 ** min(failures - 1, 30), LONGEST_WAIT)
    return min(retry_after or 0.0, LONGEST_RETRY_AFTER) + random.uniform(ceiling / 2, ceiling)


def parse_retry_after(header: str | None) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    with suppress(ValueError):
        if header and header.isdigit():
            return float(header)
        until = times.from_datetime(parsedate_to_datetime(header or ""))
        return max(until - times.now(), 0) / times.SECOND
    return None
