"""A table of results that comes page by page, so that its length costs no memory."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from betatrail.stream.times import Precision

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


class Text(NamedTuple):
    """A column of text: `words[code]` for each code, and missing where the code is -1."""

    codes: NDArray[Any]
    words: Sequence[str]

    @classmethod
    def of(cls, values: Sequence[str | None]) -> Self:
        words = [word for word in dict.fromkeys(values) if word is not None]
        code_of: dict[str | None, int] = {word: code for code, word in enumerate(words)}
        code_of[None] = -1
        return cls(np.fromiter(map(code_of.__getitem__, values), np.int64, len(values)), words)

    def spelled(self, words: Sequence[Any], missing: Any) -> NDArray[np.object_]:
        values: NDArray[np.object_] = np.array([*words, missing], object)[self.codes]
        return values

    def tolist(self) -> list[str | None]:
        return self.spelled(self.words, None).tolist()  # type: ignore[no-any-return]


# Floats with NaN for empty, integers, text, or times as datetime64[us] in UTC.
Column = NDArray[Any] | Text
Page = dict[str, Column]


class Listing(NamedTuple):
    pages: Iterable[Page]  # at least one, which may have no rows
    precision: Precision = Precision.SECOND

    def frame(self) -> "pd.DataFrame":
        import pyarrow as pa

        tables = (as_arrow(page, self.precision) for page in self.pages)
        frame = pa.concat_tables(tables).to_pandas(date_as_object=False)
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].astype("str")
        return frame  # type: ignore[no-any-return]


def page_of(records: Sequence[dict[str, Any]], names: Iterable[str] = ()) -> Page:
    """For short tables that are made row by row."""
    page: Page = {}
    for name in dict.fromkeys([*names, *(name for record in records for name in record)]):
        values = [record.get(name) for record in records]
        if any(isinstance(value, str) for value in values):
            page[name] = Text.of(values)
        else:
            page[name] = np.array(values, float if None in values else None)
    return page


def length(page: Page) -> int:
    first = next(iter(page.values()), np.empty(0))
    return len(first.codes if isinstance(first, Text) else first)


def select(page: Page, rows: Any) -> Page:
    return {
        name: Text(column.codes[rows], column.words) if isinstance(column, Text) else column[rows]
        for name, column in page.items()
    }


def as_array(column: Column) -> NDArray[Any]:
    return column.spelled(column.words, None) if isinstance(column, Text) else column


def as_arrow(page: Page, precision: Precision) -> "pa.Table":
    import pyarrow as pa

    def convert(column: Column) -> pa.Array:
        if isinstance(column, Text):
            codes = pa.array(column.codes.astype(np.int32), mask=column.codes < 0)
            return pa.DictionaryArray.from_arrays(codes, pa.array(column.words, pa.string()), safe=False)
        # numpy finds out far sooner than Arrow that no float is NaN.
        is_full = column.dtype.kind == "f" and not np.isnan(column.min(initial=0))
        values = pa.array(column, from_pandas=not is_full)
        if column.dtype.kind != "M":
            return values
        return values.cast(pa.date32() if precision == Precision.DATE else pa.timestamp("us", "UTC"))

    return pa.table({name: convert(column) for name, column in page.items()})
