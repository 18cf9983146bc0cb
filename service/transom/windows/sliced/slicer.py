"""From records to partial rows: which windows a record counts in. Holds no state."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from transom.columns import KEPT, MARK, MAX_TIME_MS, MIN_TIME_MS, OFFSET, SOURCE, TIME
from transom.config.settings import PipelineSettings
from transom.windows.contract import Judged
from transom.windows.lateness import judge_rows
from transom.windows.sliced.closer import Closer
from transom.windows.sliced.partials import FIRST, LAST, OWNER, ints, only, with_arrays


@dataclass(frozen=True)
class Slicer:
    settings: PipelineSettings
    closer: Closer

    def judge(self, rows: pl.DataFrame) -> Judged:
        """Accepted rows gain FIRST and LAST."""
        if not rows[KEPT].all():
            rows = rows.filter(rows[KEPT])
        grid, policy = self.closer.grid, self.settings.late.policy
        times_ms, marks_ms = ints(rows, TIME), ints(rows, MARK)
        first, last = grid.holding(times_ms)
        late = times_ms < marks_ms
        if late.any():
            oldest = grid.first_after(np.clip(marks_ms, MIN_TIME_MS, MAX_TIME_MS + 1))
            if self.settings.late_when == "window_closed":
                late &= (last < oldest) | (marks_ms > MAX_TIME_MS)
            first = np.maximum(first, oldest)
            if policy == "place_in_oldest_window":
                last = np.where(late, oldest, last)
        rows = with_arrays(rows, {FIRST: first, LAST: last})
        judged = judge_rows(rows, policy, is_late=pl.Series(late), place=lambda it: it, fire=self._fire)
        # Accepted rows wait in memory until the commit: keep only what `reduce` reads.
        algebra = self.closer.algebra
        position = (TIME, SOURCE, OFFSET) if algebra.needs_position else ()
        needed = [*OWNER, FIRST, LAST, *position, *algebra.arguments]
        return replace(judged, accepted=only(judged.accepted, needed))

    def reduce(self, accepted: pl.DataFrame) -> pl.DataFrame:
        return self.closer.algebra.fold(accepted, [*OWNER, FIRST, LAST])

    def _fire(self, late: pl.DataFrame) -> pl.DataFrame:
        return self.closer.results(with_arrays(self.closer.algebra.lift(late), {FIRST: ints(late, LAST)}))
