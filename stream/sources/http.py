"""Polls an address that serves JSON or CSV."""

from collections.abc import Iterable
from functools import partial
from hashlib import sha256
from io import BytesIO
from time import monotonic
from typing import Any
from zlib import crc32

import pyarrow as pa

from betatrail.stream.errors import InputError, suggest
from betatrail.stream.files import read_file
from betatrail.stream.observations import TIME, Reject
from betatrail.stream.sources import web
from betatrail.stream.sources.background import unless_stopped
from betatrail.stream.sources.base import Context, Cursor, Delivery, Move, Pull, SourceError
from betatrail.stream.sources.environment import Secrets
from betatrail.stream.sources.messages import decode, read_events
from betatrail.stream.sources.settings import HttpStream

CURSOR = "reply"
LARGEST_REPLY = 64 << 20  # bytes, unpacked
LONGEST_DOWNLOAD = 300  # seconds
REMEMBERED_REJECTS = 1000


def pull(stream: HttpStream, context: Context) -> Pull:
    secrets = Secrets()
    body = unless_stopped(partial(_download, stream, secrets), context.stop)
    before = context.stored.cursors().get(CURSOR)
    digest = sha256(stream.model_dump_json().encode() + body).hexdigest()
    if not body or (before and before["digest"] == digest):
        return
    [document] = decode([body])
    try:
        if isinstance(document, bytes) and stream.records is None:
            with read_file(BytesIO(body), stream, context.needed, name="the reply") as recording:
                rejects = secrets.hide_in(recording.rejects)
                yield _delivery(recording.batches(), rejects, before, digest)
            return
        found = _descend(document, stream.records)
        records = found if isinstance(found, list) else [found]
        batches, rejects = read_events(records, stream, lambda index: f"record {index + 1}")
    except InputError as error:
        raise SourceError(secrets.hide(str(error))) from None
    if isinstance(found, dict) and stream.id is None and batches and batches[0][TIME].null_count:
        yield Delivery(batches)  # a reading of a gauge, which may well equal an earlier one
    else:
        in_order = [batch.sort_by(TIME) for batch in batches]
        yield _delivery(in_order, secrets.hide_in(rejects), before, digest)


def _download(stream: HttpStream, secrets: Secrets) -> bytes:
    body = bytearray()
    deadline = monotonic() + LONGEST_DOWNLOAD
    with web.get(stream, secrets) as response:
        announced = int(response.headers.get("Content-Length", 0))
        for chunk in response.iter_bytes():
            body += chunk
            if max(announced, len(body)) > LARGEST_REPLY or monotonic() > deadline:
                raise SourceError(
                    f"The reply is over the limit of {LARGEST_REPLY >> 20} MiB or "
                    f"{LONGEST_DOWNLOAD} seconds. Ask the server for fewer rows."
                )
    if body[:256].lstrip().startswith(b"<"):
        raise SourceError("The reply is HTML or XML. Use an address that serves JSON or CSV.")
    return bytes(body)


def _descend(document: Any, path: str | None) -> Any:
    """What the dotted path leads to. A number in it picks from a list."""
    if isinstance(document, bytes):
        raise InputError("The reply is not JSON, which the setting records needs.")
    for step in path.split(".") if path else ():
        if isinstance(document, list):
            document = {str(index): item for index, item in enumerate(document)}
        fields = document if isinstance(document, dict) else {}
        if step not in fields:
            raise InputError(f"records: the reply has no field {step!r}. {suggest(step, fields)}")
        document = fields[step]
    return document


def _delivery(
    batches: Iterable[pa.Table], rejects: list[Reject], before: Cursor | None, digest: str
) -> Delivery:
    """Replies overlap, so a row that the last one set aside is not reported again."""
    marks = [crc32(reject.content.encode()) for reject in rejects]
    known = set(before["rejected"] if before else ())
    fresh = [reject for reject, mark in zip(rejects, marks, strict=True) if mark not in known]
    after = {"digest": digest, "rejected": marks[:REMEMBERED_REJECTS]}
    return Delivery(batches, {CURSOR: Move(before, after)}, fresh, may_repeat=True)
