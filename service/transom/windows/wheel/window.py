"""The wheel as a window kind."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import polars as pl

from transom.aggregates import Algebra
from transom.columns import GROUP, MAX_TIME_MS, NO_MARK, START, TASK, TIME
from transom.config.windows import WheelSettings
from transom.state.drafts import Section
from transom.state.shelf import Shelf
from transom.windows.contract import Blueprint, Closed, Judged, Marks
from transom.windows.lateness import judge_rows
from transom.windows.sliced.limits import Limits as EmitLimits
from transom.windows.wheel.emitting import LEVEL_COLUMN, Emitter
from transom.windows.wheel.keeper import Keeper, Limits
from transom.windows.wheel.layout import EMITTING, hashes_of
from transom.windows.wheel.levels import NAMES, Retention, slot_start
from transom.windows.wheel.slots import HASH, Roller, where

# A step holds several copies of its rows. Below the least, its fixed cost would outweigh the saving;
# above the most, its transaction would grow long.
_LEAST_STEP_BYTES: Final = 2**20
_MOST_STEP_BYTES: Final = 32 * 2**20


class WheelWindow:
    def __init__(self, blueprint: Blueprint) -> None:
        self.settings = settings = blueprint.settings
        assert isinstance(settings.window, WheelSettings)
        self.algebra = Algebra(settings.aggregates, blueprint.schema, blueprint.plugins, bounded=True)
        self.retention = Retention.of(settings.window)
        self.emit_levels = [NAMES.index(name) for name in settings.window.emit_levels]
        self.arguments = self.algebra.arguments
        level = {LEVEL_COLUMN: pl.String()} if self.emit_levels else {}
        self.results = {**level, **self.algebra.results}

    def open(self, shelf: Shelf, tasks: Sequence[int], memory_bytes: int) -> "WheelOperator":
        step_bytes = min(max(memory_bytes // 6, _LEAST_STEP_BYTES), _MOST_STEP_BYTES)
        return WheelOperator(self, shelf, tasks, Limits(step_bytes))


class WheelOperator:
    def __init__(self, wheel: WheelWindow, shelf: Shelf, tasks: Sequence[int], limits: Limits) -> None:
        self._settings = wheel.settings
        self._algebra = wheel.algebra
        self._roller = Roller(wheel.algebra, wheel.retention)
        self._step_bytes = limits.step_bytes
        self._keepers = {task: Keeper(self._roller, shelf, task, limits) for task in tasks}
        self._added: list[pl.DataFrame] = []
        self._emitter = None
        if wheel.emit_levels:
            self._emitter = Emitter(
                wheel.settings,
                wheel.algebra,
                wheel.emit_levels,
                Section(shelf, EMITTING),
                tasks,
                EmitLimits(limits.step_bytes, limits.step_bytes, whole_windows=False),
            )

    def judge(self, rows: pl.DataFrame) -> Judged:
        return judge_rows(rows, self._settings.late.policy)

    def reduce(self, accepted: pl.DataFrame) -> pl.DataFrame:
        # A record placed at the watermark that ends the input has no time left to count in.
        accepted = where(accepted, accepted[TIME].to_numpy() <= MAX_TIME_MS)
        starts = pl.Series(START, slot_start(0, accepted[TIME].to_numpy()))
        return self._algebra.fold(accepted.hstack([starts]), [TASK, GROUP, START])

    def add(self, reduced: pl.DataFrame) -> None:
        if reduced.height:
            self._added.append(reduced)
            if self._emitter is not None:
                self._emitter.add(reduced)

    def close(self, marks: Marks) -> Closed:
        lowest = min(marks.emit.values(), default=NO_MARK) if marks.lowest is None else marks.lowest
        self._advance(lowest, self._step_bytes)
        closed = Closed(None) if self._emitter is None else self._emitter.close(marks)
        return Closed(closed.rows, closed.more or any(it.is_sweeping for it in self._keepers.values()))

    def running(self) -> None:
        """The settings refuse `output.updates` for a wheel."""

    def save(self) -> None:
        if self._added:
            self._advance(NO_MARK, 0)
        for keeper in self._keepers.values():
            keeper.save()
        if self._emitter is not None:
            self._emitter.save()

    def _advance(self, lowest: int, budget: int) -> None:
        fresh = self._fresh_seconds() if self._added else {}
        for task, keeper in self._keepers.items():
            budget -= keeper.advance(fresh.get(task), lowest, may_sweep=budget > 0)

    def _fresh_seconds(self) -> dict[int, pl.DataFrame]:
        added, self._added = pl.concat(self._added), []
        parts = [added.hstack([pl.Series(HASH, hashes_of(added[GROUP]))])]
        if self._settings.group_by:
            together = self._algebra.merge(added, [TASK, START])
            nobody = pl.Series(GROUP, dtype=pl.Binary).extend_constant(None, together.height)
            parts.append(together.hstack([nobody, pl.Series(HASH, np.zeros(together.height, np.uint32))]))
        seconds = pl.concat([self._roller.slots(0, part).hstack([part[TASK]]) for part in parts])
        by_task = seconds.partition_by(TASK, as_dict=True, include_key=False)
        return {task: rows for (task,), rows in by_task.items()}
