"""The operator for scopes `pipeline` and `partition`, where all of a task's groups share a watermark."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from transom.columns import END_MARK, GROUP, NO_MARK, TASK
from transom.state.shelf import Shelf
from transom.state.task_values import per_task
from transom.windows.contract import Closed, Judged, Marks
from transom.windows.sliced.changes import Changes
from transom.windows.sliced.limits import Limits
from transom.windows.sliced.partials import (
    FIRST,
    GREATEST_PLACE,
    LAST,
    LEAST_PLACE,
    OPEN,
    PLACE,
    SHARD_BITS,
    SHARDS,
    ints,
    places_of,
    windows_before,
    with_arrays,
)
from transom.windows.sliced.queue import Queue
from transom.windows.sliced.slicer import Slicer


class TaskOperator:
    def __init__(self, slicer: Slicer, shelf: Shelf, tasks: Sequence[int], limits: Limits) -> None:
        self._slicer = slicer
        self._closer = closer = slicer.closer
        self._limits = limits
        self._queue = Queue(shelf, tasks, closer.algebra, [GROUP, PLACE, *closer.range_columns], limits)
        self._tasks = list(tasks)
        output = slicer.settings.output
        self._changes = Changes(closer, limits) if output and output.updates else None
        # By task, from where on stored rows may hold changes that an earlier operator did not report.
        self._unreported = dict.fromkeys(tasks, LEAST_PLACE)

    def judge(self, rows: pl.DataFrame) -> Judged:
        return self._slicer.judge(rows)

    def reduce(self, accepted: pl.DataFrame) -> pl.DataFrame:
        return self._slicer.reduce(accepted)

    def add(self, reduced: pl.DataFrame) -> None:
        self._put(self._closer.storable(reduced))
        if self._changes:
            self._changes.note(reduced)

    def close(self, marks: Marks) -> Closed:
        wanted = self._queue.reachable(self._stops(marks.emit))
        stops = self._queue.affordable(wanted)
        due = self._queue.peek(stops)
        if due is None:
            self._queue.drop(stops)
            return Closed(None, more=stops != wanted)

        places, row_stops = ints(due, PLACE), per_task(due[TASK], stops, LEAST_PLACE)
        if (cut := self._closer.affordable_stop(due, places, row_stops, self._limits)) is not None:
            stops = {task: min(stop, cut) for task, stop in stops.items()}
            due = due.filter(pl.Series(places < cut))
            places, row_stops = ints(due, PLACE), per_task(due[TASK], stops, LEAST_PLACE)
        first = places >> SHARD_BITS
        opened = first + windows_before(row_stops, places)
        rows, rest = self._closer.settle(with_arrays(due, {FIRST: first, OPEN: opened}))
        self._queue.drop(stops)
        if rest is not None:
            self._put(rest)
        return Closed(rows if rows.height else None, more=stops != wanted)

    def running(self) -> pl.DataFrame | None:
        changes = self._changes
        while changes and (changes.backlog or self._unreported):
            if self._unreported and changes.backlog < self._limits.close_rows:
                self._note_unreported(changes)
            if (rows := changes.report(self._rows_in)) is not None:
                return rows
        return None

    def save(self) -> None:
        self._queue.save()

    def _rows_in(self, changed: pl.DataFrame) -> Iterable[pl.DataFrame]:
        stop = (int(ints(changed, LAST).max()) + 1) * SHARDS
        # A row's place is by its first window, which is at most one window's length before the others.
        grid = self._closer.grid
        earliest_ms = grid.start_ms(ints(changed, FIRST).min(keepdims=True))
        start = int(grid.first_after(earliest_ms)[0]) * SHARDS
        tasks = changed[TASK].unique().to_list()
        pieces = self._queue.pieces(dict.fromkeys(tasks, stop), dict.fromkeys(tasks, start))
        return map(_with_first, pieces)

    def _put(self, rows: pl.DataFrame) -> None:
        self._queue.put(with_arrays(rows, {PLACE: places_of(rows)}))

    def _stops(self, marks_ms: Mapping[int, int]) -> dict[int, int]:
        """For each task, the place before which all is due."""
        tasks = [task for task in self._tasks if marks_ms.get(task, NO_MARK) > NO_MARK]
        times_ms = np.array([marks_ms[task] for task in tasks], dtype=np.int64)
        ended = times_ms >= END_MARK // 2
        stops = self._closer.grid.first_after(np.where(ended, 0, times_ms)) * SHARDS
        return dict(zip(tasks, np.where(ended, GREATEST_PLACE, stops).tolist(), strict=True))

    def _note_unreported(self, changes: Changes) -> None:
        stops = self._queue.affordable(dict.fromkeys(self._unreported, GREATEST_PLACE), self._unreported)
        for piece in self._queue.pieces(stops, self._unreported):
            changes.note(_with_first(piece))
        reached = self._unreported | stops
        self._unreported = {task: place for task, place in reached.items() if place < GREATEST_PLACE}


def _with_first(rows: pl.DataFrame) -> pl.DataFrame:
    return with_arrays(rows, {FIRST: ints(rows, PLACE) >> SHARD_BITS})
