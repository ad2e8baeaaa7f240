"""What every request passes before it reaches a route."""

import hmac
import socket
from collections.abc import Callable, Iterable

from starlette.types import ASGIApp, Receive, Scope, Send

from betatrail.jobs.web.refusals import RefusedError, refusal

LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
OPEN_PATHS = ("/", "/healthz", "/openapi.json")  # with /static/: they neither give nor take data


class Guard:
    def __init__(self, app: ASGIApp, token: str, hosts: Callable[[], Iterable[str]]) -> None:
        self.app, self.token, self.hosts = app, token.encode(), hosts
        self.own_names = {*LOCAL_NAMES, socket.gethostname().lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = self._objection(scope)
        await (refusal(RefusedError(*objection)) if objection else self.app)(scope, receive, send)

    def _objection(self, scope: Scope) -> tuple[int, str] | None:
        headers, path = dict(scope["headers"]), scope["path"]
        authority = headers.get(b"host", b"").decode("latin-1").lower()
        host = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
        # A page on another site can point its own name at this address, and would then be let in.
        if host not in self.own_names and host != scope["server"][0] and host not in self.hosts():
            return (403, "This host name is not served. If it is yours, list it under `hosts` in the config.")
        if scope["method"] not in ("GET", "HEAD"):
            origin = headers.get(b"origin", b"").decode("latin-1").lower()
            is_foreign = origin and origin.partition("://")[2] != authority
            if is_foreign or headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
                return 403, "Pages on other sites may not write here."
        if self.token and path not in OPEN_PATHS and not path.startswith("/static/"):
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self.token):
                return 401, "Send the daemon's BETATRAIL_TOKEN as `Authorization: Bearer TOKEN`."
        return None
