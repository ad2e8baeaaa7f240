"""JSON events as observations, with the unreadable ones set aside."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from betatrail.stream.files import read_records
from betatrail.stream.layout import Layout
from betatrail.stream.observations import Reject

Place = Callable[[int], str]  # names an event by its index
LONG_INTEGER = r"[:,\[]\s*(\d{20}|-\d{19})"


def read_events(records: Sequence[Any], layout: Layout, place: Place) -> tuple[list[pa.Table], list[Reject]]:
    """Read decoded events. Bytes stand for an event that was not JSON."""
    if not records:
        return [], []
    table, reasons = read_records(records, layout)
    rejects = [_reject(place(index), reason, records[index]) for index, reason in reasons.items()]
    return [table] if table.num_rows else [], rejects


def read_messages(
    payloads: Sequence[bytes | None], layout: Layout, place: Place
) -> tuple[list[pa.Table], list[Reject]]:
    return read_events(decode(payloads), layout, place)


def decode(payloads: Sequence[bytes | None]) -> list[Any]:
    """Each payload's JSON value, or else its bytes."""
    # orjson is quick, but refuses NaN and would round two very long ids to one.
    if not pc.match_substring_regex(pa.array(payloads, pa.binary()), LONG_INTEGER).true_count:
        with suppress(orjson.JSONDecodeError):
            return list(map(orjson.loads, cast(Sequence[bytes], payloads)))
    return [_decode_one(payload or b"") for payload in payloads]


def _decode_one(payload: bytes) -> Any:
    try:
        return json.loads(payload)
    except (ValueError, RecursionError):
        return payload


def _reject(place: str, reason: str, record: Any) -> Reject:
    if isinstance(record, bytes):
        return Reject(place, "it is not valid JSON", record.decode(errors="replace"))
    return Reject(place, reason, json.dumps(record))
