"""Serves the app beside the scheduler, in a thread of its own."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from threading import Thread
from typing import TYPE_CHECKING

import uvicorn

from betatrail.jobs.config import Config
from betatrail.jobs.web.app import build_app
from betatrail.jobs.web.guard import Guard
from betatrail.jobs.web.push_route import PushRoute
from betatrail.stream.errors import BetatrailError, InputError

if TYPE_CHECKING:
    from betatrail.jobs.daemon import Daemon

log = logging.getLogger(__name__)
TOKEN = "BETATRAIL_TOKEN"


def check_exposure(config: Config) -> None:
    if config.listen is None or os.environ.get(TOKEN, "").strip():
        return
    with suppress(ValueError):
        if config.listen[0] == "localhost" or ip_address(config.listen[0]).is_loopback:
            return
    raise InputError(
        f"listen: {config.listen[0]} can be reached from other machines. Set {TOKEN} to a secret, "
        "or listen on 127.0.0.1."
    )


@contextmanager
def serving(daemon: "Daemon") -> Iterator[str | None]:
    """Gives the address served, once it takes connections."""
    if daemon.config.listen is None:
        yield None
        return
    host, port = daemon.config.listen
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise BetatrailError(
            f"Cannot listen on {host}:{port} ({os.strerror(error.errno or 0)}). Change `listen`."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    with listener:
        app = PushRoute(daemon, build_app(daemon, is_stopping=lambda: server.should_exit))
        guard = Guard(app, os.environ.get(TOKEN, "").strip(), lambda: [host.lower(), *daemon.config.hosts])
        options = uvicorn.Config(
            guard,
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_graceful_shutdown=5,
            proxy_headers=False,
            server_header=False,
            ws="none",
        )
        server: uvicorn.Server = uvicorn.Server(options)
        thread = Thread(target=server.run, args=([listener],), name="http")
        thread.start()
        log.info("Serving the API and the dashboard on %s", url)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
