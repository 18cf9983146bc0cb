"""What the brokers would hold: topics, transactions and groups."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice, repeat

from confluent_kafka import murmur2

from transom.errors import UnavailableError
from transom.kafka.interface import ConsumerRecord, OffsetAndMetadata, TopicConfig, TopicPartition, Write
from transom.kafka.memory.partition import Partition, RecordBatch, Transaction

DEFAULT_MAX_MESSAGE_BYTES = 1_048_588


@dataclass
class Topic:
    id: str
    partitions: list[Partition]
    topic_config: TopicConfig


@dataclass
class Group:
    """Incremental and sticky: a partition moves only once its owner has let go of it."""

    generation: int = 0
    members: dict[int, Sequence[str]] = field(default_factory=dict)  # their topics
    owners: dict[TopicPartition, int] = field(default_factory=dict)
    targets: dict[TopicPartition, int] = field(default_factory=dict)
    offsets: dict[TopicPartition, OffsetAndMetadata] = field(default_factory=dict)

    def balance(self, tps: Sequence[TopicPartition]) -> None:
        self.generation += 1
        self.owners = {tp: owner for tp, owner in self.owners.items() if owner in self.members}
        share = -(-len(tps) // max(len(self.members), 1))
        load = Counter(dict.fromkeys(self.members, 0))
        self.targets = {}
        for tp in sorted(tps, key=lambda tp: tp not in self.owners):
            owner = self.owners.get(tp)
            if owner is None or load[owner] >= share:
                owner = min(load, key=load.__getitem__)
            self.targets[tp] = owner
            load[owner] += 1


@dataclass
class Producer:
    """What the brokers know of one transactional id."""

    epoch: int = 0
    transaction: Transaction | None = None


class MemoryCluster:
    def __init__(self, clock: Callable[[], int]) -> None:
        self.clock = clock
        self.lock = threading.RLock()  # held by every client call
        self.topics: dict[str, Topic] = {}
        self.groups: defaultdict[str, Group] = defaultdict(Group)
        self.producers: defaultdict[str, Producer] = defaultdict(Producer)
        self.ids = count(1)

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        topic_config = TopicConfig(
            frozenset(config.get("cleanup.policy", "delete").split(",")),
            int(config.get("max.message.bytes", DEFAULT_MAX_MESSAGE_BYTES)),
        )
        if topic not in self.topics:
            self.topics[topic] = Topic(f"topic-{next(self.ids)}", [], topic_config)
            self.create_partitions(topic, partitions)

    def create_partitions(self, topic: str, partitions: int) -> None:
        existing = self.topics[topic].partitions
        existing.extend(Partition() for _ in range(partitions - len(existing)))
        for group in self.groups.values():
            if any(topic in topics for topics in group.members.values()):
                self.rebalance(group)

    def tps(self, topic: str) -> list[TopicPartition]:
        found = self.topics.get(topic)
        return [TopicPartition(topic, index) for index in range(len(found.partitions) if found else 0)]

    def partition(self, tp: TopicPartition) -> Partition:
        try:
            return self.topics[tp.topic].partitions[tp.partition]
        except LookupError:
            raise UnavailableError(f"{tp} does not exist") from None

    def write(
        self,
        write: Write,
        transaction: Transaction | None = None,
        timestamps: Sequence[int | None] | None = None,
    ) -> None:
        keys, values = write.records.objects()
        headers = list(islice(write.headers or repeat(()), len(values)))
        timestamps = [self.clock()] * len(values) if timestamps is None else timestamps
        width = len(self.tps(write.topic))
        if write.partition is not None or width <= 1:
            shares = {write.partition or 0: (keys, values, timestamps, headers)}
        else:
            rows = defaultdict(list)
            for row, key in enumerate(keys):
                rows[0 if key is None else murmur2(key, width)].append(row)
            shares = {
                index: (
                    [keys[i] for i in at],
                    [values[i] for i in at],
                    [timestamps[i] for i in at],
                    [headers[i] for i in at],
                )
                for index, at in rows.items()
            }
        for index, share in shares.items():
            tp = TopicPartition(write.topic, index)
            partition = self.partition(tp)
            if share[0]:
                partition.append(
                    RecordBatch(range(partition.end, partition.end + len(share[0])), *share, transaction)
                )
                if transaction is not None:
                    transaction.tps.add(tp)

    def fetch(
        self, tp: TopicPartition, offset: int = 0, limit: int = 2**62
    ) -> tuple[list[ConsumerRecord], int]:
        """Committed records, and the offset to go on from."""
        partition = self.partition(tp)
        runs, reached = partition.read(max(offset, partition.start), limit)
        records = (zip(it.offsets, it.keys, it.values, it.headers, it.timestamps, strict=True) for it in runs)
        return [ConsumerRecord(tp, *record) for run in records for record in run], reached

    def settle(self, producer: Producer, *, commit: bool) -> None:
        transaction, producer.transaction = producer.transaction, None
        if transaction is None:
            return
        transaction.state = "committed" if commit else "aborted"
        for tp in transaction.tps:
            if tp.topic in self.topics and transaction in self.partition(tp).open_from:
                self.partition(tp).watermark(transaction)
        if commit:
            for (group, tp), committed in transaction.offsets.items():
                self.groups[group].offsets[tp] = committed

    def fence(self, transactional_id: str) -> Producer:
        """As when a transaction times out, or its id is taken by a new producer."""
        producer = self.producers[transactional_id]
        self.settle(producer, commit=False)
        producer.epoch += 1
        return producer

    def rebalance(self, group: Group) -> None:
        topics = sorted({topic for topics in group.members.values() for topic in topics})
        group.balance([tp for topic in topics for tp in self.tps(topic)])

    def expel(self, group: Group, member: int) -> None:
        """As when a member leaves, or its session times out."""
        if group.members.pop(member, None) is not None:
            self.rebalance(group)
