"""Reading an input to its end, so that every refusal comes before the first batch."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from betatrail.stream.errors import InputError
from betatrail.stream.files import delimited, limits, objects, raw, unpacking
from betatrail.stream.files.conversion import Conversion, Dialect, LineError
from betatrail.stream.files.opening import Input, name_of, open_source
from betatrail.stream.files.spool import Scratch, Spool, in_batches
from betatrail.stream.files.versions import Tables, last_versions
from betatrail.stream.layout import Layout
from betatrail.stream.observations import TIME, Reject, precision_of
from betatrail.stream.times import Precision

__all__ = ["Dialect", "Recording", "read_file", "read_more"]

UNITS = {"csv": "line", "json": "line", "array": "record"}


@dataclass
class Recording:
    """An input that has been read and found sound. Closing it removes its temporary files."""

    rows: int
    repeats: int  # further lines, which a later one with the same id overrules
    timed: bool
    precision: Precision
    rejects: list[Reject]
    dialect: Dialect
    _tables: Tables = field(repr=False)
    _scratch: Scratch = field(repr=False)

    def batches(self, size: int = raw.CHUNK_ROWS) -> Iterator[pa.Table]:
        """The observations in order of time. Rows with one time are never parted."""
        return in_batches(self._tables(), size, timed=self.timed)

    def close(self) -> None:
        self._scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def read_file(
    source: Input,
    layout: Layout,
    needed: Collection[str] = (),
    *,
    only_needed: bool = False,
    name: str | None = None,
) -> Recording:
    """Read a path, "-", a binary file or a DataFrame.

    The `needed` columns must exist and be unambiguous; junk in the others stays text.
    """
    name, scratch = name or name_of(source), Scratch()
    with _explained(name, scratch):
        opened = open_source(source, layout, needed, scratch)
        conversion = Conversion(opened, layout, needed, only_needed=only_needed, known=None)
        if opened.header:
            conversion.check_columns()
        survey = _survey(conversion, scratch)
        if survey.rows or conversion.names:  # JSON shows its columns only by being read
            conversion.check_columns()
        conversion.check_formats()
        survey.check_rejects()
        return survey.recording(name)


def read_more(
    data: bytes,
    dialect: Dialect,
    layout: Layout,
    needed: Collection[str] = (),
    *,
    name: str,
    first_line: int = 1,
) -> Recording:
    """Read whole lines that were appended to a file. Bad lines become rejects, never errors.

    Pass the result's `dialect` to the next call: these lines may have settled a format.
    """
    text = unpacking.decode(data, dialect["encoding"] or "utf-8").encode()
    overlong = []
    if len(text) > limits.LINE_BYTES:
        lines = text.splitlines()
        overlong = [n for n, line in enumerate(lines) if len(line) >= limits.LINE_BYTES]
        text = b"\n".join(line * (len(line) < limits.LINE_BYTES) for line in lines)
    if separator := dialect["separator"]:
        table = delimited.Table(lambda: io.BytesIO(text), separator, dialect["header"], 0, first_line)
        source = table.source()
    else:
        source = objects.open_lines(lambda: io.BytesIO(text), first_line)
    source, scratch = replace(source, encoding=dialect["encoding"]), Scratch()
    with _explained(name, scratch):
        survey = _survey(Conversion(source, layout, needed, only_needed=False, known=dialect), scratch)
        reason = f"it is over {limits.LINE_BYTES // limits.MB} MB long"
        survey.faults += [raw.Fault(first_line + n, reason, "") for n in overlong]
        return survey.recording(name)


@contextmanager
def _explained(name: str, scratch: Scratch) -> Iterator[None]:
    """Put the input's name before each refusal, and leave no temporary files behind."""
    try:
        try:
            yield
        except BaseException:
            scratch.close()
            raise
    except LineError as error:
        raise InputError(f"{name}, line {error.line}: {error}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except unpacking.DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read: {cause}") from error


class Survey:
    """One pass over the input: its counts, its order, and its observations."""

    def __init__(self, conversion: Conversion, scratch: Scratch, *, observe: bool) -> None:
        self.conversion, self.formats, self.scratch = conversion, conversion.formats(), scratch
        self.rows = self.rejected = 0
        self.faults: list[raw.Fault] = []
        self.precision = Precision.DATE
        self.rises = self.falls = self.ties = False
        self.last: int | None = None
        # Parquet in order is quicker to read again than to spool, and its numbers need no survey.
        source = conversion.source
        self.spool = None if source.kind == "parquet" else Spool(scratch)
        skip = [] if self.spool else [n for n, c in source.sample.columns.items() if _is_number(c)]
        for table, faults, rejected in conversion.convert(self.formats, observe=observe, skip=skip):
            self.rows += len(table)
            self.rejected += rejected
            self.faults += faults
            if len(table) and conversion.timing:
                self._note_times(table)
            if self.spool:
                self.spool.append(table)

    def _note_times(self, table: pa.Table) -> None:
        times = table[TIME].to_numpy()
        last = times[0] if self.last is None else self.last
        self.rises = self.rises or times[0] > last or (times[1:] > times[:-1]).any()
        self.falls = self.falls or times[0] < last or (times[1:] < times[:-1]).any()
        self.ties = self.ties or times[0] == self.last or (times[1:] == times[:-1]).any()
        self.last = times[-1]
        if self.precision < Precision.MICROSECOND:
            self.precision = max(self.precision, precision_of(times))

    def check_rejects(self) -> None:
        if self.rejected > min(self.rows, limits.REJECTS):
            # Reasons start with the value, so their ends tell their kind.
            reasons = [fault.reason[-20:] for fault in self.faults[: raw.SAMPLE_ROWS]]
            typical = self.faults[reasons.index(max(set(reasons), key=reasons.count))]
            raise LineError(
                typical.line,
                f"{typical.reason}. In all, {self.rejected:,} of {self.rows + self.rejected:,} "
                "rows cannot be read.",
            )

    def recording(self, name: str) -> Recording:
        unit = UNITS.get(self.conversion.source.kind, "row")
        rejects = [Reject(f"{name}, {unit} {line}", *rest) for line, *rest in sorted(self.faults)]

        def read_again() -> Iterator[pa.Table]:
            with _explained(name, self.scratch):
                yield from (part[0] for part in self.conversion.convert(self.formats, observe=False))

        tables: Tables = self.spool.__iter__ if self.spool else read_again
        layout, repeats = self.conversion.layout, 0
        if layout.id and (layout.id != layout.time or self.ties or self.falls):
            tables, repeats = last_versions(tables)
        if self.falls:
            spool = self.spool if self.spool and not repeats else Spool(self.scratch, tables())
            tables = spool.sorted().__iter__ if self.rises else spool.backwards
        timed = self.conversion.timing is not None
        dialect = self.conversion.dialect(has_rows=self.rows > 0)
        precision = self.precision if timed else Precision.MICROSECOND
        return Recording(
            self.rows - repeats, repeats, timed, precision, rejects, dialect, tables, self.scratch
        )


def _is_number(column: pa.Array) -> bool:
    return bool(pa.types.is_floating(column.type) or pa.types.is_integer(column.type))


def _survey(conversion: Conversion, scratch: Scratch) -> Survey:
    """Read under the formats that the first rows suggest, and again if later rows overrule them.

    The first pass does not look closely at blocks of plain numbers, so the second votes too.
    """
    for observe in (True, True, False):
        survey = Survey(conversion, scratch, observe=observe)
        if survey.formats == conversion.formats():
            break
    return survey
