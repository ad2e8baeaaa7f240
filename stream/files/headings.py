"""Where a table starts below its titles and notes, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import zip_longest

import numpy as np
import pyarrow as pa

from betatrail.stream.errors import InputError
from betatrail.stream.files import limits, raw
from betatrail.stream.files.numbers import MISSING
from betatrail.stream.files.timing import CERTAIN_NAMES, HINT
from betatrail.stream.observations import column_name

HEAD_ROWS = 200
TICKER = "ticker"
AT = "@"  # joins a field to its ticker: close@SAP.DE
REPEAT = "#"  # marks a heading that came before: close#2

DATE = re.compile(
    r"(\w{2,9},? )?(\d{1,4}[-/.] ?\w{1,9}[-/. ]+\d{2,4}|\d{4}-(\d\d|Q\d)$"
    r"|\d\d? \w{3,9} \d{4}|\w{3,9} \d\d?, \d{4})"
)
NUMBER = re.compile(r"\W{0,3}\d[\d.,'\s]*([eE][+-]?\d+|[KMB])?\W{0,2}")
VALUE = re.compile(f"{NUMBER.pattern}|{MISSING}")
Rows = Sequence[list[str]]


def find_header(rows: Rows) -> tuple[list[str], int]:
    """The names of the columns, and the index of the row where the data starts."""
    rows = [[cell.strip() for cell in row] for row in rows[:HEAD_ROWS]]
    filled = [index for index, row in enumerate(rows) if any(row)]
    if not filled:
        raise InputError("the file is empty.")
    if stacked := _ticker_header(rows[filled[0] :]):
        return stacked[0], filled[0] + stacked[1]
    start, dated = _first_data_row(rows, filled)
    above = [index for index in filled if index < start]
    if not above and (dated or not _words(rows[start])):
        return unique_names([f"column {n + 1}" for n in range(max(map(len, rows)))]), start

    def merit(index: int) -> tuple[int, bool, bool, int]:
        """A header has more names than a title, and comes before a row of units."""
        row, words = rows[index], _words(rows[index])
        touches_data = all(map(any, rows[index:start]))
        names_time = any(map(HINT.search, words))
        width = len(set(filter(None, row))) if dated and _names_dates(row) and touches_data else len(words)
        return width + (not row[0] and bool(words)), touches_data, names_time, -index

    at = max(above, key=merit, default=start)
    has_notes = dated and _has_numbers(rows[start] + rows[filled[-1]]) and not _has_numbers(rows[at + 1])
    start = at + 1
    if has_notes:  # such as units, between the header and the first date
        start = next(n for n in filled if n > at and _count(DATE.match, rows[n], dated))
    used = {n for row in rows[start:] for n, cell in enumerate(row) if cell}
    headings = [
        cell if column_name(cell) else f"column {n + 1}" if n in used or not used else ""
        for n, cell in enumerate(rows[at])
    ]
    return unique_names(headings), start


def _words(row: Sequence[str]) -> set[str]:
    return {cell.lower() for cell in row if not (VALUE.fullmatch(cell) or DATE.match(cell))}


def _has_numbers(row: Sequence[str]) -> bool:
    return any(map(NUMBER.fullmatch, row))


def _count(fits: Callable[[str], object], row: Sequence[str], places: list[int]) -> int:
    return sum(bool(fits(row[place])) for place in places if place < len(row))


def _first_data_row(rows: Rows, filled: list[int]) -> tuple[int, list[int]]:
    """The first row with dates, or else numbers, where later rows have them; and the dates' places.

    Details of the export, such as "Created,2024-01-31", look like data but precede the header.
    """
    later = [rows[index] for index in filled[len(filled) // 2 :]]
    width = Counter(map(len, later)).most_common(1)[0][0]
    named = (n for n in filled[:30] if len(rows[n]) >= width and _names_dates(rows[n]))
    for fits, earliest in ((DATE.match, next(named, -1) + 1), (NUMBER.fullmatch, 0)):
        columns = zip_longest(*later, fillvalue="")
        places = [n for n, cells in enumerate(columns) if 2 * sum(map(bool, map(fits, cells))) > len(later)]
        for index in filled if places else ():
            row = rows[index]
            is_detail = row[0].endswith(":") or 2 * sum(map(bool, row)) < min(width, 6)
            if index >= earliest and not is_detail and 2 * _count(fits, row, places) > len(places):
                return index, places if fits == DATE.match else []
    return next(index for index in filled if len(rows[index]) >= width) + 1, []


def _names_dates(row: Sequence[str]) -> bool:
    return any(column_name(cell) in CERTAIN_NAMES for cell in row) and not any(map(DATE.match, row))


def _ticker_header(rows: Rows) -> tuple[list[str], int] | None:
    """yfinance heads its columns with a row of fields, a row of tickers and the index's name."""
    if len(rows) < 2 or len(rows[0]) != len(rows[1]) or len(rows[0]) < 2:
        return None
    names_index = len(rows) > 2 and any(rows[2][:1]) and not any(rows[2][1:])
    names_index = names_index and column_name(rows[2][0]) in CERTAIN_NAMES
    if not names_index and {rows[0][0], rows[1][0]} != {"Price", "Ticker"}:
        return None
    header = ticker_names(rows[0][1:], rows[1][1:])
    index = column_name(rows[2][0]) if names_index else "date"
    return ([index, *header], 2 + names_index) if header else None


def ticker_names(upper: Sequence[str], lower: Sequence[str]) -> list[str] | None:
    """Names for columns headed by a price field and a ticker, in either order."""
    for fields, tickers in ((upper, lower), (lower, upper)):
        if {"open", "high", "low", "close", "adj_close", "volume"} & set(map(column_name, fields)):
            pairs = zip(map(column_name, fields), tickers, strict=True)
            return [f"{field}{AT}{ticker}" if field else "" for field, ticker in pairs]
    return None


def unique_names(headings: Sequence[str]) -> list[str]:
    """Column names, with "" for a column to leave out and a mark on each repeat."""
    if len(headings) > limits.COLUMNS:
        raise InputError(f"it has {len(headings):,} columns; the limit is {limits.COLUMNS:,}.")
    seen: Counter[str] = Counter()
    names = []
    for name in map(column_name, headings):
        seen[name] += 1
        names.append(f"{name}{REPEAT}{seen[name]}" if name and seen[name] > 1 else name)
    return names


def field_of(name: str) -> str:
    return name.partition(AT)[0]


def selection(header: Sequence[str], wanted: Collection[str] | None) -> dict[str, int]:
    """The place of each wanted column; of one at least, so that rows can be counted."""
    places = {name: place for place, name in enumerate(header) if name}
    chosen = {name: places[name] for name in places if wanted is None or field_of(name) in wanted}
    return chosen or dict(list(places.items())[:1])


def stack_tickers(chunk: raw.Chunk) -> raw.Chunk:
    """One row per line and ticker, from one column per field and ticker."""
    pairs = [name.split(AT, 1) for name in chunk.columns if AT in name]
    if not pairs:
        return chunk
    fields, tickers = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
    rows, which = np.divmod(np.arange(len(chunk.lines) * len(tickers)), len(tickers))
    columns = {name: column.take(rows) for name, column in chunk.columns.items() if AT not in name}
    for field in fields:
        parts = [chunk.column(f"{field}{AT}{ticker}") for ticker in tickers]
        if len({part.type for part in parts}) > 1:
            parts = [raw.as_mixed(part) for part in parts]
        columns[field] = pa.concat_arrays(parts).take(which * len(chunk.lines) + rows)
    columns[TICKER] = pa.array(tickers).take(which)
    return raw.Chunk(columns, chunk.lines[rows], chunk.faults)
