"""The operator for `watermark.scope: key`, where each group closes at its own pace."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from transom.columns import END_MARK, MAX_TIME_MS, MIN_TIME_MS, NO_MARK
from transom.state.group_table import DUE, GroupTable
from transom.state.shelf import Shelf
from transom.windows.contract import Closed, Judged, Marks
from transom.windows.key_clocks import KeyClocks
from transom.windows.sliced.changes import Changes
from transom.windows.sliced.limits import Limits
from transom.windows.sliced.partials import (
    FIRST,
    GREATEST_PLACE,
    OPEN,
    OWNER,
    SHARDS,
    ints,
    only,
    windows_before,
    with_arrays,
)
from transom.windows.sliced.rulers import Ints
from transom.windows.sliced.slicer import Slicer


class KeyOperator:
    """A group's rows are kept together, and looked at when its key has a record or the floor reaches it."""

    def __init__(self, slicer: Slicer, shelf: Shelf, tasks: Sequence[int], limits: Limits) -> None:
        self._slicer = slicer
        self._closer = closer = slicer.closer
        self._limits = limits
        self._keys = [*OWNER, FIRST, *closer.range_columns]
        reach_ms = closer.grid.longest_ms + closer.fill_ms
        self._clocks = KeyClocks(shelf, tasks, slicer.settings, limits.cache_bytes // 2, reach_ms)
        schema = {FIRST: pl.Int64(), **closer.range_columns, **closer.algebra.state_schema}
        self._table = GroupTable(shelf, b"g", tasks, schema, limits.cache_bytes)
        self._columns = [*self._keys, *closer.algebra.state_schema]
        self._added: list[pl.DataFrame] = []
        output = slicer.settings.output
        self._changes = Changes(closer, limits) if output and output.updates else None
        self._reported = False

    def judge(self, rows: pl.DataFrame) -> Judged:
        return self._slicer.judge(self._clocks.stamp(rows))

    def reduce(self, accepted: pl.DataFrame) -> pl.DataFrame:
        return self._slicer.reduce(accepted)

    def add(self, reduced: pl.DataFrame) -> None:
        if reduced.height:
            self._added.append(only(self._closer.storable(reduced), self._columns))
        if self._changes:
            self._changes.note(reduced)
        if sum(frame.height for frame in self._added) > self._limits.close_rows:
            self._store_added()

    def close(self, marks: Marks) -> Closed:
        advanced = self._clocks.advance(marks.own)
        touched = pl.concat([only(frame, [*OWNER]) for frame in (advanced.groups, *self._added)])
        taken = self._table.take(touched)
        # A floor can be below NO_MARK, and groups left behind by the last call must come all the same.
        floors = {task: max(floor_ms, NO_MARK) for task, floor_ms in advanced.floors.items()}
        expired = self._table.take_due(floors, self._limits.close_rows)
        more = expired.height >= self._limits.close_rows
        rows = self._with_added(taken, expired)
        if rows.is_empty():
            return Closed(None)

        marks_ms = self._clocks.marks_of(rows).to_numpy()
        places, stops = ints(rows, FIRST) * SHARDS, self._stops(marks_ms)
        is_due = places < stops
        if not is_due.any():
            self._store(rows)
            return Closed(None, more)
        due = rows.filter(pl.Series(is_due))
        cut = self._closer.affordable_stop(due, places[is_due], stops[is_due], self._limits)
        if cut is not None:
            stops = np.minimum(stops, cut)
            is_due = places < stops
        opened = ints(rows, FIRST) + windows_before(stops, places)
        results, rest = self._closer.settle(with_arrays(rows, {OPEN: opened}).filter(pl.Series(is_due)))
        left = rows.filter(pl.Series(~is_due))
        if rest is not None:
            left = pl.concat([left, only(rest, self._columns)])
        self._store(left, behind=cut is not None)
        return Closed(results if results.height else None, more or cut is not None)

    def running(self) -> pl.DataFrame | None:
        if self._changes is None:
            return None
        self._store_added()
        if not self._reported:
            self._reported = True
            for piece in self._table.scan():
                self._changes.note(piece)
        return self._changes.report(lambda changed: [self._table.fetch(changed)])

    def save(self) -> None:
        self._store_added()
        self._table.save()
        self._clocks.save()

    def _stops(self, marks_ms: Ints) -> Ints:
        ended = marks_ms >= END_MARK // 2
        stops = self._closer.grid.first_after(np.clip(marks_ms, MIN_TIME_MS, 2 * MAX_TIME_MS)) * SHARDS
        return np.where(ended, GREATEST_PLACE, stops)

    def _with_added(self, *stored: pl.DataFrame) -> pl.DataFrame:
        added, self._added = self._added, []
        rows = pl.concat([*(only(frame, self._columns) for frame in stored), *added])
        return only(self._closer.algebra.merge(rows, self._keys), self._columns) if added else rows

    def _store_added(self) -> None:
        if self._added:
            # The next close may not hear of these groups from the clocks: it can be another operator's.
            self._store(self._with_added(self._table.take(pl.concat(self._added))), behind=True)

    def _store(self, rows: pl.DataFrame, *, behind: bool = False) -> None:
        """With `behind`, a row that its key's watermark has passed becomes due at once."""
        dues_ms = self._closer.grid.end_ms(ints(rows, FIRST))
        if behind and rows.height:
            dues_ms = np.where(dues_ms <= self._clocks.marks_of(rows).to_numpy(), NO_MARK, dues_ms)
        self._table.put(with_arrays(rows, {DUE: dues_ms}))
