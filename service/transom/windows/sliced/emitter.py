"""From partial rows that are due to results. Holds no state."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from transom.aggregates import Algebra
from transom.columns import END, ERROR, GROUP, MAX_TIME_MS, MAX_WATERMARK, MIN_TIME_MS, START
from transom.state.limits import Limits
from transom.state.sizes import row_sizes
from transom.windows.interface import REVISION, Fired
from transom.windows.key_watermarks import Advanced
from transom.windows.sliced.assigner import WindowAssigner, ZonedAssigner
from transom.windows.sliced.buckets import Ints
from transom.windows.sliced.overlaps import covered, each_window, untangle
from transom.windows.sliced.partials import (
    FILLER,
    FIRST,
    LAST,
    MAX_SORT_KEY,
    OPEN,
    OWNER,
    SHARDS,
    flagged,
    ints,
    only,
    stop_from,
    windows_before,
    with_arrays,
)

_MANY_ROWS = 5000
_FEW_REPEATS = 8  # at most one row in so many


@dataclass(frozen=True)
class Closed:
    """One transaction's worth of the windows that are due."""

    totals: pl.DataFrame | None  # one state for each group and window; FIRST names the window
    more: bool = False
    advanced: Advanced | None = None  # under scope `key`, the watermarks that closed them


@dataclass(frozen=True)
class WindowEmitter:
    algebra: Algebra
    assigner: WindowAssigner | ZonedAssigner
    fill_ms: int  # 0 without `fill_empty`
    whole_windows: bool = False  # `top` must see all of a window's groups together

    @property
    def range_columns(self) -> dict[str, pl.DataType]:
        """What a stored row has besides its group, its first window and its state."""
        return {LAST: pl.Int64(), FILLER: pl.Boolean()} if self.fill_ms else {LAST: pl.Int64()}

    def storable(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows that hold records, with all of `range_columns`."""
        return flagged(rows, FILLER, value=False) if self.fill_ms else rows

    def settle(self, due: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """The totals of the windows before each row's OPEN, and the rows to store in place of `due`.

        `due` must have all of its groups' rows with FIRST before OPEN, and no others.
        """
        closing, rest = self._untangle(due)
        rests = [] if rest is None else [self.storable(rest)]
        if self.fill_ms:
            empties, fillers = self._fill(due)
            closing.append(empties)
            rests.append(fillers)
        return self._totals(closing), _joined(rests) if rests else None

    def settle_groups(
        self, rows: pl.DataFrame, watermarks_ms: Ints, limits: Limits
    ) -> tuple[Closed, pl.DataFrame]:
        """Close what each row's watermark has passed. `rows` are whole groups; gives those that remain."""
        times_ms = np.clip(watermarks_ms, MIN_TIME_MS, 2 * MAX_TIME_MS)
        stops = self.assigner.of(rows).first_after(times_ms) * SHARDS
        stops = np.where(watermarks_ms >= MAX_WATERMARK // 2, MAX_SORT_KEY, stops)
        sort_keys = ints(rows, FIRST) * SHARDS
        is_due = sort_keys < stops
        if not is_due.any():
            return Closed(None), rows
        due = with_arrays(rows, {OPEN: stops // SHARDS}).filter(pl.Series(is_due))
        cut = self.affordable_stop(due, sort_keys[is_due], limits)
        if cut is not None:
            stops = np.minimum(stops, cut)
            is_due = sort_keys < stops
            opened = ints(rows, FIRST) + windows_before(stops, sort_keys)
            due = with_arrays(rows, {OPEN: opened}).filter(pl.Series(is_due))
        totals, rest = self.settle(due)
        left = rows.filter(pl.Series(~is_due))
        return Closed(totals, cut is not None), left if rest is None else _joined([left, rest])

    def fired(self, closed: Closed) -> Fired:
        rows = None if closed.totals is None else self.results(closed.totals)
        return Fired(None if rows is None or rows.is_empty() else rows, closed.more)

    def totals(self, due: pl.DataFrame) -> pl.DataFrame:
        """One state for each group and window before OPEN that has a record; FIRST names the window."""
        last = np.minimum(ints(due, LAST), ints(due, OPEN) - 1)
        return self._totals(self._untangle(with_arrays(due, {LAST: last}))[0])

    def results(self, totals: pl.DataFrame) -> pl.DataFrame:
        """Result rows, in order of their windows. A REVISION stays, and so does the order within a window."""
        windows = ints(totals, FIRST)
        if (windows[1:] < windows[:-1]).any():
            totals = totals[np.argsort(windows, kind="stable")]
            windows = ints(totals, FIRST)
        assigner = self.assigner.of(totals)
        bounds = {START: assigner.start_ms(windows), END: assigner.end_ms(windows)}
        rows = with_arrays(self.algebra.finish(totals), bounds)
        rows = only(rows, [GROUP, START, END, *self.algebra.results, ERROR, *{REVISION} & {*totals.columns}])
        exists = assigner.exists(windows)
        return rows if exists.all() else rows.filter(pl.Series(exists))

    def affordable_stop(
        self, due: pl.DataFrame, sort_keys: Ints, limits: Limits, spacing: int = 1
    ) -> int | None:
        """An earlier sort key to stop at, if closing these rows up to their OPEN would give too much.

        A group's windows are about `spacing` times SHARDS sort keys apart.
        """
        first = ints(due, FIRST)
        # A row that is not due yet still takes room, as if for one window.
        last = np.maximum(np.minimum(self._reach(due), ints(due, OPEN) - 1), first)
        step = spacing * SHARDS
        budget = max(1, int(due.height / limits.close_load(due.height, int(due.estimated_size()))))
        counts = last - first + 1
        weights: NDArray[np.float64] | float = 1.0
        if not self.algebra.fixed_size:
            # One merged row may be far larger than the rest, and count in far more windows.
            budget = limits.close_rows
            weights = np.maximum(row_sizes(due) * (limits.close_rows / limits.close_bytes), 1.0)
        if np.sum(counts * weights) <= budget:
            return None
        # States that grow take room for each row in each window; others just for each result.
        if self.algebra.fixed_size and counts.max() > 1:
            rows, starts = covered(due, first, last)
            sort_keys, counts = sort_keys[rows] + (starts - first[rows]) * step, last[rows] - starts + 1
            if counts.sum(dtype=np.float64) <= budget:
                return None
        low, high = int(sort_keys.min()) + 1, int((sort_keys + (counts - 1) * step).max()) + 1
        while low < high:
            middle = (low + high + 1) // 2
            if np.sum(np.clip(-((sort_keys - middle) // step), 0, counts) * weights) <= budget:
                low = middle
            else:
                high = middle - 1
        return stop_from(low, whole_windows=self.whole_windows)

    def _untangle(self, due: pl.DataFrame) -> tuple[list[pl.DataFrame], pl.DataFrame | None]:
        if self.fill_ms:
            due = due.filter(~due[FILLER])
        return untangle(due, self.algebra, same_ends=self.assigner.same_ends)

    def _totals(self, closing: list[pl.DataFrame]) -> pl.DataFrame:
        rows, keys = _joined(closing), [*OWNER, FIRST]
        if self.algebra.fixed_size and rows.height >= _MANY_ROWS:
            # In a large window most groups are down to one row, and to find the others is far quicker.
            hashes = only(rows, keys).hash_rows()
            ordered = np.sort(hashes.to_numpy())
            if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]) * _FEW_REPEATS < rows.height:
                shared = hashes.is_in(pl.Series(repeated).implode())
                return _joined([self.algebra.merge(rows.filter(shared), keys), rows.filter(~shared)])
        return self.algebra.merge(rows, keys)

    def _reach(self, rows: pl.DataFrame) -> Ints:
        """The last window that has a result because of each row."""
        last = ints(rows, LAST)
        if not self.fill_ms:
            return last
        assigner = self.assigner.of(rows)
        filled = assigner.first_after(assigner.end_ms(last) + self.fill_ms) - 1
        return np.where(rows[FILLER].to_numpy(), last, filled)

    def _fill(self, due: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """An empty state for each closing window within reach, and fillers for the groups that reach on."""
        reach, opened = self._reach(due), ints(due, OPEN)
        owners = only(due, [*OWNER])
        last = np.minimum(reach, opened - 1)
        rows, starts = covered(due, ints(due, FIRST), last)
        empties = each_window(with_arrays(owners[rows], {FIRST: starts, LAST: last[rows]}))
        fillers = with_arrays(owners, {FIRST: opened, LAST: reach}).filter(pl.Series(reach >= opened))
        fillers = fillers.group_by(*OWNER, FIRST).agg(pl.col(LAST).max())
        return self._stateless(empties), flagged(self._stateless(fillers), FILLER, value=True)

    def _stateless(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.hstack(self.algebra.empty[np.zeros(rows.height, dtype=np.uint32)])


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([only(frame, frames[0].columns) for frame in frames])
