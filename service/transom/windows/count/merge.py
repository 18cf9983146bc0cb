"""Merges ranges of slices into count windows. Slices and windows have START, END and a partial aggregate."""

from itertools import pairwise

import numpy as np
import polars as pl

from transom.aggregates import Algebra
from transom.columns import END, START
from transom.state.group_runs import Indexes, run_heads, running_max, spans
from transom.state.limits import Limits
from transom.state.sizes import row_sizes
from transom.windows.count.rule import SliceLayout

_NUMBER = "#window"


def merge_windows(
    algebra: Algebra, slices: pl.DataFrame, layout: SliceLayout, limits: Limits
) -> pl.DataFrame:
    """The finished row of each window of the layout, in its order."""
    counts = layout.stops - layout.firsts
    copies = np.cumsum(counts)
    if copies[-1] == len(counts):
        return algebra.finish(slices[layout.firsts])
    if algebra.fixed_size and copies[-1] > limits.scan_overlap * slices.height:
        return algebra.finish(_from_scans(algebra, slices, layout))
    before = np.append(0, np.cumsum(row_sizes(slices)))
    sizes = np.cumsum(before[layout.stops] - before[layout.firsts])
    cuts = [*run_heads(copies // limits.merge_rows, sizes // limits.close_bytes).tolist(), len(counts)]
    return pl.concat(
        algebra.finish(_from_copies(algebra, slices, layout.firsts[low:high], counts[low:high]))
        for low, high in pairwise(cuts)
    )


def _from_copies(algebra: Algebra, slices: pl.DataFrame, firsts: Indexes, counts: Indexes) -> pl.DataFrame:
    numbers = pl.Series(_NUMBER, np.repeat(np.arange(len(counts)), counts)).set_sorted()
    copies = slices[spans(firsts, counts)].hstack([numbers])
    bounds = [pl.col(START).min(), pl.col(END).max()]
    return algebra.merge(copies, [_NUMBER], bounds)[slices.columns]


def _from_scans(algebra: Algebra, slices: pl.DataFrame, layout: SliceLayout) -> pl.DataFrame:
    """A window is the rest of one lap and perhaps the beginning of the next, whatever its size."""
    counts = np.diff(run_heads(layout.lives, layout.laps), append=slices.height)
    rests = _running(algebra, slices.reverse(), counts[::-1])[slices.height - 1 - layout.firsts]
    beginnings = _running(algebra, slices, counts)
    lasts = layout.stops - 1
    reaches_next = layout.laps[lasts] != layout.laps[layout.firsts]
    nothing = pl.concat([slices.clear(), algebra.empty], how="diagonal")
    tails = pl.concat([beginnings, nothing])[np.where(reaches_next, lasts, slices.height)]
    return algebra.combine(rests, tails).with_columns(
        pl.min_horizontal(START, tails[START]), pl.max_horizontal(END, tails[END])
    )


def _running(algebra: Algebra, slices: pl.DataFrame, counts: Indexes) -> pl.DataFrame:
    laps = pl.Series(_NUMBER, np.repeat(np.arange(len(counts)), counts))
    return algebra.scan(slices.hstack([laps]), [_NUMBER]).with_columns(
        pl.Series(START, -running_max(-slices[START].to_numpy(), counts)),
        pl.Series(END, running_max(slices[END].to_numpy(), counts)),
    )[slices.columns]
