"""Keeps a large state out of its row, so that a commit costs what it touched.

Once the growing columns of a stored row pass `Limits.overflow_bytes`, they move to an overflow block and
start again from empty. The row's state is then the merge of its blocks and itself, and merging rows joins
their references. A new block takes in the latest ones of up to twice its size. So a value is rewritten a
logarithmic number of times, and values that repeat do not pile up.
"""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
import polars as pl

from transom.aggregates import Algebra
from transom.aggregates.lists import items_of
from transom.columns import TASK
from transom.state.blocks import Projection, Upgrade
from transom.state.group_reader import GroupReader
from transom.state.group_runs import Indexes, group_runs
from transom.state.interface import StateStore
from transom.state.limits import Limits
from transom.state.overflow import (
    OVERFLOW,
    REFERENCES,
    delete_overflow,
    find_overflow,
    has_overflow,
    read_overflow,
    write_overflow,
)
from transom.state.sizes import row_sizes

_OWNER: Final = "#owner"

_Read = Callable[[int, int], pl.DataFrame]  # from a task and a number to that block


class WithReferences:
    """Upgrades stored rows as `upgrade` does, and gives OVERFLOW to those that lack it."""

    def __init__(self, upgrade: Upgrade, dtype: pl.DataType = REFERENCES) -> None:
        self.defaults = pl.DataFrame([*upgrade.defaults, pl.Series(OVERFLOW, [None], dtype)])
        self.widen = upgrade.widen


def joined_references(rows: pl.DataFrame) -> list[pl.Expr]:
    """The extra aggregation for a merge of these rows."""
    return [items_of(pl.col(OVERFLOW))] if OVERFLOW in rows.columns else []


def found_whole(reader: GroupReader, algebra: Algebra, rows: pl.DataFrame) -> pl.DataFrame:
    """For a query: committed rows with all of their state, and without OVERFLOW."""
    return _whole(algebra, rows, lambda _, number: find_overflow(reader, number)).drop(OVERFLOW)


class LargeStates:
    """Rows have TASK, the state and `columns`."""

    def __init__(self, algebra: Algebra, store: StateStore, tasks: Sequence[int], limits: Limits) -> None:
        self._algebra, self._store, self._limits = algebra, store, limits
        self._growing = list(algebra.growing_columns)
        # The blocks of a call that has been removed still have to go with their rows.
        self._used = bool(self._growing) or any(has_overflow(store, task) for task in tasks)
        self.columns: dict[str, pl.DataType] = {OVERFLOW: REFERENCES} if self._used else {}
        self.upgrade = WithReferences(algebra)

    def new(self, rows: pl.DataFrame) -> pl.DataFrame:
        """For rows that hold all of their state, and lack `columns`."""
        return rows.hstack([_no_references(rows.height)]) if self._used else rows

    def whole(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with all of their state, and without `columns`. Their blocks stay."""
        return _whole(self._algebra, rows, self._read).drop(OVERFLOW) if self._used else rows

    def free(self, rows: pl.DataFrame) -> None:
        """Delete the blocks of rows that are not stored again."""
        for _, task, references in _references(rows) if self._used else ():
            for it in references:
                delete_overflow(self._store, task, it["number"])

    def take_whole(self, rows: pl.DataFrame) -> pl.DataFrame:
        whole = self.whole(rows)
        self.free(rows)
        return whole

    def affordable(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The groups that one `on_watermark` can make whole, which are at least one, and the others."""
        if not self._used or rows[OVERFLOW].null_count() == rows.height:
            return rows, rows.clear()
        sizes = rows[OVERFLOW].list.eval(pl.element().struct.field("size")).list.sum().fill_null(0).to_numpy()
        return first_groups(rows, sizes, self._limits.close_bytes)

    def to_store(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows, with each large state moved to a block."""
        if not self._used or rows.is_empty():
            return rows
        rows = rows.with_columns(pl.when(pl.col(OVERFLOW).list.len() > 0).then(OVERFLOW))
        if not self._growing:
            return rows
        sizes = row_sizes(rows[self._growing])
        large = np.flatnonzero(sizes > self._limits.overflow_bytes)
        if not len(large):
            return rows
        moving = rows[large]
        kept, absorbed = zip(*map(_split, moving[OVERFLOW].to_list(), sizes[large]), strict=True)
        states = self.take_whole(moving.with_columns(pl.Series(OVERFLOW, absorbed, REFERENCES)))[
            self._growing
        ]
        for at, (task, size) in enumerate(zip(moving[TASK], row_sizes(states).tolist(), strict=True)):
            kept[at].append({"number": write_overflow(self._store, task, states[[at]]), "size": size})
        emptied = self._algebra.empty[self._growing][np.zeros_like(large)]
        return replaced(rows, large, emptied.hstack([pl.Series(OVERFLOW, kept, REFERENCES)]))

    def _read(self, task: int, number: int) -> pl.DataFrame:
        return read_overflow(self._store, task, number)


def _no_references(height: int) -> pl.Series:
    return pl.Series(OVERFLOW, dtype=REFERENCES).clear(height)


def _split(
    references: list[dict[str, int]] | None, size: int
) -> tuple[list[dict[str, int]], list[dict[str, int]]]:
    """The blocks that stay, and those that a new block of this size takes in."""
    references = references or []
    count = len(references)
    while count and references[count - 1]["size"] <= 2 * size:
        count -= 1
        size += references[count]["size"]
    return references[:count], references[count:]


def _references(rows: pl.DataFrame) -> list[tuple[int, int, list[dict[str, int]]]]:
    """The index, the task and the references of each row that has any."""
    if rows[OVERFLOW].null_count() == rows.height:
        return []
    indexes = (rows[OVERFLOW].list.len() > 0).arg_true()
    return list(
        zip(indexes, rows[TASK].gather(indexes), rows[OVERFLOW].gather(indexes).to_list(), strict=True)
    )


def _whole(algebra: Algebra, rows: pl.DataFrame, read: _Read) -> pl.DataFrame:
    if not algebra.growing_columns or not (referring := _references(rows)):
        return rows
    project = Projection(algebra.state_schema, algebra)
    blocks = [project(read(task, it["number"])) for _, task, references in referring for it in references]
    indexes = np.array([index for index, _, _ in referring])
    owners = np.append(np.repeat(indexes, [len(references) for _, _, references in referring]), indexes)
    parts = pl.concat([*blocks, rows[algebra.state_schema.names()][indexes]], rechunk=True)
    merged = algebra.merge(parts.hstack([pl.Series(_OWNER, owners)]), [_OWNER])
    return replaced(rows, indexes, merged[list(algebra.growing_columns)])


def first_groups(rows: pl.DataFrame, sizes: Indexes, most: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The groups up to and with the one whose rows' sizes reach `most`, and the others."""
    runs = group_runs(rows)
    totals = np.add.reduceat(sizes[runs.order], runs.heads)
    now = np.empty(rows.height, dtype=np.bool_)
    now[runs.order] = np.repeat(np.cumsum(totals) - totals < max(most, 1), runs.counts)
    return rows.filter(pl.Series(now)), rows.filter(pl.Series(~now))


def replaced(rows: pl.DataFrame, indexes: Indexes, new: pl.DataFrame) -> pl.DataFrame:
    """The rows, with the columns of `new` in place of their own at these indexes."""
    sources = np.arange(rows.height)
    sources[indexes] = rows.height + np.arange(len(indexes))
    return rows.with_columns(pl.concat([rows[new.columns], new])[sources].get_columns())
