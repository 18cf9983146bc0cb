"""The broker as the harness sees it: topics, offsets and sizes."""

import hashlib
import json
import time
from contextlib import suppress
from itertools import repeat

import polars as pl
from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.failure import RunError
from benchmarks.workloads import Source
from transom.localkafka.broker import LocalKafka

_LOAD_SLICE = 100_000
_TIMEOUT_S = 60


def local_broker() -> LocalKafka:
    """Kafka's defaults, but groups form at once, old event time expires nothing and deletes are prompt."""
    properties = {
        "group.initial.rebalance.delay.ms": "0",
        "log.retention.ms": "-1",
        "log.segment.delete.delay.ms": "0",
    }
    return LocalKafka(quick=False, properties=properties)


class Cluster:
    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap
        # Failures are raised. The log would only repeat, at the very end, that the broker has gone.
        self._client = {"bootstrap.servers": bootstrap, "log_level": 2}
        self._admin = AdminClient(self._client)
        # Not the admin client, whose list_offsets goes on failing once it has met a topic with no leader.
        self._watcher = Consumer({**self._client, "group.id": "bench-reader"})
        batching = {"linger.ms": 2, "batch.size": 256 << 10, "queue.buffering.max.messages": 10 * _LOAD_SLICE}
        self._producer = Producer({**self._client, **batching, "enable.idempotence": True})

    def topics(self, containing: str) -> dict[str, int]:
        """Names, with their numbers of partitions."""
        found = self._admin.list_topics(timeout=_TIMEOUT_S).topics
        return {name: len(topic.partitions) for name, topic in found.items() if containing in name}

    def create(self, topic: str, partitions: int) -> None:
        self._admin.create_topics([NewTopic(topic, partitions, config={"retention.ms": "-1"})])[
            topic
        ].result()
        for _ in range(300):
            with suppress(KafkaException):  # Raised until every partition has its leader.
                if len(self._watcher.list_topics(topic, _TIMEOUT_S).topics[topic].partitions) == partitions:
                    self.ends(topic, partitions)
                    return
            time.sleep(0.1)
        raise RunError(f"the topic {topic} did not come up")

    def delete(self, containing: str) -> None:
        if names := list(self.topics(containing)):
            for deleted in self._admin.delete_topics(names).values():
                deleted.result()

    def loaded(self, source: Source, events: pl.DataFrame) -> str:
        """The topic that holds these events. It is written once and shared by all engines and workloads."""
        sample = source.payloads(events.gather_every(1009)).to_list()
        topic = "bench-input-" + hashlib.sha256(repr((source, sample)).encode()).hexdigest()[:12]
        if self.topics(topic) and sum(self.ends(topic, source.partitions)) * source.items == events.height:
            return topic
        self.delete(topic)
        self.create(topic, source.partitions)
        self.load(topic, source, events)
        return topic

    def load(self, topic: str, source: Source, events: pl.DataFrame) -> None:
        for rows in events.iter_slices(_LOAD_SLICE):
            self.send(topic, rows.with_columns(value=source.payloads(rows)).drop_nulls("value"))
            self.flush(topic)

    def flush(self, topic: str) -> None:
        if self._producer.flush(120):
            raise RunError(f"the broker does not take records for {topic}")

    def send(self, topic: str, rows: pl.DataFrame) -> None:
        """Queues records, and does not wait for them."""
        produce = self._producer.produce
        columns = (rows["value"], rows["key"].cast(pl.Binary), rows["partition"])
        stamps = rows["timestamp"].to_list() if "timestamp" in rows.columns else repeat(0)  # 0 is now
        for value, key, partition, stamp in zip(*(it.to_list() for it in columns), stamps, strict=False):
            produce(topic, value, key, partition, timestamp=stamp)
        self._producer.poll(0)

    def ends(self, topic: str, partitions: int) -> tuple[int, ...]:
        """How far a read_committed reader can read."""
        latest = [TopicPartition(topic, index, OFFSET_END) for index in range(partitions)]
        return _offsets(self._watcher.offsets_for_times(latest, _TIMEOUT_S))

    def onlooker(self, group: str) -> Consumer:
        """Reads a group's offsets without joining it, and without waiting for its open transactions."""
        return Consumer({**self._client, "group.id": group, "isolation.level": "read_uncommitted"})

    def working_members(self, group: str) -> int:
        members = self._admin.describe_consumer_groups([group])[group].result().members
        return sum(bool(member.assignment and member.assignment.topic_partitions) for member in members)

    def reader(self, topic: str, partitions: int, **settings: object) -> Consumer:
        """A read_committed consumer at the start of the topic."""
        quick = {"fetch.queue.backoff.ms": 10, "enable.auto.commit": False, "group.id": "bench-reader"}
        consumer = Consumer({**self._client, **quick, **settings})
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(partitions)])
        return consumer

    def stored_bytes(self, topic: str, partitions: int) -> int:
        """The bytes that a reader of the whole topic receives: its size on disk, compression included."""
        received: list[int] = []
        settings = {
            "enable.partition.eof": True,
            "statistics.interval.ms": 200,
            "stats_cb": lambda text: received.append(json.loads(text)["rx_bytes"]),
        }
        consumer = self.reader(topic, partitions, **settings)
        at_end: set[int] = set()
        while len(at_end) < partitions:
            at_end.update(item.partition() for item in consumer.consume(10_000, 0.1) if item.error())
        received.clear()
        while len(received) < 2:  # The first report may have been queued before the end.
            consumer.poll(0.1)
        consumer.close()
        return received[-1]


def committed(onlooker: Consumer, topic: str, partitions: int) -> tuple[int, ...]:
    asked = [TopicPartition(topic, index) for index in range(partitions)]
    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(KafkaException):  # Raised until a new broker has loaded the group's coordinator.
            return _offsets(onlooker.committed(asked, _TIMEOUT_S))
        time.sleep(0.1)
    return _offsets(onlooker.committed(asked, _TIMEOUT_S))


def _offsets(answers: list[TopicPartition]) -> tuple[int, ...]:
    if errors := [answer.error for answer in answers if answer.error]:
        raise KafkaException(errors[0])
    return tuple(max(answer.offset, 0) for answer in answers)
