"""CSV and its kin. Arrow parses regular blocks; Python's csv module parses the others."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from betatrail.stream.errors import InputError
from betatrail.stream.files import headings, limits, raw
from betatrail.stream.files.numbers import find_codes
from betatrail.stream.files.unpacking import HEAD_BYTES, Opener, blocks, decode
from betatrail.stream.observations import Ints

BLOCK_BYTES = 4 * limits.MB
PYTHON_BYTES = limits.MB // 4  # rows as Python lists take some twenty times their size
THREADS = min(pa.cpu_count(), 4)
SEPARATORS = "\t;,|"  # where two fit, the comma is the one that occurs inside cells
ONE_COLUMN = "\x1f"
NULLS = ["", "null", "NULL", "NaN", "nan", "N/A", "n/a", "NA", "#N/A", ".", "-"]


def open_delimited(opener: Opener, head: bytes, separator: str | None) -> raw.Source:
    text = decode(head)
    given = {"\\t": "\t", "tab": "\t"}.get(separator or "", separator)
    if given is not None and (len(given.encode()) != 1 or given in '"\r\n'):
        raise InputError(f"--separator takes one character, such as ';' or 'tab', not {given!r}.")
    separator = given or _sniff(text)
    rows, spans = _rows(text, separator)
    header, start = headings.find_header(rows)
    if len(header) == 1 and not given and separator != ONE_COLUMN:  # 1,5 under one heading
        return open_delimited(opener, head, ONE_COLUMN)
    skipped = int(spans[:start].sum())
    offset = sum(map(len, head.splitlines(keepends=True)[:skipped]))
    if not offset and head.startswith(b"\xef\xbb\xbf"):
        offset = 3
    return Table(opener, separator, header, offset, skipped + 1).source()


def _sniff(text: str) -> str:
    """The sniffer is shown the table's outline alone, since titles and notes defeat it."""
    outlines = re.sub(rf'"[^"]*"|[^{SEPARATORS}\r\n"]+|"', "", text).splitlines()[: raw.SAMPLE_ROWS]
    [(typical, _)] = Counter(filter(None, outlines[::-1])).most_common(1) or [("", 0)]
    above = outlines[outlines.index(typical) - 1] if typical and outlines[0] != typical else ""
    is_header = any(above.count(mark) == typical.count(mark) for mark in set(above))
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        return sniffer.sniff(f"{above if is_header else typical}\n{typical}", SEPARATORS).delimiter
    except csv.Error:
        return ONE_COLUMN


def _rows(text: str, separator: str) -> tuple[list[list[str]], Ints]:
    """The rows of a text, and how many lines each takes."""
    csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES + 2 * limits.LINE_BYTES))
    lines = io.StringIO(text, newline=None).readlines()
    rows: list[list[str]] = []
    spans: list[int] = []
    pending, done = iter(lines), 0
    while done < len(lines):
        reader = csv.reader(pending, delimiter=separator, skipinitialspace=True, strict=True)
        sound: list[list[str]] = []
        with suppress(csv.Error):
            sound.extend(reader)
        rows += sound
        sizes = [1] * len(sound)
        if reader.line_num > len(sound):
            sizes = [1 + "".join(row).count("\n") for row in sound]
        spans += sizes
        done += sum(sizes)
        if done < len(lines):  # a stray quote spoils its own line and must not swallow the next
            line = lines[done].rstrip("\n")
            rows += csv.reader([line], delimiter=separator, skipinitialspace=True)
            spans.append(1)
            done += 1
            pending = map(lines.__getitem__, range(done, len(lines)))
    return rows, np.array(spans, np.int64)


@dataclass(frozen=True)
class Table:
    """The lines below a header."""

    opener: Opener
    separator: str
    header: list[str]
    offset: int
    first_line: int

    def source(self) -> raw.Source:
        head = next(blocks(self.opener, HEAD_BYTES, self.offset, quoted=True), b"")
        sample, _ = self._parse(head, headings.selection(self.header, None), ())
        sample = sample._replace(lines=sample.lines + self.first_line)
        return raw.Source("csv", self.header, sample, self.chunks, self.separator)

    def chunks(self, wanted: Collection[str] | None, plain: Collection[str]) -> Iterator[raw.Chunk]:
        places, line = headings.selection(self.header, wanted), self.first_line
        with ThreadPoolExecutor(THREADS) as pool:
            jobs = (
                pool.submit(self._parse, block, places, plain)
                for block in blocks(self.opener, BLOCK_BYTES, self.offset, quoted=True)
            )
            running: deque[Future[tuple[raw.Chunk, int]]] = deque(islice(jobs, THREADS))
            while running:
                running.extend(islice(jobs, 1))
                (columns, lines, faults), length = running.popleft().result()
                moved = [fault._replace(line=fault.line + line) for fault in faults]
                yield raw.Chunk(columns, lines + line, moved)
                line += length

    def _parse(self, block: bytes, places: dict[str, int], plain: Collection[str]) -> tuple[raw.Chunk, int]:
        """A block's rows with their lines counted from 0, and its number of lines."""
        with suppress(pa.ArrowInvalid):
            if columns := self._parse_regular(block, places, plain):
                rows = len(next(iter(columns.values())))
                return raw.Chunk(columns, np.arange(rows)), rows
        return self._parse_irregular(block, places)

    def _parse_regular(
        self, block: bytes, places: dict[str, int], numeric: Collection[str]
    ) -> dict[str, pa.Array] | None:
        """The columns, if each line is one full row."""
        types = dict.fromkeys(map(str, places.values()), pa.string())
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(
                column_names=[str(place) for place in range(len(self.header))],
                use_threads=False,
                block_size=len(block) + 1,
            ),
            arrow_csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=types, include_columns=types),
        )
        if b'"' in block:
            lines = block.count(b"\n") + (not block.endswith(b"\n"))
            if table.num_rows != lines or f'{self.separator} "'.encode() in block:
                return None
        columns = {
            name: _as_numbers(text) if headings.field_of(name) in numeric else text
            for name, text in zip(places, map(raw.one_array, table.columns), strict=True)
        }
        return None if _may_have_blank_rows(columns.values()) else columns

    def _parse_irregular(self, block: bytes, places: dict[str, int]) -> tuple[raw.Chunk, int]:
        """Pads short rows, drops blank ones and rejects long ones."""
        pieces = blocks(lambda: io.BytesIO(block), PYTHON_BYTES, quoted=True)
        parsed = (_rows(decode(piece), self.separator) for piece in pieces)
        parts = [(pa.array(rows, pa.list_(pa.string())), spans) for rows, spans in parsed]
        rows = pa.chunked_array([part[0] for part in parts], pa.list_(pa.string())).combine_chunks()
        spans = np.concatenate([np.zeros(0, np.int64), *(part[1] for part in parts)])
        lines, cells, bounds = spans.cumsum() - spans, rows.values, rows.offsets.to_numpy()
        starts, ends, width = bounds[:-1], bounds[1:], len(self.header)
        filled = np.concatenate([[0], raw.matches(cells, r"\S").cumsum()])
        is_long = filled[ends] > filled[np.minimum(starts + width, ends)]
        keep = (filled[ends] > filled[starts]) & ~is_long
        columns = {
            name: cells.take(pa.array(starts[keep] + place, mask=(starts + place >= ends)[keep]))
            for name, place in places.items()
        }
        reason = f"it has more fields than the header's {width}"
        if self.separator == ",":
            reason += "; a comma inside a number or a text needs quotes or another separator"
        contents = pc.binary_join(rows.filter(is_long), self.separator).to_pylist()
        found = zip(lines[is_long].tolist(), contents, strict=True)
        faults = [raw.Fault(line, reason, content) for line, content in found]
        return raw.Chunk(columns, lines[keep], faults), int(spans.sum())


def _as_numbers(text: pa.Array) -> pa.Array:
    """Numbers if every cell is a plain one or missing, and otherwise the text."""
    cells = text
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        cells = pc.ascii_trim_whitespace(text)
        try:
            numbers = raw.blank(cells, pc.is_in(cells, pa.array(NULLS))).cast(pa.float64())
        except pa.ArrowInvalid:
            return text
    return numbers if find_codes(cells, numbers) is None else text


def _may_have_blank_rows(columns: Collection[pa.Array]) -> bool:
    if any(column.type == pa.float64() and not column.null_count for column in columns):
        return False
    empty = np.ones(1, bool)
    for column in columns:
        is_text = column.type == pa.string()
        empty = empty & (~raw.matches(column, r"\S") if is_text else np.asarray(column.is_null()))
        if not empty.any():
            return False
    return True
