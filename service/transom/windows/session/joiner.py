"""From stretches to sessions, and from those to results. Holds no state."""

from typing import Final

import numpy as np
import polars as pl

from transom.aggregates import Algebra
from transom.columns import END, GROUP, START, TASK, TIME
from transom.config.windows import SessionSettings
from transom.state.blocks import Projection
from transom.state.group_runs import group_runs, sort_order
from transom.state.keyed_table import DUE
from transom.windows.large_states import joined_references
from transom.windows.session.rule import session_heads

LAST: Final = "#last"  # Int64: a stretch's last event time in ms

# In the store.
BUFFER: Final = b"sw"
SESSIONS: Final = b"so"

_NUMBER = "#session"
_IDENTITY = [TASK, GROUP]


class SessionJoiner:
    def __init__(self, rule: SessionSettings, algebra: Algebra) -> None:
        self._rule, self._algebra = rule, algebra
        self.stretch = {TIME: pl.Int64(), LAST: pl.Int64(), **algebra.state_schema}
        self.schema = {TASK: pl.Int32(), GROUP: pl.Binary(), **self.stretch}
        self.project = Projection(self.schema, algebra)

    def joined(self, stretches: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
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
            merged = self._algebra.merge(numbered, [_NUMBER], joined_references(numbered))
            last_ms = np.maximum.reduceat(last_ms, heads)
            sessions = stretches[[*_IDENTITY, TIME]][heads].hstack(
                [pl.Series(LAST, last_ms), *merged.drop(_NUMBER)]
            )
        followed = np.ones(len(heads), dtype=np.bool_)
        followed[np.searchsorted(heads, runs.heads) - 1] = False
        return sessions.hstack([pl.Series(DUE, last_ms + self._rule.gap_ms + 1)]), pl.Series(followed)

    def results(self, sessions: pl.DataFrame) -> pl.DataFrame:
        bounds = [
            sessions[GROUP],
            sessions[TIME].alias(START),
            (sessions[LAST] + self._rule.gap_ms).alias(END),
        ]
        return self._algebra.finish(
            pl.DataFrame([*bounds, *(sessions[name] for name in self._algebra.state_schema)])
        )
