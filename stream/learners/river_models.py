"""Any River estimator or pipeline, named in the config, with its trajectory recorded.

Estimators are never saved, because loading a pickle runs code. They get a fixed seed, live in
memory, and learn again from the log whenever the saved state is not the one that they left.
"""

import inspect
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, JsonValue, model_validator

from betatrail.stream import expressions
from betatrail.stream.design import Design, Objection, SetAside, out_of_range
from betatrail.stream.errors import InputError, suggest
from betatrail.stream.expressions import LARGEST, Input, label_code
from betatrail.stream.folds import Fold, Folded
from betatrail.stream.inference.posterior import Normal, Posterior, Term
from betatrail.stream.kernels import fold as loop
from betatrail.stream.kernels.fold import (
    ACTUAL,
    FEATURES,
    FORECAST,
    HEADER,
    LOG_SCORE,
    TARGET,
    VERDICT,
    WEIGHT,
)
from betatrail.stream.learners.base import Features, Formula, Kind, Model
from betatrail.stream.observations import KEY, Floats
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged

DIGEST = HEADER - 1  # a checksum of the rows learned, in a place that the header leaves free


def build(step: JsonValue) -> Any:
    """`module.Class`, or `{module.Class: {argument: value}}`, where only River's classes count."""
    from river.base import Base

    [(path, arguments)] = step.items() if isinstance(step, dict) and len(step) == 1 else [(step, {})]
    package, _, name = str(path).rpartition(".")
    try:
        is_public = all(part.isidentifier() and part[0] != "_" for part in str(path).split("."))
        module = import_module(f"river.{package}") if is_public else None
    except ImportError:
        module = None
    if module is None:
        raise ValueError(f"River has no {path!r}. Write a step as in linear_model.LogisticRegression.")
    classes = {
        exported: value
        for exported, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Base)
    }
    if name not in classes:
        raise ValueError(f"river.{package} has no estimator {name!r}. {suggest(name, classes)}")
    if not isinstance(arguments := arguments or {}, dict):
        raise ValueError(f"the arguments of {path} must be a mapping.")
    given = {key: _argument(value) for key, value in arguments.items()}
    if "seed" in inspect.signature(classes[name]).parameters and given.get("seed") is None:
        given["seed"] = 0
    try:
        return classes[name](**given)
    except TypeError as error:
        raise ValueError(f"{path}: {error}") from None


def _argument(value: JsonValue) -> Any:
    if isinstance(value, list):
        return [_argument(item) for item in value]
    names_class = isinstance(value, dict) and len(value) == 1 and "." in next(iter(value))
    return build(value) if names_class else value


class RiverModel(Model):
    name: ClassVar[str] = "river"

    pipeline: list[JsonValue] = Field(min_length=1)
    target: Formula | None = None
    features: Features = Field(min_length=1)
    weight: Formula = "1"

    @model_validator(mode="after")
    def _check_pipeline(self) -> Self:
        last = self.estimator()[1]
        if not hasattr(last, "predict_one") and not hasattr(last, "score_one"):
            raise ValueError(f"the pipeline must end in a model, not in {type(last).__name__}.")
        if last._supervised != (self.target is not None):
            raise ValueError(f"{type(last).__name__} {'needs a' if last._supervised else 'takes no'} target.")
        if self.weight != "1" and "w" not in inspect.signature(last.learn_one).parameters:
            raise ValueError(f"{type(last).__name__} takes no weight.")
        return self

    def estimator(self) -> tuple[Any, Any]:
        """A fresh pipeline, and its last step."""
        from river.compose import Pipeline

        steps = [build(step) for step in self.pipeline]
        return Pipeline(*steps) if len(steps) > 1 else steps[0], steps[-1]

    @cached_property
    def kind(self) -> Kind:
        if self.target is None or not hasattr(self.estimator()[1], "predict_proba_one"):
            return "amount"
        return "label" if self.target.startswith("text(") else "binary"

    def terms(self) -> list[str]:
        last = self.estimator()[1]
        has_weights = isinstance(getattr(last, "weights", None), dict)
        amounts = [name for name, formula in self.features.items() if not formula.startswith("text(")]
        return ["intercept"] * hasattr(last, "intercept") + amounts if has_weights else []

    def outcome(self) -> str:
        return expressions.parse(self.target or "0", as_label=True).text

    def fold(self, found: list[str], detailed: bool = False) -> Fold:
        return RiverFold(self, found, detailed)


@dataclass
class _Live:
    pipeline: Any
    last: Any
    header: Floats = field(default_factory=lambda: np.zeros(HEADER))


class RiverFold(Fold):
    """A saved state has three parts: the rows that lags need, the header, and the key's code."""

    model: RiverModel
    saves_whole_state = False

    def __init__(self, model: RiverModel, found: list[str], detailed: bool) -> None:
        super().__init__(model, found, detailed)
        formulas = [model.weight, model.target or "0", *model.features.values()]
        self.is_text = [formula.startswith("text(") for formula in formulas]
        self.design = Design(list(map(expressions.parse, formulas, self.is_text)), self._objections)
        self.labels = self.design.labels
        self.is_classifier = model.kind != "amount"
        self.live: dict[float, _Live] = {}

    @property
    def inputs(self) -> set[Input]:
        return set(self.design.inputs)

    def can_resume(self, key: str, state: bytes) -> bool:
        live, header = self.live.get(label_code(key)), self.header(Ragged.from_bytes([state]))
        return not header.any() or (live is not None and np.array_equal(live.header, header))

    def run(self, batch: pa.Table, pieces: Pieces, saved: Ragged) -> Folded:
        lagged, headers, keys = saved.split(3)
        rows, positions, kept, set_aside, lagged = self.design.prepare(batch, pieces, lagged)
        out = np.full((len(positions), 1 + 2 * len(self.terms) + len(VERDICT)), np.nan)
        ends = np.zeros((len(pieces), HEADER + 1))
        for piece, number in enumerate(pieces.key_numbers):
            if pieces.begins_key[piece]:
                key = (
                    keys[number][0]
                    if keys.lengths[number]
                    else label_code(batch[KEY][pieces.offsets[piece]].as_py())
                )
                if not headers[number].any():
                    self.live[key] = _Live(*self.model.estimator())
            for i in range(*kept.offsets[piece : piece + 2]):
                try:
                    out[i] = self._learn(self.live[key], rows[:, i])
                except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                    set_aside.append(
                        SetAside(positions[i : i + 1], f"River refused it: {error!r}{self._advice}")
                    )
            ends[piece] = *self.live[key].header, key
        learned = (~np.isnan(out[:, 0])).nonzero()[0]
        (steps,), estimates, verdicts = np.split(out[learned].T.copy(), [1, 1 + 2 * len(self.terms)])
        named = {name: verdicts[VERDICT.index(name)] for name in self.shown}
        parts = [
            Ragged.end_to_end(part.ravel(), np.full(len(ends), part.shape[1]))
            for part in np.hsplit(ends, [HEADER])
        ]
        return Folded(
            *(positions[learned], steps.astype(np.int64), rows[:FEATURES, learned], estimates, named),
            *(kept.among(learned), set_aside, Ragged.join([lagged, *parts])),
        )

    def header(self, saved: Ragged) -> Floats:
        header = saved.split(3)[1][0]
        return header if len(header) else np.zeros(HEADER)

    def describe(self, saved: Ragged) -> Posterior:
        weights = self._weights(self._live_of(saved))[::2]
        return Posterior([Term(n, Normal(w, math.nan)) for n, w in zip(self.terms, weights, strict=True)])

    def predict(self, saved: Ragged, given: Mapping[str, Any], level: float) -> Floats:
        row = self.design.next_row(saved.split(3)[0][0], given)
        for name, value in zip(self.model.features, row[FEATURES:], strict=True):
            if np.isnan(value):
                raise InputError(f"The next value of {name} is not known. Give its columns' values.")
        return self._forecast(self._live_of(saved), self._features(row), math.nan)

    @property
    def _advice(self) -> str:
        return "; text needs a step such as preprocessing.OneHotEncoder" * any(self.is_text[2:])

    def _live_of(self, saved: Ragged) -> _Live:
        return self.live[saved.split(3)[2][0][0]]

    def _features(self, row: Floats) -> dict[str, Any]:
        named = zip(self.model.features, row[FEATURES:].tolist(), self.is_text[2:], strict=True)
        return {name: self.spell(value) if is_text else value for name, value, is_text in named}

    def _class_of(self, actual: float) -> Any:
        if self.model.has_labels:
            return self.spell(actual)
        return bool(actual) if self.is_classifier else actual

    def _learn(self, live: _Live, row: Floats) -> list[float]:
        features, actual = (self._features(row), float(row[TARGET]) if self.model.target else math.nan)
        verdict = self._forecast(live, features, actual)
        weighted = {} if self.model.weight == "1" else {"w": float(row[WEIGHT])}
        live.pipeline.learn_one(features, *[self._class_of(actual)] * bool(self.model.target), **weighted)
        if self.model.target:
            loop.score(live.header, verdict)
        else:
            live.header[loop.STEP] += 1
        live.header[DIGEST] = zlib.crc32(row.tobytes(), int(live.header[DIGEST]))
        return [live.header[loop.STEP], *self._weights(live), *verdict]

    def _forecast(self, live: _Live, features: dict[str, Any], actual: float) -> Floats:
        verdict = np.full(len(VERDICT), np.nan)
        verdict[ACTUAL] = actual
        if not self.is_classifier:
            ask = "predict_one" if hasattr(live.last, "predict_one") else "score_one"
            verdict[FORECAST] = getattr(live.pipeline, ask)(features)
        elif chances := live.pipeline.predict_proba_one(features):
            likeliest = str(max(chances, key=chances.get))
            verdict[FORECAST] = label_code(likeliest) if self.model.has_labels else chances.get(True, 0.0)
            if not math.isnan(actual) and (chance := chances.get(self._class_of(actual), 0.0)) > 0:
                verdict[LOG_SCORE] = math.log(chance)
        return verdict

    def _weights(self, live: _Live) -> list[float]:
        """Each term's weight, and NaN for the standard error that River does not give."""
        weights = {"intercept": getattr(live.last, "intercept", 0), **live.last.weights} if self.terms else {}
        return [value for term in self.terms for value in (weights.get(term, math.nan), math.nan)]

    def _objections(self, rows: Floats) -> Iterator[Objection]:
        for values, expression, is_text in zip(
            rows[WEIGHT:], self.design.expressions, self.is_text, strict=True
        ):
            yield from out_of_range(np.minimum(values, LARGEST) if is_text else values, expression.text)
        yield rows[WEIGHT] < 0, f"the weight {self.model.weight} is negative"
        if self.is_classifier and not self.model.has_labels:
            advice = f"for more classes, the target is text({self.model.target})"
            yield ((rows[TARGET] != 0) & (rows[TARGET] != 1), f"{self.model.target} is not 0 or 1; {advice}")
