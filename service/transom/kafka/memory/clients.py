"""One process's clients of a cluster in memory."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

import polars as pl

from transom.columns import KAFKA_TIMESTAMP, KEY, OFFSET, PARTITIONS_PER_TOPIC, ROW, SOURCE
from transom.errors import UnavailableError
from transom.kafka.interface import (
    AbortedError,
    CompletedFuture,
    Consumer,
    ConsumerRecord,
    OffsetAndMetadata,
    Point,
    PollResult,
    ProducerLostError,
    Reader,
    TopicConfig,
    TopicDescription,
    TopicPartition,
    Write,
)
from transom.kafka.memory.cluster import MemoryCluster
from transom.kafka.memory.partition import RecordBatch, Transaction
from transom.records import Batch


class MemoryClient:
    """`before` is told the name of each call before it takes effect, and may raise to fail it.

    With `waits`, a poll that finds nothing sleeps as Kafka's would: for workers on the real clock.
    """

    def __init__(
        self, cluster: MemoryCluster, *, waits: bool = False, before: Callable[[str], None] = lambda _: None
    ) -> None:
        self.cluster = cluster
        self.waits = waits
        self.before = before

    @contextmanager
    def call(self, name: str) -> Iterator[MemoryCluster]:
        self.before(name)
        with self.cluster.lock:
            yield self.cluster

    def describe_topics(self, topics: Collection[str]) -> dict[str, TopicDescription]:
        with self.call("describe_topics") as cluster:
            found = {name: cluster.topics[name] for name in topics if name in cluster.topics}
            return {name: TopicDescription(topic.id, len(topic.partitions)) for name, topic in found.items()}

    def describe_configs(self, topics: Collection[str]) -> dict[str, TopicConfig]:
        with self.call("describe_configs") as cluster:
            for name in set(topics) - cluster.topics.keys():
                raise UnavailableError(f"{name} does not exist")
            return {name: cluster.topics[name].topic_config for name in topics}

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        with self.call("create") as cluster:
            cluster.create(topic, partitions, config)

    def create_partitions(self, topic: str, partitions: int) -> None:
        with self.call("create_partitions") as cluster:
            cluster.create_partitions(topic, partitions)

    def offsets(
        self, tps: Collection[TopicPartition], point: Point
    ) -> CompletedFuture[dict[TopicPartition, int]]:
        def find(tp: TopicPartition) -> int:
            partition = self.cluster.partition(tp)
            if isinstance(point, str):
                return {"earliest": partition.start, "stable": partition.stable, "end": partition.end}[point]
            fetched, _ = self.cluster.fetch(tp)
            return next((it.offset for it in fetched if (it.timestamp_ms or -1) >= point), partition.end)

        with self.call("offsets"):
            return CompletedFuture({tp: find(tp) for tp in tps})

    def committed(
        self, group: str, tps: Collection[TopicPartition], *, stable: bool
    ) -> CompletedFuture[dict[TopicPartition, OffsetAndMetadata]]:
        with self.call("committed") as cluster:
            pending = [it.transaction.offsets for it in cluster.producers.values() if it.transaction]
            if stable and any((group, tp) in offsets for offsets in pending for tp in tps):
                raise UnavailableError("an open transaction holds the group's offsets")
            offsets = cluster.groups[group].offsets
            return CompletedFuture({tp: offsets[tp] for tp in tps if tp in offsets})

    def set_offsets(self, group: str, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        with self.call("set_offsets") as cluster:
            if cluster.groups[group].members:
                raise UnavailableError(f"the group {group} has members")
            cluster.groups[group].offsets.update(offsets)

    def group_protocols(self) -> frozenset[str] | None:
        return frozenset({"classic", "consumer"})

    def members(self, group: str) -> int:
        with self.call("members") as cluster:
            return len(cluster.groups[group].members)

    def delete_records(self, offsets: Mapping[TopicPartition, int]) -> CompletedFuture[None]:
        with self.call("delete_records") as cluster:
            for tp, offset in offsets.items():
                cluster.partition(tp).delete_records(offset)
        return CompletedFuture(None)

    def append(self, write: Write) -> None:
        with self.call("append") as cluster:
            cluster.write(write)

    def restore_consumer(self, group: str) -> "MemoryRestoreConsumer":
        return MemoryRestoreConsumer(self)

    def subscribe(self, group: str, topics: Sequence[str], *, urgent: bool = False) -> "MemoryConsumer":
        return MemoryConsumer(self, group, topics)

    def transactional_producer(self, transactional_id: str, batch_bytes: int) -> "MemoryProducer":
        return MemoryProducer(self, transactional_id)

    def close(self) -> None:
        """There is nothing to release."""


class MemoryRestoreConsumer:
    def __init__(self, client: MemoryClient) -> None:
        self._client = client
        self._positions: dict[TopicPartition, int] = {}

    def add(self, tp: TopicPartition, offset: int) -> None:
        self._positions[tp] = offset

    def remove(self, tp: TopicPartition) -> None:
        del self._positions[tp]

    def poll(self, limit: int, wait_s: float) -> tuple[list[ConsumerRecord], dict[TopicPartition, int]]:
        fetched: list[ConsumerRecord] = []
        ends = {}
        with self._client.call("read") as cluster:
            for tp, offset in self._positions.items():
                if len(fetched) < limit:
                    found, self._positions[tp] = cluster.fetch(tp, offset, limit - len(fetched))
                    fetched += found
                    if self._positions[tp] >= cluster.partition(tp).stable:
                        ends[tp] = self._positions[tp]
        if self._client.waits and not fetched:
            time.sleep(wait_s)
        return fetched, ends

    def close(self) -> None:
        self._positions.clear()


def _to_batch(runs: Sequence[tuple[int, RecordBatch]]) -> Batch:
    frame = pl.DataFrame(
        [
            pl.Series(SOURCE, list(chain(*([source] * len(it.keys) for source, it in runs))), pl.Int32),
            pl.Series(OFFSET, list(chain(*(it.offsets for _, it in runs))), pl.Int64),
            pl.Series(KAFKA_TIMESTAMP, list(chain(*(it.timestamps for _, it in runs))), pl.Int64),
            pl.Series(KEY, list(chain(*(it.keys for _, it in runs))), pl.Binary),
        ]
    )
    headers = list(chain(*(it.headers for _, it in runs)))
    return Batch(frame.with_row_index(ROW), list(chain(*(it.values for _, it in runs))), headers.__getitem__)


class MemoryConsumer:
    reader: Reader = "python"

    def __init__(self, client: MemoryClient, group: str, topics: Sequence[str]) -> None:
        self._client = client
        self._topics = list(topics)
        self._owned: set[TopicPartition] = set()
        # Of the partitions that are not paused, next in turn first.
        self._positions: dict[TopicPartition, int] = {}
        self._told_ends: dict[TopicPartition, int] = {}  # since each one's last seek
        self.group = group
        self.id: int | None = None
        self.generation = -1

    @property
    def joined(self) -> bool:
        return self.id is not None

    def poll(self, limit: int, wait_s: float) -> PollResult:
        try:
            return self._poll(limit, wait_s)
        except UnavailableError:
            return PollResult()  # Kafka's client keeps trying, and says nothing

    def _poll(self, limit: int, wait_s: float) -> PollResult:
        with self._client.call("poll") as cluster:
            polled = self._rebalance(cluster)
            runs: list[tuple[int, RecordBatch]] = []
            for tp, offset in list(self._positions.items()):
                if limit == 0:
                    break
                if tp not in cluster.tps(tp.topic):
                    polled.trouble = f"{tp} does not exist"
                    continue
                partition = cluster.partition(tp)
                del self._positions[tp]
                if not partition.start <= offset <= partition.end:
                    polled.out_of_range.add(tp)
                    continue
                found, self._positions[tp] = partition.read(offset, limit)
                source = self._topics.index(tp.topic) * PARTITIONS_PER_TOPIC + tp.partition
                runs += [(source, run) for run in found]
                limit -= sum(len(run.offsets) for run in found)
                if partition.stable <= self._positions[tp] != self._told_ends.get(tp):
                    polled.ends[tp] = self._told_ends[tp] = self._positions[tp]
        if runs:
            polled.batch = _to_batch(runs)
        elif self._client.waits:
            time.sleep(wait_s)
        return polled

    def _rebalance(self, cluster: MemoryCluster) -> PollResult:
        group = cluster.groups[self.group]
        polled = PollResult()
        if self.id is None or self.id not in group.members:
            polled.revoked = set(self._owned)
            self.id = next(cluster.ids)
            group.members[self.id] = self._topics
            cluster.rebalance(group)
        for tp in self._owned - polled.revoked:
            if group.targets.get(tp) != self.id:
                polled.revoked.add(tp)
                del group.owners[tp]
        for tp, target in group.targets.items():
            if target == self.id and tp not in group.owners:
                group.owners[tp] = self.id
                polled.assigned.add(tp)
        polled.rebalanced = bool(polled.revoked or polled.assigned) or self.generation != group.generation
        if polled.rebalanced:
            self._positions.clear()
        self._owned = (self._owned - polled.revoked) | polled.assigned
        self.generation = group.generation
        return polled

    def seek(self, offsets: Mapping[TopicPartition, int]) -> None:
        assert self._owned.issuperset(offsets)
        self._positions.update(offsets)
        self._told_ends = {tp: end for tp, end in self._told_ends.items() if tp not in offsets}

    def pause(self, tps: Collection[TopicPartition]) -> None:
        for tp in tps:
            self._positions.pop(tp, None)

    def close(self) -> None:
        with suppress(UnavailableError), self._client.call("leave") as cluster:
            if self.id is not None:
                cluster.expel(cluster.groups[self.group], self.id)


class MemoryProducer:
    timeout_ms = 15_000
    throttled = False

    def __init__(self, client: MemoryClient, transactional_id: str) -> None:
        self._client = client
        with client.call("init_transactions") as cluster:
            self._producer = cluster.fence(transactional_id)
        self._epoch = self._producer.epoch
        self._landed: dict[TopicPartition, int] = {}

    @contextmanager
    def _step(self, name: str) -> Iterator[MemoryCluster]:
        try:
            with self._client.call(name) as cluster:
                if self._epoch != self._producer.epoch:
                    raise ProducerLostError("this producer has been fenced", fenced=True)
                yield cluster
        except AbortedError:
            with self._client.cluster.lock:
                if self._epoch == self._producer.epoch:
                    self._client.cluster.settle(self._producer, commit=False)
            raise
        except UnavailableError as error:
            raise ProducerLostError(str(error)) from None

    def begin(self) -> None:
        with self._step("begin"):
            assert self._producer.transaction is None
            self._producer.transaction = Transaction()
            self._landed = {}

    def send(self, write: Write) -> None:
        with self._step("send") as cluster:
            assert self._producer.transaction is not None
            topic = cluster.topics.get(write.topic)
            largest = max(map(len, filter(None, write.records.values)), default=0)
            if topic is None or largest > topic.topic_config.max_message_bytes:
                raise AbortedError(f"{write.topic} does not exist, or a record is too large for it")
            cluster.write(write, self._producer.transaction)
            if write.tracked and write.partition is not None:
                tp = TopicPartition(write.topic, write.partition)
                self._landed[tp] = cluster.partition(tp).end

    def send_offsets(self, consumer: Consumer, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        assert isinstance(consumer, MemoryConsumer)
        assert offsets, "a transaction without offsets is not fenced"
        with self._step("send_offsets") as cluster:
            assert self._producer.transaction is not None
            group = cluster.groups[consumer.group]
            # Like Kafka, this checks the membership and not who owns each partition.
            if consumer.id not in group.members or consumer.generation != group.generation:
                raise AbortedError("the group has moved on to another generation")
            self._producer.transaction.offsets.update(
                {(consumer.group, at): it for at, it in offsets.items()}
            )

    def commit(self) -> dict[TopicPartition, int]:
        with self._step("commit") as cluster:
            cluster.settle(self._producer, commit=True)
        self._client.before("commit_reply")
        return self._landed

    def close(self) -> None:
        """An open transaction stays open until it is fenced, as on Kafka."""
