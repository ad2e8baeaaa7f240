"""Rebuilds what a model believed at any step, from the nearest checkpoint and the log."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from betatrail.storage import checkpoints
from betatrail.storage.checkpoints import START, Checkpoint
from betatrail.storage.follower import Follower, Stretch
from betatrail.storage.log import Log, Partners
from betatrail.storage.scope import Scope
from betatrail.stream.errors import InputError, NotFoundError
from betatrail.stream.inference.summary import Recent
from betatrail.stream.listing import Page, Text
from betatrail.stream.ragged import Ragged
from betatrail.stream.times import LATEST, Moment, parse_time

At = Moment | int | None  # a time, or a step


class Recalled(NamedTuple):
    head: Checkpoint
    recent: Recent

    @property
    def state(self) -> Ragged:
        return Ragged.from_bytes([self.head.state or b""])


class Recall:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.connection, self.model = scope, scope.connection, scope.model
        self.fold = scope.model.fold(detailed=True)
        self.log = Log(self.connection, scope.stream, scope.horizon, self.fold.columns)
        self.partners = Partners(self.connection, self.model.joins, scope.horizon)

    def one(self, key: str | None, at: At = None, rows: int | None = 0) -> tuple[str, Recalled]:
        """The key named, or else the only one."""
        keys = self.scope.keys(key)
        if key is None and len(keys) > 1:
            keys = {name: keys[name] for name in self.each(at)}
        if len(keys) > 1:
            raise InputError(
                f"{self.model.name} has {len(keys):,} keys. Name one, such as {next(iter(keys))!r}."
            )
        for name, number in keys.items():
            if (found := self.at(number, at, rows)).head.step:
                require_step(at, found.head.step)
                return name, found
        when = "yet" if at is None and self.scope.is_present else "by then"
        of_key = f" of {key}" if key else ""
        raise NotFoundError(
            f"{self.model.name} has learned nothing{of_key} {when}. `betatrail status` shows its stream."
        )

    def each(self, at: At = None) -> dict[str, Ragged]:
        """The state of every key that has learned something."""
        keys = self.scope.keys(None)
        if at is None and self.scope.is_present and self.fold.saves_whole_state:
            heads = checkpoints.heads(self.connection, self.model.id)
        else:
            heads = {number: self.at(number, at).head for number in keys.values()}
        return {
            name: Ragged.from_bytes([head.state or b""])
            for name, number in keys.items()
            if (head := heads.get(number, START)).step
        }

    def at(self, key: int, at: At = None, rows: int | None = 0) -> Recalled:
        """A key's state, with up to `rows` of its latest rows; None keeps them all."""
        until, last_step = bounds(at)
        if last_step != LATEST:
            until = checkpoints.time_by_step(
                self.connection, self.model.id, key, last_step, self.scope.horizon
            )
        start = START
        if rows is not None:
            start = self._latest(key, "step", min(last_step, self._latest(key, "time", until).step) - rows)
        follower, parts = Follower(self.fold, {key: start}), [Recent.of(self.fold.nothing())]
        for batch in self.log.after({key: start.place}, until):
            batch = self.partners.join(batch)
            while len(batch) and (left := last_step - follower.heads[key].step) > 0:
                taken = self._rows_for(follower, batch, left)
                parts.append(Recent.of(follower.follow(batch.slice(0, taken)).folded))
                parts = parts if rows is None else [Recent.joined(parts, rows)]
                batch = batch.slice(taken)
            if len(batch):
                break
        return Recalled(follower.heads[key], Recent.joined(parts, rows))

    def trail(self, key: int) -> list[Checkpoint]:
        """Every checkpoint of a key, and last its head."""
        start = self._latest(key, "time", LATEST)
        stored = checkpoints.of_key(self.connection, self.model.id, key, self.scope.horizon)
        trail = [point for point in stored if point.position <= start.position]
        follower = Follower(self.fold, {key: start})
        for batch in self.log.after({key: start.place}):
            trail += [point for _, point in follower.follow(self.partners.join(batch)).checkpoints]
        return [point for point in trail if point.position < follower.heads[key].position] + [
            follower.heads[key]
        ]

    def stretches(
        self, keys: list[int], until: int = LATEST, follower: Follower | None = None
    ) -> Iterator[Stretch]:
        """The whole log folded afresh, key by key in the order given."""
        follower = follower or Follower(self.fold)
        for batch in self.log.after(dict.fromkeys(keys), until):
            yield follower.follow(self.partners.join(batch))

    def pages(self, keys: Mapping[str, int], until: int) -> Iterator[Page]:
        if self.fold.model.finds_labels:  # the columns are those that had been found by then
            self.fold.found.clear()
            for _ in self.stretches(list(self.scope.keys(None).values())):
                pass
        numbers, names = np.array(list(keys.values()), np.int64), list(keys)
        order = numbers.argsort()
        yield self.fold.empty_page()
        for stretch in self.stretches(numbers.tolist(), until):
            named = Text(order[numbers.searchsorted(stretch.keys, sorter=order)], names)
            yield self.fold.page(stretch.folded, stretch.times, named)

    def _rows_for(self, follower: Follower, batch: pa.Table, steps: int) -> int:
        """How many of the rows can be folded without taking more than so many steps."""
        if steps >= len(batch) or not self.fold.saves_whole_state:
            return min(steps, len(batch))
        trial = Follower(self.fold, dict(follower.heads)).follow(batch).folded.positions
        return int(trial[steps - 1]) + 1 if len(trial) >= steps else len(batch)

    def _latest(self, key: int, by: str, bound: int) -> Checkpoint:
        if not self.fold.saves_whole_state:
            return START
        # By step, strictly before: the rows that end a checkpoint may lie past the last one
        # learned.
        return checkpoints.latest(
            self.connection, self.model.id, key, by, bound - (by == "step"), self.scope.horizon
        )


def require_step(at: At, last: int) -> None:
    """So that a year is not taken for a step."""
    if last < (step := bounds(at)[1]) < LATEST:
        raise InputError(f"There is no step {step}: the last is {last}.")


def bounds(at: At) -> tuple[int, int]:
    """The last time and the last step to fold."""
    if at is None:
        return LATEST, LATEST
    if isinstance(at, int | np.integer) or (isinstance(at, str) and re.fullmatch(r"\d{1,15}", at, re.ASCII)):
        return LATEST, int(at)
    return parse_time(at, end_of_day=True), LATEST
