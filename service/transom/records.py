"""Records as Kafka holds them: bytes, not yet decoded or already encoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import polars as pl

from transom.columns import ROW
from transom.native import NativeValues

Headers = Sequence[tuple[str, bytes | None]]


@dataclass(frozen=True)
class Batch:
    """One poll's records, from any number of partitions; each partition's are in offset order."""

    frame: pl.DataFrame  # one row per record: ROW, SOURCE, OFFSET, KAFKA_TIMESTAMP, KEY
    values: Sequence[bytes | None]
    headers: Callable[[int], Headers]  # by ROW; slow, so only for the records that need them
    has_headers: Callable[[], bool] = lambda: True  # when False, no record has any; slow too

    def only(self, keep: pl.Series) -> "Batch":
        rows = keep.arg_true()
        frame = self.frame[rows].drop(ROW).with_row_index(ROW)
        values: Sequence[bytes | None]
        if isinstance(self.values, NativeValues):
            values = self.values.take(rows.to_numpy())
        else:
            values = list(compress(self.values, keep.to_list()))
        return Batch(frame, values, lambda row: self.headers(rows[row]), self.has_headers)


@dataclass(frozen=True)
class Encoded:
    """Records to write to one topic, in order."""

    keys: Sequence[bytes | None] | pl.Series
    values: Sequence[bytes | None] | pl.Series

    @property
    def size(self) -> int:
        """Of the keys and the values, in bytes."""
        return _size(self.keys) + _size(self.values)

    def objects(self, rows: slice = slice(None)) -> tuple[Sequence[bytes | None], Sequence[bytes | None]]:
        """The keys and the values of these rows, as Python holds them."""
        return _objects(self.keys[rows]), _objects(self.values[rows])


def _size(column: Sequence[bytes | None] | pl.Series) -> int:
    if isinstance(column, pl.Series):
        return int(column.bin.size().cast(pl.Int64).sum())
    return sum(map(len, filter(None, column)))


def _objects(column: Sequence[bytes | None] | pl.Series) -> Sequence[bytes | None]:
    return column.to_list() if isinstance(column, pl.Series) else column
