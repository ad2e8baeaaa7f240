"""Listings as CSV, JSON and Parquet. Floats are written so that they read back to the same bits."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np
import orjson

from betatrail.stream.listing import Column, Listing, Page, Text, as_arrow, length, select
from betatrail.stream.times import Precision

ROWS_AT_ONCE = 10_000
# What a spreadsheet would run as a formula. Plain negative numbers are not.
FORMULA = re.compile(r"(?![-+]?\d+\.?\d*$)\s*[=+\-@]|[\t\r]")


def to_json(value: Any, indent: bool = False) -> bytes:
    """NaN and infinity become null."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_INDENT_2 * indent)


def time_texts(times: Any, precision: Precision) -> list[Any]:
    unit: Any = ("D", "s", "us")[precision]
    texts = np.datetime_as_string(times, unit, "naive" if unit == "D" else "UTC").astype(object)
    texts[np.isnat(times)] = None
    return texts.tolist()  # type: ignore[no-any-return]


def values_of(column: Column, precision: Precision) -> list[Any]:
    is_time = not isinstance(column, Text) and column.dtype.kind == "M"
    return time_texts(column, precision) if is_time else column.tolist()


def records_of(page: Page, precision: Precision) -> list[dict[str, Any]]:
    columns = [values_of(column, precision) for column in page.values()]
    return [dict(zip(page, row, strict=True)) for row in zip(*columns, strict=True)]


def _slices(listing: Listing) -> Iterator[Page]:
    for page in listing.pages:
        for start in range(0, max(length(page), 1), ROWS_AT_ONCE):
            yield select(page, slice(start, start + ROWS_AT_ONCE))


def _csv_text(text: str) -> bytes:
    text = f"'{text}" if FORMULA.match(text) else text
    return ('"{}"'.format(text.replace('"', '""')) if re.search(r'[",;\t\r\n]', text) else text).encode()


def _csv_cells(column: Column, precision: Precision) -> list[bytes]:
    if isinstance(column, Text):
        used, codes = np.unique(column.codes, return_inverse=True)
        words = [_csv_text(column.words[code]) if code >= 0 else b"" for code in used.tolist()]
        return Text(codes, ()).spelled(words, b"").tolist()  # type: ignore[no-any-return]
    values = time_texts(column, precision) if column.dtype.kind == "M" else np.ascontiguousarray(column)
    return to_json(values)[1:-1].replace(b"null", b"").replace(b'"', b"").split(b",")


def csv_chunks(listing: Listing) -> Iterator[bytes]:
    for number, page in enumerate(_slices(listing)):
        if number == 0:
            yield b",".join(map(_csv_text, page)) + b"\n"
        if length(page):
            cells = [_csv_cells(column, listing.precision) for column in page.values()]
            yield b"\n".join(map(b",".join, zip(*cells, strict=True))) + b"\n"


def json_chunks(listing: Listing) -> Iterator[bytes]:
    """One array, with an object for each row."""
    yield b"["
    for number, page in enumerate(filter(length, _slices(listing))):
        yield b"," * (number > 0) + to_json(records_of(page, listing.precision))[1:-1]
    yield b"]\n"


def write_parquet(listing: Listing, file: BinaryIO) -> None:
    from pyarrow import parquet, types

    pages = iter(listing.pages)
    first = as_arrow(next(pages), listing.precision)
    # Estimates neither repeat nor compress, so those passes would only cost time.
    text = [field.name for field in first.schema if types.is_dictionary(field.type)]
    others = [field.name for field in first.schema if not types.is_floating(field.type)]
    options = {
        "use_dictionary": text,
        "write_statistics": others,
        "column_encoding": {name: "DELTA_BINARY_PACKED" for name in others if name not in text},
        "compression": "none",
        "max_rows_per_page": 200_000,
        "store_schema": False,  # so that text reads back as text
    }
    with parquet.ParquetWriter(file, first.schema, **options) as writer, ThreadPoolExecutor(1) as pool:

        def write(page: Page) -> None:
            writer.write_table(as_arrow(page, listing.precision))

        writing = pool.submit(writer.write_table, first)
        for page in pages:  # each is written while the next is computed
            writing.result()
            writing = pool.submit(write, page)
        writing.result()


WRITERS: dict[str, Callable[[Listing, BinaryIO], None]] = {
    "csv": lambda listing, file: file.writelines(csv_chunks(listing)),
    "json": lambda listing, file: file.writelines(json_chunks(listing)),
    "parquet": write_parquet,
}
