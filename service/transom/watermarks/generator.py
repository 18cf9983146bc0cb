"""Moving partitions' watermarks over a batch, and giving each record the one that decides if it is late."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from transom.columns import CLOCK, MIN_WATERMARK, SOURCE, TASK, TIME, WATERMARK
from transom.state.task_values import per_task
from transom.tasks.task import Task


def by_source(frame: pl.DataFrame) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each source, with the indexes of its rows in order. The frame is not empty."""
    sources = frame[SOURCE].to_numpy()
    # A batch is made of long runs of one source, so it is these that are sorted.
    bounds = np.concatenate(([0], np.flatnonzero(sources[1:] != sources[:-1]) + 1, [len(sources)]))
    runs = np.argsort(sources[bounds[:-1]], kind="stable")
    starts, lengths = bounds[runs], np.diff(bounds)[runs]
    sorted_starts = np.cumsum(lengths) - lengths
    order = np.repeat(starts - sorted_starts, lengths)
    order += np.arange(len(sources))
    for rows in np.split(order, sorted_starts[1:][np.diff(sources[starts]) != 0]):
        yield int(sources[rows[0]]), rows


def assign_watermarks(
    rows: pl.DataFrame, tasks: Mapping[int, Task], delay_ms: int, now_ms: int
) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """Add TASK and WATERMARK to records that were not rejected.

    Also gives how far each lies behind the largest event time before it in its partition.
    """
    clocks = rows[CLOCK].to_numpy()
    largest_before = np.empty_like(clocks)
    watermarks = np.empty_like(clocks)
    for number, indexes in by_source(rows):
        task = tasks[number]
        largest = np.maximum.accumulate(np.concatenate(([task.metadata.largest_ms], clocks[indexes])))
        given = np.maximum(largest - delay_ms, MIN_WATERMARK)
        largest_before[indexes] = largest[:-1]
        watermarks[indexes] = np.maximum(given[:-1], task.metadata.watermark)
        task.observe(int(largest[-1]), int(given[-1]), len(indexes), now_ms)
    behind_ms = largest_before - rows[TIME].to_numpy()
    return rows.hstack([rows[SOURCE].alias(TASK), pl.Series(WATERMARK, watermarks)]), behind_ms


def assign_inherited(rows: pl.DataFrame, tasks: Mapping[int, Task]) -> pl.DataFrame:
    """Add TASK and WATERMARK to an upstream's rows, which move no watermark.

    Each is judged by its own time, so that it makes no difference how far the watermark had come.
    """
    own = per_task(rows[SOURCE], {n: task.metadata.watermark for n, task in tasks.items()}, MIN_WATERMARK)
    return rows.hstack(
        [rows[SOURCE].alias(TASK), pl.Series(WATERMARK, np.maximum(rows[TIME].to_numpy(), own))]
    )
