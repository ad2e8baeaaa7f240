"""Parsed JSON objects as observations. Each means the same whatever its neighbours are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betatrail.stream.files import dates, raw
from betatrail.stream.files.assembly import assemble, time_flaws
from betatrail.stream.files.objects import to_chunk
from betatrail.stream.files.timing import CLOCK, with_clock
from betatrail.stream.layout import USUAL_NAMES, Layout
from betatrail.stream.observations import ID, KEY


def read_records(records: Sequence[Any], layout: Layout) -> tuple[pa.Table, dict[int, str]]:
    """One row per readable record, in the given order, and the reason for each other index."""
    chunk = to_chunk(records, np.arange(len(records)))
    cells, spent = _time_cells(chunk, layout)
    stamps = dates.read_stamps(cells, layout.date_format or dates.EVENT)
    micros = dates.in_utc(stamps, layout.timezone, midnights_are_dates=False)
    if layout.time is None and cells.null_count:
        untimed = np.asarray(cells.is_null())
        times, micros = pa.array(micros, mask=untimed), np.where(untimed, 0, micros)
    else:
        times = pa.array(micros)
    labels = {KEY: layout.key, ID: None if layout.id == layout.time else layout.id}
    names = [name for name in chunk.columns if name not in (*spent, layout.key, layout.id)]
    notations = dict.fromkeys(names, layout.decimal or "plain")
    table, reasons = assemble(chunk, times, time_flaws(cells, stamps, micros), labels, notations)
    rejected = {fault.line: fault.reason for fault in chunk.faults}
    rejected |= {int(chunk.lines[row]): reason for row, reason in reasons}
    return table, dict(sorted(rejected.items()))


def _time_cells(chunk: raw.Chunk, layout: Layout) -> tuple[pa.Array, list[str]]:
    """Each record's time, and the columns that hold nothing else.

    A field is blanked in the records whose time it gives, and stays a cell in the others.
    """
    names = [layout.time] if layout.time else [n for n in USUAL_NAMES if n in chunk.columns]
    has_clock = layout.time in (None, "date", "time") and {"date", "time"} <= chunk.columns.keys()
    if len(names) < 2 and not has_clock:
        return chunk.column(names[0] if names else ""), names
    texts = {name: raw.as_text(chunk.columns[name]) for name in USUAL_NAMES if name in chunk.columns}
    cells, used = pa.nulls(len(chunk.lines), pa.string()), {}
    for name in names:
        used[name] = np.asarray(pc.and_(cells.is_null(), texts[name].is_valid()))
        cells = pc.coalesce(cells, texts[name])
    if has_clock:
        paired = raw.matches(texts["time"], CLOCK) & raw.matches(texts["date"], "^[^:]+$")
        paired &= used.get("date", False) | used.get("time", False)
        cells = pc.if_else(paired, with_clock(texts["date"], texts["time"]), cells)
        used |= {name: used.get(name, False) | paired for name in ("date", "time")}
    for name, rows in used.items():
        chunk.columns[name] = raw.blank(texts[name], rows)
    return cells, [name for name in used if chunk.columns[name].null_count == len(cells)]
