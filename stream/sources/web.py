"""A GET request whose address and headers may hold secrets."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import httpx

from betatrail.stream.sources.background import READER
from betatrail.stream.sources.base import SourceError
from betatrail.stream.sources.environment import Secrets
from betatrail.stream.sources.schedules import parse_retry_after
from betatrail.stream.sources.settings import WebStream

TIMEOUT = httpx.Timeout(10, read=90)

# These log addresses and headers. Requests that others make in this process are still logged.
for _name in ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy"):
    logging.getLogger(_name).addFilter(lambda record: record.threadName != READER)

_tls = cache(httpx.create_ssl_context)  # loading the certificates costs more than a request


@contextmanager
def get(
    stream: WebStream, secrets: Secrets, headers: Mapping[str, str] | None = None
) -> Iterator[httpx.Response]:
    """A successful response with its body unread. Call this on a reader thread."""
    given = {name: secrets.expand(value) for name, value in stream.headers.items()}
    sent = {"Accept-Encoding": "gzip", **given, **(headers or {})}
    try:
        with httpx.stream(
            "GET",
            secrets.expand(stream.url),
            headers={name.lower().encode(): value.encode() for name, value in sent.items()},
            timeout=TIMEOUT,
            verify=_tls(),
            follow_redirects=not stream.headers,  # or a key could go to another host
        ) as response:
            if not response.is_success:
                raise _refusal(response)
            yield response
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # Other errors can quote part of the request, in a form that `hide` would miss.
        cause = f": {secrets.hide(str(error))}" if isinstance(error, httpx.ConnectError) else ""
        raise SourceError(f"The request failed ({type(error).__name__}{cause}).") from None


def _refusal(response: httpx.Response) -> SourceError:
    status = response.status_code
    advice = " With headers set, url must be the final address." if response.is_redirect else ""
    return SourceError(
        f"The server answered HTTP {status} {httpx.codes.get_reason_phrase(status)}.{advice}",
        parse_retry_after(response.headers.get("Retry-After")),
    )
