"""From observations to the rows that a learner takes, with a reason for each that is left out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from betatrail.stream.errors import InputError
from betatrail.stream.expressions import CLOCK, LARGEST, Expression, Input, label_code
from betatrail.stream.observations import (
    TEXT,
    TIME,
    Bools,
    Floats,
    Ints,
    empty_floats,
    plain_number,
    value_of,
)
from betatrail.stream.pieces import Continued, Pieces
from betatrail.stream.ragged import Ragged, ranges

Objection = tuple[Bools, str]  # which rows, and why


class SetAside(NamedTuple):
    positions: Ints  # in the batch
    reason: str


class Prepared(NamedTuple):
    rows: Floats  # one column per row: its time, then each expression's value
    positions: Ints  # of those rows in the batch
    pieces: Pieces
    set_aside: list[SetAside]
    tails: Ragged  # for each piece, the rows that later lags will read


def out_of_range(values: Floats, name: str) -> list[Objection]:
    if len(values) == 0 or -LARGEST <= values.min() <= values.max() <= LARGEST:
        return []
    return [
        (~np.isfinite(values), f"{name} is not finite"),
        (np.abs(values) > LARGEST, f"{name} is larger than {LARGEST:g}"),
    ]


def sift(positions: Ints, objections: Iterable[Objection], aside: list[SetAside]) -> Bools | None:
    """Which rows meet no objection, or None for all. The others join `aside`, each once."""
    kept = None
    for objected, reason in objections:
        if (newly := objected if kept is None else objected & kept).any():
            aside.append(SetAside(positions[newly], reason))
            kept = ~newly if kept is None else kept & ~newly
    return kept


class Design:
    """Evaluates a model's expressions, batch after batch, as if over the whole history."""

    def __init__(
        self, expressions: Sequence[Expression], objections: Callable[[Floats], Iterable[Objection]]
    ) -> None:
        self.expressions = expressions
        self.objections = objections
        self.inputs = sorted({source for e in expressions for source in e.inputs} - {CLOCK})
        self.depth = max(expression.depth for expression in expressions)
        self.labels: dict[float, str] = {}  # the text behind each code met so far

    def prepare(self, batch: pa.Table, pieces: Pieces, tails: Ragged) -> Prepared:
        aside: list[SetAside] = []
        positions = np.arange(len(batch))
        read = [self._read(batch, source) for source in self.inputs]
        cells = [batch[TIME].to_numpy(), *(values for values, _ in read)]
        # Rows go before lags are taken, so that both sides of a return span the same days.
        if (kept := sift(positions, chain(*(found for _, found in read)), aside)) is not None:
            cells, positions = [values[kept] for values in cells], positions[kept]

        if self.depth:
            continued = Continued.of(np.array(cells), pieces.among(positions), tails)
            tails = continued.tails(np.maximum(continued.oldest, continued.stops - self.depth))
            firsts = (continued.oldest + self.depth).clip(continued.starts, continued.stops)
            rows = self.evaluate(continued.rows).take(ranges(firsts, continued.stops), axis=1)
            ends = pieces.among(positions).offsets[1:]
            positions = positions[ranges(ends - (continued.stops - firsts), ends)]
        else:
            rows, tails = self.evaluate(cells), Ragged.empty(len(pieces))

        if (kept := sift(positions, self.objections(rows), aside)) is not None:
            rows, positions = rows.compress(kept, axis=1), positions[kept]
        return Prepared(rows, positions, pieces.among(positions), aside, tails)

    def next_row(self, tail: Floats, given: Mapping[str, Any]) -> Floats:
        """The row that would follow `tail`. What depends on a column that is not given is NaN."""
        values = [np.nan]
        for column, as_label in self.inputs:
            text = str(given.get(column, "nan")).strip()
            if (value := plain_number(text)) is None:
                value = self._from_text([text], as_label)[0]
                if np.isnan(value):
                    raise InputError(f"The value of {column} must be a number, not {text!r}.")
            values.append(value)
        return self.evaluate(np.append(tail, values).reshape(-1, len(values)).T)[:, -1].copy()

    def evaluate(self, cells: Iterable[Floats]) -> Floats:
        columns = dict(zip([CLOCK, *self.inputs], cells, strict=True))
        rows = empty_floats(1 + len(self.expressions), len(columns[CLOCK]))
        rows[0] = columns[CLOCK]
        with np.errstate(all="ignore"):  # what comes out as inf or NaN is set aside
            for values, expression in zip(rows[1:], self.expressions, strict=True):
                values[:] = expression.evaluate(columns)
        return rows

    def _from_text(self, words: list[str], as_label: bool) -> list[float]:
        if not as_label:
            return list(map(value_of, words))
        self.labels.update(zip(codes := list(map(label_code, words)), words, strict=True))
        return codes

    def _read(self, batch: pa.Table, source: Input) -> tuple[Floats, list[Objection]]:
        """A column's values, and objections to the cells that cannot be used."""
        name, names = source.column, batch.schema.names
        values = batch[name].to_numpy() if name in names else np.full(len(batch), np.nan)
        if not (objections := out_of_range(values, name)):
            return values, []
        has_text = np.zeros(len(batch), np.bool_)
        if name + TEXT in names:
            encoded = batch[name + TEXT].combine_chunks().dictionary_encode()
            codes = self._from_text(encoded.dictionary.to_pylist(), source.as_label)
            has_text = encoded.is_valid().to_numpy(zero_copy_only=False)
            values = values.copy()
            values[has_text] = np.array(codes)[encoded.indices.drop_null().to_numpy()]
        return values, [
            (np.isnan(values) & has_text, f"{name} is not a number"),
            (np.isnan(values), f"{name} is missing"),
            *((objected & ~has_text, reason) for objected, reason in objections),
        ]
