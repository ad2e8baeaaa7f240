"""The columns of a trajectory."""

from collections.abc import Sequence

LEADING = ("time", "key", "step")
RECORDED = ("actual", "forecast", "forecast_lo", "forecast_hi", "log_score")
LABELLED = ("actual", "forecast")  # the columns that hold text, where outcomes are labels
LONGEST_NAME = 56  # bytes; PostgreSQL cuts names at 63


def term_columns(terms: Sequence[str], fixed: int) -> dict[str, int]:
    """Each column's name, and its place among the terms' estimates and standard errors.

    The first `fixed` terms keep their order, and those found in the data follow in sorted order.
    A name that SQL would take for an earlier one gets a number.
    """
    taken = {*LEADING, *RECORDED}
    columns: dict[str, int] = {}
    for place in [*range(fixed), *sorted(range(fixed, len(terms)), key=terms.__getitem__)]:
        name = stem = terms[place].encode()[:LONGEST_NAME].decode(errors="ignore") or "_"
        number = 1
        while not taken.isdisjoint(pair := (name.lower(), f"{name.lower()}_se")):
            name = f"{stem}_{(number := number + 1)}"
        taken.update(pair)
        columns |= {name: 2 * place, f"{name}_se": 2 * place + 1}
    return columns
