"""Rows as a format yields them, before times and numbers are read from their text."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from betatrail.stream.observations import EXACT_INTEGERS, Bools, Ints

MIXED = pa.struct({"number": pa.float64(), "text": pa.string()})
SAMPLE_ROWS = 1_000
CHUNK_ROWS = 1 << 17

Kind = Literal["csv", "json", "array", "parquet", "workbook", "frame"]


class Fault(NamedTuple):
    """A reject that does not yet know the name of its file."""

    line: int
    reason: str
    content: str


class Chunk(NamedTuple):
    columns: dict[str, pa.Array]  # of any Arrow type; MIXED where only some cells are numbers
    lines: Ints  # where each row stands in the input
    faults: Sequence[Fault] = ()

    def column(self, name: str) -> pa.Array:
        return self.columns[name] if name in self.columns else pa.nulls(len(self.lines))

    def head(self) -> "Chunk":
        columns = {name: column[:SAMPLE_ROWS] for name, column in self.columns.items()}
        return Chunk(columns, self.lines[:SAMPLE_ROWS])

    def content(self, row: int) -> str:
        cells = {name: as_text(column[row : row + 1])[0] for name, column in self.columns.items()}
        return as_json({name: cell.as_py() for name, cell in cells.items()})


@dataclass(frozen=True)
class Source:
    """An open input, which can be read any number of times."""

    kind: Kind
    header: list[str]  # see `headings.unique_names`; JSON has none
    sample: Chunk
    # Given the columns wanted (None for all) and those that probably hold plain numbers.
    chunks: Callable[[Collection[str] | None, Collection[str]], Iterator[Chunk]]
    separator: str | None = None
    encoding: str | None = None


def as_json(value: object) -> str:
    return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()


def from_values(values: Sequence[Any]) -> pa.Array:
    """A column of Python objects. What is not a number becomes text."""
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pa.array(values, pa.string())
    if types == {bool}:
        return pa.array(values, pa.bool_())
    if types <= {int, float}:
        try:
            return pa.array(values, pa.float64() if float in types else pa.int64())
        except (OverflowError, pa.ArrowInvalid):
            pass  # an integer too long for that type
    return pa.array(list(map(_number_or_text, values)), MIXED)


def _number_or_text(value: object) -> tuple[float | None, str | None] | None:
    match value:
        case None:
            return None
        case bool() | list() | dict():
            return None, as_json(value)
        case float():
            return value, None
        case int() if abs(value) < EXACT_INTEGERS:
            return float(value), None
    return None, str(value)


def split(column: pa.Array) -> tuple[pa.Array | None, pa.Array | None]:
    """The cells that the format itself calls numbers, and the others as trimmed text."""
    kind = column.type
    if pa.types.is_floating(kind):
        return column.cast(pa.float64()) if kind != pa.float64() else column, None
    if pa.types.is_integer(kind):
        numbers = column.cast(pa.float64(), safe=False)
        if not has_long_integers(numbers):
            return numbers, None
    if pa.types.is_decimal(kind):  # through text, because the direct cast rounds twice
        return column.cast(pa.string()).cast(pa.float64()), None
    if kind == MIXED:
        numbers, text = column.flatten()
        return numbers, _tidy(text)
    if pa.types.is_dictionary(kind):
        return split(column.dictionary_decode())
    if kind != pa.string():
        try:
            column = column.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # lists, maps and bytes
            cells = [None if cell is None else as_json(cell) for cell in column.to_pylist()]
            column = pa.array(cells, pa.string())
    return None, _tidy(column)


def as_text(column: pa.Array) -> pa.Array:
    """Every cell as trimmed text; 7 and 7.0 are both "7"."""
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    numbers, text = split(column)
    if numbers is None:
        return text
    numbers = without_nan(numbers)
    whole = numbers.cast(pa.int64(), safe=False)
    is_whole = pc.equal(whole.cast(pa.float64(), safe=False), numbers)
    spelled = pc.if_else(is_whole, whole.cast(pa.string()), numbers.cast(pa.string()))
    return spelled if text is None else pc.coalesce(text, spelled)


def _tidy(text: pa.Array) -> pa.Array:
    """Trimmed, fit for any database, and with one spelling for each accented letter."""
    text = pc.utf8_trim_whitespace(text)
    if not characters(text).all():
        text = pc.replace_substring(text, "\0", "\\x00")
    return text if characters(text).max(initial=0) < 0x80 else pc.utf8_normalize(text, "NFC")


def characters(text: pa.Array) -> NDArray[np.uint8]:
    """All the bytes behind a text column, for checks far quicker than one per cell."""
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)


def longest(text: pa.Array) -> int:
    return pc.max(pc.binary_length(text)).as_py() or 0


def has_long_integers(numbers: pa.Array) -> bool:
    low, high = (bound.as_py() or 0 for bound in pc.min_max(numbers).values())
    return bool(max(-low, high) >= EXACT_INTEGERS)


def without_nan(numbers: pa.Array) -> pa.Array:
    is_nan = pc.is_nan(numbers)
    return blank(numbers, is_nan) if is_nan.true_count else numbers


def blank(column: pa.Array, where: pa.Array | Bools) -> pa.Array:
    return pc.if_else(where, pa.scalar(None, column.type), column)


def matches(text: pa.Array, pattern: str) -> Bools:
    found: Bools = pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(False)
    return found


def one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_mixed(column: pa.Array) -> pa.Array:
    parts = zip(split(column), MIXED, strict=True)
    filled = [pa.nulls(len(column), field.type) if part is None else part for part, field in parts]
    return pa.StructArray.from_arrays(filled, fields=list(MIXED))
