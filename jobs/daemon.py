"""The running service: scheduled pulls, alerts and HTTP, until a signal stops it."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from queue import SimpleQueue
from threading import Event

from apscheduler.events import EVENT_JOB_ERROR, EVENT_JOB_EXECUTED
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from betatrail.jobs.advance import Advancer
from betatrail.jobs.alerts.courier import Courier
from betatrail.jobs.config import Config
from betatrail.jobs.config_file import ConfigFile
from betatrail.jobs.pulling import Puller
from betatrail.jobs.sync import sync
from betatrail.storage import Store
from betatrail.stream.errors import BetatrailError, InputError

log = logging.getLogger(__name__)
HEARTBEAT = 30  # seconds; it also wakes the scheduler after the machine has slept
MAIL_ROUND = 2


class Daemon:
    def __init__(self, path: Path) -> None:
        self.config = Config(ConfigFile(path))
        self.signals: SimpleQueue[int] = SimpleQueue()  # unlike an Event, safe in a signal handler

    def run_once(self) -> bool:
        """Pull each stream, learn, send the alerts that are due, and say whether all went well."""
        with self._opened(), self._scheduled(once=True) as pullers:
            finished = 0
            while finished < len(pullers) and self.signals.get() == 0:
                finished += 1
            courier = Courier(self.store.database, self.config)
            courier.check_feeds()
            courier.deliver()
        return finished == len(pullers) and not any(
            puller.failures or puller.has_problems for puller in pullers
        )

    def run(self, when_ready: Callable[[str | None], None] = lambda url: None) -> None:
        """Until SIGTERM or Ctrl-C. SIGHUP reads the config again."""
        from betatrail.jobs.web.server import check_exposure, serving

        check_exposure(self.config)
        with self._opened(), serving(self) as url:
            when_ready(url)
            while True:
                with self._scheduled(once=False):
                    while (changed := self._next_config()) is self.config:
                        pass
                if changed is None:
                    break
                self._adopt(changed)
        log.info("Stopped.")

    @contextmanager
    def _opened(self) -> Iterator[None]:
        with Store(self.config.file.store, create=True) as self.store, self.store.database.daemon_lock():
            with _signals_to(self.signals, immediately=True):
                sync(self.store.database, self.config, retire=True)
            self.advancer = Advancer(self.store.database, self.config)
            with _signals_to(self.signals):
                yield

    @contextmanager
    def _scheduled(self, once: bool) -> Iterator[list[Puller]]:
        stop, streams = Event(), self.config.file.section("streams")
        pullers = [
            Puller(self.advancer, name, stop, once) for name in streams if self.config.streams[name].is_pulled
        ]
        # A late job runs late, and once: each pull catches up from its cursor.
        defaults = {"misfire_grace_time": None, "coalesce": True, "next_run_time": datetime.now(UTC)}
        scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(len(pullers) + 2)}, timezone=UTC
        )
        for puller in pullers:
            scheduler.add_job(
                puller.__call__, "date" if once else puller.trigger, name=puller.name, **defaults
            )
        if once:
            scheduler.add_listener(lambda event: self.signals.put(0), EVENT_JOB_EXECUTED | EVENT_JOB_ERROR)
        else:
            courier = Courier(self.store.database, self.config)
            scheduler.add_job(
                courier.check_feeds, "interval", seconds=courier.check_interval(HEARTBEAT), **defaults
            )
            if self.config.alerts:
                scheduler.add_job(courier.deliver, "interval", seconds=MAIL_ROUND, **defaults)
        scheduler.start()
        try:
            yield pullers
        finally:
            stop.set()
            scheduler.shutdown()

    def _next_config(self) -> Config | None:
        """Wait for a signal. None means stop; a config that is wrong leaves the present one."""
        if self.signals.get() != getattr(signal, "SIGHUP", None):
            return None
        try:
            changed = Config(ConfigFile(self.config.file.path))
            if (changed.file.store, changed.listen) != (self.config.file.store, self.config.listen):
                raise InputError("store and listen change only with a restart.")
        except BetatrailError as error:
            log.error("Keeping the old config. %s", error)
            return self.config
        return changed

    def _adopt(self, changed: Config) -> None:
        try:
            sync(self.store.database, changed, retire=True)
        except BetatrailError as error:
            log.error("Keeping the old config. %s", error)
        else:
            self.config, self.advancer = changed, Advancer(self.store.database, changed)
            log.info("Reloaded %s.", changed.file.path)


@contextmanager
def _signals_to(queue: "SimpleQueue[int]", immediately: bool = False) -> Iterator[None]:
    """With `immediately`, a stop interrupts the work at hand, which rolls back."""

    def handle(number: int, frame: object) -> None:
        if immediately and number in (signal.SIGINT, signal.SIGTERM):
            raise SystemExit(0)
        queue.put(number)

    with ExitStack() as restore:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if number := getattr(signal, name, None):
                restore.callback(signal.signal, number, signal.signal(number, handle))
        yield
