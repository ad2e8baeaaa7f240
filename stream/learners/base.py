"""What every model has: frozen settings, and a way to fold observations."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from betatrail.stream import expressions
from betatrail.stream.design import Objection, out_of_range
from betatrail.stream.engine import Reading
from betatrail.stream.expressions import Expression
from betatrail.stream.folds import MOST_TERMS, Fold, LearnerFold
from betatrail.stream.inference.posterior import Posterior
from betatrail.stream.kernels.fold import FEATURES, TARGET, WEIGHT, Update
from betatrail.stream.observations import Floats
from betatrail.stream.settings import Settings
from betatrail.stream.times import parse_span


def _checked_formula(given: Any) -> str:
    if not isinstance(given, str | int | float):
        raise ValueError("write an expression, such as logret(adj_close).")
    expressions.parse(str(given), as_label=True)
    return str(given).strip()


def _checked_length(given: Any) -> float | str | None:
    if str(given).lower() in ("inf", "all"):
        return None
    if isinstance(given, list | tuple):
        raise ValueError("a list makes an average, which needs `replay` or the config.")
    try:
        steps = float(given)
    except (TypeError, ValueError):
        parse_span(str(given))
        return str(given)
    if isinstance(given, bool) or not 0 < steps < np.inf:
        raise ValueError("give a positive number of steps, or a span such as 30d.")
    return steps


def _named(given: Any) -> Any:
    """A list of expressions names each term by its expression."""
    listed = [given] if isinstance(given, str) else given
    if not isinstance(listed, list | tuple):
        return given
    named = {str(text).strip(): text for text in listed}
    if len(named) < len(listed):
        raise ValueError("a feature is listed twice.")
    return named


Kind = Literal["amount", "count", "binary", "label"]
Formula = Annotated[str, PlainValidator(_checked_formula)]
Length = Annotated[float | str, PlainValidator(_checked_length)]
Features = Annotated[dict[str, Formula], BeforeValidator(_named), Field(max_length=MOST_TERMS)]
Positive = Annotated[float, Field(gt=0, le=expressions.LARGEST)]


class Reach(NamedTuple):
    """A half-life or a window: in steps, or by the clock in microseconds. Zero is none."""

    size: float = 0.0
    by_clock: bool = False

    @classmethod
    def of(cls, length: float | str | None) -> Self:
        return cls(float(parse_span(length)), True) if isinstance(length, str) else cls(length or 0.0)


class Sizes(NamedTuple):
    """How many floats a learner needs for each purpose."""

    memo: int
    statistic: int
    posterior: int


class Model(Settings):
    name: ClassVar[str]  # as `learner` gives it

    stream: str = ""
    record_every: int = Field(1, ge=1)

    def dump(self) -> dict[str, Any]:
        """The settings as JSON, which `parse_model` reads back."""
        return {"learner": self.name, **self.model_dump(mode="json", exclude_defaults=True)}

    @abstractmethod
    def terms(self) -> list[str]:
        """The terms that are known before any data."""

    @abstractmethod
    def outcome(self) -> str:
        """What the model forecasts. Models can be compared only if this is the same."""

    @abstractmethod
    def fold(self, found: list[str], detailed: bool = False) -> Fold:
        """A fold that goes on from the labels `found` so far, and appends to them."""

    def coefficients(self) -> list[str]:
        """The terms that multiply features."""
        return []

    @property
    def kind(self) -> Kind:
        """Of its outcomes."""
        return "amount"

    @property
    def has_labels(self) -> bool:
        return self.kind == "label"

    @property
    def needs_times(self) -> bool:
        return False

    @property
    def is_mean_of_outcomes(self) -> bool:
        """Whether its one term is the mean of all outcomes, so that keys compare row by row."""
        return False

    @property
    def finds_labels(self) -> bool:
        """Whether each new label in the data becomes a term."""
        return False


class Compiled(Model):
    """A model whose update runs in the compiled fold, and so can forget."""

    update: ClassVar[Update]

    half_life: Length | None = None
    window: Length | None = None

    @model_validator(mode="after")
    def _check_memory(self) -> Self:
        if self.half_life and self.window:
            raise ValueError("give half_life or window, not both.")
        if isinstance(self.window, float) and not self.window.is_integer():
            raise ValueError("window must be a whole number of steps, or a span such as 30d.")
        return self

    @abstractmethod
    def row_size(self) -> int: ...

    @abstractmethod
    def sizes(self, terms: int) -> Sizes: ...

    @abstractmethod
    def constants(self, levels: tuple[float, ...]) -> Floats:
        """The settings as the kernel reads them, for forecast intervals at `levels`."""

    @abstractmethod
    def describe(self, reading: Reading, terms: Sequence[str]) -> Posterior: ...

    @property
    def needs_times(self) -> bool:
        return any(reach.by_clock for reach in self.memory())

    def memory(self) -> tuple[Reach, Reach]:
        return Reach.of(self.half_life), Reach.of(self.window)


class Learner(Compiled):
    """A model that learns from expressions. Its rows are: time, weight, target, then `inputs`."""

    target: Formula
    weight: Formula = "1"

    @model_validator(mode="after")
    def _check_expressions(self) -> Self:
        self.expressions()
        return self

    def inputs(self) -> dict[str, str]:
        """The further expressions, by the names under which `predict` takes their values."""
        return {}

    def labels(self, terms: Sequence[str]) -> Sequence[str] | None:
        """The possible outcomes, if the kernel takes the target as a position among them."""
        return None

    def objections(self, rows: Floats) -> Iterator[Objection]:
        """To rows that lie outside the learner's domain."""
        for place, expression in enumerate(self.expressions(), start=WEIGHT):
            if place == TARGET and self.has_labels:
                yield ~np.isfinite(rows[place]), f"{expression.text} is not finite"
            else:
                yield from out_of_range(rows[place], expression.text)
        yield rows[WEIGHT] < 0, f"the weight {self.weight} is negative"

    def after_change(self, reading: Reading) -> tuple["Learner", float]:
        """For change points: what learns each new regime, and the share of all data that it
        starts from. An improper prior needs a little to forecast at all."""
        return self, 0.0

    def expressions(self) -> list[Expression]:
        weight, *inputs = map(expressions.parse, [self.weight, *self.inputs().values()])
        return [weight, expressions.parse(self.target, self.has_labels), *inputs]

    @property
    def is_mean_of_outcomes(self) -> bool:
        is_plain = {*self.inputs().values(), self.weight} == {"1"} and not self.half_life and not self.window
        return is_plain and len(self.terms()) == 1 and not self.has_labels

    def outcome(self) -> str:
        return self.expressions()[1].text

    @property
    def needs_times(self) -> bool:
        return super().needs_times or any(expressions.CLOCK in e.inputs for e in self.expressions())

    def row_size(self) -> int:
        return FEATURES + len(self.inputs())

    def fold(self, found: list[str], detailed: bool = False) -> Fold:
        return LearnerFold(self, found, detailed)
