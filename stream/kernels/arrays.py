"""Small loops over whole columns.

numpy's own `log` and `exp` differ in the last bit from one processor to the next, and a store
should verify on another machine. These call the C library.
"""

import math

from betatrail.stream.kernels.compiler import inline, kernel
from betatrail.stream.observations import Floats, Ints


@kernel
def logarithms(values: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = math.log(values[i])


@kernel
def exponentials(values: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = math.exp(values[i])


@inline
def log_ratio(new: float, old: float, difference: float) -> float:
    """Near values have an exact difference, where their ratio would lose digits to 1."""
    change = difference / old
    return math.log1p(change) if abs(change) < 0.5 else math.log(new / old)


@kernel
def log_ratios(new: Floats, old: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = log_ratio(new[i], old[i], new[i] - old[i])


@kernel
def copy_runs(source: Floats, starts: Ints, target: Floats, places: Ints, lengths: Ints) -> None:
    for run in range(len(lengths)):
        for k in range(lengths[run]):
            target[places[run] + k] = source[starts[run] + k]


@kernel
def find_parts(values: Floats, starts: Ints, lengths: Ints, part_starts: Ints, part_lengths: Ints) -> bool:
    """For runs that begin with the lengths of their parts. False if those do not add up."""
    parts = len(part_starts)
    for run in range(len(starts)):
        place, stop = starts[run] + parts, starts[run] + lengths[run]
        for part in range(parts if lengths[run] else 0):
            if place > stop or not 0 <= values[starts[run] + part] <= stop - place:
                return False
            part_starts[part, run], part_lengths[part, run] = place, values[starts[run] + part]
            place += part_lengths[part, run]
        if lengths[run] and place != stop:
            return False
    return True


@kernel
def trim_zeros(values: Floats, starts: Ints, lengths: Ints) -> None:
    for run in range(len(starts)):
        while lengths[run] and values[starts[run] + lengths[run] - 1] == 0:
            lengths[run] -= 1


@kernel
def group_rows(codes: Ints, next_place: Ints, order: Ints) -> None:
    """A stable counting sort; `next_place` starts as each group's first position."""
    for i in range(len(codes)):
        order[next_place[codes[i]]] = i
        next_place[codes[i]] += 1
