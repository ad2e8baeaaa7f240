"""An address to poll and a stream of Server-Sent Events, both on loopback."""

import json

from support.loopback import Loopback


class FakeFeed(Loopback):
    """Answers every request with what `serve` last gave it."""

    def __init__(self):
        super().__init__()
        self.serve([])

    def serve(self, body, status=200, headers=None):
        """Bytes and text are sent as they are, anything else as JSON."""
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self._reply = (status, headers or {}, body)

    def answer(self, request):
        return self._reply


class FakeEvents(Loopback):
    """Numbers its events from 1, and resumes after Last-Event-ID."""

    def __init__(self, *, hang_up=False):
        """With `hang_up`, a connection closes once it has caught up."""
        super().__init__()
        self.hang_up = hang_up
        self._events = []

    def send(self, *records, kind=None):
        """Text is sent as it is, anything else as JSON."""
        for record in records:
            data = record if isinstance(record, str) else json.dumps(record)
            named = f"event: {kind}\n" if kind else ""
            self._events.append(f"{named}id: {len(self._events) + 1}\ndata: {data}\n\n".encode())

    def answer(self, request):
        sent = int(request.headers.get("last-event-id", 0))
        return 200, {"Content-Type": "text/event-stream"}, self._follow(sent)

    def _follow(self, sent):
        while True:
            news = self._events[sent:]
            sent += len(news)
            yield from news
            if self.hang_up or self.closed.wait(0.01):
                return
