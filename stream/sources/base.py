"""What the daemon asks of a source, and what a source hands back."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from betatrail.stream.errors import BetatrailError
from betatrail.stream.observations import Reject

Cursor = dict[str, Any]  # JSON


class SourceError(BetatrailError):
    """A pull failed. The message is stored and logged, so it must hold no secret."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds, where the server named a wait


class StaleCursorError(BetatrailError):
    """Another process moved a cursor first, so the delivery was refused whole."""


class Move(NamedTuple):
    """A cursor's step. It commits only if the stored cursor still equals `before`."""

    before: Cursor | None
    after: Cursor


class Gap(NamedTuple):
    """A span that the source should have had and does not.

    A gap with times is closed when a row of its key arrives inside it. Reporting the same gap
    again changes nothing.
    """

    key: str
    start: int | None
    end: int | None  # inclusive
    reason: str


class Retraction(NamedTuple):
    """The stored rows that meet all of these. No keys, or no ids, means any."""

    since: int
    until: int  # inclusive
    keys: Sequence[str] = ()
    ids: Sequence[str] = ()


@dataclass(frozen=True)
class Delivery:
    """What one transaction commits: rows, and the cursors that say they were taken."""

    batches: Iterable[pa.Table] = ()
    cursors: Mapping[str, Move] = field(default_factory=dict)
    rejects: Sequence[Reject] = ()
    gaps: Sequence[Gap] = ()
    # Rows without an id may have come before, so match them by content and occurrence number.
    # The batches must then be in time order, with no time split between two of them.
    may_repeat: bool = False
    # Retract the stored rows that the batches lack, within each key's time span in them; but
    # none if any input was rejected.
    replace: bool = False
    retraction: Retraction | None = None


class Stored(Protocol):
    """What a source may know of its stream."""

    def cursors(self) -> dict[str, Cursor]: ...

    def rows(self, key: str, since: int | None = None) -> pa.Table:
        """The key's current observations from `since` on, in time order."""


@dataclass(frozen=True)
class Context:
    stream: str
    stored: Stored
    folder: Path  # relative paths start here
    needed: frozenset[str]  # the columns that models read
    stop: Event  # once set, a pull must return within a second or so
    once: bool = False  # take what is there now and return, even from an endless source


# The daemon commits each delivery before it asks for the next, and closes the generator if a
# commit fails. A yielded error is a failure of one part, such as a symbol; a raised one ends
# the pull.
Pull = Generator[Delivery | SourceError, None, None]
