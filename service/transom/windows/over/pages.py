"""The middle of a long tail, put aside so that a step need not read or write it.

A frame needs single rows only at its two edges. Elsewhere `Limits.page_rows` rows become a page, and the tail
keeps one summary: the page's first row, with the merged states of all. Summaries make pages in their turn.
"""

from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np
import polars as pl
from numpy.typing import NDArray

from transom.aggregates import Algebra
from transom.columns import GROUP, TASK
from transom.state.blocks import Upgrade
from transom.state.group_runs import Indexes, spans
from transom.state.interface import StateStore
from transom.state.keyed_table import DUE, KeyedTable
from transom.state.limits import Limits

NUMBER: Final = "#number"  # Int64: counts a stretch's records from 1; 0 until the row has been through a step
SIZE: Final = "#size"  # Int64: how many records the row stands for; more than 1 in a summary

_DISCARDED_AT_ONCE: Final = 2048
_OWNER: Final = "#owner"


class Pages:
    def __init__(
        self,
        store: StateStore,
        prefix: bytes,
        tasks: Sequence[int],
        schema: Mapping[str, pl.DataType],
        algebras: Sequence[Algebra],
        limits: Limits,
        upgrade: Upgrade,
    ) -> None:
        self._table = KeyedTable(store, prefix, tasks, schema, limits, upgrade)
        self._page_rows = limits.page_rows
        self._algebras = algebras

    def pay_for(self, tail_rows: int) -> bool:
        return tail_rows >= 3 * self._page_rows

    def seal(self, tails: pl.DataFrame, idle: NDArray[np.bool_]) -> pl.DataFrame:
        """The tails, with summaries in place of the `idle` rows that fill a page.

        Each tail's rows are adjacent, and its last is not idle.
        """
        numbers, sizes = tails[NUMBER].to_numpy(), tails[SIZE].to_numpy()
        # Pages start at multiples of their size, so one that is opened can only be sealed as it was.
        firsts = np.flatnonzero(((numbers - 1) % (sizes * self._page_rows) == 0)[: -self._page_rows])
        idle_before = np.append(0, np.cumsum(idle))
        all_idle = idle_before[firsts + self._page_rows] - idle_before[firsts] == self._page_rows
        one_size = numbers[firsts + self._page_rows] - numbers[firsts] == sizes[firsts] * self._page_rows
        firsts = firsts[all_idle & one_size]
        if not len(firsts):
            return tails

        sealed = spans(firsts, np.full(len(firsts), self._page_rows))
        owners = np.repeat(np.arange(len(firsts)), self._page_rows)
        rows = tails[sealed].hstack([pl.Series(_OWNER, owners).set_sorted()])
        summaries = tails[firsts].with_columns(pl.col(SIZE) * self._page_rows)
        for algebra in self._algebras:
            merged = algebra.merge(rows, [_OWNER])
            summaries = summaries.with_columns(merged.drop(_OWNER).get_columns())
        never = pl.lit(None, pl.Int64).alias(DUE)
        self._table.put(rows.with_columns(_names(summaries)[GROUP].gather(owners), never))

        indexes = np.arange(tails.height)
        indexes[sealed] = -1
        indexes[firsts] = tails.height + np.arange(len(firsts))
        return pl.concat([tails, summaries], rechunk=True)[indexes[indexes >= 0]]

    def open(self, rows: pl.DataFrame, indexes: Indexes) -> pl.DataFrame:
        """The rows, with the summaries at these indexes replaced by what their pages hold."""
        pages = self._take(rows[indexes])
        counts = np.ones(rows.height, dtype=np.int64)
        counts[indexes] = self._page_rows
        firsts = np.arange(rows.height)
        firsts[indexes] = rows.height + self._page_rows * np.arange(len(indexes))
        return pl.concat([rows, pages[rows.columns]], rechunk=True)[spans(firsts, counts)]

    def discard(self, rows: pl.DataFrame) -> None:
        """Delete the pages of the summaries among these rows, and the pages under those."""
        for some in rows.filter(rows[SIZE] > 1).iter_slices(_DISCARDED_AT_ONCE):
            self.discard(self._take(some))

    def flush(self) -> None:
        self._table.flush()

    def _take(self, summaries: pl.DataFrame) -> pl.DataFrame:
        """Page after page, in the order of the summaries."""
        names = _names(summaries)
        rows = self._table.take(names)
        assert rows.height == summaries.height * self._page_rows, (
            "a page and its summary are written together"
        )
        owners = rows[[TASK, GROUP]].join(
            names.with_row_index(_OWNER), on=[TASK, GROUP], maintain_order="left"
        )
        rows = rows[np.argsort(owners[_OWNER].to_numpy(), kind="stable")]
        return rows.with_columns(
            summaries[GROUP].gather(np.repeat(np.arange(summaries.height), self._page_rows))
        )


def _names(summaries: pl.DataFrame) -> pl.DataFrame:
    """The TASK and GROUP under which the table holds each summary's page."""
    span = pl.concat_str(NUMBER, pl.lit("+"), SIZE, pl.lit(":")).cast(pl.Binary)
    return summaries.select(TASK, (span + pl.col(GROUP)).alias(GROUP))
