"""Reading a source under formats that its whole columns decide."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from betatrail.stream.errors import InputError, suggest
from betatrail.stream.files import dates, headings, limits, raw
from betatrail.stream.files.assembly import Flaw, assemble, time_flaws
from betatrail.stream.files.numbers import DecimalVotes, Notation
from betatrail.stream.files.timing import OrderVotes, Timing, counted_in, find_timing
from betatrail.stream.layout import Layout
from betatrail.stream.observations import ID, KEY

TOTALS = r"(?i)^(grand total|totals?|sum|summe|gesamt|insgesamt):?$"


class Dialect(TypedDict):
    """What was decided about a file, in a form that JSON can hold."""

    kind: raw.Kind
    separator: str | None
    encoding: str | None
    header: list[str]
    has_rows: bool  # until it has, the time column is a guess from its name
    time: str | None
    clock: str | None
    date_format: str | None
    midnights_are_dates: bool
    decimals: dict[str, Notation]


class Formats(NamedTuple):
    date_format: str | None
    midnights_are_dates: bool
    notations: dict[str, Notation]


class LineError(InputError):
    """A refusal that one line is the cause of."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Conversion:
    """Turns a source's chunks into observations, and collects evidence on formats as it goes.

    `formats()` is a guess from the first rows until `convert` has seen them all.
    """

    def __init__(
        self,
        source: raw.Source,
        layout: Layout,
        needed: Collection[str],
        *,
        only_needed: bool,
        known: Dialect | None,
    ) -> None:
        self.source, self.layout, self.needed = source, layout, needed
        self.only_needed = only_needed
        self.is_following = known is not None
        self.known = known = known if known and known["has_rows"] else None
        sample = headings.stack_tickers(source.sample)
        self.names = dict.fromkeys([*filter(None, map(headings.field_of, source.header))])
        self.names |= dict.fromkeys(sample.columns)
        if known is None:
            self.timing = find_timing(sample, layout, needed)
        else:
            self.timing = Timing(known["time"], known["clock"]) if known["time"] else None
        has_tickers = any(headings.AT in name for name in source.header)
        time_columns = set(self.timing or ()) - {None}
        if self.timing and layout.id in time_columns - {layout.time} and not only_needed:
            raise InputError(f"`id` names its time. Set both `time` and `id` to {self.timing.column}.")
        self.labels = {
            KEY: layout.key or (headings.TICKER if has_tickers else None),
            ID: None if layout.id in time_columns else layout.id,
        }
        self.roles = {name for name in (*time_columns, *self.labels.values()) if name}

        self.date_format = layout.date_format or (known and known["date_format"])
        if self.timing and not self.date_format and known is None:
            self.date_format = counted_in(self.timing.cells(sample))
            if self.date_format == "epoch" and not source.header:
                self.date_format = None  # as for pushed events, each time is read by itself
        self.order = OrderVotes()
        self.midnights = known["midnights_are_dates"] if known else True
        self.decimals: defaultdict[str, DecimalVotes] = defaultdict(DecimalVotes)
        # JSON has its own numbers, and an event must mean in a file what it means when pushed.
        self.given: Notation | None = layout.decimal or (None if source.header else "plain")
        self.settled = known["decimals"] if known else {}
        self._observe_numbers(sample, set(sample.columns) - self.roles)
        marks = set(self._marks().values())
        self.neighbours = marks.pop() if len(marks) == 1 else None
        self._read_times(sample, self.formats(), observe=True)

    @property
    def cell_names(self) -> list[str]:
        if self.only_needed:
            return list(self.needed)
        return [name for name in self.names if name not in self.roles]

    def formats(self) -> Formats:
        notations = {name: self._notation(name) for name in self.cell_names if not self.given}
        default = None if self.source.header else dates.EVENT
        return Formats(self.date_format or self.order.order or default, self.midnights, notations)

    def _marks(self) -> dict[str, Notation]:
        """The decimal marks that columns of numbers have shown."""
        return {
            name: votes.verdict
            for name, votes in self.decimals.items()
            if votes.verdict and not votes.is_wordy
        } | self.settled

    def _notation(self, name: str) -> Notation:
        points_expected = self.source.separator == "," or self.source.kind in ("parquet", "frame")
        votes = self.decimals[name]
        return self.settled.get(name) or votes.notation(self.neighbours, points_expected=points_expected)

    def convert(
        self, formats: Formats, *, observe: bool, skip: Collection[str] = ()
    ) -> Iterator[tuple[pa.Table, list[raw.Fault], int]]:
        """For each chunk its observations, its first faults, and the number of all its faults."""
        names = [name for name in self.cell_names if name not in skip]
        wanted = {*names, *self.roles} if self.only_needed or skip else None
        if wanted is not None and not self.timing and self.source.kind == "csv":
            wanted.add(next(iter(self.names)))  # where a row of totals has its label
        plain = {name for name in names if (self.given or formats.notations[name]) == "."}
        room = limits.REJECTS
        for name in names if observe and not self.given else ():
            self.decimals[name].recount()
        for chunk in map(headings.stack_tickers, self.source.chunks(wanted, plain - self.roles)):
            if not self.source.header:
                self.names |= dict.fromkeys(chunk.columns)
                if len(self.names) > limits.COLUMNS and not self.is_following:
                    raise InputError(f"its records have over {limits.COLUMNS:,} fields in all.")
                names = self.cell_names
            if observe:
                self._observe_numbers(chunk, names)
            times, flaws = self._read_times(chunk, formats, observe=observe)
            notations = {name: self.given or formats.notations[name] for name in names}
            table, reasons = assemble(chunk, times, flaws, self.labels, notations)
            faults = list(chunk.faults[:room])
            for row, reason in islice(reasons, room - len(faults)):
                faults.append(raw.Fault(int(chunk.lines[row]), reason, chunk.content(row)))
            room -= len(faults)
            yield table, faults, len(chunk.faults) + len(chunk.lines) - len(table)

    def _observe_numbers(self, chunk: raw.Chunk, names: Collection[str]) -> None:
        for name in () if self.given else names:
            self.decimals[name].observe(chunk.column(name), chunk.lines)

    def _read_times(
        self, chunk: raw.Chunk, formats: Formats, *, observe: bool
    ) -> tuple[pa.Array, list[Flaw]]:
        if self.timing is None:
            return pa.nulls(len(chunk.lines), pa.int64()), self._totals(chunk)
        cells = self.timing.cells(chunk)
        stamps = dates.read_stamps(cells, formats.date_format)
        if observe:
            self.midnights = self.midnights and stamps.all_midnights
            if stamps.text is not None and not self.date_format:
                self.order.observe(stamps.text, chunk.lines)
        zone = self.layout.timezone
        times = dates.in_utc(stamps, zone, midnights_are_dates=formats.midnights_are_dates)
        return pa.array(times), time_flaws(cells, stamps, times)

    def _totals(self, chunk: raw.Chunk) -> list[Flaw]:
        """Without times, only its label gives away a last row that sums the others."""
        if self.source.kind not in ("csv", "workbook") or self.is_following:
            return []
        labels = chunk.column(next(iter(self.names)))
        if not raw.matches(raw.as_text(labels[-1:]), TOTALS).any():
            return []
        is_total = raw.matches(labels := raw.as_text(labels), TOTALS)
        return [("{} marks a row of totals", is_total, labels)] if np.sum(is_total) == 1 else []

    def check_columns(self) -> None:
        # A stream may feed several models, and one that lacks its column must not stop the others.
        may_lack = not self.only_needed and any(name in self.names for name in self.needed)
        for name in filter(
            None, (self.layout.time, *self.labels.values(), *(() if may_lack else self.needed))
        ):
            if name not in self.names:
                advice = suggest(name, self.names)
                if self.source.kind == "csv" and len(self.names) == 1:
                    advice += " If it has several columns, name the separator with --separator."
                raise InputError(f"it has no column {name!r}. {advice}")
        for name in (*self.roles, *self.needed):
            if f"{name}{headings.REPEAT}2" in self.names:
                raise InputError(f"two of its columns are called {name!r}. Rename one.")

    def check_formats(self) -> None:
        if self.timing and (complaint := self.order.complaint()):
            raise LineError(
                complaint[0],
                f"in {self.timing.column}, {complaint[1]}. Settle it with --date-format (the "
                "setting date_format), such as %d/%m/%Y or %m/%d/%Y.",
            )
        for name, notation in self.formats().notations.items():
            complaint = self.decimals[name].complaint()
            if complaint and notation == "either" and name in self.needed:
                raise LineError(
                    complaint[0],
                    f"in {name}, {complaint[1]}. Settle it with --decimal . or --decimal , "
                    "(the setting decimal).",
                )

    def dialect(self, *, has_rows: bool) -> Dialect:
        return Dialect(
            kind=self.source.kind,
            separator=self.source.separator,
            encoding=self.source.encoding,
            header=self.source.header,
            has_rows=has_rows or self.known is not None,
            time=self.timing.column if self.timing else None,
            clock=self.timing.clock if self.timing else None,
            date_format=self.date_format or (self.order.order and self.order.verdict),
            midnights_are_dates=self.midnights,
            decimals=self._marks(),
        )
