"""Numbers as people write them: 9.893,26 and $1,234.50 and 71.16M and (12.5)."""

from collections import Counter
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betatrail.stream.files import raw
from betatrail.stream.observations import EXACT_INTEGERS, Bools, Ints

# A decimal mark; or "plain" to read only what float() reads; or "either" while it is undecided.
Notation = Literal[".", ",", "plain", "either"]

MISSING = r"(?i:[+-]?nan|null|#?n/a|na|<na>|\\N|\.|-{0,2}|[–—])"
PLAIN = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"
INTEGER = r"[+-]?(?:\d+|(?i:inf|infinity))"
POWERS = {"%": -2, "k": 3, "K": 3, "Tsd": 3, "M": 6, "Mio": 6, "B": 9, "bn": 9, "Mrd": 9, "T": 12}
CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|EUR|USD|GBP|CHF|JPY)"
SPACE = r"[ \x{a0}\x{202f}\x{2009}]"


def _written_with(mark: str, thousands: str) -> str:
    groups = rf"(?:(?:[{thousands}'’]|{SPACE})\d{{3}})+"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    digits = rf"(?:\d+|[1-9]\d{{0,2}}{groups}{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+"
    return (
        rf"^(?P<lead>[-−–+(]?(?:{CURRENCY}{SPACE}?)?|{CURRENCY}{SPACE}?[-−–+(])"
        rf"(?P<digits>{digits})"
        rf"(?:(?P<exponent>[eE][+-]?\d+)|{SPACE}?(?P<scale>{'|'.join(POWERS)})\.?)?"
        rf"(?:{SPACE}?{CURRENCY})?(?P<trail>[-)]?)$"
    )


WRITTEN = {".": _written_with(".", ","), ",": _written_with(",", ".")}


def read_cells(column: pa.Array, notation: Notation) -> tuple[pa.Array, pa.Array | None]:
    """A column's numbers, and its text if it has any."""
    typed, text = raw.split(column)
    if text is None:
        return raw.without_nan(typed), None
    if pc.match_substring_regex(text, rf"[\d０-９]|^(?:{MISSING}|{PLAIN})$").true_count:
        numbers, text = _read_text(text, notation)
    else:
        numbers = pa.nulls(len(text), pa.float64())
    if typed is not None:
        numbers = pc.coalesce(raw.without_nan(typed), numbers)
    return numbers, text if text.null_count < len(text) else None


def _read_text(text: pa.Array, notation: Notation) -> tuple[pa.Array, pa.Array]:
    plain = PLAIN if notation in (".", "plain") else INTEGER
    is_plain = pc.match_substring_regex(text, f"^{plain}$")
    numbers = raw.blank(text, pc.invert(is_plain)).cast(pa.float64())
    rest = raw.blank(text, pc.or_(is_plain, pc.match_substring_regex(text, f"^{MISSING}$")))
    if notation != "plain" and rest.null_count < len(rest):
        numbers = pc.coalesce(numbers, _read_written(rest, notation))
        rest = raw.blank(rest, numbers.is_valid())
    if (is_code := find_codes(text, numbers)) is not None:
        return raw.blank(numbers, is_code), pc.if_else(is_code, text, rest)
    return numbers, rest


def find_codes(text: pa.Array, numbers: pa.Array) -> Bools | None:
    """`observations.is_code` for a column that has been read as `numbers`; None if it has none."""
    values = numbers.to_numpy(False)
    whole = (values == np.floor(values)).nonzero()[0]
    if not len(whole):
        return None
    spelled = text.take(whole) if len(whole) < len(text) else text
    is_code = np.zeros(len(text), np.bool_)
    is_code[whole] = raw.matches(spelled, r"^0\d+$")
    if (is_long := np.abs(values[whole]) >= EXACT_INTEGERS).any():
        is_code[whole] |= is_long & raw.matches(spelled, r"^[+-]?\d+$")
    return is_code if is_code.any() else None


def _read_written(text: pa.Array, mark: str) -> pa.Array:
    """Each cell is respelled for one correctly rounded conversion: 71.16M as 71.16e6."""
    if mark == "either":
        point, comma = _read_written(text, "."), _read_written(text, ",")
        return raw.blank(pc.coalesce(point, comma), pc.not_equal(point, comma).fill_null(False))
    if (is_wide := pc.match_substring_regex(text, "[０-９]")).true_count:
        text = pc.if_else(is_wide, pc.utf8_normalize(text, "NFKC"), text)
    lead, digits, exponent, scale, trail = pc.extract_regex(text, WRITTEN[mark]).flatten()
    digits = pc.replace_substring(pc.replace_substring_regex(digits, rf"[^\d{mark}]", ""), ",", ".")
    powers = pa.array([f"e{power}" for power in POWERS.values()])
    power = pc.coalesce(powers.take(pc.index_in(scale, pa.array(list(POWERS)))), exponent)
    numbers = pc.binary_join_element_wise(digits, power, "").cast(pa.float64())
    signs = pc.binary_join_element_wise(lead, trail, "|")
    is_negative = pc.match_substring_regex(signs, r"[-−–(]")
    is_garbled = pc.match_substring_regex(signs, r"\([^)]*$|^[^(]*\)|[-−–+].*-")
    return raw.blank(pc.if_else(is_negative, pc.negate(numbers), numbers), is_garbled)


class DecimalVotes:
    """What the cells of one column say about its decimal mark."""

    def __init__(self) -> None:
        self.votes: Counter[str] = Counter()  # of cells that only one mark can read
        self.numbers = self.words = 0
        self.examples: dict[str, tuple[int, str]] = {}  # the first vote for each mark
        self.doubts: dict[str, tuple[int, str]] = {}  # the first 1.234, and the first 1,234

    def recount(self) -> None:
        """Start another pass over the column, in which no cell may vote a second time."""
        self.votes.clear()
        self.numbers = self.words = 0

    def observe(self, column: pa.Array, lines: Ints) -> None:
        typed, text = raw.split(column)
        if typed is not None:
            self.numbers += len(typed) - typed.null_count
        if text is None:
            if "." in self.examples:  # the CSV parser has read a whole block with points
                self.votes["."] += len(column)
            return
        point, comma = (raw.matches(text, WRITTEN[mark]) for mark in ".,")
        numbers = int((point | comma).sum())
        missing = text.null_count + int(raw.matches(text, f"^{MISSING}$").sum())
        self.numbers += numbers
        self.words += len(text) - numbers - missing
        if not numbers:
            return
        for mark, decisive in ((".", point & ~comma), (",", comma & ~point)):
            self.votes[mark] += int(decisive.sum())
            doubtful = point & comma & raw.matches(text, f"[{mark}]")
            for firsts, found in ((self.examples, decisive), (self.doubts, doubtful)):
                if found.any():
                    row = int(found.argmax())
                    firsts.setdefault(mark, (int(lines[row]), text[row].as_py()))

    @property
    def is_wordy(self) -> bool:
        return self.words > self.numbers

    @property
    def is_mixed(self) -> bool:
        """A stray cell in the other notation is junk; more than that is a second notation."""
        fewer, more = sorted((self.votes["."], self.votes[","]))
        return fewer > 0 and (fewer == more or (fewer > 1 and 10 * fewer > more))

    @property
    def verdict(self) -> Notation | None:
        """What the column settles by itself."""
        if self.is_wordy and not self.votes[","] and not self.doubts:
            return "plain"  # among words, 1B is a seat and not a billion
        if self.is_mixed or not self.votes.total():
            return None
        return "." if self.votes["."] > self.votes[","] else ","

    def notation(self, neighbours: Notation | None, *, points_expected: bool) -> Notation:
        """The verdict, or failing that what the other columns and the kind of file suggest."""
        if self.verdict or self.is_mixed:
            return self.verdict or "either"
        if points_expected and neighbours == ",":
            return "either"
        return neighbours or ("." if points_expected and "," not in self.doubts else "either")

    def complaint(self) -> tuple[int, str] | None:
        """The line that keeps an undecided column from being read, and why."""
        if self.is_mixed:
            (first, one), (line, other) = sorted(self.examples.values())
            return line, f"{other!r} has another decimal mark than {one!r} on line {first}"
        if self.doubts:
            mark, (line, value) = min(self.doubts.items(), key=lambda doubt: doubt[1])
            return line, f"the {mark!r} in {value!r} may mark decimals or thousands"
        return None
