"""Rows that wait for the watermark to pass them, and are then released in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from transom.columns import END_MARK, GROUP, MARK, NO_MARK, TASK, TIME
from transom.state.group_table import DUE, GroupTable
from transom.state.shelf import Shelf
from transom.state.task_values import per_task
from transom.windows.contract import Marks
from transom.windows.key_clocks import KeyClocks
from transom.windows.row_queue import RowQueue, order_of


@dataclass(frozen=True)
class Released:
    rows: pl.DataFrame  # each group's in order of TIME, then SOURCE and OFFSET if they have them
    reached: Mapping[int, int]  # by task: no row before this still waits
    more: bool  # more is behind the watermark: release again
    # Under scope `key`: TASK, GROUP and MARK of groups that may be beyond `reached`. They are told once.
    advanced: pl.DataFrame | None = None
    clocks: KeyClocks | None = None

    def marks_of(self, rows: pl.DataFrame) -> pl.Series:
        """For each row, the watermark up to which its group has been released.

        Under scope `key`, ask only about groups in `rows` or `advanced`, or due at `reached`.
        """
        if self.clocks is None:
            return pl.Series(MARK, per_task(rows[TASK], self.reached, NO_MARK))
        if not self.more:
            return self.clocks.marks_of(rows)
        # The groups that were left for the next call are in neither frame, and `reached` is no help.
        assert self.advanced is not None
        served = pl.concat([self.rows[[TASK, GROUP]], self.advanced[[TASK, GROUP]]]).unique()
        served = served.with_columns(self.clocks.marks_of(served))
        marks = rows[[TASK, GROUP]].join(served, on=[TASK, GROUP], how="left", maintain_order="left")
        return marks[MARK].fill_null(NO_MARK)


class Waiting(Protocol):
    def add(self, rows: pl.DataFrame) -> None: ...

    def release(self, marks: Marks, limit: int) -> Released:
        """Remove and give about `limit` rows, at most, whose TIME is behind (<) their watermark."""

    def flush(self, marks: Marks, limit: int) -> Released:
        """Release as if no more input would come, but leave the watermarks at `marks`."""

    def save(self) -> None: ...


def open_waiting(
    shelf: Shelf,
    prefix: bytes,
    tasks: Sequence[int],
    schema: Mapping[str, pl.DataType],
    memory_bytes: int,
    clocks: KeyClocks | None = None,
) -> Waiting:
    """`schema` has all the rows' columns. With `clocks`, releasing advances them, but saving is yours."""
    if clocks is None:
        return TaskWaiting(RowQueue(shelf, prefix, tasks, schema, memory_bytes))
    columns = {name: dtype for name, dtype in schema.items() if name not in (TASK, GROUP)}
    return KeyWaiting(GroupTable(shelf, prefix, tasks, columns, memory_bytes), list(schema), clocks)


class TaskWaiting:
    """One watermark releases all of a task's rows. See `row_queue` for layout and costs."""

    def __init__(self, queue: RowQueue) -> None:
        self._queue = queue

    def add(self, rows: pl.DataFrame) -> None:
        self._queue.add(rows)

    def release(self, marks: Marks, limit: int) -> Released:
        rows, held = self._queue.take_before(marks.emit, limit)
        return Released(rows, {**marks.emit, **held}, more=bool(held))

    def flush(self, marks: Marks, limit: int) -> Released:
        ended = dict.fromkeys(marks.emit, END_MARK)
        return self.release(Marks(ended, ended), limit)

    def save(self) -> None:
        self._queue.save()


class KeyWaiting:
    """Each key's own watermark releases its rows, so they lie in a group table, due just after their TIME.

    A key with a new record has all its waiting rows read and written again. Those that its own clock
    releases come at once, whatever the limit; the limit holds for those that the floor releases.
    """

    def __init__(self, table: GroupTable, columns: Sequence[str], clocks: KeyClocks) -> None:
        self._table = table
        self._columns = list(columns)
        self._clocks = clocks
        self._added: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self._added.append(rows.with_columns((pl.col(TIME) + 1).alias(DUE))[self._table.schema.names()])

    def release(self, marks: Marks, limit: int) -> Released:
        advanced = self._clocks.advance(marks.own)
        touched = self._with_added(advanced.groups)
        due = self._table.take_due(advanced.floors, limit)
        rows = pl.concat([touched, due])
        if rows.height:
            behind = rows[TIME] < self._clocks.marks_of(rows)
            self._table.put(rows.filter(~behind))
            rows = rows.filter(behind).sort(order_of(self._columns), maintain_order=True)
        more = due.height >= limit
        reached = dict.fromkeys(advanced.floors, NO_MARK) if more else advanced.floors
        return Released(rows[self._columns], reached, more, advanced.groups, self._clocks)

    def flush(self, marks: Marks, limit: int) -> Released:
        ended = dict.fromkeys(self._clocks.advance(marks.own).floors, END_MARK)
        self._store_added()
        rows = self._table.take_due(ended, limit).sort(order_of(self._columns), maintain_order=True)
        more = rows.height >= limit
        return Released(rows[self._columns], dict.fromkeys(ended, NO_MARK) if more else ended, more)

    def save(self) -> None:
        self._store_added()
        self._table.save()

    def _store_added(self) -> None:
        if self._added:
            self._table.put(self._with_added(self._added[0].clear()))

    def _with_added(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Take these groups and those with new rows out of the table, and give all their rows."""
        added, self._added = self._added, []
        stored = self._table.take(pl.concat([part[[TASK, GROUP]] for part in [groups, *added]]))
        return pl.concat([stored, *added])
