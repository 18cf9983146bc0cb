"""Moving partitions' watermarks over a batch, and giving each record the one that it is judged by."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from transom.columns import CLOCK, MARK, NO_MARK, SOURCE, TASK, TIME
from transom.runtime.tally import Tally
from transom.runtime.task import Task


def by_source(frame: pl.DataFrame) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each source, with the places of its rows in order. The frame is not empty."""
    sources = frame[SOURCE].to_numpy()
    order = np.argsort(sources, kind="stable")  # quick: a batch is made of long runs
    for rows in np.split(order, np.flatnonzero(np.diff(sources[order])) + 1):
        yield int(sources[rows[0]]), rows


def mark_rows(
    rows: pl.DataFrame, tasks: Mapping[int, Task], delay_ms: int, now_ms: int, tally: Tally
) -> pl.DataFrame:
    """Add TASK and MARK to records that were not rejected."""
    clocks = rows[CLOCK].to_numpy()
    largest_before = np.empty_like(clocks)
    marks = np.empty_like(clocks)
    for number, places in by_source(rows):
        task = tasks[number]
        header = task.header
        largest = np.maximum.accumulate(np.concatenate(([header.largest_ms], clocks[places])))
        given = np.maximum(largest - delay_ms, NO_MARK)
        largest_before[places] = largest[:-1]
        marks[places] = np.maximum(given[:-1], header.mark)
        given_mark = max(int(given[-1]), header.given_mark)
        task.update(largest_ms=int(largest[-1]), given_mark=given_mark, mark=max(given_mark, header.mark))
        if largest[-1] > header.largest_ms:
            task.update(raised_at_ms=now_ms)
            task.idle = False
        task.ahead.append((task.header.mark, len(places)))
    tally.note_lateness(largest_before - rows[TIME].to_numpy())
    return rows.hstack([rows[SOURCE].alias(TASK), pl.Series(MARK, marks)])
