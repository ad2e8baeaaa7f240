"""The settings of each kind of stream. A source's libraries are imported only when it is used."""

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from betatrail.stream import times
from betatrail.stream.errors import InputError, suggest
from betatrail.stream.layout import Column, Key, Layout
from betatrail.stream.settings import Settings
from betatrail.stream.sources import schedules
from betatrail.stream.sources.background import Stopped
from betatrail.stream.sources.base import Context, Pull

if TYPE_CHECKING:
    from betatrail.stream.sources.markets import Market


def _span(text: str) -> str:
    times.parse_span(text)
    return text


def _schedule(text: str) -> str:
    schedules.parse_schedule(text, "UTC")
    return text


def _start(text: str) -> str:
    resolve_start(text, 0)
    return text


def _address(url: str) -> str:
    if not url.lower().startswith(("http://", "https://", "${")):
        raise ValueError("write an address that starts with http:// or https://.")
    return url


def _symbol(text: str) -> str:
    if not text or not all(letter.isalnum() or letter in "^.=&_-" for letter in text):
        raise ValueError(f"{text!r} is not a symbol. Write a list such as [SAP.DE, '^GDAXI'].")
    return text


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def resolve_start(start: str, now: int) -> int:
    """The time that `start` means: a date, or a span before `now`."""
    with suppress(InputError):
        return now - times.parse_span(start)
    with suppress(InputError):
        return times.parse_time(start)
    raise InputError(f"{start!r} is neither a date such as 2003-08-18 nor a span such as 5000d.")


Span = Annotated[str, BeforeValidator(str), AfterValidator(_span)]
Schedule = Annotated[str, BeforeValidator(str), AfterValidator(_schedule)]
Start = Annotated[str, BeforeValidator(str), AfterValidator(_start)]
Address = Annotated[str, AfterValidator(_address)]
Symbol = Annotated[str, AfterValidator(_symbol)]
Text = Annotated[str, Field(min_length=1)]


class StreamJoin(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    stream: Text
    key: Key = ""


def _partner(given: Any) -> Any:
    # Left to the union, a mistake in a mapping would be reported as "not a string".
    return given if isinstance(given, str) else StreamJoin.parse(given)


class Stream(Layout):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    is_pulled: ClassVar[bool] = True
    is_endless: ClassVar[bool] = False  # a pull goes on until the daemon stops
    is_partitioned: ClassVar[bool] = False  # several daemons share the work

    source: str
    join: dict[Column, Annotated[Symbol | StreamJoin, BeforeValidator(_partner)]] = Field(
        default_factory=dict
    )
    schedule: Schedule | None = None
    stale_after: Span | None = None

    @model_validator(mode="after")
    def _refuse_symbol_joins(self) -> Self:
        for prefix, partner in self.join.items():
            if isinstance(partner, str) and self.source != "yahoo":
                raise ValueError(
                    f"join.{prefix}: only a Yahoo stream can join a symbol. Write {{stream: NAME, key: KEY}}."
                )
        return self

    @property
    def identity(self) -> Literal["time", "id", "content"]:
        """What tells one observation of a key from another."""
        if self.id is None:
            return "content"
        return "time" if self.id == self.time else "id"

    def pull(self, context: Context) -> Pull:
        """Take what is new. The module named after the source does the work."""
        if self.is_pulled:
            with suppress(Stopped):
                yield from import_module(f"{__package__}.{self.source}").pull(self, context)

    def trigger(self) -> schedules.Trigger:
        """When to pull."""
        if self.schedule is None:
            raise InputError(f"A {self.source} stream has no schedule.")
        return schedules.parse_schedule(self.schedule, self.timezone or "UTC")

    def overdue(self, latest: int | None, now: int) -> bool:
        """Should a row after `latest` have come by `now`? A feed with no rows is not overdue."""
        if latest is None or self.stale_after is None:
            return False
        return now - latest > times.parse_span(self.stale_after)

    @staticmethod
    def backoff(failures: int, retry_after: float | None = None) -> float:
        return schedules.backoff(failures, retry_after)


class PushStream(Stream):
    is_pulled: ClassVar[bool] = False

    source: Literal["push"] = "push"

    @model_validator(mode="after")
    def _refuse_schedule(self) -> Self:
        if self.schedule is not None:
            raise ValueError("a push stream is never pulled. Remove its schedule.")
        return self


class YahooStream(Stream):
    source: Literal["yahoo"] = "yahoo"
    symbols: Annotated[list[Symbol], BeforeValidator(_listed), Field(min_length=1)]
    interval: Literal["1m", "2m", "5m", "15m", "30m", "60m", "90m", "1h", "1d"] = "1d"
    start: Start | None = None
    base_url: Address | None = None

    @model_validator(mode="after")
    def _refuse_layout(self) -> Self:
        for name in Layout.model_fields:
            if name != "timezone" and getattr(self, name) is not None:
                raise ValueError(f"Yahoo's bars have a fixed layout. Remove the setting {name!r}.")
        return self

    @property
    def identity(self) -> Literal["time"]:
        return "time"

    @property
    def span(self) -> int:
        """The length of a bar."""
        return times.parse_span(self.interval)

    def trigger(self) -> schedules.Trigger:
        if self.schedule is not None:
            return schedules.parse_schedule(self.schedule, self.timezone or self._markets()[0].zone)
        return schedules.Computed(
            lambda after: min(market.next_pull(after, self.span) for market in self._markets())
        )

    def overdue(self, latest: int | None, now: int) -> bool:
        if latest is None or self.stale_after is not None:
            return super().overdue(latest, now)
        return any(now > market.deadline(latest, self.span) for market in self._markets())

    def _markets(self) -> list["Market"]:
        from betatrail.stream.sources.markets import market_of

        return [market_of(symbol) for symbol in self.symbols]


class FileStream(Stream):
    source: Literal["file"] = "file"
    path: Text
    schedule: Schedule = "1s"


class WebStream(Stream):
    url: Address
    headers: dict[str, str] = Field(default_factory=dict)


class HttpStream(WebStream):
    source: Literal["http"] = "http"
    records: Text | None = None
    schedule: Schedule = "1m"


class SseStream(WebStream):
    is_endless: ClassVar[bool] = True

    source: Literal["sse"] = "sse"
    event: Text | None = None
    schedule: Schedule = "3s"


class KafkaStream(Stream):
    is_endless: ClassVar[bool] = True
    is_partitioned: ClassVar[bool] = True

    source: Literal["kafka"] = "kafka"
    topic: Text
    group: Text | None = None
    client: dict[str, bool | str]
    schedule: Schedule = "3s"

    @model_validator(mode="after")
    def _require_brokers(self) -> Self:
        if "bootstrap.servers" not in self.client:
            raise ValueError("name the brokers, as in client: {bootstrap.servers: 'HOST:9092'}.")
        return self


SOURCES: dict[str, type[Stream]] = {
    "push": PushStream,
    "yahoo": YahooStream,
    "file": FileStream,
    "http": HttpStream,
    "sse": SseStream,
    "kafka": KafkaStream,
}


def parse_stream(given: Any, where: str = "stream") -> Stream:
    """The settings of the source that `given` names. Errors start with `where`."""
    if not isinstance(given, Mapping):
        raise InputError(f"{where}: write the stream's settings, such as {{source: push}}.")
    if "source" not in given:
        for name in map(str, given):
            if (advice := suggest(name, ["source"])).endswith("?"):
                raise InputError(f"{where}: unknown setting {name!r}. {advice}")
        raise InputError(f"{where}.source: this setting is required. {suggest('', SOURCES)}")
    if (source := str(given["source"])) not in SOURCES:
        raise InputError(f"{where}.source: unknown source {source!r}. {suggest(source, SOURCES)}")
    return SOURCES[source].parse(given, where)
