"""How an input's columns map to observations."""

from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, model_validator

from betatrail.stream.errors import suggest
from betatrail.stream.observations import column_name
from betatrail.stream.settings import Settings

USUAL_NAMES = ("timestamp", "datetime", "time", "date")  # of the time column


def _as_key(given: Any) -> Any:
    if isinstance(given, float | bool):
        raise ValueError("put this key in quotes, or YAML may change its spelling.")
    return str(given) if isinstance(given, int) else given


def _known_zone(name: str) -> str:
    if name not in (zones := available_timezones()):
        raise ValueError(f"unknown time zone {name!r}. {suggest(name, sorted(zones))}")
    return name


Key = Annotated[str, BeforeValidator(_as_key)]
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

    @model_validator(mode="before")
    @classmethod
    def _take_time_from_id(cls, given: Any) -> Any:
        if (
            isinstance(given, dict)
            and not given.get("time")
            and column_name(str(given.get("id"))) in USUAL_NAMES
        ):
            return given | {"time": given["id"]}
        return given
