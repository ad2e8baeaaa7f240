"""Between pandas and the columns that folds take and give."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from betatrail.stream.errors import InputError
from betatrail.stream.listing import as_array
from betatrail.stream.observations import EXACT_INTEGERS, TEXT, Ints, plain_number, value_of


def as_cells(name: str, values: Any, rows: int) -> dict[str, Any]:
    """A column of a batch, from one number or from anything that makes a Series."""
    if np.ndim(values) == 0:
        return {name: np.full(rows, float(values))}
    column = values if isinstance(values, pd.Series) else pd.Series(values, copy=False)
    if len(column) != rows:
        raise InputError(f"{name} has {len(column):,} values, but y has {rows:,}.")
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind not in "iu" or not (np.abs(numbers) >= EXACT_INTEGERS).any():
            return {name: numbers}
    places, distinct = pd.factorize(column)
    numbers = np.array([*map(_number, distinct), np.nan])
    words = [
        str(value) if np.isnan(number) else None for value, number in zip(distinct, numbers, strict=False)
    ]
    return {
        name: numbers[places],
        name + TEXT: pa.array([*words, None], pa.string()).take(places % len(numbers)),
    }


def as_number(text: str) -> float:
    return value_of(text) if (number := plain_number(text)) is None else number


def _number(value: Any) -> float:
    """NaN for what is text."""
    try:
        is_spelled = isinstance(value, str) or pd.api.types.is_integer(value)
        number = plain_number(str(value)) if is_spelled else float(value)
    except (TypeError, ValueError, OverflowError):
        number = None
    return np.nan if number is None else number


def as_times(time: Any, index: pd.Index) -> Any:
    """The times given, or else the index if it holds times, or else None."""
    if time is None:
        return index if isinstance(index, pd.DatetimeIndex) else None
    times = pd.DatetimeIndex(time)
    if len(times) != len(index) or times.hasnans:
        raise InputError("time needs one time for each value of y, and none missing.")
    return times


def trajectory_frame(
    times: Any, keys: pd.Index, key_numbers: Any, steps: Ints, columns: Mapping[str, Any]
) -> pd.DataFrame:
    if times is None:
        times = np.full(len(steps), np.datetime64("NaT", "us"))
    plain = {name: as_array(column) for name, column in columns.items()}
    named = pd.Categorical.from_codes(key_numbers, keys.fillna(""), validate=False)
    return pd.DataFrame({"time": times, "key": named, "step": steps, **plain}, copy=False)
