"""Tumbling, sliding and cumulative windows, checked and compiled."""

from collections.abc import Sequence

from transom.aggregates import Algebra
from transom.config.settings import CumulativeSettings, TimeWindowSettings
from transom.state.shelf import Shelf
from transom.windows.contract import Blueprint, Operator
from transom.windows.sliced.by_key import KeyOperator
from transom.windows.sliced.by_task import TaskOperator
from transom.windows.sliced.closer import Closer
from transom.windows.sliced.grid import grid_of
from transom.windows.sliced.limits import Limits
from transom.windows.sliced.slicer import Slicer

# A close holds several copies of its rows, but below this its fixed cost would outweigh the saving.
_LEAST_CLOSE_BYTES = 2**20


class SlicedWindow:
    def __init__(self, blueprint: Blueprint) -> None:
        self._settings = settings = blueprint.settings
        window = settings.window
        assert isinstance(window, TimeWindowSettings)
        algebra = Algebra(settings.aggregates, blueprint.schema, blueprint.plugins)
        fill_ms = None if isinstance(window, CumulativeSettings) else window.fill_empty_ms
        self._slicer = Slicer(settings, Closer(algebra, grid_of(window), fill_ms or 0))
        self.arguments = algebra.arguments
        self.results = algebra.results

    def open(self, shelf: Shelf, tasks: Sequence[int], memory_bytes: int) -> Operator:
        limits = Limits(
            cache_bytes=memory_bytes // 2,
            close_bytes=max(memory_bytes // 4, _LEAST_CLOSE_BYTES),
            whole_windows=self._settings.top is not None,
        )
        return self.open_within(shelf, tasks, limits)

    def open_within(self, shelf: Shelf, tasks: Sequence[int], limits: Limits) -> Operator:
        kind = KeyOperator if self._settings.watermark.scope == "key" else TaskOperator
        return kind(self._slicer, shelf, tasks, limits)
