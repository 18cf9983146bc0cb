"""Questions about offsets, asked off the loop.

They go through a consumer on a thread of its own. The admin API's `list_offsets` would need no thread, but
once it has seen a partition without a leader, it keeps failing for as long as it caches that.
"""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from transom.log.kafka.connection import REQUEST_S, Connection, error_of
from transom.log.port import Answer, Committed, Place, Point
from transom.problems import UnavailableError

T = TypeVar("T")


def checked(partitions: Sequence[TopicPartition]) -> Sequence[TopicPartition]:
    for partition in partitions:
        if partition.error is not None:
            raise KafkaException(partition.error)
    return partitions


@dataclass(frozen=True)
class _Asked(Generic[T]):
    future: Future[T]
    late: Callable[[], UnavailableError]

    def done(self) -> bool:
        return self.future.done()

    def result(self) -> T:
        try:
            return self.future.result(3 * REQUEST_S)
        except TimeoutError:
            self.future.cancel()
            raise self.late() from None


class Asker:
    """One consumer that never joins its group. With `stable`, it waits for transactions that hold offsets."""

    def __init__(self, connection: Connection, group: str, *, stable: bool) -> None:
        isolation = "read_committed" if stable else "read_uncommitted"
        self._connection = connection
        self._consumer: Any = Consumer(connection.outside_group(group, {}, {"isolation.level": isolation}))
        self._thread = ThreadPoolExecutor(1, "offsets")

    def _ask(self, doing: str, question: Callable[[], T]) -> Answer[T]:
        def run() -> T:
            try:
                return question()
            except KafkaException as error:
                raise self._connection.unavailable(doing, error_of(error)) from None
            finally:
                self._consumer.poll(0)  # serves its log and error queues, which would otherwise grow

        timed_out = KafkaError(KafkaError._TIMED_OUT)
        return _Asked(self._thread.submit(run), lambda: self._connection.unavailable(doing, timed_out))

    def offsets(self, places: Collection[Place], point: Point) -> Answer[dict[Place, int]]:
        def at(time_ms: int) -> dict[Place, int]:
            asked = [TopicPartition(*place, time_ms) for place in places]
            found = checked(self._consumer.offsets_for_times(asked, REQUEST_S))
            return {Place(it.topic, it.partition): it.offset for it in found if it.offset >= 0}

        def question() -> dict[Place, int]:
            # The end is asked first, so that a record written in between is not passed over.
            found = at(OFFSET_BEGINNING if point == "earliest" else OFFSET_END)
            if len(found) < len(places):
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
            return found | at(max(point, 0)) if isinstance(point, int) else found

        def insisting() -> dict[Place, int]:
            try:
                return question()
            except KafkaException as error:
                if error_of(error).code() == KafkaError._TIMED_OUT:
                    raise
            # The client keeps what it last heard of a topic, though that broker had not heard of it yet.
            for topic in {place.topic for place in places}:
                self._consumer.list_topics(topic, REQUEST_S)
            return question()

        return self._ask("list offsets", insisting)

    def committed(self, group: str, places: Collection[Place]) -> Answer[dict[Place, Committed]]:
        def question() -> dict[Place, Committed]:
            found = checked(self._consumer.committed([TopicPartition(*place) for place in places], REQUEST_S))
            return {
                Place(it.topic, it.partition): Committed(it.offset, it.metadata or "")
                for it in found
                if it.offset >= 0
            }

        return self._ask(f"give the offsets of the group {group}", question)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._consumer.close()
