"""Writing to Kafka, in transactions and outside them."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, repeat
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException

from transom.kafka.confluent.connection import REQUEST_S, Connection, error_of
from transom.kafka.confluent.consumers import ConfluentConsumer
from transom.kafka.confluent.settings import ClientKind, batch_size, transaction_timeout_ms
from transom.kafka.interface import (
    AbortedError,
    Consumer,
    OffsetAndMetadata,
    ProducerLostError,
    TopicPartition,
    Write,
)

_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
_PIECE_RECORDS = 1000
Delivered = Callable[[KafkaError | None, Any], None]


def _produce(
    producer: Any, write: Write, callbacks: Iterator[Delivered | None], serve_reports: Callable[[], object]
) -> None:
    """A piece at a time: a delivered piece's memory serves the next while it is still in the CPU's cache."""
    headers = iter(write.headers or repeat([]))
    for start in range(0, len(write.records.values), _PIECE_RECORDS):
        if start:
            serve_reports()
        keys, values = write.records.objects(slice(start, start + _PIECE_RECORDS))
        calls = map(
            producer.produce,
            repeat(write.topic),
            values,  # before the iterators, so that its end takes no item from those
            keys,
            repeat(-1 if write.partition is None else write.partition),
            callbacks,
            repeat(None),
            repeat(0),  # the timestamp: now
            headers,
        )
        deque(calls, maxlen=0)


class Appender:
    """Writes outside transactions. It keeps its producer: a new one waits half a second for its id."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._producer: Any = None

    def append(self, write: Write) -> None:
        outcomes: list[KafkaError | None] = []
        producer, self._producer = self._producer, None  # one that fails is not used again
        if producer is None:
            producer = self._connection.open(ClientKind.APPENDER, {})
        try:
            producer.list_topics(write.topic, REQUEST_S)  # the topic may have grown since the last write
            _produce(
                producer, write, repeat(lambda error, _: outcomes.append(error)), partial(producer.poll, 0)
            )
            producer.flush()
            for error in outcomes:
                if error is not None:
                    raise KafkaException(error)
        except KafkaException as failure:
            raise self._connection.unavailable(f"write to {write.topic}", error_of(failure)) from None
        self._producer = producer

    def close(self) -> None:
        self._producer = None


class ConfluentProducer:
    def __init__(self, connection: Connection, transactional_id: str, batch_bytes: int) -> None:
        # The callback must not refer to us: the client ends with its last reference.
        throttles: set[bool] = set()
        self._throttles = throttles
        self.timeout_ms = transaction_timeout_ms(connection.client)
        self._fixed = {
            "throttle_cb": lambda event: throttles.add(event.throttle_time > 0),
            "transactional.id": transactional_id,
            "batch.size": batch_size(connection.client, batch_bytes),
        }
        self._connection = connection
        self._landed: dict[TopicPartition, int] = {}
        self._producer = self._open()

    def _open(self) -> Any:
        producer = self._connection.open(ClientKind.PRODUCER, self._fixed)
        try:
            producer.init_transactions(2 * REQUEST_S)
        except KafkaException as error:
            raise self._connection.unavailable("start transactions", error_of(error)) from None
        return producer

    @contextmanager
    def _step(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as exception:
            error = error_of(exception)
            cause = self._connection.explain(error)
            if error.txn_requires_abort():
                raise self._abort(cause) from None
            # After a time-out the request may still be on its way, and could hit our next transaction.
            # A new producer has a new epoch, which fences it.
            raise ProducerLostError(cause, fenced=error.code() in _FENCED) from None

    def _abort(self, cause: str) -> Exception:
        try:
            self._producer.abort_transaction(2 * REQUEST_S)
        except KafkaException as error:
            return ProducerLostError(cause, fenced=error_of(error).code() in _FENCED)
        # The client gives the sequence numbers of the records that an abort took from its queue to the next
        # ones. If those waited for a retry, the broker may have them, and would acknowledge the next ones as
        # duplicates without storing them. A new client has a new epoch, in which the numbers start again.
        self.close()
        return AbortedError(cause)

    @property
    def throttled(self) -> bool:
        return True in self._throttles

    def begin(self) -> None:
        if self._producer is None:
            self._producer = self._open()
        self._throttles.clear()
        self._landed = {}
        with self._step():
            self._producer.begin_transaction()

    def _delivered(self, error: KafkaError | None, message: Any) -> None:
        if error is None:
            self._landed[TopicPartition(message.topic(), message.partition())] = message.offset() + 1

    def _serve_reports(self) -> None:
        with self._step():
            self._producer.poll(0)

    def send(self, write: Write) -> None:
        last: list[Delivered | None] = [self._delivered if write.tracked else None]
        callbacks = chain(repeat(None, len(write.records.values) - 1), last)
        try:
            _produce(self._producer, write, callbacks, self._serve_reports)
        except KafkaException as error:
            # The client would commit the transaction without the record that it refused.
            cause = self._connection.explain(error_of(error))
            self._serve_reports()  # raises the fatal error, if one is behind this
            raise self._abort(f"writing to {write.topic}: {cause}") from None

    def send_offsets(self, consumer: Consumer, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        assert isinstance(consumer, ConfluentConsumer)
        assert offsets, "a transaction without offsets is not fenced"
        with self._step():
            credentials = consumer.credentials()
            if credentials is None:
                raise self._abort("this worker has lost its place in the group")
            partitions = [ck.TopicPartition(*tp, *committed) for tp, committed in offsets.items()]
            self._producer.send_offsets_to_transaction(partitions, credentials)

    def commit(self) -> dict[TopicPartition, int]:
        with self._step():
            self._producer.commit_transaction()
        return self._landed

    def close(self) -> None:
        if self._producer is not None:
            with suppress(KafkaException):
                self._producer.purge(blocking=False)
                self._producer.poll(0)  # frees the callbacks, which refer to us
        self._producer = None
