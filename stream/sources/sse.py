"""Follows Server-Sent Events, and resumes after the last one that was committed."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from time import monotonic
from typing import NamedTuple

import httpx

from betatrail.stream.sources import web
from betatrail.stream.sources.background import arrivals
from betatrail.stream.sources.base import Context, Delivery, Move, Pull, SourceError
from betatrail.stream.sources.environment import Secrets
from betatrail.stream.sources.messages import read_messages
from betatrail.stream.sources.settings import SseStream

CURSOR = "events"
LARGEST_EVENT = 4 << 20  # bytes
# A single pull ends after this many seconds of silence, or this many in all.
ONCE_QUIET, ONCE_LONGEST = 1.0, 10.0


class Event(NamedTuple):
    last_id: str  # its own id, or else the last one sent
    kind: str
    data: bytes


def pull(stream: SseStream, context: Context) -> Pull:
    secrets = Secrets()
    cursor = context.stored.cursors().get(CURSOR)
    patience, longest = (ONCE_QUIET, ONCE_LONGEST) if context.once else (float("inf"),) * 2
    deadline = monotonic() + longest
    feed = _listen(stream, secrets, cursor["last_id"] if cursor else "")
    with closing(arrivals(feed, context.stop, patience)) as arrived:
        for lists in arrived:
            if not (events := list(chain.from_iterable(lists))):
                yield Delivery()  # connected
                continue
            # The count makes every step differ, so a second follower is fenced even without ids.
            count = len(events) + (cursor["count"] if cursor else 0)
            move = Move(cursor, {"last_id": events[-1].last_id, "count": count})
            yield _delivery(events, move, stream, secrets)
            cursor = move.after
            if monotonic() > deadline:
                return


def _delivery(events: list[Event], move: Move, stream: SseStream, secrets: Secrets) -> Delivery:
    wanted = [event for event in events if event.data and stream.event in (None, event.kind)]
    batches, rejects = read_messages(
        [event.data for event in wanted], stream, lambda index: f"event {wanted[index].last_id}".strip()
    )
    return Delivery(batches, {CURSOR: move}, secrets.hide_in(rejects))


def _listen(stream: SseStream, secrets: Secrets, last_id: str) -> Generator[list[Event]]:
    """An empty list on connecting, then the events that each read completes."""
    headers = {"Accept": "text/event-stream", "Cache-Control": "no-cache"}
    if last_id:
        headers["Last-Event-ID"] = last_id
    with web.get(stream, secrets, headers) as response:
        if response.status_code == httpx.codes.NO_CONTENT:
            return
        if not response.headers.get("Content-Type", "").lower().startswith("text/event-stream"):
            raise SourceError("The reply is not an event stream. To poll it, use source: http.")
        yield []
        with suppress(httpx.ReadTimeout):  # a quiet feed and a dead link look alike: reconnect
            yield from parse_events(response.iter_bytes(), last_id)


def parse_events(chunks: Iterable[bytes], last_id: str) -> Iterator[list[Event]]:
    """The events that each chunk completes. One that the stream breaks off is dropped."""
    pending, after_return = b"", False
    for chunk in chunks:
        text = chunk.removeprefix(b"\n") if after_return else chunk  # CR LF, cut in two
        after_return = chunk.endswith(b"\r")
        pending += text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if len(pending) > LARGEST_EVENT:
            raise SourceError(f"An event is over the limit of {LARGEST_EVENT >> 20} MiB.")
        *blocks, pending = pending.removeprefix(b"\xef\xbb\xbf").split(b"\n\n")
        events = []
        for block in blocks:
            event = _parse_event(block, last_id)
            if event.data or event.last_id != last_id:
                events.append(event)
            last_id = event.last_id
        if events:
            yield events


def _parse_event(block: bytes, last_id: str) -> Event:
    kind, data = "", []
    for line in block.split(b"\n"):
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            kind = value.decode(errors="replace")
        elif field == b"id" and b"\0" not in value:
            last_id = value.decode(errors="replace")
    return Event(last_id, kind or "message", b"\n".join(data))
