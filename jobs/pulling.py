"""One stream's scheduled job: pull, commit, record how it went, and back off after a failure."""

import logging
from contextlib import closing
from threading import Event

from betatrail.jobs.advance import Advancer
from betatrail.storage import feeds
from betatrail.stream import times
from betatrail.stream.errors import BetatrailError, StoreError
from betatrail.stream.sources.base import Context, SourceError, StaleCursorError
from betatrail.stream.times import LATEST

log = logging.getLogger(__name__)
QUIET = 60 * times.SECOND  # how often an uneventful success is written down


class Puller:
    def __init__(self, advancer: Advancer, name: str, stop: Event, once: bool = False) -> None:
        self.advancer, self.database, self.name = advancer, advancer.database, name
        config = advancer.config
        self.stream, self.stop, self.once = config.streams[name], stop, once
        self.trigger = self.stream.trigger()
        self.contexts = [
            Context(
                own,
                feeds.StoredStream(self.database, own),
                config.file.folder,
                config.needed(own),
                stop,
                once,
            )
            for own in (*config.companions(name), name)
        ]
        self.failures = 0  # in a row
        self.has_problems = False
        self._recorded: dict[str, int] = {}  # when each stream's success was last written down

    def __call__(self) -> None:
        """Pull until it works. With `once`, try one time."""
        while (wait := self.attempt()) is not None and not self.once:
            log.info("%s: trying again in %.0f s.", self.name, wait)
            if self.stop.wait(wait):
                return

    def attempt(self) -> float | None:
        """Returns the seconds to wait before trying again, or None to keep to the schedule."""
        errors: list[BetatrailError] = []
        delivered = 0
        try:
            with self.database.turn(f"pull {self.name}", shared=self.stream.is_partitioned) as is_ours:
                if not is_ours or self._was_just_pulled():
                    return None
                for context in self.contexts:
                    delivered += self._pull(context, errors)
        except StoreError as error:
            log.error("%s: %s", self.name, error)
            errors.append(error)
        self.failures = self.failures + 1 if errors else 0
        if not errors:
            return None
        asked = max(getattr(error, "retry_after", None) or 0.0 for error in errors)
        wait = self.stream.backoff(self.failures, asked)
        # What works keeps its schedule, however long the part that fails has to wait.
        return (
            None
            if delivered and not asked and self._due(times.now()) < times.now() + wait * times.SECOND
            else wait
        )

    def _pull(self, context: Context, errors: list[BetatrailError]) -> int:
        name, delivered, earlier = context.stream, 0, len(errors)

        def fail(error: BetatrailError) -> None:
            log.error("%s: %s", name, error)
            errors.append(error)
            self._recorded.pop(name, None)
            feeds.record_pull(self.database, name, [str(error)])

        try:
            with closing(self.advancer.config.streams[name].pull(context)) as pull:
                for item in pull:
                    if isinstance(item, SourceError):
                        fail(item)
                        continue
                    report = self.advancer.advance(name, item)
                    delivered += 1
                    self.has_problems |= bool(report.problems)
                    if report.counts.total() > report.counts["duplicate"]:
                        log.info("%s: %s.", name, report)
                    report.log_warnings(name)
                    if len(errors) == earlier and self.stream.is_endless:
                        self.failures = 0
                        self._succeed(name)
        except StaleCursorError as error:
            log.warning("%s: %s", name, error)
        except BetatrailError as error:
            fail(error)
        except Exception as error:  # a fault in one source must not stop the others
            log.debug("%s failed", name, exc_info=True)
            fail(
                SourceError(f"The pull failed with {type(error).__name__}. Run with --verbose for the trace.")
            )
        if len(errors) == earlier and not self.stop.is_set():
            self._succeed(name, is_news=delivered > 0)
        return delivered

    def _succeed(self, name: str, is_news: bool = False) -> None:
        if is_news or times.now() - self._recorded.get(name, 0) > QUIET:
            self._recorded[name] = feeds.record_pull(self.database, name, [])

    def _due(self, after: int) -> int:
        due = self.trigger.get_next_fire_time(None, times.to_datetime(after))
        return times.from_datetime(due) if due else LATEST

    def _was_just_pulled(self) -> bool:
        """By another daemon, since the pull last fell due."""
        if self.once or not self.database.is_shared or self.stream.is_endless:
            return False
        last = feeds.last_success(self.database, self.name)
        return last is not None and last != self._recorded.get(self.name) and self._due(last) > times.now()
