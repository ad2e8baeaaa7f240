"""Pushed events. Whatever arrives during one commit shares the next."""

import asyncio
import hashlib
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from betatrail.jobs.report import FATE_NAMES
from betatrail.jobs.web.refusals import RefusedError
from betatrail.storage import catalog, feeds
from betatrail.storage.database import Transaction
from betatrail.storage.identity import Fate
from betatrail.stream.errors import BetatrailError, InputError, StoreError
from betatrail.stream.files import read_records
from betatrail.stream.observations import Reject
from betatrail.stream.sources.base import Delivery

if TYPE_CHECKING:
    from betatrail.jobs.daemon import Daemon

log = logging.getLogger(__name__)
MOST_WAITING_BYTES = 64_000_000
OVERHEAD = 10_000  # bytes charged to each request, which bounds their number too
LINGER_SECONDS = 0.004
WRITER = ThreadPoolExecutor(1, "pushes")
HOW = "Send an object, an array of them, or one on each line."


@dataclass
class Push:
    stream: str
    events: list[Any]
    receipt: str | None  # the idempotency key
    digest: str
    answer: "asyncio.Future[dict[str, Any]]"
    outcome: dict[str, Any] | Exception = field(default_factory=dict)


def parse_events(body: bytes) -> list[Any]:
    """An object, an array or a line each. A bad line among good ones stays text, to set aside."""
    body = body.removeprefix(b"\xef\xbb\xbf")
    try:
        parsed = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if isinstance(parsed := _parse_leniently(body), str):
            parsed = [_parse_leniently(line) for line in body.splitlines() if line.strip()]
            if body.lstrip().startswith(b"[") or not any(isinstance(event, dict) for event in parsed):
                raise InputError(f"The body is not JSON ({error}). {HOW}") from None
    if not isinstance(parsed, dict | list):
        raise InputError(HOW)
    return parsed if isinstance(parsed, list) else [parsed]


def _parse_leniently(line: bytes) -> Any:
    """Unlike orjson this reads NaN, which Python's clients write."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return line[:1000].decode(errors="replace")


class PushQueue:
    def __init__(self, daemon: "Daemon") -> None:
        self.daemon = daemon
        self._waiting: list[Push] = []
        self._waiting_bytes = 0
        self._expected = 1  # how many requests were under way as the last commit ended
        self._are_all_here = asyncio.Event()
        self._draining: asyncio.Task[None] | None = None

    async def push(self, stream: str, body: bytes, receipt: str | None) -> dict[str, Any]:
        """Returns once the events are on disk and learned."""
        if self._waiting_bytes + (size := len(body) + OVERHEAD) > MOST_WAITING_BYTES:
            raise RefusedError(429, "More is arriving than can be stored. Send this again.")
        digest = hashlib.blake2b(body, digest_size=16).hexdigest() if receipt else ""
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(Push(stream, parse_events(body), receipt, digest, answer))
        if len(self._waiting) >= self._expected:
            self._are_all_here.set()
        self._draining = self._draining or asyncio.create_task(self._drain())
        self._waiting_bytes += size
        try:
            return await answer  # type: ignore[no-any-return]
        finally:
            self._waiting_bytes -= size

    async def _drain(self) -> None:
        while self._waiting:
            if len(self._waiting) < self._expected:
                # Those just answered tend to come straight back, and a commit costs more than this.
                self._are_all_here.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._are_all_here.wait(), LINGER_SECONDS)
            taken, self._waiting = self._waiting, []
            await asyncio.get_running_loop().run_in_executor(WRITER, self._commit_all, taken)
            self._expected = len(taken) + len(self._waiting)
            _answer(taken)
        self._draining = None

    def _commit_all(self, pushes: list[Push]) -> None:
        for stream in dict.fromkeys(push.stream for push in pushes):
            self._commit([push for push in pushes if push.stream == stream])

    def _commit(self, group: list[Push]) -> None:
        try:
            self.daemon.advancer.transact(lambda transaction: self._advance(transaction, group))
        except Exception as error:
            # One request must not fail the others.
            if len(group) > 1 and not isinstance(error, StoreError):
                for push in group:
                    self._commit([push])
                return
            log.error("%s: %s", group[0].stream, error, exc_info=not isinstance(error, BetatrailError))
            for push in group:
                push.outcome = error

    def _advance(self, transaction: Transaction, group: list[Push]) -> None:
        advancer, name = self.daemon.advancer, group[0].stream
        fresh = _unrepeated(transaction, name, group)
        events = [event for push in fresh for event in push.events]
        batch, unreadable = read_records(events, advancer.config.stream(name))
        rejects = [
            Reject("a pushed event", reason, repr(events[n])[:1000]) for n, reason in unreadable.items()
        ]
        report = advancer.within(transaction, name, Delivery([batch], rejects=rejects), is_pushed=True)
        report.log_warnings(name)
        places = np.delete(np.arange(len(events)), list(unreadable))
        fates = np.full(len(events), Fate.REFUSED, np.int8)
        fates[places] = report.fates
        reasons = unreadable | {int(places[row]): reason for row, reason in report.row_reasons.items()}
        listed = fates.tolist()
        for push, (start, stop) in zip(
            fresh, pairwise(accumulate((len(p.events) for p in fresh), initial=0)), strict=True
        ):
            told = (
                [{"event": n - start, "reason": reasons[n]} for n in range(start, stop) if n in reasons]
                if reasons
                else []
            )
            push.outcome = _reply(listed[start:stop]) | ({"reasons": told[:20]} if told else {})


def _unrepeated(transaction: Transaction, name: str, group: list[Push]) -> list[Push]:
    """The pushes to store. Those whose idempotency key has been seen are answered here."""
    digests = {push.receipt: push.digest for push in reversed(group) if push.receipt}
    if not digests:
        return group
    seen, fresh = (
        feeds.claim_receipts(transaction, catalog.stream(transaction.connection, name).id, digests),
        [],
    )
    for push in group:
        if push.receipt not in seen:
            fresh.append(push)
            seen |= {push.receipt: push.digest} if push.receipt else {}
        elif seen[push.receipt or ""] == push.digest:
            push.outcome = _reply([Fate.DUPLICATE] * len(push.events))
        else:
            push.outcome = RefusedError(
                409, "This Idempotency-Key came before with another body. Nothing was stored."
            )
    return fresh


def _reply(fates: list[int]) -> dict[str, Any]:
    return {name: fates.count(fate) for fate, name in FATE_NAMES.items()}


def _answer(group: list[Push]) -> None:
    for push in group:
        if isinstance(push.outcome, Exception) and not push.answer.done():
            push.answer.set_exception(push.outcome)
        elif isinstance(push.outcome, dict) and not push.answer.done():
            push.answer.set_result(push.outcome)
