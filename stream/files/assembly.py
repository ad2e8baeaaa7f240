"""From raw rows and their times to observations: the last step for files and records alike."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betatrail.stream.files import dates, limits, raw
from betatrail.stream.files.headings import REPEAT
from betatrail.stream.files.numbers import Notation, read_cells
from betatrail.stream.observations import ID, KEY, TEXT, TIME, Bools, Ints

Flaw = tuple[str, Bools, pa.Array]  # a reason with {} for the value, its rows, and the values


def time_flaws(cells: pa.Array, stamps: dates.Stamps, times: Ints) -> list[Flaw]:
    unread = times == dates.UNREADABLE
    if not unread.any():
        return []
    text = raw.as_text(cells)
    is_local = stamps.readable & (stamps.offset == dates.NO_ZONE)
    return [
        ("it has no time", unread & ~raw.matches(text, r"\S"), text),
        ("a clock change skips or repeats {}; write it with its offset", unread & is_local, text),
        ("{} is not a time; --date-format (date_format) reads other forms", unread, text),
    ]


def assemble(
    chunk: raw.Chunk,
    times: pa.Array,
    flaws: list[Flaw],
    labels: Mapping[str, str | None],
    notations: Mapping[str, Notation],
) -> tuple[pa.Table, Iterator[tuple[int, str]]]:
    """The sound rows, and the index of each other row with its reason.

    `labels` names the columns behind KEY and ID; `notations` those that become cells.
    """
    offsets = pa.py_buffer(np.zeros(len(times) + 1, np.int32))
    columns = {TIME: times, KEY: pa.StringArray.from_buffers(len(times), offsets, pa.py_buffer(b""))}
    for role in (KEY, ID):
        if name := labels.get(role):
            columns[role] = raw.as_text(chunk.column(name))
            flaws = [*flaws, *_label_flaws(name, columns[role])]
    for name, notation in notations.items():
        numbers, text = read_cells(chunk.column(name), notation)
        columns[name := name.replace(REPEAT, "_")] = numbers
        if text is not None:
            columns[name + TEXT] = text
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    if not flaws:
        return table, iter(())
    found = np.array([rows for _, rows, _ in flaws])

    def reason(row: int) -> tuple[int, str]:
        template, _, values = flaws[found[:, row].argmax()]
        return row, template.format(repr((values[row].as_py() or "")[:60]))

    flawed = found.any(axis=0)
    return table.filter(~flawed), map(reason, np.flatnonzero(flawed).tolist())


def _label_flaws(name: str, text: pa.Array) -> list[Flaw]:
    lengths = pc.utf8_length(text)
    lengths = (lengths.fill_null(0) if text.null_count else lengths).to_numpy()
    flaws = [
        (f"it has no {name}", lengths == 0, text),
        (
            f"its {name} has over {limits.LABEL_CHARACTERS:,} characters",
            lengths > limits.LABEL_CHARACTERS,
            text,
        ),
    ]
    return [flaw for flaw in flaws if flaw[1].any()]
