"""The app: health, metrics and the dashboard's files, around the routes of `queries`."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST

from betatrail.jobs import charts, metrics
from betatrail.jobs.web import push_route, queries
from betatrail.jobs.web.refusals import refusal
from betatrail.stream.errors import BetatrailError

if TYPE_CHECKING:
    from betatrail.jobs.daemon import Daemon

STATIC = Path(__file__).parent / "static"
# Vega compiles its expressions and sets styles; nothing may load from anywhere else.
POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; frame-ancestors 'none'"
)


def build_app(daemon: "Daemon", is_stopping: Callable[[], bool]) -> FastAPI:
    # FastAPI's own documentation pages would load scripts from the internet.
    app = FastAPI(title="betatrail", version=version("betatrail"), docs_url=None, redoc_url=None)

    @app.exception_handler(BetatrailError)
    async def explain(request: Request, error: BetatrailError) -> Response:
        return refusal(error)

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
            charts.vega_script(), media_type="text/javascript", headers={"Cache-Control": "max-age=86400"}
        )

    app.mount("/static", StaticFiles(directory=STATIC))
    app.openapi()["paths"][push_route.PATH] = {"post": push_route.DESCRIPTION}
    return app
