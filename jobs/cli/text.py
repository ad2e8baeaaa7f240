"""Numbers and tables for a terminal."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from betatrail.stream.listing import Listing

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Users' text must not move the cursor or start a line of its own."""
    return CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def number(value: Any, style: str = "") -> str:
    """By default with seven decimals, as R prints estimates, or in scientific form."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, str):
        return printable(value)
    if not style and isinstance(value, float):
        style = ".7f" if value == 0 or 1e-4 <= abs(value) < 1e9 else ".6e"
    return format(value, style)


def chance(p: float) -> str:
    return "<2e-16" if p < 2e-16 else number(p, ".3g")


def aligned(rows: Sequence[Sequence[str]], left: int = 1, widths: list[int] | None = None) -> list[str]:
    """The first `left` columns flush left, and the others right. `widths` only ever grow."""
    widths = [] if widths is None else widths
    needed = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[:] = map(max, needed, widths or needed)
    return [
        "  ".join(
            c.ljust(w) if n < left else c.rjust(w) for n, (c, w) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def table(records: Sequence[Mapping[str, Any]], columns: Mapping[str, Any], left: int = 1) -> str:
    """`columns` maps a field to a heading, or to that and a format. Empty ones are left out."""
    cells = []
    for field, column in columns.items():
        heading, style = (column, "") if isinstance(column, str) else column
        spell = style if callable(style) else lambda value, style=style: number(value, style)
        if any(values := [spell(record[field]) if field in record else "" for record in records]):
            cells.append([printable(heading), *values])
    return "\n".join(aligned(list(zip(*cells, strict=True)), left))


def listing_lines(listing: "Listing") -> Iterator[str]:
    from betatrail.stream.writers import values_of

    widths: list[int] = []
    for page in listing.pages:
        columns = [list(map(number, values_of(column, listing.precision))) for column in page.values()]
        heading = [] if widths else [list(map(printable, page))]
        if rows := [*heading, *zip(*columns, strict=True)]:
            yield from aligned(rows, 2, widths)
