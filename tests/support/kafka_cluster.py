"""A Kafka topic for one test: on librdkafka's mock cluster, or on BETATRAIL_TEST_KAFKA."""

import json
import os
from uuid import uuid4

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

PARTITIONS = 4  # what the mock gives every topic


class Topic:
    """A context manager. `settings` are those of a stream that reads the topic."""

    def __init__(self):
        self.name = f"betatrail-test-{uuid4().hex}"
        self.servers = os.environ.get("BETATRAIL_TEST_KAFKA")
        self.is_mock = not self.servers
        client = {"partitioner": "murmur2_random", "log_level": 3, "linger.ms": 0}
        if self.is_mock:
            self._producer = Producer(client | {"test.mock.num.brokers": 1})
            [broker] = self._producer.list_topics(self.name, timeout=30).brokers.values()
            self.servers = f"{broker.host}:{broker.port}"
        else:
            client["bootstrap.servers"] = self.servers
            self._admin = AdminClient({"bootstrap.servers": self.servers})
            self._admin.create_topics([NewTopic(self.name, PARTITIONS)])[self.name].result()
            self._producer = Producer(client)

    def settings(self, **client):
        quick = {"bootstrap.servers": self.servers, "fetch.wait.max.ms": 20}
        if self.is_mock:  # the classic protocol makes each join wait three seconds
            quick["group.protocol"] = "consumer"
        return {"source": "kafka", "topic": self.name, "group": self.name, "client": quick | client}

    def send(self, *records, partition=-1, key=None):
        """Bytes and None are sent as they are, anything else as JSON."""
        for record in records:
            value = record if isinstance(record, bytes | None) else json.dumps(record)
            self._producer.produce(self.name, value, key, partition=partition)
        assert self._producer.flush(30) == 0

    def send_by_key(self, records, field):
        for record in records:
            self._producer.produce(self.name, json.dumps(record), record[field])
            self._producer.poll(0)
        assert self._producer.flush(30) == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._producer.close()
        if not self.is_mock:
            self._admin.delete_topics([self.name])[self.name].result()
