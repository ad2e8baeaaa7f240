"""Times as people write them, read a column at a time.

A format is a strptime pattern; "dmy" or "mdy" for the order in 01/02/2024; "epoch", "year" or
"serial" for what numbers count; None, which reads only text that can mean one thing; or
EVENT, which also takes numbers for epoch times.
"""

import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betatrail.stream.errors import InputError
from betatrail.stream.files import raw
from betatrail.stream.files.numbers import read_cells
from betatrail.stream.observations import Bools, Floats, Ints
from betatrail.stream.times import DAY, SECOND

UNREADABLE = NO_ZONE = np.iinfo(np.int64).min
EARLIEST, LATEST = -719_162 * DAY, 2_932_897 * DAY - 1  # the years 1 to 9999
SERIAL_OF_1970 = 25_569  # spreadsheets count days from the end of 1899
EVENT = "event"
COUNTS = {"year": (1_000, 3_000), "serial": (10_000, 80_000), "epoch": (-1e19, 1e19)}

MONTH_NAMES = (
    "january januar jan", "february februar feb", "march märz maerz mar mär mrz", "april apr",
    "may mai", "june juni jun", "july juli jul", "august aug", "september sept sep",
    "october oktober oct okt", "november nov", "december dezember dec dez",
)  # fmt: skip
MONTHS = {name: n for n, names in enumerate(MONTH_NAMES, 1) for name in names.split()}
MONTHS |= {f"q{quarter + 1}": 3 * quarter + 1 for quarter in range(4)}
ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "mez": 1, "cest": 2, "mesz": 2}
ZONE_HOURS |= {"est": -5, "edt": -4, "pst": -8, "pdt": -7}

# Cells are matched in lower case. A class of all letters would take milliseconds to compile.
OFFSET = r"(?P<sign>[+-])(?P<zone_hour>[01]?\d):?(?P<zone_minute>[0-5]\d)?"
ZONE = rf"(?P<zone>{'|'.join(ZONE_HOURS)})?(?:{OFFSET})?"
CLOCK = (
    r"(?:(?:[t_:]|,? +)(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)"
    rf"(?:[.,](?P<fraction>\d+))?)?)? ?(?P<half>[ap]m)?(?: ?uhr)? ?{ZONE}(?: utc| \(.*\))?)?"
)
YEAR, MONTH, DAY_OF_MONTH = r"(?P<year>\d{4}|\d\d)", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)"
FULL_YEAR, NAME, WEEKDAY = (r"(?P<year>\d{4})", r"(?P<name>[a-zä]{3,9})\.?", r"(?:[a-zä]{2,10}\.?,? )?")
SELF_EVIDENT = (
    rf"{FULL_YEAR}[-/.]{MONTH}[-/.]{DAY_OF_MONTH}{CLOCK}",
    rf"{WEEKDAY}{DAY_OF_MONTH}(?:\.|st|nd|rd|th)?[-/ ]?{NAME}[-/ ,]*{YEAR}{CLOCK}",
    rf"{WEEKDAY}{NAME}[-/ ]+{DAY_OF_MONTH}(?:st|nd|rd|th)?[-/ ,]+{YEAR}{CLOCK}",
    rf"{FULL_YEAR}[-/ ]{NAME}[-/ ]{DAY_OF_MONTH}{CLOCK}",
    rf"{WEEKDAY}{NAME} +{DAY_OF_MONTH}{CLOCK} {FULL_YEAR}",
    rf"{FULL_YEAR}[-/m]{MONTH}",
    rf"{MONTH}[-/]{FULL_YEAR}",
    rf"{FULL_YEAR}[- ]?(?P<name>q[1-4]|[a-zä]{{3,9}})",
    rf"(?P<name>q[1-4]|[a-zä]{{3,9}})[- ]{FULL_YEAR}",
)
PACKED = r"(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])"
COMPACT = (
    rf"{PACKED}(?P<day>\d\d){CLOCK}",
    rf"{PACKED}(?P<day>\d\d)(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?",
    PACKED,
)
ORDERED = {
    "dmy": rf"{WEEKDAY}{DAY_OF_MONTH}[-/.] ?{MONTH}[-/.] ?{YEAR}{CLOCK}",
    "mdy": rf"{WEEKDAY}{MONTH}[-/.] ?{DAY_OF_MONTH}[-/.] ?{YEAR}{CLOCK}",
}
DOTTED = ORDERED["dmy"].replace("[-/.]", r"\.")  # nobody puts the month first with dots
CODES = {
    "Y": FULL_YEAR, "y": r"(?P<year>\d\d)", "m": MONTH, "d": DAY_OF_MONTH, "b": NAME, "B": NAME,
    "H": r"(?P<hour>\d\d?)", "I": r"(?P<hour>\d\d?)", "M": r"(?P<minute>\d\d?)",
    "S": r"(?P<second>\d\d?)", "f": r"(?P<fraction>\d+)", "p": r"(?P<half>[ap]m)",
    "z": ZONE, "Z": ZONE, "a": r"[a-zä]+", "A": r"[a-zä]+", "%": "%",
}  # fmt: skip


class Stamps(NamedTuple):
    wall: Ints  # what the clock showed, or UNREADABLE
    offset: Ints | int  # of that clock from UTC, or NO_ZONE
    text: pa.Array | None = None  # the cells, unless they were typed or strict ISO 8601

    @property
    def readable(self) -> Bools:
        return (self.wall >= EARLIEST) & (self.wall <= LATEST)

    @property
    def all_midnights(self) -> bool:
        return not (self.wall[self.readable] % DAY).any()


def read_stamps(column: pa.Array, date_format: str | None) -> Stamps:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _from_typed(column)
    if date_format == EVENT:
        return _from_events(column)
    if date_format in COUNTS:
        return _from_counts(column, date_format)
    if date_format in (None, *ORDERED) and (iso := _from_iso(column)):
        return iso
    text = pc.utf8_lower(raw.as_text(column))
    wall, offset = np.full(len(text), UNREADABLE), np.full(len(text), NO_ZONE)
    unread = np.arange(len(text))
    for pattern in _patterns(date_format):
        fields = pc.extract_regex(text.take(unread), f"^(?:{pattern})$")
        if fields.null_count < len(fields):
            found = fields.is_valid().to_numpy(False)
            wall[unread[found]], offset[unread[found]] = _from_fields(fields.filter(found))
            unread = np.flatnonzero(wall == UNREADABLE)
        if not len(unread):
            break
    return Stamps(wall, offset, text)


def in_utc(stamps: Stamps, zone: str | None, *, midnights_are_dates: bool) -> Ints:
    """UNREADABLE also marks local times that a change of the clocks skipped or repeated."""
    wall, offset, _ = stamps
    times = wall
    if isinstance(offset, np.ndarray):
        times = wall - np.where(offset == NO_ZONE, 0, offset)
    if zone and np.any(offset == NO_ZONE):
        local = pa.array(np.where(stamps.readable, wall, 0), pa.timestamp("us"))
        early, late = (
            _micros(pc.assume_timezone(local, zone, ambiguous=side, nonexistent=side))
            for side in ("earliest", "latest")
        )
        times = np.where(offset == NO_ZONE, np.where(early == late, early, UNREADABLE), times)
    if midnights_are_dates and times is not wall:
        times = np.where(wall % DAY == 0, wall, times)
    sound = stamps.readable if times is wall else stamps.readable & Stamps(times, 0).readable
    return times if sound.all() else np.where(sound, times, UNREADABLE)


def _micros(stamps: pa.Array) -> Ints:
    counts = stamps.view(pa.int64())
    micros: Ints = (counts.fill_null(UNREADABLE) if counts.null_count else counts).to_numpy()
    return micros


def _from_typed(column: pa.Array) -> Stamps:
    zone = getattr(column.type, "tz", None)
    column = column.cast(pa.timestamp("us", zone), safe=False)
    if zone is None:
        return Stamps(_micros(column), NO_ZONE)
    instants = _micros(column)
    if (_micros(pc.local_timestamp(column.drop_null()[:1])) % DAY).any():
        return Stamps(instants, 0)  # not a column of dates, so the local clock does not matter
    wall = _micros(pc.local_timestamp(column))
    return Stamps(wall, wall - instants)


def _from_iso(column: pa.Array) -> Stamps | None:
    """The quick way, for a column in strict ISO 8601 throughout."""
    first = column[0].as_py() if column.type == pa.string() and len(column) else None
    shape = re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?(Z|[+-][\d:]+)?", first or "")
    if not shape:
        return None
    clock, zone = shape.groups()
    if zone and not re.search("[1-9]", clock or ""):
        return None  # perhaps local midnights, whose offsets the cast would lose
    with suppress(pa.ArrowInvalid):
        wall = _micros(column.cast(pa.timestamp("us", "UTC" if zone else None)))
        if zone:
            return Stamps(wall, 0)
        is_date = pc.binary_length(column).to_numpy(False) == len("2026-03-03")
        return Stamps(wall, np.where(is_date, 0, NO_ZONE) if is_date.any() else NO_ZONE)
    return None


def _from_events(column: pa.Array) -> Stamps:
    """A number is an epoch time unless it spells a date, as 20240131 does."""
    if column.null_count == len(column):
        return Stamps(np.full(len(column), UNREADABLE), 0)
    if column.type in (pa.int64(), pa.float64()):
        counts = column.to_numpy(False)
        if (((counts > 1e8) & (counts < 1e11)) | ((counts > 1e12) & (counts < 1e13))).all():
            return _from_counts(column, "epoch")  # no date has as many digits as these
    spelled = read_stamps(column, None)
    if spelled.readable.all():
        return spelled
    wall = np.where(spelled.readable, spelled.wall, _from_counts(column, "epoch").wall)
    return Stamps(wall, np.where(spelled.readable, spelled.offset, 0), spelled.text)


def read_counts(column: pa.Array) -> Floats:
    """A time column's numbers, with NaN for other cells. Nanoseconds become microseconds."""
    if pa.types.is_integer(column.type):
        column = column.cast(pa.int64(), safe=False)
        is_nanos = pc.greater_equal(pc.abs(column), 10**16)
        column = pc.if_else(is_nanos, pc.divide(column, 1000), column)
    elif not pa.types.is_floating(column.type):
        column = pc.replace_substring_regex(raw.as_text(column), r"^(-?\d{14,16})\d{3}$", r"\1")
        column = pc.replace_substring(column, ",", ".")
    counts: Floats = read_cells(column, "plain")[0].to_numpy(False)
    return counts


def _from_counts(column: pa.Array, unit: str) -> Stamps:
    counts = read_counts(column)
    low, high = COUNTS[unit]
    sound = (counts >= low) & (counts < high)
    counts = np.where(sound, counts, 0)
    if unit == "year":
        start, end = (_month_start(counts.astype(np.int64) + ahead, 1) for ahead in (0, 1))
        wall = start + np.rint(counts % 1 * (end - start) / SECOND).astype(np.int64) * SECOND
    elif unit == "serial":  # a float64 of days resolves no finer than this
        wall = np.rint((counts - SERIAL_OF_1970) * (DAY // 1000)).astype(np.int64) * 1000
    else:  # seconds reach the year 2286 where milliseconds leave April 1970, and so on
        scale = np.array([1e6, 1e3, 1, 1e-3])[np.searchsorted([1e10, 1e13, 1e16], abs(counts))]
        wall = np.rint(counts * scale).astype(np.int64)
    return Stamps(np.where(sound, wall, UNREADABLE), NO_ZONE if unit == "serial" else 0)


@cache
def _patterns(date_format: str | None) -> tuple[str, ...]:
    if date_format is None:
        return (*SELF_EVIDENT, DOTTED, *COMPACT)
    if date_format in ORDERED:
        return (ORDERED[date_format], *SELF_EVIDENT, *COMPACT)
    spelled = date_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    codes = re.findall("%(.?)", spelled)
    if not {"Y", "y"} & set(codes) or set(codes) - set(CODES) or len(set(codes)) < len(codes):
        raise InputError(
            f"{date_format!r} is not a date format. Give a year among the codes "
            f"%{' %'.join(CODES)}, as in %d/%m/%Y, or one of {', '.join([*ORDERED, *COUNTS])}."
        )
    pattern = re.sub("%?.", lambda part: CODES.get(part[0][1:]) or _literal(part[0]), spelled)
    if not set("HIMSfpzZ") & set(codes):
        pattern += CLOCK
    # A workbook's real dates arrive in ISO 8601, which must not overrule %Y-%d-%m.
    return (pattern,) if codes[0] == "Y" else (pattern, SELF_EVIDENT[0])


def _literal(character: str) -> str:
    return " +" if character == " " else rf"\x{{{ord(character.lower()[0]):x}}}"


def _from_fields(fields: pa.StructArray) -> tuple[Ints, Ints]:
    """Wall times and offsets from the named groups of a pattern."""
    absent = pa.repeat("", len(fields))
    groups = dict(zip(fields.type.names, fields.flatten(), strict=True))

    def length(name: str) -> Ints:
        return np.asarray(pc.binary_length(groups.get(name, absent)))

    def number(name: str, default: int = 0) -> Ints:
        if not length(name).any():
            return np.full(len(fields), default)
        return np.asarray(pc.utf8_lpad(groups[name], 1, str(default)).cast(pa.int64()))

    def look_up(name: str, table: dict[str, int]) -> Ints:
        places = pc.index_in(groups.get(name, absent), pa.array(list(table)))
        return np.take([*table.values(), 0], np.asarray(places.fill_null(len(table))))

    year = number("year")
    year = np.where(length("year") == 2, year + np.where(year < 69, 2000, 1900), year)
    month = look_up("name", MONTHS) if "name" in groups else number("month", 1)
    day, hour, minute, second = number("day", 1), number("hour"), number("minute"), number("second")
    date = _month_start(year, month) + (day - 1) * DAY
    sound = (month >= 1) & (month <= 12) & (day >= 1) & (date < _month_start(year, month + 1))
    sound &= (hour < np.where(length("half"), 13, 24)) & (minute < 60) & (second < 60)
    hour = np.where(length("half"), hour % 12 + look_up("half", {"pm": 12}), hour)
    if "fraction" in groups:
        groups["fraction"] = pc.utf8_rpad(pc.utf8_slice_codeunits(groups["fraction"], 0, 6), 6, "0")
    wall = date + (hour * 3600 + minute * 60 + second) * SECOND + number("fraction")
    shift = look_up("sign", {"+": 1, "-": -1}) * (number("zone_hour") * 60 + number("zone_minute"))
    offset = (look_up("zone", ZONE_HOURS) * 60 + shift) * 60 * SECOND
    is_local = (length("hour") > 0) & (length("zone") + length("sign") == 0)
    return np.where(sound, wall, UNREADABLE), np.where(is_local, NO_ZONE, offset)


def _month_start(year: Ints, month: Ints | int) -> Ints:
    months = (year - 1970) * 12 + month - 1
    return np.asarray(months.astype("datetime64[M]").astype("datetime64[us]"), np.int64)
