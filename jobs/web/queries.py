"""The routes that read. Each asks the store what its command asks, so the numbers are the same."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import StringConstraints

from betatrail.jobs import charts
from betatrail.jobs.charts.marks import THEME
from betatrail.storage import Store, overview
from betatrail.storage.history import Selection
from betatrail.storage.scope import Scope
from betatrail.storage.status import latest_commit
from betatrail.stream import times, writers
from betatrail.stream.errors import InputError, suggest
from betatrail.stream.listing import Listing, length

if TYPE_CHECKING:
    from betatrail.jobs.daemon import Daemon

Text = Annotated[str, StringConstraints(max_length=2_000, pattern=r"^[^\x00]*$")]
Texts = Annotated[list[Text], Query(default_factory=list)]
Count = Annotated[int, Query(ge=1, le=2**31)]
PAGE_LIMIT = 100_000
POLL_SECONDS = 0.25
MEDIA = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
}


def as_json(value: Any) -> Response:
    return Response(writers.to_json(value), media_type=MEDIA["json"])


def latest_change(store: Store) -> int:
    with store.database.reading() as connection:
        return latest_commit(connection)


def _refuse_unknown(request: Request) -> None:
    """A misspelt `known_at` must not be answered with today's numbers."""
    valid = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    for name in request.query_params.keys() - valid:
        advice = suggest(name, valid) if valid else "This route takes none."
        raise InputError(f"Unknown parameter {name!r}. {advice}")


def routes(daemon: "Daemon", is_stopping: Callable[[], bool]) -> APIRouter:
    errors: dict[int | str, dict[str, Any]] = {
        400: {"description": "A mistake."},
        404: {"description": "Not found."},
    }
    api, store = (
        APIRouter(prefix="/api", responses=errors, dependencies=[Depends(_refuse_unknown)]),
        daemon.store,
    )

    @api.get("/models/{name}/history", responses={200: {"content": {media: {} for media in MEDIA.values()}}})
    def history(
        request: Request,
        name: Text,
        key: Texts,
        start: Annotated[Text | None, Query(alias="from")] = None,
        end: Annotated[Text | None, Query(alias="to")] = None,
        every: Count = 1,
        known_at: Text | None = None,
        revisions: bool = False,
        format: Literal["json", "csv", "parquet"] = "json",
        limit: Annotated[int | None, Query(ge=1, le=PAGE_LIMIT)] = None,
        after: Annotated[str | None, Query(pattern=r"^[0-9]{1,15}:[^\x00]*$", description="STEP:KEY")] = None,
    ) -> Response:
        """The trajectory: every row, or with `limit` a page and a `Link` to the next."""
        step, _, last_key = (after or "").partition(":")
        selection = Selection(key or None, start, end, every, (last_key, int(step)) if after else None, limit)
        headers = {}

        def chunks() -> Iterator[bytes]:
            with store.listing(name, selection, known_at, revisions) as listing:
                pages = list(listing.pages) if limit else iter(listing.pages)
                if isinstance(pages, list) and not revisions and sum(map(length, pages)) == limit:
                    place = f"{pages[-1]['step'].tolist()[-1]}:{pages[-1]['key'].tolist()[-1]}"
                    headers["Link"] = f'<{request.url.include_query_params(after=place)}>; rel="next"'
                # The first page comes before any byte, so that a mistake still gets its status.
                listing = listing._replace(pages=chain([next(rest := iter(pages))], rest))
                yield b""
                yield from _encoded(listing, format)

        next(body := chunks())
        return StreamingResponse(body, media_type=MEDIA[format], headers=headers)

    @api.get("/models/{name}/summary")
    def summary(
        name: Text,
        test: Texts,
        key: Text | None = None,
        at: Text | None = None,
        known_at: Text | None = None,
        level: float = 0.95,
        full: bool = False,
    ) -> Response:
        """The fit, its tests and its skill. With several keys and none named, a row for each."""
        return as_json(store.summary(name, key, at=at, known_at=known_at, tests=test, level=level, full=full))

    @api.get("/models/{name}/predict")
    def predict(
        name: Text,
        value: Texts,
        key: Text | None = None,
        level: float = 0.95,
        at: Text | None = None,
        known_at: Text | None = None,
    ) -> Response:
        """Each key's next forecast. Each `value` is NAME=VALUE, for a feature that is not a lag."""
        if not all("=" in pair for pair in value):
            raise InputError("Write each value as NAME=VALUE.")
        values = dict(pair.split("=", 1) for pair in value)
        return as_json(store.predict(name, key, values=values, level=level, at=at, known_at=known_at))

    @api.get("/models/{name}/compare")
    def compare(
        name: Text,
        key: Texts,
        others: Annotated[list[Text], Query(alias="with", default_factory=list)],
        term: Text | None = None,
        start: Annotated[Text | None, Query(alias="from")] = None,
        at: Text | None = None,
        known_at: Text | None = None,
        seed: Annotated[int | None, Query(ge=0)] = None,
    ) -> Response:
        """Rank the model's keys or, given `with`, this model and others."""
        return as_json(
            store.compare(
                name, *others, keys=key, term=term, start=start, at=at, known_at=known_at, seed=seed
            )
        )

    @api.get("/models/{name}/charts")
    def model_charts(
        name: Text,
        key: Text | None = None,
        known_at: Text | None = None,
        overlay: Text | None = None,
        by_step: bool = False,
    ) -> Response:
        """The Vega-Lite specs that `betatrail plot` draws."""
        return as_json(
            [
                {**spec, "config": THEME}
                for spec in charts.panels(store, name, key, known_at, by_step, overlay)
            ]
        )

    @api.get("/models/{name}/keys")
    def keys(name: Text) -> Response:
        """Each key's latest estimates."""
        with store.scope(name) as scope:
            return as_json(overview.latest(scope))

    @api.get(
        "/models/{name}/events",
        responses={200: {"content": {"text/event-stream": {}}}},
        response_class=Response,
    )
    async def events(name: Text, key: Text | None = None) -> Response:
        """New trajectory rows as Server-Sent Events. `restated` says that earlier ones changed."""
        tail = await run_in_threadpool(overview.Tail, store.database, name, key)

        async def messages() -> AsyncIterator[bytes]:
            yield b": connected\n\n"
            while not is_stopping():
                for _ in range(int(15 / POLL_SECONDS)):
                    if news := await run_in_threadpool(tail.news):
                        yield b"".join(
                            b"event: %s\ndata: %s\n\n" % (kind.encode(), writers.to_json(data))
                            for kind, data in news
                        )
                    elif not is_stopping():
                        await asyncio.sleep(POLL_SECONDS)
                yield b": still here\n\n"  # or proxies hang up

        return StreamingResponse(
            messages(), media_type="text/event-stream", headers={"Cache-Control": "no-store"}
        )

    @api.get("/status")
    def status() -> Response:
        """Each stream's health, and each model's progress."""
        return as_json(store.status())

    @api.get("/overview")
    def glance() -> Response:
        """The status, with which feeds are stale, and each model's estimates and recent path."""
        told, streams = store.status(), daemon.config.streams
        for stream in told["streams"]:
            settings, newest = (
                streams.get(stream["name"]),
                stream["newest"] and times.parse_time(stream["newest"]),
            )
            stream |= {
                "source": settings and settings.source,
                "stale": bool(settings and settings.overdue(newest, times.now())),
            }
        with store.database.reading() as connection:
            for model in told["models"]:
                model |= overview.glance(Scope(connection, model["name"]))
        return as_json(told)

    @api.get("/changed")
    def changed() -> Response:
        """When anything was last learned or restated, in microseconds. It is cheap to poll."""
        return as_json(latest_change(store))

    return api


def _encoded(listing: Listing, style: str) -> Iterator[bytes]:
    if style != "parquet":
        yield from writers.csv_chunks(listing) if style == "csv" else writers.json_chunks(listing)
        return
    with TemporaryFile() as file:
        writers.write_parquet(listing, file)
        file.seek(0)
        yield from iter(lambda: file.read(1 << 20), b"")
