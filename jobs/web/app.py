"""The app: pushing, health, metrics and the dashboard's files. `queries` has the other routes."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST

from betatrail.jobs import charts, metrics
from betatrail.jobs.web import queries
from betatrail.jobs.web.guard import LARGEST_BODY, TOO_LARGE
from betatrail.jobs.web.pushes import PushQueue, QueueFullError, ReusedKeyError
from betatrail.stream.errors import BetatrailError, InputError, NotFoundError, StoreError, suggest

if TYPE_CHECKING:
    from betatrail.jobs.daemon import Daemon

STATIC = Path(__file__).parent / "static"
STATUS = {NotFoundError: 404, ReusedKeyError: 409, QueueFullError: 429, StoreError: 503}
# Vega compiles its expressions and sets styles; nothing may load from anywhere else.
POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; frame-ancestors 'none'"
)
LONGEST_RECEIPT = 255

_EVENT = {"type": "object", "additionalProperties": True}
PUSH_DESCRIPTION: dict[str, Any] = {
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
                "On disk and learned. Counts rows accepted, duplicate, corrected, "
                "extended and set_aside."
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


def build_app(daemon: "Daemon", pushes: PushQueue, is_stopping: Callable[[], bool]) -> FastAPI:
    # FastAPI's own documentation pages would load scripts from the internet.
    app = FastAPI(title="betatrail", version=version("betatrail"), docs_url=None, redoc_url=None)

    @app.exception_handler(BetatrailError)
    async def explain(request: Request, error: BetatrailError) -> Response:
        status = STATUS.get(type(error), 400)
        detail = str(error).encode(errors="replace").decode()
        return JSONResponse(
            {"detail": detail}, status, {"Retry-After": "1"} if status in (429, 503) else {}
        )

    @app.post("/api/streams/{name}/events", openapi_extra=PUSH_DESCRIPTION)
    async def push_events(request: Request) -> Response:
        """Store events and learn them: a JSON object, an array of them, or one on each line."""
        name, receipt = request.path_params["name"], request.headers.get("idempotency-key")
        if (stream := daemon.config.streams.get(name)) is None or stream.is_pulled:
            names = [name for name, stream in daemon.config.streams.items() if not stream.is_pulled]
            raise NotFoundError(f"There is no push stream {name!r}. {suggest(name, names)}")
        if receipt and (len(receipt) > LONGEST_RECEIPT or not receipt.isprintable()):
            raise InputError(f"An Idempotency-Key is up to {LONGEST_RECEIPT} printable characters.")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > LARGEST_BODY:
                raise HTTPException(413, TOO_LARGE)
        return queries.as_json(await pushes.push(name, bytes(body), receipt))

    app.include_router(queries.routes(daemon, is_stopping))

    @app.get("/healthz")
    def health() -> dict[str, str]:
        """200 while the daemon runs and can read its store. Feeds' health is under /api/status."""
        queries.latest_change(daemon.store)
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        """Lag, rows, failures and commit time, for Prometheus."""
        return Response(metrics.exposition(daemon.store.status()), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    def dashboard() -> Response:
        return FileResponse(STATIC / "index.html", headers={"Content-Security-Policy": POLICY})

    @app.get("/static/vega.js", include_in_schema=False)
    def vega() -> Response:
        return Response(
            charts.vega_script(),
            media_type="text/javascript",
            headers={"Cache-Control": "max-age=86400"},
        )

    app.mount("/static", StaticFiles(directory=STATIC))
    return app
