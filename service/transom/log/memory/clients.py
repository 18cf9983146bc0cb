"""One process's clients of a cluster in memory."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

import polars as pl

from transom.columns import KEY, OFFSET, PARTITIONS_PER_TOPIC, ROW, SOURCE, STAMP
from transom.log.memory.cluster import MemoryCluster
from transom.log.memory.partition import Run, Transaction
from transom.log.port import (
    AbortedError,
    Committed,
    Entry,
    Member,
    Place,
    Point,
    Polled,
    Ready,
    TopicRules,
    TopicShape,
    Write,
    WriterLostError,
)
from transom.problems import UnavailableError
from transom.records import Batch


class MemoryLog:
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

    def shapes(self, topics: Collection[str]) -> dict[str, TopicShape]:
        with self.call("shapes") as cluster:
            found = {name: cluster.topics[name] for name in topics if name in cluster.topics}
            return {name: TopicShape(topic.id, len(topic.partitions)) for name, topic in found.items()}

    def rules(self, topics: Collection[str]) -> dict[str, TopicRules]:
        with self.call("rules") as cluster:
            for name in set(topics) - cluster.topics.keys():
                raise UnavailableError(f"{name} does not exist")
            return {name: cluster.topics[name].rules for name in topics}

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        with self.call("create") as cluster:
            cluster.create(topic, partitions, config)

    def grow(self, topic: str, partitions: int) -> None:
        with self.call("grow") as cluster:
            cluster.grow(topic, partitions)

    def offsets(self, places: Collection[Place], point: Point) -> Ready[dict[Place, int]]:
        def find(place: Place) -> int:
            partition = self.cluster.partition(place)
            if isinstance(point, str):
                return partition.start if point == "earliest" else partition.end
            entries, _ = self.cluster.entries(place)
            return next((it.offset for it in entries if (it.stamp_ms or -1) >= point), partition.end)

        with self.call("offsets"):
            return Ready({place: find(place) for place in places})

    def committed(
        self, group: str, places: Collection[Place], *, stable: bool
    ) -> Ready[dict[Place, Committed]]:
        with self.call("committed") as cluster:
            pending = [it.transaction.offsets for it in cluster.producers.values() if it.transaction]
            if stable and any((group, place) in offsets for offsets in pending for place in places):
                raise UnavailableError("an open transaction holds the group's offsets")
            offsets = cluster.groups[group].offsets
            return Ready({place: offsets[place] for place in places if place in offsets})

    def set_offsets(self, group: str, offsets: Mapping[Place, Committed]) -> None:
        with self.call("set_offsets") as cluster:
            if cluster.groups[group].members:
                raise UnavailableError(f"the group {group} has members")
            cluster.groups[group].offsets.update(offsets)

    def members(self, group: str) -> int:
        with self.call("members") as cluster:
            return len(cluster.groups[group].members)

    def trim(self, offsets: Mapping[Place, int]) -> Ready[None]:
        with self.call("trim") as cluster:
            for place, offset in offsets.items():
                cluster.partition(place).trim(offset)
        return Ready(None)

    def append(self, write: Write) -> None:
        with self.call("append") as cluster:
            cluster.write(write)

    def reader(self, group: str) -> "MemoryReader":
        return MemoryReader(self)

    def join(self, group: str, topics: Sequence[str]) -> "MemoryMember":
        return MemoryMember(self, group, topics)

    def writer(self, transactional_id: str, batch_bytes: int) -> "MemoryWriter":
        return MemoryWriter(self, transactional_id)

    def close(self) -> None:
        """There is nothing to release."""


class MemoryReader:
    def __init__(self, log: MemoryLog) -> None:
        self._log = log
        self._positions: dict[Place, int] = {}

    def add(self, place: Place, offset: int) -> None:
        self._positions[place] = offset

    def remove(self, place: Place) -> None:
        del self._positions[place]

    def poll(self, limit: int, wait_s: float) -> tuple[list[Entry], dict[Place, int]]:
        entries: list[Entry] = []
        ends = {}
        with self._log.call("read") as cluster:
            for place, offset in self._positions.items():
                if len(entries) < limit:
                    found, self._positions[place] = cluster.entries(place, offset, limit - len(entries))
                    entries += found
                    if self._positions[place] >= cluster.partition(place).stable:
                        ends[place] = self._positions[place]
        if self._log.waits and not entries:
            time.sleep(wait_s)
        return entries, ends

    def close(self) -> None:
        self._positions.clear()


def _to_batch(runs: Sequence[tuple[int, Run]]) -> Batch:
    frame = pl.DataFrame(
        [
            pl.Series(SOURCE, list(chain(*([source] * len(it.keys) for source, it in runs))), pl.Int32),
            pl.Series(OFFSET, list(chain(*(it.offsets for _, it in runs))), pl.Int64),
            pl.Series(STAMP, list(chain(*(it.stamps for _, it in runs))), pl.Int64),
            pl.Series(KEY, list(chain(*(it.keys for _, it in runs))), pl.Binary),
        ]
    )
    headers = list(chain(*(it.headers for _, it in runs)))
    return Batch(frame.with_row_index(ROW), list(chain(*(it.values for _, it in runs))), headers.__getitem__)


class MemoryMember:
    def __init__(self, log: MemoryLog, group: str, topics: Sequence[str]) -> None:
        self._log = log
        self._topics = list(topics)
        self._owned: set[Place] = set()
        self._positions: dict[Place, int] = {}  # of the partitions that are not paused, next in turn first
        self.group = group
        self.id: int | None = None
        self.generation = -1

    @property
    def joined(self) -> bool:
        return self.id is not None

    def poll(self, limit: int, wait_s: float) -> Polled:
        try:
            return self._poll(limit, wait_s)
        except UnavailableError:
            return Polled()  # Kafka's client keeps trying, and says nothing

    def _poll(self, limit: int, wait_s: float) -> Polled:
        with self._log.call("poll") as cluster:
            polled = self._rebalance(cluster)
            runs: list[tuple[int, Run]] = []
            for place, offset in list(self._positions.items()):
                if limit == 0:
                    break
                if place not in cluster.places(place.topic):
                    polled.trouble = f"{place} does not exist"
                    continue
                partition = cluster.partition(place)
                del self._positions[place]
                if not partition.start <= offset <= partition.end:
                    polled.out_of_range.add(place)
                    continue
                found, self._positions[place] = partition.read(offset, limit)
                source = self._topics.index(place.topic) * PARTITIONS_PER_TOPIC + place.partition
                runs += [(source, run) for run in found]
                limit -= sum(len(run.offsets) for run in found)
                if self._positions[place] >= partition.stable:
                    polled.ends[place] = self._positions[place]
        if runs:
            polled.batch = _to_batch(runs)
        elif self._log.waits:
            time.sleep(wait_s)
        return polled

    def _rebalance(self, cluster: MemoryCluster) -> Polled:
        group = cluster.groups[self.group]
        polled = Polled()
        if self.id is None or self.id not in group.members:
            polled.revoked = set(self._owned)
            self.id = next(cluster.ids)
            group.members[self.id] = self._topics
            cluster.rebalance(group)
        for place in self._owned - polled.revoked:
            if group.targets.get(place) != self.id:
                polled.revoked.add(place)
                del group.owners[place]
        for place, target in group.targets.items():
            if target == self.id and place not in group.owners:
                group.owners[place] = self.id
                polled.assigned.add(place)
        polled.rebalanced = bool(polled.revoked or polled.assigned) or self.generation != group.generation
        if polled.rebalanced:
            self._positions.clear()
        self._owned = (self._owned - polled.revoked) | polled.assigned
        self.generation = group.generation
        return polled

    def read_from(self, offsets: Mapping[Place, int]) -> None:
        assert self._owned.issuperset(offsets)
        self._positions.update(offsets)

    def pause(self, places: Collection[Place]) -> None:
        for place in places:
            self._positions.pop(place, None)

    def close(self) -> None:
        with suppress(UnavailableError), self._log.call("leave") as cluster:
            if self.id is not None:
                cluster.expel(cluster.groups[self.group], self.id)


class MemoryWriter:
    def __init__(self, log: MemoryLog, transactional_id: str) -> None:
        self._log = log
        with log.call("writer") as cluster:
            self._producer = cluster.fence(transactional_id)
        self._epoch = self._producer.epoch
        self._landed: dict[Place, int] = {}

    @contextmanager
    def _step(self, name: str) -> Iterator[MemoryCluster]:
        try:
            with self._log.call(name) as cluster:
                if self._epoch != self._producer.epoch:
                    raise WriterLostError("this writer has been fenced", fenced=True)
                yield cluster
        except AbortedError:
            with self._log.cluster.lock:
                if self._epoch == self._producer.epoch:
                    self._log.cluster.settle(self._producer, commit=False)
            raise
        except UnavailableError as error:
            raise WriterLostError(str(error)) from None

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
            if topic is None or largest > topic.rules.max_message_bytes:
                raise AbortedError(f"{write.topic} does not exist, or a record is too large for it")
            cluster.write(write, self._producer.transaction)
            if write.tracked and write.partition is not None:
                place = Place(write.topic, write.partition)
                self._landed[place] = cluster.partition(place).end

    def send_offsets(self, member: Member, offsets: Mapping[Place, Committed]) -> None:
        assert isinstance(member, MemoryMember)
        assert offsets, "a transaction without offsets is not fenced"
        with self._step("send_offsets") as cluster:
            assert self._producer.transaction is not None
            group = cluster.groups[member.group]
            # Like Kafka, this checks the membership and not who owns each partition.
            if member.id not in group.members or member.generation != group.generation:
                raise AbortedError("the group has moved on to another generation")
            self._producer.transaction.offsets.update({(member.group, at): it for at, it in offsets.items()})

    def commit(self) -> dict[Place, int]:
        with self._step("commit") as cluster:
            cluster.settle(self._producer, commit=True)
        self._log.before("commit_reply")
        return self._landed

    def close(self) -> None:
        """An open transaction stays open until it is fenced, as on Kafka."""
