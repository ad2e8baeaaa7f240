"""A batch of observations: the Arrow table that moves from sources through the log to models.

`_time`   int64, microseconds since 1970 in UTC. A bare date is its midnight in UTC. Null
          where the input has no times: the store then stamps rows as they arrive.
`_key`    string, never null; "" on a stream without keys.
`_id`     string, never null. Present only where `id` names a column other than the time.
`x`       float64: the cells of column x that are numbers. Missing is null, never NaN.
`x:text`  string: the cells of column x that are text. Absent if there are none.

A cell is a number, text or missing whatever its neighbours are, so that how rows are split into
batches never changes what they mean. User columns cannot collide with the others, because
`column_name` leaves neither a leading underscore nor a colon.

Digits that a float would not give back, as in 007 or a 19-digit id, are a code. A code is text, so
that categories stay apart, and arithmetic reads its value.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from betatrail.stream.times import DAY, SECOND, Precision

TIME = "_time"
KEY = "_key"
ID = "_id"
TEXT = ":text"
EXACT_INTEGERS = 2**53  # from here on, float64 cannot tell neighbouring integers apart
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NOT_A_NUMBER = 2**30  # in place of the count of digits, so that other ids sort after numbers

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


class Reject(NamedTuple):
    """Input that could not become an observation."""

    place: str  # such as "prices.csv, line 7"
    reason: str
    content: str


def empty_floats(rows: int, columns: int) -> Floats:
    """From Arrow's pool, which reuses memory: touching fresh pages can cost as much as learning."""
    return np.ndarray((rows, columns), np.float64, pa.allocate_buffer(8 * rows * columns))


def column_name(heading: str) -> str:
    """Lower case, with each run of other characters than letters and digits made one `_`."""
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_")


def is_code(text: str) -> bool:
    if not re.fullmatch(r"[+-]?[0-9]+", text):
        return False
    return (text.startswith("0") and text != "0") or abs(float(text)) >= EXACT_INTEGERS


def plain_number(text: str) -> float | None:
    """The number that a cell so written is; None if it is text."""
    try:
        return None if "_" in text or is_code(text.strip()) else float(text)
    except ValueError:
        return None


def value_of(text: str) -> float:
    """What a text cell counts for in arithmetic; NaN if nothing."""
    return float(text) if is_code(text) else TRUTH.get(text.strip().lower(), np.nan)


def cell_columns(batch: pa.Table) -> list[str]:
    """The names of the columns that hold the user's cells."""
    return [name for name in batch.column_names if not name.startswith("_")]


def no_observations() -> pa.Table:
    return pa.schema({TIME: pa.int64(), KEY: pa.string()}).empty_table()


def concatenate(batches: Iterable[pa.Table]) -> pa.Table:
    """One batch with the columns of all."""
    return pa.concat_tables(list(batches) or [no_observations()], promote_options="default")


def with_column(batch: pa.Table, name: str, values: Any) -> pa.Table:
    """The batch with other values in one of its columns."""
    return batch.set_column(
        batch.schema.get_field_index(name), name, [values] if isinstance(values, np.ndarray) else values
    )


def run_starts(values: NDArray[Any]) -> Ints:
    """Where each run of equal values begins."""
    return np.append(len(values) > 0, values[1:] != values[:-1]).nonzero()[0]


def id_rank(id: str) -> tuple[int, bytes]:
    """One id's place in `learning_order`."""
    return len(id) if id.isascii() and id.isdigit() else _NOT_A_NUMBER, id.encode()


def learning_order(batch: pa.Table, keys: Ints) -> Ints:
    """By key number, time, id, and then as given. Ids that are whole numbers sort as numbers."""
    order = keys.argsort(kind="stable")
    is_new_key, steps = np.diff(keys[order]) != 0, np.diff(batch[TIME].to_numpy()[order])
    has_ids = ID in batch.column_names
    if (is_new_key | (steps > 0 if has_ids else steps >= 0)).all():
        return order
    columns = {"key": keys, "time": batch[TIME]}
    if has_ids:
        digits = pc.if_else(pc.ascii_is_decimal(batch[ID]), pc.binary_length(batch[ID]), _NOT_A_NUMBER)
        columns |= {"digits": digits, "id": batch[ID]}
    order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in columns]).to_numpy()
    return np.asarray(order, np.int64)


def join_by_time(batch: pa.Table, prefix: str, partner: pa.Table) -> pa.Table:
    """Add the cells of the partner's last row at each row's very time. Nothing is filled in.

    The prefix is the partner's alone, also where it has no row.
    """
    batch = batch.select([name for name in batch.column_names if not name.startswith(f"{prefix}_")])
    ours, theirs = batch[TIME].to_numpy(), partner[TIME].to_numpy()
    if not len(theirs):
        return batch
    latest = np.maximum(theirs.searchsorted(ours, "right") - 1, 0)
    joined = partner.select(cell_columns(partner)).take(pa.array(latest, mask=theirs[latest] != ours))
    added = {f"{prefix}_{name}": joined[name] for name in joined.column_names}
    return pa.table({name: batch[name] for name in batch.column_names} | added)


def precision_of(times: Ints) -> Precision:
    if (times // DAY * DAY == times).all():
        return Precision.DATE
    return Precision.SECOND if (times // SECOND * SECOND == times).all() else Precision.MICROSECOND
