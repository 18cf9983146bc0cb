"""What the brokers would hold: topics, transactions and groups."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice, repeat

from confluent_kafka import murmur2

from transom.log.memory.partition import Partition, Run, Transaction
from transom.log.port import Committed, Entry, Place, TopicRules, Write
from transom.problems import UnavailableError

DEFAULT_MAX_MESSAGE_BYTES = 1_048_588


@dataclass
class Topic:
    id: str
    partitions: list[Partition]
    rules: TopicRules


@dataclass
class Group:
    """Incremental and sticky: a partition moves only once its owner has let go of it."""

    generation: int = 0
    members: dict[int, Sequence[str]] = field(default_factory=dict)  # their topics
    owners: dict[Place, int] = field(default_factory=dict)
    targets: dict[Place, int] = field(default_factory=dict)
    offsets: dict[Place, Committed] = field(default_factory=dict)

    def balance(self, places: Sequence[Place]) -> None:
        self.generation += 1
        self.owners = {place: owner for place, owner in self.owners.items() if owner in self.members}
        share = -(-len(places) // max(len(self.members), 1))
        load = Counter(dict.fromkeys(self.members, 0))
        self.targets = {}
        for place in sorted(places, key=lambda place: place not in self.owners):
            owner = self.owners.get(place)
            if owner is None or load[owner] >= share:
                owner = min(load, key=load.__getitem__)
            self.targets[place] = owner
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
        rules = TopicRules(
            frozenset(config.get("cleanup.policy", "delete").split(",")),
            int(config.get("max.message.bytes", DEFAULT_MAX_MESSAGE_BYTES)),
        )
        if topic not in self.topics:
            self.topics[topic] = Topic(f"topic-{next(self.ids)}", [], rules)
            self.grow(topic, partitions)

    def grow(self, topic: str, partitions: int) -> None:
        existing = self.topics[topic].partitions
        existing.extend(Partition() for _ in range(partitions - len(existing)))
        for group in self.groups.values():
            if any(topic in topics for topics in group.members.values()):
                self.rebalance(group)

    def places(self, topic: str) -> list[Place]:
        found = self.topics.get(topic)
        return [Place(topic, index) for index in range(len(found.partitions) if found else 0)]

    def partition(self, place: Place) -> Partition:
        try:
            return self.topics[place.topic].partitions[place.partition]
        except LookupError:
            raise UnavailableError(f"{place} does not exist") from None

    def write(
        self, write: Write, transaction: Transaction | None = None, stamps: Sequence[int | None] | None = None
    ) -> None:
        keys, values = write.records.keys, write.records.values
        headers = list(islice(write.headers or repeat(()), len(values)))
        stamps = [self.clock()] * len(values) if stamps is None else stamps
        width = len(self.places(write.topic))
        if write.partition is not None or width <= 1:
            shares = {write.partition or 0: (keys, values, stamps, headers)}
        else:
            rows = defaultdict(list)
            for row, key in enumerate(keys):
                rows[0 if key is None else murmur2(key, width)].append(row)
            shares = {
                index: (
                    [keys[i] for i in at],
                    [values[i] for i in at],
                    [stamps[i] for i in at],
                    [headers[i] for i in at],
                )
                for index, at in rows.items()
            }
        for index, share in shares.items():
            place = Place(write.topic, index)
            partition = self.partition(place)
            if share[0]:
                partition.append(
                    Run(range(partition.end, partition.end + len(share[0])), *share, transaction)
                )
                if transaction is not None:
                    transaction.places.add(place)

    def entries(self, place: Place, offset: int = 0, limit: int = 2**62) -> tuple[list[Entry], int]:
        """Committed records, and the offset to go on from."""
        partition = self.partition(place)
        runs, reached = partition.read(max(offset, partition.start), limit)
        records = (zip(it.offsets, it.keys, it.values, it.headers, it.stamps, strict=True) for it in runs)
        return [Entry(place, *record) for run in records for record in run], reached

    def settle(self, producer: Producer, *, commit: bool) -> None:
        transaction, producer.transaction = producer.transaction, None
        if transaction is None:
            return
        transaction.state = "committed" if commit else "aborted"
        for place in transaction.places:
            if place.topic in self.topics and transaction in self.partition(place).open_from:
                self.partition(place).mark(transaction)
        if commit:
            for (group, place), committed in transaction.offsets.items():
                self.groups[group].offsets[place] = committed

    def fence(self, transactional_id: str) -> Producer:
        """As when a transaction times out, or its id is taken by a new writer."""
        producer = self.producers[transactional_id]
        self.settle(producer, commit=False)
        producer.epoch += 1
        return producer

    def rebalance(self, group: Group) -> None:
        topics = sorted({topic for topics in group.members.values() for topic in topics})
        group.balance([place for topic in topics for place in self.places(topic)])

    def expel(self, group: Group, member: int) -> None:
        """As when a member leaves, or its session times out."""
        if group.members.pop(member, None) is not None:
            self.rebalance(group)
