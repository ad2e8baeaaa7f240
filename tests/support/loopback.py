"""The HTTP server under the fake feeds."""

from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit


class Request(NamedTuple):
    path: str
    query: dict
    headers: dict  # with lower-case names
    body: bytes


class Loopback:
    """A context manager that serves `answer(request) -> (status, headers, body)` at `url`.

    A body is bytes, or an iterator of bytes that are sent as they come.
    """

    def __init__(self):
        self.requests = []
        self.closed = Event()
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                parts = urlsplit(self.path)
                headers = {name.lower(): value for name, value in self.headers.items()}
                sent = self.rfile.read(int(headers.get("content-length", 0)))
                request = Request(unquote(parts.path), dict(parse_qsl(parts.query)), headers, sent)
                owner.requests.append(request)
                status, headers, body = owner.answer(request)
                if isinstance(body, bytes):
                    headers, body = {"Content-Length": len(body)} | headers, [body]
                with suppress(ConnectionError):
                    self.send_response(status)
                    for name, value in headers.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    for chunk in body:
                        self.wfile.write(chunk)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def answer(self, request):
        raise NotImplementedError

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
