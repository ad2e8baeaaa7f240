"""Inputs whose cells have types: Parquet, DataFrames and workbooks."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from betatrail.stream.errors import InputError, suggest
from betatrail.stream.files import headings, raw
from betatrail.stream.observations import column_name

if TYPE_CHECKING:
    import pandas as pd

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(paths: Sequence[Path], root: Path) -> raw.Source:
    """Files as one table. Folders below `root` that are named like year=2024 add columns."""
    from pyarrow.parquet import ParquetFile

    def read(wanted: Collection[str] | None, size: int) -> Iterator[raw.Chunk]:
        row = 1
        for path in paths:
            with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                fields = file.schema_arrow.names
                if wanted is not None:
                    fields = [field for field in fields if _leads_to(column_name(field), wanted)]
                for batch in file.iter_batches(size, columns=fields):
                    columns = _flat_columns(pa.table(batch))
                    for name, value in _partitions(path, root).items():
                        columns.setdefault(name, pa.repeat(value, len(batch)))
                    yield raw.Chunk(columns, np.arange(row, row + len(batch)))
                    row += len(batch)

    names: dict[str, None] = {}
    for path in paths:
        with ParquetFile(path) as file:
            empty = _flat_columns(file.schema_arrow.empty_table())
        names |= dict.fromkeys([*empty, *_partitions(path, root)])
    sample = next(read(None, raw.SAMPLE_ROWS), raw.Chunk(empty, np.arange(0)))
    return raw.Source("parquet", list(names), sample, lambda wanted, _: read(wanted, raw.CHUNK_ROWS))


def _leads_to(field: str, wanted: Collection[str]) -> bool:
    return any(name == field or name.startswith(f"{field}_") for name in wanted)


def _partitions(path: Path, root: Path) -> dict[str, pa.Scalar]:
    pairs = (folder.split("=", 1) for folder in path.relative_to(root).parts[:-1] if "=" in folder)
    return {
        column_name(name): pa.scalar(None if value == HIVE_NULL else unquote(value), pa.string())
        for name, value in pairs
    }


def _flat_columns(table: pa.Table) -> dict[str, pa.Array]:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    names = headings.unique_names(table.column_names)
    return {name: raw.one_array(table[place]) for place, name in enumerate(names) if name}


def open_frame(frame: "pd.DataFrame") -> raw.Source:
    import pandas as pd

    levels = [frame.columns.get_level_values(n).map(str) for n in range(frame.columns.nlevels)]
    index = {
        str(name or "time"): frame.index.get_level_values(level)
        for level, name in enumerate(frame.index.names)
        if name not in frame.columns
        and (name is not None or isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex))
    }
    if "time" in index and "time" in frame.columns:
        index["index"] = index.pop("time")
    stacked = headings.ticker_names(*map(list, levels)) if len(levels) == 2 else None
    joined = [" ".join(parts) for parts in zip(*levels, strict=True)]
    header = headings.unique_names([*index, *([] if stacked else joined)]) + (stacked or [])
    series = [*map(pd.Series, index.values()), *(column for _, column in frame.items())]

    def convert(cells: "pd.Series[Any]") -> pa.Array:
        if isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.start_time
        if cells.dtype == object:
            return raw.from_values(cells.where(cells.notna(), None).tolist())
        return raw.one_array(pa.chunked_array(pa.array(cells)))

    def read(wanted: Collection[str] | None, size: int) -> Iterator[raw.Chunk]:
        places = headings.selection(header, wanted)
        for start in range(0, max(len(frame), 1), size):
            rows = slice(start, min(start + size, len(frame)))
            columns = {name: convert(series[place].iloc[rows]) for name, place in places.items()}
            yield raw.Chunk(columns, np.arange(rows.start, rows.stop) + 1)

    sample = next(read(None, raw.SAMPLE_ROWS))
    return raw.Source("frame", header, sample, lambda wanted, _: read(wanted, raw.CHUNK_ROWS))


def open_workbook(path: Path, sheet: str | None, needed: Collection[str]) -> raw.Source:
    """The named sheet, or the first with the needed columns: a cover may come before it."""
    from python_calamine import CalamineError, CalamineWorkbook

    sources = []
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(f"it has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
            for name in [sheet] if sheet else book.sheet_names:
                found = book.get_sheet_by_name(name, load_merged_cells=False)
                if found.height:
                    sources.append(_open_sheet(found.to_python(skip_empty_area=False)))
                    if set(needed) <= set(map(headings.field_of, sources[-1].header)):
                        return sources[-1]
    except CalamineError as error:
        raise InputError(f"it is not a readable workbook: {error}.") from None
    if not sources:
        raise InputError("the workbook is empty.")
    return max(sources, key=lambda source: len(source.header))  # the likeliest to suggest names


def _open_sheet(rows: list[list[Any]]) -> raw.Source:
    head = [list(map(_shown, row)) for row in rows[: headings.HEAD_ROWS]]
    header, start = headings.find_header(head)
    lines = [n for n in range(start, len(rows)) if rows[n].count("") < len(rows[n])]
    cells = list(zip(*map(rows.__getitem__, lines), strict=True)) or [()] * len(header)
    places = headings.selection(header, None)
    columns = {name: raw.from_values(cells[place]) for name, place in places.items()}
    whole = raw.Chunk(columns, np.array(lines, np.int64) + 1)
    return raw.Source("workbook", header, whole.head(), lambda wanted, plain: iter([whole]))


def _shown(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
