"""Reads a Kafka topic in a consumer group, with the offsets kept in our store.

Each partition's cursor holds the next offset and an epoch. A new owner raises the epoch, so the
store refuses whatever the former owner still had in hand.
"""

import logging
from collections import deque
from contextlib import closing
from itertools import compress
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from betatrail.stream.errors import import_extra
from betatrail.stream.sources.base import Context, Cursor, Delivery, Gap, Move, Pull, SourceError
from betatrail.stream.sources.environment import Secrets
from betatrail.stream.sources.messages import read_messages
from betatrail.stream.sources.settings import KafkaStream

if TYPE_CHECKING:
    import confluent_kafka as kafka
else:
    kafka = import_extra("confluent_kafka", "kafka")

BATCH = 10_000  # messages
WAIT = 0.1  # seconds for a batch to fill
BROKER_TIMEOUT = 10.0
JOIN_TIMEOUT = 120.0  # a dead member holds its partitions for 45 seconds by default
FIXED = {"enable.auto.commit": False, "enable.partition.eof": True, "auto.offset.reset": "error"}
Code = kafka.KafkaError
OUTAGES = (Code._ALL_BROKERS_DOWN, Code._AUTHENTICATION, Code._SSL)


def pull(stream: KafkaStream, context: Context) -> Pull:
    secrets = Secrets()
    try:
        with closing(Member(stream, context, secrets)) as member:
            while not context.stop.is_set() and not (context.once and member.has_caught_up):
                yield from member.poll()
    except kafka.KafkaException as error:
        raise SourceError(f"Kafka: {secrets.hide(error.args[0].str())}") from None


class Member:
    """One stay in the consumer group."""

    def __init__(self, stream: KafkaStream, context: Context, secrets: Secrets) -> None:
        self.stream, self.context, self.secrets = stream, context, secrets
        self.owned: dict[int, Cursor] = {}
        self.unread_until: dict[int, int] = {}  # each partition's end when it was assigned
        self.claims: deque[Delivery] = deque()
        self.outages: list[kafka.KafkaError] = []
        self.has_joined = False
        self.join_deadline = monotonic() + JOIN_TIMEOUT
        self.client: dict[str, Any] = {
            name: secrets.expand(value) if isinstance(value, str) else value
            for name, value in stream.client.items()
        }
        group = stream.group or self.client.get("group.id") or f"betatrail-{context.stream}"
        ours = {"group.id": group, "error_cb": self._note, "logger": self}
        self.consumer = kafka.Consumer(self.client | FIXED | ours)
        self.consumer.subscribe([stream.topic], on_assign=self._assign, on_revoke=self._revoke)

    @property
    def has_caught_up(self) -> bool:
        return self.has_joined and not self.unread_until

    def poll(self) -> Pull:
        messages = self.consumer.consume(BATCH, WAIT)
        while self.claims:
            yield self.claims.popleft()
        if any(map(kafka.Message.error, messages)):
            messages = [message for message in messages if not self._is_notice(message)]
        if delivery := self._take(messages):
            yield delivery
        if self.outages:
            raise kafka.KafkaException(self.outages[0])
        if not self.has_joined and monotonic() > self.join_deadline:
            raise SourceError("Kafka: the group did not admit us. Check the client settings.")

    def close(self) -> None:
        self.consumer.close()

    def log(self, level: int, template: str, *values: object) -> None:
        """Stands in for a logger, since librdkafka quotes settings."""
        logging.getLogger(__name__).log(level, "%s", self.secrets.hide(template % values))

    def _note(self, error: kafka.KafkaError) -> None:
        if error.fatal() or error.code() in OUTAGES:
            self.outages.append(error)

    def _is_notice(self, message: kafka.Message) -> bool:
        if (error := message.error()) is None:
            return False
        if error.code() == Code._PARTITION_EOF:
            self.unread_until.pop(message.partition() or 0, None)
        else:
            self.outages.append(error)  # offsets discarded meanwhile show on the next assignment
        return True

    def _name(self, partition: int) -> str:
        return f"{self.stream.topic}/{partition}"

    def _assign(self, consumer: kafka.Consumer, partitions: list[kafka.TopicPartition]) -> None:
        """Start at the stored offsets. The claim commits before any message that follows it."""
        stored = self.context.stored.cursors()
        moves, gaps = {}, []
        for part in partitions:
            low, high = consumer.get_watermark_offsets(part, BROKER_TIMEOUT)
            name = self._name(part.partition)
            first = high if self.client.get("auto.offset.reset") == "latest" else low
            cursor = stored.get(name, {"offset": first, "epoch": 0})
            if cursor["offset"] > high:
                raise SourceError(
                    f"Kafka: {name} ends before the stored offset {cursor['offset']}. "
                    "If the topic was made anew, give the stream a new name."
                )
            if cursor["offset"] < low:
                lost = f"offsets {cursor['offset']} to {low - 1}"
                gaps.append(Gap("", None, None, f"{name}: the broker has discarded {lost}"))
            part.offset = max(cursor["offset"], low)
            self.owned[part.partition] = {"offset": part.offset, "epoch": cursor["epoch"] + 1}
            self.unread_until[part.partition] = high
            moves[name] = Move(stored.get(name), self.owned[part.partition])
        strategy = self.client.get("partition.assignment.strategy", "")
        if "cooperative" in strategy or self.client.get("group.protocol") == "consumer":
            consumer.incremental_assign(partitions)
        else:
            consumer.assign(partitions)
        self.claims.append(Delivery(cursors=moves, gaps=gaps))
        self.has_joined = True

    def _revoke(self, _: kafka.Consumer, partitions: list[kafka.TopicPartition]) -> None:
        for part in partitions:
            self.owned.pop(part.partition, None)
            self.unread_until.pop(part.partition, None)
        self.has_joined = False
        self.join_deadline = monotonic() + JOIN_TIMEOUT

    def _take(self, messages: list[kafka.Message]) -> Delivery | None:
        partitions = np.fromiter(map(kafka.Message.partition, messages), np.int64)
        offsets = np.fromiter(map(kafka.Message.offset, messages), np.int64)
        is_new = np.zeros(len(messages), bool)
        moves = {}
        for partition in self.owned.keys() & np.unique(partitions).tolist():
            # A batch that spans a rebalance can hold a message twice, or one already committed.
            ours, cursor = partitions == partition, self.owned[partition]
            expected = np.maximum.accumulate(np.append(cursor["offset"], offsets[ours] + 1))
            is_new[ours] = offsets[ours] >= expected[:-1]
            self.owned[partition] = cursor | {"offset": int(expected[-1])}
            moves[self._name(partition)] = Move(cursor, self.owned[partition])
            if expected[-1] >= self.unread_until.get(partition, 0):
                self.unread_until.pop(partition, None)
        if not moves:
            return None
        taken = np.flatnonzero(is_new)
        batches, rejects = read_messages(
            list(map(kafka.Message.value, compress(messages, is_new))),
            self.stream,
            lambda index: f"{self._name(partitions[taken[index]])}, offset {offsets[taken[index]]}",
        )
        return Delivery(batches, moves, self.secrets.hide_in(rejects))
