"""The consumer that reads input in the group, and the one that reads chosen partitions."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import Any, cast

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException, Message

from transom.columns import PARTITIONS_PER_TOPIC
from transom.errors import UnavailableError
from transom.kafka.confluent.batches import PIECE_MESSAGES, BatchBuilder, headers_of, timestamps_of
from transom.kafka.confluent.connection import Connection, error_of
from transom.kafka.confluent.settings import ClientKind, queue_bytes
from transom.kafka.interface import ConsumerRecord, PollResult, Reader, TopicPartition

_SEEK_TRIES = 10
_LEAVE_S = 0.2  # far longer than a healthy coordinator takes to answer LeaveGroup
_PIECES = 4  # the fewest in a full poll
# The client recovers from these by itself, and a lost assignment comes through its callback.
_PASSING = (KafkaError._MAX_POLL_EXCEEDED, KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN)


def _tp(of: Any) -> TopicPartition:
    return TopicPartition(of.topic(), of.partition())


def _tps(partitions: Sequence[ck.TopicPartition]) -> set[TopicPartition]:
    return {TopicPartition(it.topic, it.partition) for it in partitions}


def first_sources(topics: Sequence[str]) -> dict[str, int]:
    return {topic: rank * PARTITIONS_PER_TOPIC for rank, topic in enumerate(topics)}


class ConfluentConsumer:
    reader: Reader = "python"

    def __init__(self, connection: Connection, group: str, topics: Sequence[str]) -> None:
        self._connection = connection
        self._consumer = connection.open(ClientKind.CONSUMER, {"group.id": group})
        self._first_source = first_sources(topics)
        self._poll_bytes = queue_bytes(connection.client, connection.shares)
        self._piece_messages = 1
        self._pinned: list[bytes | None] = []
        self._polled = PollResult()
        self._out_of_range: set[TopicPartition] = (
            set()
        )  # the client says so once, and never fetches these again
        self._failed_seeks = 0
        self._member_id: str | None = None
        self._closing = self._called_in_close = False
        self._consumer.subscribe(
            list(topics), on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost
        )

    @property
    def joined(self) -> bool:
        return self._member_id is not None

    # The callbacks only take notes: one that raised would lose the records collected so far.
    def _assigned(self, consumer: Any, partitions: list[ck.TopicPartition]) -> None:
        if self._closing:
            self._callback_in_close()
            return
        # A task's offset comes from its changelog; until then the partition is paused at 0. It must never
        # be at a logical offset such as the end: librdkafka repeats that look-up when its reply comes after
        # a seek, and so jumps over records.
        parked = [ck.TopicPartition(it.topic, it.partition, 0) for it in partitions]
        for partition in parked:
            consumer.get_watermark_offsets(partition, cached=True)  # `pause` ignores a partition never named
        consumer.pause(parked)
        consumer.incremental_assign(parked)
        self._member_id = consumer.memberid()
        self._polled.assigned |= _tps(partitions)
        self._polled.rebalanced = True

    def _revoked(self, _consumer: Any, partitions: list[ck.TopicPartition]) -> None:
        if self._closing:
            self._callback_in_close()
            return
        self._polled.assigned -= _tps(partitions)
        self._polled.revoked |= _tps(partitions)
        self._polled.rebalanced = True
        self._out_of_range -= _tps(partitions)

    def _lost(self, consumer: Any, partitions: list[ck.TopicPartition]) -> None:
        self._member_id = None
        self._revoked(consumer, partitions)

    def credentials(self) -> Any:
        """What proves our membership to a transaction, or None when the client has given it up.

        A client that has timed out blanks its member id, and the broker lets a blank one pass unchecked.
        """
        metadata = self._consumer.consumer_group_metadata()
        return metadata if self._member_id and self._consumer.memberid() == self._member_id else None

    def poll(self, limit: int, wait_s: float) -> PollResult:
        if self._failed_seeks >= _SEEK_TRIES:
            raise UnavailableError("the Kafka client has stopped fetching a partition")
        polled = self._polled = PollResult()
        batch = BatchBuilder(self._first_source)
        deadline = time.monotonic() + wait_s
        while (count := min(self._piece_messages, limit - len(batch.values))) > 0 and not polled.rebalanced:
            received = self._consume(batch, count, max(deadline - time.monotonic(), 0))
            if received < count or batch.size >= self._poll_bytes:
                break
        polled.out_of_range = set(self._out_of_range)
        if polled.rebalanced:
            # librdkafka drops what it has prefetched at each rebalance, and goes back to the last record
            # that it handed out. For a partition with none since its last seek it does not go back, and
            # so skips records. Nothing that it gives from here on can be trusted without a new seek.
            self._consumer.pause(self._consumer.assignment())
            polled.ends.clear()
        else:
            polled.batch = batch.build()
            # Python unmaps an arena once it is empty, and the next batch would fault all its pages in again.
            self._pinned = batch.values[PIECE_MESSAGES::PIECE_MESSAGES]
        return polled

    def _consume(self, batch: BatchBuilder, count: int, wait_s: float) -> int:
        try:
            messages = self._consumer.consume(count, wait_s)
        except KafkaException as error:
            raise self._connection.unavailable("be read", error_of(error)) from None
        if not (received := len(messages)):
            return 0
        timestamps = timestamps_of(messages)
        if timestamps.min() < 0:  # as that of an error is
            for it in filter(Message.error, messages):
                self._note(cast(KafkaError, it.error()), _tp(it), it.offset() or 0)
            messages = list(filterfalse(Message.error, messages))
            timestamps = timestamps_of(messages)
        if messages:
            size = batch.add(messages, timestamps)
            # Only its number of messages bounds a piece, so that follows their size.
            fitting = len(messages) * self._poll_bytes // (_PIECES * size + 1)
            self._piece_messages = max(1, min(fitting, 2 * self._piece_messages, PIECE_MESSAGES))
        return received

    def _note(self, error: KafkaError, tp: TopicPartition, offset: int) -> None:
        polled = self._polled
        if error.fatal() or error.code() == KafkaError._FATAL:
            raise self._connection.unavailable("be read", error)  # such as a static member that was fenced
        if error.code() == KafkaError._PARTITION_EOF:
            polled.ends[tp] = offset
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._out_of_range.add(tp)
        elif error.code() not in _PASSING:
            polled.trouble = str(self._connection.unavailable("be read", error))

    def seek(self, offsets: Mapping[TopicPartition, int]) -> None:
        partitions = [ck.TopicPartition(*tp, offset) for tp, offset in offsets.items()]
        try:
            self._consumer.pause(partitions)
            for partition in partitions:
                self._consumer.seek(partition)
            self._consumer.resume(partitions)
        except KafkaException as error:
            self._failed_seeks += 1
            raise self._connection.unavailable("seek", error_of(error)) from None
        self._failed_seeks = 0

    def pause(self, tps: Collection[TopicPartition]) -> None:
        self._consumer.pause([ck.TopicPartition(*tp) for tp in tps])

    def _callback_in_close(self) -> None:
        """A close in a rebalance has two callbacks, and the client's answer to the first one ends its group.

        A request that reaches librdkafka just as that ends is dropped, and its caller waits for ever with
        the GIL held. So we make none here, and hold back the second answer until the group has long gone.
        The race remains where leaving takes just that long.
        """
        if self._called_in_close:
            time.sleep(_LEAVE_S)
        self._called_in_close = True

    def close(self) -> None:
        self._closing = True
        with suppress(KafkaException):  # the group times us out anyway
            self._consumer.close()


class ConfluentRestoreConsumer:
    def __init__(self, connection: Connection, group: str) -> None:
        self._connection = connection
        self._consumer = connection.open(ClientKind.RESTORE_CONSUMER, {"group.id": group})

    def add(self, tp: TopicPartition, offset: int) -> None:
        self._consumer.incremental_assign([ck.TopicPartition(*tp, offset)])

    def remove(self, tp: TopicPartition) -> None:
        self._consumer.incremental_unassign([ck.TopicPartition(*tp)])

    def poll(self, limit: int, wait_s: float) -> tuple[list[ConsumerRecord], dict[TopicPartition, int]]:
        fetched: list[ConsumerRecord] = []
        ends: dict[TopicPartition, int] = {}
        try:
            messages = self._consumer.consume(limit, wait_s)
        except KafkaException as error:
            raise self._connection.unavailable("be read", error_of(error)) from None
        for it in messages:
            if it.error() is None:
                timestamp_ms = it.timestamp()[1]
                timestamp_ms = timestamp_ms if timestamp_ms >= 0 else None
                fetched.append(
                    ConsumerRecord(_tp(it), it.offset(), it.key(), it.value(), headers_of(it), timestamp_ms)
                )
                ends.pop(_tp(it), None)
            elif it.error().code() == KafkaError._PARTITION_EOF:
                ends[_tp(it)] = it.offset()
            elif it.error().code() not in _PASSING:
                raise self._connection.unavailable("be read", it.error())
        return fetched, ends

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()
