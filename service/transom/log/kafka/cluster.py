"""Topics, offsets and groups, through Kafka's admin API."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewPartitions, NewTopic

from transom.config.settings import KafkaSettings
from transom.log.kafka.connection import REQUEST_S, Connection, error_of
from transom.log.kafka.consumers import KafkaMember, KafkaReader
from transom.log.kafka.producers import KafkaWriter, append
from transom.log.port import Answer, Committed, Place, Point, Ready, TopicRules, TopicShape, Write
from transom.problems import UsageError

T = TypeVar("T")
Futures = Mapping[Any, Future[Any]]
_NO_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


@dataclass(frozen=True)
class _Request(Generic[T]):
    futures: Futures
    finish: Callable[[], T]

    def done(self) -> bool:
        return all(future.done() for future in self.futures.values())

    def result(self) -> T:
        return self.finish()


def _checked(partitions: Sequence[TopicPartition]) -> Sequence[TopicPartition]:
    for partition in partitions:
        if partition.error is not None:
            raise KafkaException(partition.error)
    return partitions


class KafkaLog:
    def __init__(self, settings: KafkaSettings) -> None:
        self._connection = Connection(settings.bootstrap_servers, settings.client)
        self._replicas = settings.replication_factor or -1
        try:
            self._admin: Any = AdminClient(self._connection.settings({}, {}))
        except KafkaException as error:
            cause = self._connection.explain(error_of(error))
            raise UsageError(f"kafka.client cannot be used: {cause}. Correct that setting.") from None

    def _ask(
        self, doing: str, futures: Futures, read: Callable[[dict[Any, Any]], T], ignore: Collection[int] = ()
    ) -> Answer[T]:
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
                raise self._connection.unavailable(doing, error_of(error)) from None

        return _Request(futures, finish)

    def shapes(self, topics: Collection[str]) -> dict[str, TopicShape]:
        def read(found: dict[str, Any]) -> dict[str, TopicShape]:
            return {name: TopicShape(str(it.topic_id), len(it.partitions)) for name, it in found.items()}

        futures = self._admin.describe_topics(TopicCollection(list(topics)), request_timeout=REQUEST_S)
        return self._ask(f"describe {', '.join(topics)}", futures, read, _NO_TOPIC).result()

    def rules(self, topics: Collection[str]) -> dict[str, TopicRules]:
        def read(found: dict[ConfigResource, Any]) -> dict[str, TopicRules]:
            return {
                resource.name: TopicRules(
                    frozenset(word.strip() for word in config["cleanup.policy"].value.split(",")),
                    int(config["max.message.bytes"].value),
                )
                for resource, config in found.items()
            }

        resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
        futures = self._admin.describe_configs(resources, request_timeout=REQUEST_S)
        return self._ask(f"give the settings of {', '.join(topics)}", futures, read).result()

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        new = NewTopic(topic, partitions, self._replicas, config=dict(config))
        futures = self._admin.create_topics([new], request_timeout=REQUEST_S, operation_timeout=REQUEST_S)
        self._ask(f"create the topic {topic}", futures, dict, [KafkaError.TOPIC_ALREADY_EXISTS]).result()

    def grow(self, topic: str, partitions: int) -> None:
        futures = self._admin.create_partitions([NewPartitions(topic, partitions)], request_timeout=REQUEST_S)
        self._ask(f"grow {topic} to {partitions} partitions", futures, dict).result()

    def offsets(self, places: Collection[Place], point: Point) -> Answer[dict[Place, int]]:
        def read(found: dict[TopicPartition, Any]) -> dict[Place, int]:
            offsets = {Place(at.topic, at.partition): info.offset for at, info in found.items()}
            return {place: offset if offset >= 0 else ends[place] for place, offset in offsets.items()}

        if not places:
            return Ready({})
        ends: dict[Place, int] = {}
        specs: Any = OffsetSpec
        if isinstance(point, int):
            # Asked first, so that a record written in between is not passed over.
            ends = self.offsets(places, "end").result()
            spec = specs.for_timestamp(max(point, 0))
        else:
            spec = specs.earliest() if point == "earliest" else specs.latest()
        futures = self._admin.list_offsets(
            {TopicPartition(*place): spec for place in places},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=REQUEST_S,
        )
        return self._ask("list offsets", futures, read)

    def committed(
        self, group: str, places: Collection[Place], *, stable: bool
    ) -> Answer[dict[Place, Committed]]:
        def read(found: dict[str, Any]) -> dict[Place, Committed]:
            return {
                Place(it.topic, it.partition): Committed(it.offset, it.metadata or "")
                for it in _checked(found[group].topic_partitions)
                if it.offset >= 0
            }

        request = ConsumerGroupTopicPartitions(group, [TopicPartition(*place) for place in places])
        futures = self._admin.list_consumer_group_offsets(
            [request], require_stable=stable, request_timeout=REQUEST_S
        )
        return self._ask(f"give the offsets of the group {group}", futures, read)

    def set_offsets(self, group: str, offsets: Mapping[Place, Committed]) -> None:
        partitions = [TopicPartition(*place, *committed) for place, committed in offsets.items()]
        futures = self._admin.alter_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group, partitions)], request_timeout=REQUEST_S
        )
        doing = f"move the offsets of the group {group}"
        self._ask(doing, futures, lambda found: _checked(found[group].topic_partitions)).result()

    def members(self, group: str) -> int:
        def read(found: dict[str, Any]) -> int:
            return len(found[group].members) if found else 0

        futures = self._admin.describe_consumer_groups([group], request_timeout=REQUEST_S)
        return self._ask(
            f"describe the group {group}", futures, read, [KafkaError.GROUP_ID_NOT_FOUND]
        ).result()

    def trim(self, offsets: Mapping[Place, int]) -> Answer[None]:
        partitions = [TopicPartition(*place, offset) for place, offset in offsets.items()]
        futures = self._admin.delete_records(partitions, request_timeout=REQUEST_S)
        return self._ask("trim the exchange topic", futures, lambda _: None)

    def append(self, write: Write) -> None:
        append(self._connection, write)

    def reader(self, group: str) -> KafkaReader:
        return KafkaReader(self._connection, group)

    def join(self, group: str, topics: Sequence[str]) -> KafkaMember:
        return KafkaMember(self._connection, group, topics)

    def writer(self, transactional_id: str, batch_bytes: int) -> KafkaWriter:
        return KafkaWriter(self._connection, transactional_id, batch_bytes)

    def close(self) -> None:
        self._admin = None  # the client ends with its last reference
