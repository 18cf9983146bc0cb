"""The member of the group, with its records fetched by the native reader."""

import time
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Final

import polars as pl
import transom_native
from confluent_kafka import KafkaError, cimpl

from transom.columns import KAFKA_TIMESTAMP, KEY, OFFSET, ROW, SOURCE
from transom.errors import UnavailableError
from transom.kafka.confluent.connection import Connection
from transom.kafka.confluent.consumers import ConfluentConsumer, first_sources
from transom.kafka.confluent.settings import QUIET_FETCHES, STEADY_FETCHES, ClientKind, may_pace_fetches
from transom.kafka.interface import PollResult, Reader, TopicPartition
from transom.native import NativeValues
from transom.records import Batch

_RATE_PERIOD_S: Final = 10.0
_SILENCE_S: Final = 3.0  # a stream with such a gap is not steady, whatever its rate
# In records a second. Between the two, the reader stays as it is.
_QUIET_RATE: Final = 10
_STEADY_RATE: Final = 100


@cache
def library() -> transom_native.Library:
    """The librdkafka that confluent-kafka has loaded. Raises OSError."""
    return transom_native.Library(cimpl.__file__)


class NativeConsumer(ConfluentConsumer):
    """The member's own partitions stay paused, so it takes part in rebalances and fetches nothing."""

    reader: Reader = "native"

    def __init__(self, connection: Connection, group: str, topics: Sequence[str], *, urgent: bool) -> None:
        self._settings = {**connection.settings(ClientKind.NATIVE_READER), "group.id": group}
        self._topics = topics
        self._paces = self._gathers = not urgent and may_pace_fetches(connection.client)
        self._records, self._counted_from = 0, time.monotonic()
        self._silent_s = 0.0  # for how long it has fetched in vain
        self._native = self._open(connection, gathers=self._gathers)
        self._fetching: set[TopicPartition] = set()
        super().__init__(connection, group, topics)

    def _open(self, connection: Connection, *, gathers: bool) -> transom_native.Consumer:
        settings = self._settings
        if self._paces:
            settings = settings | (STEADY_FETCHES if gathers else QUIET_FETCHES)
        try:
            return transom_native.Consumer(
                library(), {name: str(value) for name, value in settings.items()}, first_sources(self._topics)
            )
        except transom_native.ClientError as error:
            raise connection.unusable(KafkaError(KafkaError._INVALID_ARG, str(error))) from None

    def _follow_rate(self) -> bool:
        """A gathering fetch also returns, empty, from a quiet topic. Gives whether it took another client."""
        counted_s, silent = time.monotonic() - self._counted_from, self._silent_s >= _SILENCE_S
        if not self._paces or (counted_s < _RATE_PERIOD_S and not silent):
            return False
        gathers = not silent and self._records / counted_s >= (_QUIET_RATE if self._gathers else _STEADY_RATE)
        self._records, self._counted_from = 0, time.monotonic()
        if gathers == self._gathers:
            return False
        self._native, old = self._open(self._connection, gathers=gathers), self._native
        old.close()
        self._gathers, self._fetching = gathers, set()
        return True

    def poll(self, limit: int, wait_s: float) -> PollResult:
        polled = super().poll(1, 0 if self._fetching else wait_s)
        if polled.rebalanced or self._follow_rate():
            polled.rebalanced = True
            self.pause(self._fetching)
            return polled
        # With nothing to fetch it is still polled, since that serves its errors and renews its token.
        fetched = self._native.poll(limit, self._poll_bytes, wait_s if self._fetching else 0)
        if (reported := self._native.take_error()) is not None:
            self._connection.note(KafkaError(*reported))
        if fetched is None:
            self._silent_s += wait_s if self._fetching else 0
            return polled
        self._silent_s = 0
        for code, text, topic, partition, offset in fetched.errors:
            self._note(KafkaError(code, text), TopicPartition(topic, partition), offset)
        polled.out_of_range = set(self._out_of_range)
        self._records += len(fetched.values)
        polled.batch = _batch(fetched) if len(fetched.values) else None
        return polled

    def seek(self, offsets: Mapping[TopicPartition, int]) -> None:
        self.pause(offsets)
        try:
            self._native.assign([(*tp, offset) for tp, offset in offsets.items()])
        except transom_native.ClientError as error:
            raise self._failed("seek", error) from None
        self._fetching.update(offsets)
        self._failed_seeks = 0

    def pause(self, tps: Collection[TopicPartition]) -> None:
        if not (stopping := self._fetching.intersection(tps)):
            return
        try:
            self._native.unassign(list(stopping))
        except transom_native.ClientError as error:
            raise self._failed("stop fetching", error) from None
        self._fetching -= stopping

    def _failed(self, doing: str, error: Exception) -> UnavailableError:
        self._failed_seeks += 1
        return self._connection.unavailable(doing, KafkaError(KafkaError._STATE, str(error)))

    def close(self) -> None:
        super().close()
        self._native.close()


def _batch(fetched: transom_native.Fetched) -> Batch:
    named = zip((SOURCE, OFFSET, KAFKA_TIMESTAMP, KEY), fetched.columns, strict=True)
    frame = pl.DataFrame([pl.Series(column).alias(name) for name, column in named])
    return Batch(
        frame.with_row_index(ROW), NativeValues(fetched.values), fetched.headers.get, fetched.headers.any
    )
