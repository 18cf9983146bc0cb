"""Session windows.

Records become stretches: a first time (TIME), a last time and a partial aggregate. Without `max_size`,
a batch's records that share a gap-long step of time are one stretch. With it, where a session is cut
depends on all earlier records, so each record is a stretch, and joins only once the watermark is past it.

On the shelf:
- `sw`: stretches that wait for the watermark (see `waiting`).
- `so`: a group table of open sessions, as stretches, each due just after its end.
- `k`: under scope `key`, the clocks (see `key_clocks`).

A commit costs the stretches that it releases, and the open sessions of their groups: at most a handful
each, however far the watermark lags. A session is emitted from its state, without reading its records.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final

import numpy as np
import polars as pl

from transom.aggregates import Algebra
from transom.columns import END, GROUP, START, TASK, TIME
from transom.config.settings import PipelineSettings
from transom.config.windows import SessionSettings
from transom.sql import Compiled
from transom.state.group_runs import group_runs, sort_order
from transom.state.group_table import DUE, GroupTable
from transom.state.shelf import Shelf
from transom.windows.contract import CLOSE_ROWS, Blueprint, Closed, Judged, Marks, Operator
from transom.windows.key_clocks import KeyClocks
from transom.windows.lateness import judge_rows
from transom.windows.session_rule import session_heads
from transom.windows.waiting import Released, open_waiting

LAST: Final = "#last"  # Int64: a stretch's last event time in ms

# Stretches that may join in any order are let in this many gaps ahead of the watermark. Most then never
# wait on the shelf, and a group still has few open sessions.
_GAPS_AHEAD = 4
_PIECES_AT_ONCE = 8
_NUMBER = "#session"
_IDENTITY = [TASK, GROUP]


class SessionWindow:
    def __init__(self, blueprint: Blueprint) -> None:
        self._settings = blueprint.settings
        self._algebra = Algebra(blueprint.settings.aggregates, blueprint.schema, blueprint.plugins)

    @property
    def arguments(self) -> Mapping[str, Compiled]:
        return self._algebra.arguments

    @property
    def results(self) -> Mapping[str, pl.DataType]:
        return self._algebra.results

    def open(self, shelf: Shelf, tasks: Sequence[int], memory_bytes: int) -> Operator:
        return Sessions(self._settings, self._algebra, shelf, tasks, memory_bytes)


class Sessions:
    def __init__(
        self,
        settings: PipelineSettings,
        algebra: Algebra,
        shelf: Shelf,
        tasks: Sequence[int],
        memory_bytes: int,
    ) -> None:
        assert isinstance(settings.window, SessionSettings)
        self._rule = settings.window
        self._policy = settings.late.policy
        self._algebra = algebra
        # A piece of waiting stretches and a piece of due sessions make one call's results.
        self._limit = max(1, CLOSE_ROWS // (2 if algebra.fixed_size else 20))
        keyed = settings.watermark.scope == "key"
        share = memory_bytes // (3 if keyed else 2)
        self._clocks = KeyClocks(shelf, tasks, settings, share, self._rule.gap_ms) if keyed else None
        stretch = {TIME: pl.Int64(), LAST: pl.Int64(), **algebra.state_schema}
        schema = {TASK: pl.Int32(), GROUP: pl.Binary(), **stretch}
        self._columns = list(schema)
        self._waiting = open_waiting(shelf, b"sw", tasks, schema, share, self._clocks)
        self._open = GroupTable(shelf, b"so", tasks, stretch, share)

    def judge(self, rows: pl.DataFrame) -> Judged:
        if self._clocks is not None:
            rows = self._clocks.stamp(rows)
        return judge_rows(rows, self._policy, fire=lambda late: self._results(self._instants(late)))

    def reduce(self, accepted: pl.DataFrame) -> pl.DataFrame:
        if self._rule.max_size_ms is not None:
            return self._instants(accepted)
        # A step of time this short cannot hold a gap.
        steps = pl.Series(_NUMBER, accepted[TIME].to_numpy() // (self._rule.gap_ms + 1))
        bounds = [pl.col(TIME).min(), pl.col(TIME).max().alias(LAST)]
        return self._algebra.fold(accepted.hstack([steps]), [*_IDENTITY, _NUMBER], bounds)[self._columns]

    def add(self, reduced: pl.DataFrame) -> None:
        self._waiting.add(reduced)

    def close(self, marks: Marks) -> Closed:
        # Many stretches may make few sessions. Going on saves writing the rest out for the next call.
        parts = []
        for _ in range(_PIECES_AT_ONCE):
            piece = self._close_piece(marks)
            if piece.rows is not None:
                parts.append(piece.rows)
            if not piece.more or sum(part.height for part in parts) >= self._limit:
                break
        return Closed(pl.concat(parts) if parts else None, piece.more)

    def running(self) -> pl.DataFrame | None:
        return None

    def save(self) -> None:
        self._waiting.save()
        self._open.save()
        if self._clocks is not None:
            self._clocks.save()

    def _close_piece(self, marks: Marks) -> Closed:
        released = self._release(marks)
        touched = released.rows[_IDENTITY]
        if released.advanced is not None:
            touched = pl.concat([touched, released.advanced[_IDENTITY]])
        carried = self._open.take(touched)
        due = self._open.take_due(released.reached, self._limit)
        more = released.more or due.height >= self._limit
        stretches = [part[self._columns] for part in (carried, due, released.rows) if part.height]
        if not stretches:
            return Closed(None, more)

        sessions, followed = self._joined(pl.concat(stretches))
        ended = sessions[DUE] <= released.marks_of(sessions)
        if self._rule.max_size_ms is not None:
            # The record that began the next session is behind the watermark, or it would still wait.
            ended |= followed
        self._open.put(sessions.filter(~ended))
        return Closed(self._results(sessions.filter(ended)) if ended.any() else None, more)

    def _release(self, marks: Marks) -> Released:
        idle_ms = self._rule.flush_when_idle_ms
        if idle_ms is not None and marks.silent_ms >= idle_ms:
            return self._waiting.flush(marks, self._limit)
        if self._clocks is not None or self._rule.max_size_ms is not None:
            return self._waiting.release(marks, self._limit)
        ahead = {task: mark_ms + _GAPS_AHEAD * self._rule.gap_ms for task, mark_ms in marks.emit.items()}
        released = self._waiting.release(replace(marks, emit=ahead), self._limit)
        reached = {task: min(mark_ms, released.reached[task]) for task, mark_ms in marks.emit.items()}
        return replace(released, reached=reached)

    def _joined(self, stretches: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """Sessions with their DUE, each group's in order; and which have another of their group next."""
        by_time = sort_order(stretches[TIME].to_numpy())
        runs = group_runs(stretches[_IDENTITY][by_time])
        stretches = stretches[by_time[runs.order]]
        first_ms, last_ms = stretches[TIME].to_numpy(), stretches[LAST].to_numpy()
        heads = session_heads(first_ms, last_ms, runs, self._rule.gap_ms, self._rule.max_size_ms)

        sessions = stretches
        if len(heads) < stretches.height:
            numbers = np.repeat(np.arange(len(heads)), np.diff(heads, append=stretches.height))
            numbered = stretches.with_columns(pl.Series(_NUMBER, numbers).set_sorted())
            merged = self._algebra.merge(numbered, [_NUMBER], keep_order=True)
            last_ms = np.maximum.reduceat(last_ms, heads)
            sessions = stretches[[*_IDENTITY, TIME]][heads].hstack(
                [pl.Series(LAST, last_ms), *merged.drop(_NUMBER)]
            )
        followed = np.ones(len(heads), dtype=np.bool_)
        followed[np.searchsorted(heads, runs.heads) - 1] = False
        return sessions.hstack([pl.Series(DUE, last_ms + self._rule.gap_ms + 1)]), pl.Series(followed)

    def _instants(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._algebra.lift(rows).with_columns(pl.col(TIME).alias(LAST))[self._columns]

    def _results(self, sessions: pl.DataFrame) -> pl.DataFrame:
        bounds = [
            sessions[GROUP],
            sessions[TIME].alias(START),
            (sessions[LAST] + self._rule.gap_ms).alias(END),
        ]
        return self._algebra.finish(
            pl.DataFrame([*bounds, *(sessions[name] for name in self._algebra.state_schema)])
        )
