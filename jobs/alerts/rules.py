"""An alert's settings."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from betatrail.stream import expressions
from betatrail.stream.errors import InputError, suggest
from betatrail.stream.layout import Key
from betatrail.stream.learners.base import Formula, Model
from betatrail.stream.observations import column_name
from betatrail.stream.settings import Settings
from betatrail.stream.sources.settings import Span, Stream, YahooStream
from betatrail.stream.trajectory import RECORDED, term_columns


class Alert(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    notify: Annotated[
        list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)
    ]
    model: str | None = None
    key: Key | None = None
    when: Formula | None = None
    change: Span | None = None  # the budget: one false alarm in this span, over all keys
    stale: str | None = None  # a stream

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if [self.when, self.change, self.stale].count(None) != 2 or (self.model is None) == (
            self.stale is None
        ):
            raise ValueError("give `model` with one of `when` and `change`, or else `stale` with a stream.")
        return self

    def check(self, where: str, models: Mapping[str, Model], streams: Mapping[str, Stream]) -> None:
        """That what it names exists."""
        from apprise import Apprise

        for number, address in enumerate(self.notify, start=1):
            if "${" not in address and not Apprise.instantiate(address):
                raise InputError(
                    f"{where}.notify: address {number} is not one that Apprise knows. "
                    "For a webhook, write json://HOST/PATH, or jsons:// for TLS."
                )
        if self.stale is not None:
            if self.stale not in streams:
                raise InputError(
                    f"{where}.stale: unknown stream {self.stale!r}. {suggest(self.stale, streams)}"
                )
            if not isinstance(stream := streams[self.stale], YahooStream) and not stream.stale_after:
                raise InputError(
                    f"{where}: {self.stale} has no calendar. Give it `stale_after`, such as 10m."
                )
            return
        if (model := models.get(self.model or "")) is None:
            raise InputError(
                f"{where}.model: unknown model {self.model!r}. {suggest(self.model or '', models)}"
            )
        if self.change and model.has_labels:
            raise InputError(f"{where}.change: this needs a model of amounts. Watch a category with `when`.")
        if self.when and not model.finds_labels:
            terms = model.terms()
            known = [*map(column_name, term_columns(terms, len(terms))), "step", *RECORDED]
            for column, _ in expressions.parse(self.when).inputs - {expressions.CLOCK}:
                if column not in known:
                    raise InputError(
                        f"{where}.when: {self.model} has no column {column!r}. {suggest(column, known)}"
                    )
