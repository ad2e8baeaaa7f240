"""Sends what the outbox holds, until each receiver has taken it; and watches for stale feeds."""

import logging

from betatrail.jobs.config import Config
from betatrail.storage import catalog, outbox
from betatrail.storage.database import Database
from betatrail.storage.status import newest_time
from betatrail.stream import times
from betatrail.stream.errors import BetatrailError, StoreError
from betatrail.stream.sources.environment import Secrets
from betatrail.stream.sources.schedules import backoff

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, database: Database, config: Config) -> None:
        self.database, self.config = database, config
        self.stale = {name: alert.stale for name, alert in config.alerts.items() if alert.stale}
        self._is_new = True

    def check_interval(self, longest: float) -> float:
        """Seconds between checks: often enough for the shortest `stale_after`."""
        spans = (self.config.streams[stream].stale_after for stream in self.stale.values())
        return min([longest, *(times.parse_span(span) / times.SECOND / 2 for span in spans if span)])

    def check_feeds(self) -> None:
        for name, stream in self.stale.items():
            try:
                self._check_feed(name, stream)
            except StoreError as error:
                log.error("%s: %s", name, error)

    def deliver(self) -> None:
        """A new daemon tries everything at once, since its receivers may have been mended."""
        try:
            with self.database.turn("deliver alerts") as is_ours:
                failed = set()
                for letter in (
                    outbox.waiting(self.database, None if self._is_new else times.now()) if is_ours else ()
                ):
                    alert, receiver = (self.config.alerts.get(letter.alert), (letter.alert, letter.receiver))
                    if alert is None or receiver in failed:
                        continue
                    if error := _send(alert.notify[letter.receiver % len(alert.notify)], letter):
                        failed.add(receiver)
                        log.warning("%s: %s It will be tried again.", letter.alert, error)
                    retry = times.now() + int(backoff(letter.attempts + 1) * times.SECOND)
                    outbox.settle(self.database, letter, error, retry if error else None)
            self._is_new = False
        except StoreError as error:
            log.error("Alerts wait: %s", error)

    def _check_feed(self, name: str, stream: str) -> None:
        with self.database.writing() as transaction:
            record = catalog.stream(transaction.connection, stream)
            newest = newest_time(transaction.connection, record)
            is_stale = self.config.streams[stream].overdue(newest, times.now())
            if is_stale != outbox.recall(transaction, name, [""]).get("", {}).get("stale", False):
                outbox.remember(transaction, name, {"": {"stale": is_stale}})
                if is_stale and newest is not None:
                    body = (
                        "Its newest row is from "
                        f"{times.format_time(newest, times.Precision(record.precision))}."
                    )
                    outbox.post(
                        transaction, name, len(self.config.alerts[name].notify), f"{stream} is stale", body
                    )


def _send(address: str, letter: outbox.Letter) -> str | None:
    """What went wrong, if anything, in words that hold no secret."""
    import apprise

    sender = apprise.Apprise()
    try:
        if not sender.add(Secrets().expand(address)):
            return f"Receiver {letter.receiver + 1} is not an address that Apprise knows."
    except BetatrailError as error:
        return str(error)
    title = f"betatrail {letter.alert}: {' '.join(letter.title.split())}"
    was_taken = sender.notify(letter.body, title, body_format=apprise.NotifyFormat.TEXT)
    return None if was_taken else f"Receiver {letter.receiver + 1} did not take the message."
