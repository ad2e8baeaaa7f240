"""The route that takes events. It is plain ASGI, since FastAPI's routing would double its cost."""

import re
from typing import TYPE_CHECKING, Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from betatrail.jobs.web.pushes import PushQueue
from betatrail.jobs.web.queries import as_json
from betatrail.jobs.web.refusals import RefusedError, refusal
from betatrail.stream.errors import BetatrailError, InputError, NotFoundError, suggest

if TYPE_CHECKING:
    from betatrail.jobs.daemon import Daemon

PATH = "/api/streams/{name}/events"
PATTERN = re.compile(PATH.format(name="([^/]+)"))
LARGEST_BODY = 16_000_000
TOO_LARGE = f"A body may have {LARGEST_BODY // 10**6} MB. Send the events in several requests."
LONGEST_RECEIPT = 255

_EVENT = {"type": "object", "additionalProperties": True}
DESCRIPTION: dict[str, Any] = {
    "summary": "Push Events",
    "description": "Store events and learn them: a JSON object, an array, or one on each line.",
    "parameters": [
        {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}},
        {
            "name": "Idempotency-Key",
            "in": "header",
            "schema": {"type": "string", "maxLength": LONGEST_RECEIPT},
        },
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": {"oneOf": [_EVENT, {"type": "array", "items": _EVENT}]}},
            "application/x-ndjson": {"schema": {"type": "string"}},
        },
    },
    "responses": {
        "200": {
            "description": (
                "On disk and learned. Counts rows accepted, duplicate, corrected, extended and set_aside."
            )
        },
        "400": {"description": "The body is not JSON."},
        "404": {"description": "There is no such push stream."},
        "409": {"description": "The Idempotency-Key came before with another body."},
        "413": {"description": TOO_LARGE},
        "429": {"description": "The queue is full. Send it again after Retry-After seconds."},
        "503": {"description": "The store cannot be written just now. Nothing was stored."},
    },
}


class PushRoute:
    def __init__(self, daemon: "Daemon", others: ASGIApp) -> None:
        self.daemon, self.others, self.queue = daemon, others, PushQueue(daemon)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST" or not (found := PATTERN.fullmatch(scope["path"])):
            return await self.others(scope, receive, send)
        try:
            reply = await self._push(found[1], scope, receive)
        except BetatrailError as error:
            reply = refusal(error)
        except ClientDisconnect:
            return None
        await reply(scope, receive, send)

    async def _push(self, name: str, scope: Scope, receive: Receive) -> Response:
        headers, streams = dict(scope["headers"]), self.daemon.config.streams
        if name not in streams or streams[name].is_pulled:
            names = [name for name, stream in streams.items() if not stream.is_pulled]
            raise NotFoundError(f"There is no push stream {name!r}. {suggest(name, names)}")
        if int(headers.get(b"content-length", 0)) > LARGEST_BODY:
            raise RefusedError(413, TOO_LARGE)
        receipt = headers.get(b"idempotency-key", b"").decode("latin-1")
        if len(receipt) > LONGEST_RECEIPT or "\0" in receipt:
            raise InputError(f"An Idempotency-Key may have {LONGEST_RECEIPT} characters.")
        body = bytearray()
        async for chunk in Request(scope, receive).stream():
            body += chunk
            if len(body) > LARGEST_BODY:
                raise RefusedError(413, TOO_LARGE)
        return as_json(await self.queue.push(name, bytes(body), receipt or None))
