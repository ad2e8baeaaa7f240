"""Which column holds the time, and in which format."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betatrail.stream.files import dates, raw
from betatrail.stream.files.numbers import MISSING
from betatrail.stream.layout import USUAL_NAMES, Layout
from betatrail.stream.observations import Bools, Ints

CERTAIN_NAMES = ("timestamp", "datetime", "date_time", "date", "datum", "zeitstempel")
LIKELY_NAMES = ("time", "zeit", "ts", "t", "ds", "dt", "day", "month", "year", "jahr", "period")
HINT = re.compile(r"date|datum|time|zeit|epoch|unix|created|(^|_)(ts|at)($|_)")
CLOCK_NAME = re.compile(r"((gmt|utc|local)_)?(time|hour|clock|zeit|uhrzeit)(_(gmt|utc|of_day))?")
CLOCK = r"(?i)^\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|uhr)? ?(z|utc|[+-][\d:]+)?$"
VERSION = r"^\d\.\d\d?\.\d\d?$"  # 1.2.10 is seldom a day in February
RECENT_SECONDS = (3e8, 4.2e9)  # 1979 to 2103


class Timing(NamedTuple):
    column: str
    clock: str | None  # a second column with the time of day

    def cells(self, chunk: raw.Chunk) -> pa.Array:
        column = chunk.column(self.column)
        return column if self.clock is None else with_clock(column, chunk.column(self.clock))


def with_clock(days: pa.Array, clock: pa.Array) -> pa.Array:
    clock = raw.as_text(clock)
    clock = pc.if_else(pc.ascii_is_decimal(clock), pc.utf8_lpad(clock, len("093000"), "0"), clock)
    return pc.binary_join_element_wise(_without_midnight(days), clock, " ")


def _without_midnight(days: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(raw.as_text(days), r"[ T]00:00:00(\.0+)?$", "")


def find_timing(sample: raw.Chunk, layout: Layout, needed: Collection[str]) -> Timing | None:
    """The layout's time column, or else the best named of those that hold times."""
    columns = {name: _filled(column) for name, column in sample.columns.items()}
    clocks = [name for name in columns if CLOCK_NAME.fullmatch(name) and _is_clock(name, columns)]

    def holds_times(name: str) -> bool:
        column = columns[name]
        if name in CERTAIN_NAMES:
            return True  # if it cannot be read, a refusal is better than the order of the rows
        if not len(column):
            return name == "time" and not len(sample.lines)
        if name in ("year", "jahr") and {"month", "monat", "quarter"} & set(columns):
            return False  # only a part of the time
        if _mostly(np.isfinite(dates.read_counts(column))):
            return name not in needed and _counts_time(name, column, layout)
        if not HINT.search(name) and raw.matches(raw.as_text(column), VERSION).all():
            return False
        if name == "time" and _mostly(raw.matches(raw.as_text(column), r"\d{4}")):
            return True
        formats = [layout.date_format] if layout.date_format else list(dates.ORDERED)
        return any(_reads(column, date_format) for date_format in formats)

    name = layout.time
    if name is None or name in clocks:
        candidates = [other for other in columns if other not in (*clocks, layout.key)]
        name = next(filter(holds_times, sorted(candidates, key=_rank)), name)
    if name is None:
        return None
    if not clocks or name in clocks or name not in columns or counted_in(columns[name]):
        return Timing(name, None)
    has_clock = raw.matches(_without_midnight(columns[name]), ":").any()
    return Timing(name, None if has_clock else clocks[0])


def _rank(name: str) -> tuple[int, bool]:
    names = (*USUAL_NAMES, *CERTAIN_NAMES)
    is_coarse = name in ("year", "jahr", "month")
    return names.index(name) if name in names else len(names) + is_coarse, not HINT.search(name)


def counted_in(column: pa.Array) -> str | None:
    """What a column of numbers counts. None if it holds anything else, such as 20240131."""
    column = _filled(column)
    counts = dates.read_counts(column)
    if not _mostly(np.isfinite(counts)) or dates.read_stamps(column, None).readable.mean() > 0.9:
        return None
    low, high = np.quantile(counts[np.isfinite(counts)], [0.05, 0.95], method="nearest")
    fitting = (unit for unit, (start, end) in dates.COUNTS.items() if start <= low <= high < end)
    return next(fitting, "epoch")


def _counts_time(name: str, column: pa.Array, layout: Layout) -> bool:
    """Numbers are taken for times only if both their name and their size say so."""
    if name == "column_1":  # an index without a heading
        return counted_in(column) is None
    if name not in LIKELY_NAMES and not HINT.search(name):
        return False
    if layout.date_format:
        return _reads(column, layout.date_format)
    unit = counted_in(column)
    stamps = dates.read_stamps(column, unit)
    seconds = stamps.wall[stamps.readable] / 1e6
    if unit == "epoch":
        return _mostly((seconds > RECENT_SECONDS[0]) & (seconds < RECENT_SECONDS[1]))
    if unit is None or re.search(r"(^|_)date$|datum$", name):
        return True
    steps = np.diff(seconds)  # a duration of 1900 or 45000 shows itself by its disorder
    return name in LIKELY_NAMES and bool((steps >= 0).all() or (steps <= 0).all())


def _filled(column: pa.Array) -> pa.Array:
    text = raw.as_text(column)
    return column.filter(pc.invert(pc.match_substring_regex(text, f"^{MISSING}$")))


def _is_clock(name: str, columns: dict[str, pa.Array]) -> bool:
    """A time of day is 9:30, or 93000 beside a date such as 20240131."""
    text = raw.as_text(columns[name])
    if "date" in columns and _mostly(raw.matches(raw.as_text(columns["date"]), r"^\d{8}$")):
        return bool(raw.matches(text, rf"{CLOCK}|^\d{{1,6}}$").all() and raw.matches(text, r":|\d{5}").any())
    return _mostly(raw.matches(text, CLOCK))


def _reads(column: pa.Array, date_format: str) -> bool:
    return _mostly(dates.read_stamps(column, date_format).readable)


def _mostly(found: Bools) -> bool:
    return bool(2 * found.sum() > len(found))


class OrderVotes:
    """What the cells of a time column say about the order of day and month."""

    PATTERN = rf"^{dates.WEEKDAY}(?P<a>\d\d?)(?P<mark>[-/.]) ?(?P<b>\d\d?)[-/.] ?(?P<c>\d{{4}}|\d\d)"

    def __init__(self) -> None:
        self.firsts: dict[str, tuple[int, str]] = {}  # the first cell of each kind
        self.leading: set[int] = set()  # the outer numbers of dates like 24/01/15
        self.trailing: set[int] = set()

    def observe(self, text: pa.Array, lines: Ints) -> None:
        fields = pc.extract_regex(text, self.PATTERN)
        rows = np.flatnonzero(fields.is_valid().to_numpy(False))
        fields = fields.drop_null()
        a, b, c = (fields.field(name).cast(pa.int64()).to_numpy() for name in "abc")
        undotted = ~raw.matches(fields.field("mark"), r"\.")
        kinds = {
            "dmy": (a > 12) & (b <= 12),
            "mdy": (b > 12) & (b <= 31) & (a <= 12),
            "either": (a <= 12) & (b <= 12) & (a != b) & undotted,
            "both": (a == b) & undotted,
        }
        for kind, found in kinds.items():
            if found.any():
                row = int(rows[found.argmax()])
                self.firsts.setdefault(kind, (int(lines[row]), text[row].as_py()))
        self.leading.update(np.unique(a[undotted & (c < 100)]).tolist())
        self.trailing.update(np.unique(c[undotted & (c < 100)]).tolist())

    @property
    def verdict(self) -> str | None:
        return next((order for order in dates.ORDERED if order in self.firsts), None)

    @property
    def order(self) -> str | None:
        """How to read the column so far: 01/01/2024 is the same day in both orders."""
        if self.complaint():
            return None
        return self.verdict or ("dmy" if "both" in self.firsts else None)

    def complaint(self) -> tuple[int, str] | None:
        """The line that keeps the column from being read, and why."""
        if "dmy" in self.firsts and "mdy" in self.firsts:
            (first, one), (line, other) = sorted([self.firsts["dmy"], self.firsts["mdy"]])
            return (line, f"{other!r} has day and month in another order than {one!r} on line {first}")
        if self.verdict is None and "either" in self.firsts:
            line, value = self.firsts["either"]
            return line, f"{value!r} may have the day first or the month first"
        if self.verdict == "dmy" and len(self.leading) < len(self.trailing):
            line, value = self.firsts["dmy"]
            return line, f"{value!r} may have the day first or the year first"
        return None
