"""From the client's messages to a batch of columns.

Messages are taken apart a few at a time, while they are still in the CPU's cache, and then let go.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from operator import add, itemgetter
from typing import Any, Final

import numpy as np
import polars as pl
from confluent_kafka import Message
from numpy.typing import NDArray

from transom.columns import KAFKA_TIMESTAMP, KEY, OFFSET, ROW, SOURCE
from transom.records import Batch, Headers

PIECE_MESSAGES: Final = 500
_MESSAGE: Any = Message


def headers_of(message: Any) -> Headers:
    try:
        return list(message.headers() or ())
    except (UnicodeDecodeError, SystemError):
        return []  # the client cannot show a header name that is not UTF-8


def _have_headers(messages: Sequence[Any]) -> bool:
    try:
        return any(map(_MESSAGE.headers, messages))
    except (UnicodeDecodeError, SystemError):
        return True


def timestamps_of(messages: Sequence[Any]) -> NDArray[np.int64]:
    """Negative where a message has none."""
    return np.fromiter(map(itemgetter(1), map(_MESSAGE.timestamp, messages)), np.int64, len(messages))


class BatchBuilder:
    def __init__(self, first_source: Mapping[str, int]) -> None:
        self._first_source = first_source
        self._numbers: list[tuple[Any, Any, Any]] = []
        self._keys: list[bytes | None] = []
        self.values: list[bytes | None] = []
        self.size = 0
        self._starts: list[int] = []
        self._kept: list[Sequence[Any]] = []  # for each piece, its messages if any has headers

    def add(self, messages: Sequence[Any], timestamps: NDArray[np.int64]) -> int:
        """Gives the bytes of their keys and values."""
        self._numbers.append((*self._positions(messages), timestamps))
        self._starts.append(len(self.values))
        self._kept.append(messages if _have_headers(messages) else ())
        keys = list(map(_MESSAGE.key, messages))
        self._keys += keys
        self.values.extend(map(_MESSAGE.value, messages))
        size = sum(map(len, messages)) + len(b"".join(filter(None, keys)))
        self.size += size
        return size

    def _positions(self, messages: Sequence[Any]) -> tuple[Any, Any]:
        """Each message's source and offset."""
        count, first, last = len(messages), messages[0].offset(), messages[-1].offset()
        sources = list(map(_MESSAGE.partition, messages))
        if len(self._first_source) > 1:
            sources = list(
                map(add, sources, map(self._first_source.__getitem__, map(_MESSAGE.topic, messages)))
            )
        # Within a partition offsets only rise, so these have no gap.
        if last - first == count - 1 and sources.count(sources[0]) == count:
            return np.full(count, sources[0], np.int32), np.arange(first, last + 1)
        offsets = np.fromiter(map(_MESSAGE.offset, messages), np.int64, count)
        return np.fromiter(sources, np.int32, count), offsets

    def build(self) -> Batch | None:
        if not self.values:
            return None
        sources, offsets, timestamps = map(np.concatenate, zip(*self._numbers, strict=True))
        timestamp = pl.Series(KAFKA_TIMESTAMP, timestamps)
        if timestamps.min() < 0:
            timestamp = timestamp.scatter(np.flatnonzero(timestamps < 0), None)
        rows = pl.Series(ROW, np.arange(len(sources), dtype=np.uint32))
        key, self._keys = pl.Series(KEY, self._keys, pl.Binary), []
        frame = pl.DataFrame([rows, pl.Series(SOURCE, sources), pl.Series(OFFSET, offsets), timestamp, key])
        return Batch(frame, self.values, self._headers, lambda: any(self._kept))

    def _headers(self, row: int) -> Headers:
        piece = bisect_right(self._starts, row) - 1
        return headers_of(self._kept[piece][row - self._starts[piece]]) if self._kept[piece] else []
