"""How an input's columns map to observations."""

from typing import Annotated, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator

from betatrail.stream.errors import suggest
from betatrail.stream.observations import column_name
from betatrail.stream.settings import Settings


def _known_zone(name: str) -> str:
    if name not in (zones := available_timezones()):
        raise ValueError(f"unknown time zone {name!r}. {suggest(name, sorted(zones))}")
    return name


Column = Annotated[str, AfterValidator(column_name)]
Zone = Annotated[str, AfterValidator(_known_zone)]


class Layout(Settings):
    """Settings that streams and `replay` share. What is not given is read from the data."""

    time: Column | None = None
    key: Column | None = None
    id: Column | None = None
    timezone: Zone | None = None  # of times that name none; UTC by default
    date_format: str | None = None  # in strptime codes
    decimal: Literal[".", ","] | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
