"""A model as a pure fold: a batch and the states before it give a trajectory and new states."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from betatrail.stream.design import Design, Objection, SetAside
from betatrail.stream.engine import Engine, Reading
from betatrail.stream.errors import InputError, suggest
from betatrail.stream.expressions import Input, label_code, number_label
from betatrail.stream.inference.posterior import Posterior
from betatrail.stream.kernels.fold import FEATURES, LEVELS, TARGET, VERDICT, WEIGHT
from betatrail.stream.listing import Column, Page, Text, select
from betatrail.stream.observations import Floats, Ints, no_observations
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged
from betatrail.stream.trajectory import LABELLED, RECORDED, term_columns

if TYPE_CHECKING:
    from betatrail.stream.learners.base import Learner, Model

MOST_TERMS, MOST_CATEGORIES = 200, 700  # a category takes two of PostgreSQL's 1,600 columns


class Folded(NamedTuple):
    """What a batch taught. The arrays have one entry for each row that was learned."""

    positions: Ints  # in the batch
    steps: Ints
    rows: Floats  # as the learner took them
    estimates: Floats  # each term's estimate, then its standard error
    verdicts: dict[str, Floats]
    pieces: Pieces
    set_aside: list[SetAside]
    states: Ragged  # as each piece ends


class Fold(ABC):
    design: Design
    saves_whole_state = True  # if not, `can_resume` says which saved states it can go on from

    def __init__(self, model: "Model", found: list[str], detailed: bool) -> None:
        self.model, self.found = model, found
        self.shown = VERDICT if detailed else RECORDED
        self.fixed_terms = model.terms()
        self.labels: dict[float, str] = {}  # the text behind each label code

    @property
    def terms(self) -> list[str]:
        return self.fixed_terms + [name for name in self.found if name not in self.fixed_terms]

    @property
    def main_term(self) -> str:
        """The one to show where only one is."""
        return self.terms[-1]

    @property
    @abstractmethod
    def inputs(self) -> set[Input]: ...

    @cached_property
    def columns(self) -> set[str]:
        """The stream's columns that the model reads."""
        return {source.column for source in self.inputs}

    @abstractmethod
    def run(self, batch: pa.Table, pieces: Pieces, saved: Ragged) -> Folded:
        """Learn a batch, whose rows are in order within each key, from each key's saved state."""

    @abstractmethod
    def header(self, saved: Ragged) -> Floats:
        """One key's position and scorecard."""

    @abstractmethod
    def describe(self, saved: Ragged) -> Posterior: ...

    @abstractmethod
    def predict(self, saved: Ragged, given: Mapping[str, Any], level: float) -> Floats:
        """The verdict on one key's next row, with values `given` by feature or by column."""

    @property
    def looks_back(self) -> bool:
        """Whether it takes lags."""
        return self.design.depth > 0

    def can_resume(self, key: str, state: bytes) -> bool:
        return True

    def value_names(self) -> set[str]:
        """What `predict` may be given."""
        return self.columns

    def spell(self, code: float) -> str:
        return self.labels.get(code) or number_label(code)

    def trajectory(self, folded: Folded) -> Page:
        """The columns that follow time, key and step."""
        places = term_columns(self.terms, len(self.fixed_terms))
        columns = {name: folded.estimates[place] for name, place in places.items()}
        return columns | {name: self.shown_values(name, folded.verdicts[name]) for name in RECORDED}

    def page(self, folded: Folded, times: Ints, keys: Text) -> Page:
        """The rows that are recorded."""
        page: Page = {"time": times.view("M8[us]"), "key": keys, "step": folded.steps}
        page |= self.trajectory(folded)
        every = self.model.record_every
        return page if every == 1 else select(page, folded.steps % every == 0)

    def nothing(self) -> Folded:
        """What no rows give."""
        return self.run(no_observations(), Pieces.of_keys([]), Ragged.empty(0))

    def empty_page(self) -> Page:
        return self.page(nothing := self.nothing(), nothing.steps, Text.of([]))

    def shown_values(self, name: str, values: Floats) -> Column:
        if name not in LABELLED or not self.model.has_labels:
            return values
        places, codes = pd.factorize(values)
        return Text(places, [self.spell(code) for code in codes])

    def check_given(self, given: Mapping[str, Any]) -> None:
        for name in given.keys() - (valid := self.value_names()):
            raise InputError(f"The model reads no {name!r}. {suggest(name, sorted(valid))}")


class LearnerFold(Fold):
    """A saved state has two parts: the rows that lags still need, and the engine's own."""

    model: "Learner"

    def __init__(self, model: "Learner", found: list[str], detailed: bool) -> None:
        super().__init__(model, found, detailed)
        self.design = Design(model.expressions(), self._objections)
        self.labels = self.design.labels
        self._engine = Engine(model, len(self.terms), self.shown)

    @property
    def inputs(self) -> set[Input]:
        return set(self.design.inputs)

    @property
    def engine(self) -> Engine:
        if self._engine.terms != len(self.terms):
            self._engine = Engine(self.model, len(self.terms), self.shown)
        return self._engine

    def run(self, batch: pa.Table, pieces: Pieces, saved: Ragged) -> Folded:
        lagged, learned = saved.split(2)
        rows, positions, pieces, set_aside, lagged = self.design.prepare(batch, pieces, lagged)
        if (codes := self.label_codes()) is not None:
            rows[TARGET] = pd.Index(codes).get_indexer(pd.Index(rows[TARGET]))
        out, steps, learned = self.engine.run(rows, pieces, learned)
        estimates, verdicts = np.split(out, [2 * self.engine.terms])
        self._code_labels(verdicts, self.shown)
        named = dict(zip(self.shown, verdicts, strict=True))
        states = Ragged.join([lagged, learned])
        return Folded(positions, steps, rows, estimates, named, pieces, set_aside, states)

    def read(self, saved: Ragged) -> Reading:
        return self.engine.read(saved.split(2)[1])

    def header(self, saved: Ragged) -> Floats:
        return self.read(saved).header

    def describe(self, saved: Ragged) -> Posterior:
        return self.model.describe(self.read(saved), self.terms)

    def value_names(self) -> set[str]:
        return {*self.columns, *self.model.inputs(), "weight"}

    def predict(self, saved: Ragged, given: Mapping[str, Any], level: float) -> Floats:
        lagged, learned = saved.split(2)
        row = self.design.next_row(lagged[0], given)
        row[TARGET] = np.nan
        row[WEIGHT] = _amount(given, "weight", 1.0 if np.isnan(row[WEIGHT]) else row[WEIGHT])
        for place, name in enumerate(self.model.inputs(), start=FEATURES):
            if name not in self.columns:
                row[place] = _amount(given, name, row[place])
            if not np.isfinite(row[place]) and self.model.inputs()[name] != self.model.outcome():
                raise InputError(f"The next value of {name} is not known. Give it, as in {name}=0.01.")
        engine = Engine(self.model, len(self.terms), VERDICT, (level, *LEVELS[1:]))
        verdict = engine.forecast(row, learned)
        self._code_labels(verdict[:, None], VERDICT)
        return verdict

    def label_codes(self) -> Floats | None:
        if (labels := self.model.labels(self.terms)) is None:
            return None
        self.labels.update(zip(codes := list(map(label_code, labels)), labels, strict=True))
        return np.array(codes)

    def _code_labels(self, verdicts: Floats, names: Sequence[str]) -> None:
        """Turn the kernel's positions back into label codes."""
        if self.model.has_labels and (codes := self.label_codes()) is not None:
            for values in (
                verdicts[names.index(name)] for name in (*LABELLED, "naive_last") if name in names
            ):
                is_known = ~np.isnan(values)
                values[is_known] = codes[values[is_known].astype(np.int64)]

    def _objections(self, rows: Floats) -> Iterator[Objection]:
        yield from (objections := list(self.model.objections(rows)))
        if (codes := self.label_codes()) is None:
            return
        if not self.model.finds_labels:
            reason = f"{self.model.target} has no likelihood under any hypothesis"
            yield ~pd.Index(rows[TARGET]).isin(codes), reason
            return
        met = pd.unique(rows[TARGET][~np.any([objected for objected, _ in objections], axis=0)])
        # Which rows to set aside would depend on their order of arrival, so the model stops.
        if len(codes) + len(new := met[~np.isin(met, codes)]) > MOST_CATEGORIES:
            raise InputError(f"{self.model.target} has over {MOST_CATEGORIES} categories, the limit.")
        self.found += map(self.spell, new)


def _amount(given: Mapping[str, Any], name: str, default: float) -> float:
    try:
        return float(given.get(name, default))
    except (TypeError, ValueError):
        raise InputError(f"The value of {name} must be a number, not {given[name]!r}.") from None
