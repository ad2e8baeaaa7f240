"""Network reads on a thread of their own, so that a silent server cannot hold up a shutdown."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from queue import Empty, Full, Queue
from threading import Event, Thread
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

READER = "betatrail-reader"  # the name of the threads
TICK = 0.1  # seconds between looks at the stop signal
BACKLOG = 1024  # items read ahead


class Stopped(Exception):
    """The daemon is shutting down. This ends a pull without a failure."""


def arrivals(
    items: Generator[T, None, None], stop: Event, patience: float = float("inf")
) -> Generator[list[T], None, None]:
    """Lists of the items that came since the last list.

    Once an item has come, `patience` seconds without another end the lists.
    """
    queue: Queue[T] = Queue(BACKLOG)
    abandoned = Event()
    failures: list[Exception] = []

    def read() -> None:
        try:
            with closing(items):
                for item in items:
                    while not abandoned.is_set():
                        with suppress(Full):
                            queue.put(item, timeout=TICK)
                            break
                    else:
                        return
        except Exception as error:
            failures.append(error)

    reader = Thread(target=read, name=READER, daemon=True)
    reader.start()
    deadline = float("inf")
    try:
        while (reader.is_alive() and monotonic() < deadline) or not queue.empty():
            if stop.is_set():
                raise Stopped
            try:
                first = queue.get(timeout=TICK)
            except Empty:
                continue
            yield [first, *(queue.get() for _ in range(queue.qsize()))]
            deadline = monotonic() + patience
    finally:
        abandoned.set()
    if failures:
        raise failures[0]


def unless_stopped(call: Callable[[], T], stop: Event) -> T:
    """The result of a call that may block."""

    def result() -> Generator[T, None, None]:
        yield call()

    return next(arrivals(result(), stop))[0]
