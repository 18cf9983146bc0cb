"""Topics, offsets and groups, through Kafka's admin API."""

import concurrent.futures
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import wait
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import confluent_kafka as ck
from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicCollection,
)
from confluent_kafka.admin import ConfigResource, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewPartitions, NewTopic

from transom.config.settings import KafkaSettings
from transom.errors import UnavailableError, UsageError
from transom.kafka.confluent.connection import REQUEST_S, Connection, error_of
from transom.kafka.confluent.consumers import ConfluentConsumer, ConfluentRestoreConsumer
from transom.kafka.confluent.offsets import OffsetFetcher, checked, open_offset_consumer
from transom.kafka.confluent.producers import Appender, ConfluentProducer
from transom.kafka.confluent.readers import why_python_reads
from transom.kafka.confluent.shared import SharedClients
from transom.kafka.interface import (
    CompletedFuture,
    Future,
    OffsetAndMetadata,
    Point,
    RefusedTopicError,
    TopicConfig,
    TopicDescription,
    TopicPartition,
    Write,
)

T = TypeVar("T")
Futures = Mapping[Any, concurrent.futures.Future[Any]]
_NO_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
_USUAL_MAX_MESSAGE_BYTES = 2**20
_UNUSED_S = 8.0  # longer than a request, and than the time between two readings of the statuses


def topic_config(topic: str, described: Mapping[str, str | None]) -> TopicConfig:
    """A managed broker may keep a setting to itself."""
    if not (cleanup := described.get("cleanup.policy")):
        raise UnavailableError(f"Kafka does not give the cleanup.policy of {topic}; set it on that topic")
    limit = int(described.get("max.message.bytes") or _USUAL_MAX_MESSAGE_BYTES)
    return TopicConfig(frozenset(word.strip() for word in cleanup.split(",")), limit)


@dataclass(frozen=True)
class _Request(Generic[T]):
    futures: Futures
    finish: Callable[[], T]

    def done(self) -> bool:
        return all(future.done() for future in self.futures.values())

    def result(self) -> T:
        return self.finish()


class ConfluentClient:
    def __init__(self, settings: KafkaSettings, shares: int = 1, shared: SharedClients | None = None) -> None:
        """Its consumers prefetch and poll one of so many `shares` of what they would alone.

        Whoever gives it `shared` closes those.
        """
        self._settings = settings
        self._connection = Connection(settings, shares)
        self._shared, self._owns_shared = shared or SharedClients(settings), shared is None
        self._replicas = settings.replication_factor or -1
        self._appender = Appender(self._connection)
        self._partition_fetchers: dict[bool, OffsetFetcher] = {}
        self._group_fetchers: dict[tuple[str, bool], OffsetFetcher] = {}
        if settings.auth is None:  # a token that cannot be had now is waited for; a bad file is not
            try:
                self._shared.admin()
            except UnavailableError as error:
                raise UsageError(f"{error}.") from None

    @property
    def _admin(self) -> Any:
        return self._shared.admin()

    def _ask(
        self, doing: str, futures: Futures, read: Callable[[dict[Any, Any]], T], ignore: Collection[int] = ()
    ) -> Future[T]:
        def finish() -> T:
            _, late = wait(futures.values(), REQUEST_S + 2)
            self._admin.poll(0)  # serves the error callback
            try:
                if late:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                results = {}
                for key, future in futures.items():
                    try:
                        results[key] = future.result()
                    except KafkaException as error:
                        if error_of(error).code() not in ignore:
                            raise
                return read(results)
            except KafkaException as error:
                raise self._shared.connection.unavailable(doing, error_of(error)) from None

        return _Request(futures, finish)

    def describe_topics(self, topics: Collection[str]) -> dict[str, TopicDescription]:
        def read(found: dict[str, Any]) -> dict[str, TopicDescription]:
            return {
                name: TopicDescription(str(it.topic_id), len(it.partitions)) for name, it in found.items()
            }

        futures = self._admin.describe_topics(TopicCollection(list(topics)), request_timeout=REQUEST_S)
        return self._ask(f"describe {', '.join(sorted(topics))}", futures, read, _NO_TOPIC).result()

    def describe_configs(self, topics: Collection[str]) -> dict[str, TopicConfig]:
        def read(found: dict[ConfigResource, Any]) -> dict[str, TopicConfig]:
            return {
                resource.name: topic_config(resource.name, {it.name: it.value for it in config.values()})
                for resource, config in found.items()
            }

        resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
        futures = self._admin.describe_configs(resources, request_timeout=REQUEST_S)
        return self._ask(f"give the settings of {', '.join(topics)}", futures, read).result()

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        new = NewTopic(topic, partitions, self._replicas, config=dict(config))
        futures = self._admin.create_topics([new], request_timeout=REQUEST_S, operation_timeout=REQUEST_S)
        try:
            self._ask(f"create the topic {topic}", futures, dict, [KafkaError.TOPIC_ALREADY_EXISTS]).result()
        except UnavailableError as error:
            failure = futures[topic].exception() if futures[topic].done() else None
            if isinstance(failure, KafkaException) and error_of(failure).code() in _REFUSED:
                raise RefusedTopicError(str(error)) from None
            raise

    def create_partitions(self, topic: str, partitions: int) -> None:
        futures = self._admin.create_partitions([NewPartitions(topic, partitions)], request_timeout=REQUEST_S)
        self._ask(f"grow {topic} to {partitions} partitions", futures, dict).result()

    def _close_unused_fetchers(self) -> None:
        """Each has threads and sockets, and a worker without peers needs a group's only to restore."""
        for key, fetcher in list(self._group_fetchers.items()):
            if time.monotonic() - fetcher.used_at > _UNUSED_S:
                self._group_fetchers.pop(key).close_later()

    def offsets(self, tps: Collection[TopicPartition], point: Point) -> Future[dict[TopicPartition, int]]:
        self._close_unused_fetchers()  # here, since a running pipeline makes this call every few seconds
        if not tps:
            return CompletedFuture({})
        if (stable := point == "stable") not in self._partition_fetchers:
            lend = partial(self._shared.offset_consumer, stable=stable)
            self._partition_fetchers[stable] = OffsetFetcher(self._shared.connection, lend)
        return self._partition_fetchers[stable].offsets(tps, point)

    def committed(
        self, group: str, tps: Collection[TopicPartition], *, stable: bool
    ) -> Future[dict[TopicPartition, OffsetAndMetadata]]:
        if (group, stable) not in self._group_fetchers:
            consumer = open_offset_consumer(self._connection, group, stable=stable)
            self._group_fetchers[group, stable] = OffsetFetcher(
                self._connection, partial(nullcontext, consumer), consumer.close
            )
        return self._group_fetchers[group, stable].committed(group, tps)

    def set_offsets(self, group: str, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        partitions = [ck.TopicPartition(*tp, *committed) for tp, committed in offsets.items()]
        futures = self._admin.alter_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group, partitions)], request_timeout=REQUEST_S
        )
        doing = f"move the offsets of the group {group}"
        self._ask(doing, futures, lambda found: checked(found[group].topic_partitions)).result()

    def group_protocols(self) -> frozenset[str] | None:
        def read(found: dict[ConfigResource, Any]) -> frozenset[str] | None:
            entries = [config.get("group.coordinator.rebalance.protocols") for config in found.values()]
            spoken = [
                frozenset(it.value.lower().replace(" ", "").split(",")) for it in entries if it and it.value
            ]
            return frozenset.intersection(*spoken) if spoken else None

        cluster = {None: self._admin.describe_cluster(request_timeout=REQUEST_S)}
        futures: dict[ConfigResource, Any] = {}
        for node in self._ask("describe the cluster", cluster, lambda found: found[None].nodes).result():
            broker = ConfigResource(ResourceType.BROKER, str(node.id))  # a request takes only one
            futures |= self._admin.describe_configs([broker], request_timeout=REQUEST_S)
        try:
            return self._ask("give the brokers' settings", futures, read).result()
        except UnavailableError:
            return None  # it takes an ACL on the cluster, which a worker does not otherwise need

    def members(self, group: str) -> int:
        def read(found: dict[str, Any]) -> int:
            return len(found[group].members) if found else 0

        futures = self._admin.describe_consumer_groups([group], request_timeout=REQUEST_S)
        return self._ask(
            f"describe the group {group}", futures, read, [KafkaError.GROUP_ID_NOT_FOUND]
        ).result()

    def delete_records(self, offsets: Mapping[TopicPartition, int]) -> Future[None]:
        partitions = [ck.TopicPartition(*tp, offset) for tp, offset in offsets.items()]
        futures = self._admin.delete_records(partitions, request_timeout=REQUEST_S)
        return self._ask("trim the exchange topic", futures, lambda _: None)

    def append(self, write: Write) -> None:
        self._appender.append(write)

    def restore_consumer(self, group: str) -> ConfluentRestoreConsumer:
        return ConfluentRestoreConsumer(self._connection, group)

    def subscribe(self, group: str, topics: Sequence[str], *, urgent: bool = False) -> ConfluentConsumer:
        self._appender.close()  # a running pipeline writes only in transactions
        if why_python_reads(self._settings) is not None:
            return ConfluentConsumer(self._connection, group, topics)
        from transom.kafka.confluent.native import NativeConsumer

        return NativeConsumer(self._connection, group, topics, urgent=urgent)

    def transactional_producer(self, transactional_id: str, batch_bytes: int) -> ConfluentProducer:
        return ConfluentProducer(self._connection, transactional_id, batch_bytes)

    def close(self) -> None:
        while self._group_fetchers:
            self._group_fetchers.popitem()[1].close()
        while self._partition_fetchers:
            self._partition_fetchers.popitem()[1].close()
        self._appender.close()
        if self._owns_shared:
            self._shared.close()
