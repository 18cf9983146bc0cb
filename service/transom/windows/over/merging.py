"""Aggregates over many overlapping spans of rows. States are only ever merged, never subtracted.

Where states grow, those in memory hold about `most_items` values at most.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np
import polars as pl

from transom.aggregates import Algebra
from transom.aggregates.spans import Spans
from transom.state.group_runs import Indexes, run_heads, spans
from transom.windows.over.stretches import Stretches

_ROWS_AT_ONCE: Final = 16_384
_ITEM_BYTES: Final = 32
_FEW_ITEMS_SHARE: Final = 5
_OWNER: Final = "#owner"


@dataclass(frozen=True)
class Ranks:
    """A span holds only the rows whose rank is at most its own. No row outranks all spans."""

    of_rows: Indexes
    of_spans: Indexes


def over_spans(
    algebra: Algebra,
    states: pl.DataFrame,
    starts: Indexes,
    ends: Indexes,
    most_items: int,
    ranks: Ranks | None = None,
) -> pl.DataFrame:
    """The results of the rows [start, end), for at least one span. Without `ranks`, neither end falls."""
    if algebra.finishes_spans and ranks is None:
        return algebra.finish_spans(states, Spans(starts, np.maximum(starts, ends)))
    padded = pl.concat([states, algebra.empty], rechunk=True)
    if algebra.fixed_size and ranks is None:
        return algebra.finish(_by_doubling(algebra, padded, starts, ends - starts))
    # Sharing work among spans takes dozens of Polars plans, which a few rows do not pay for.
    if algebra.fixed_size and ranks is not None and np.sum(ends - starts) > most_items // _FEW_ITEMS_SHARE:
        return algebra.finish(_by_bits_of_rank(algebra, padded, starts, ends, ranks))
    starts, widths = np.where(ends > starts, starts, states.height), np.maximum(ends - starts, 1)
    return pl.concat(
        algebra.finish(piece) for piece in _one_by_one(algebra, padded, starts, widths, most_items, ranks)
    )


def merged_spans(algebra: Algebra, states: pl.DataFrame, starts: Indexes, widths: Indexes) -> pl.DataFrame:
    """The state of each span, none of which is empty."""
    return _merged(algebra, states[spans(starts, widths)], widths)


def over_prefixes(
    algebra: Algebra,
    states: pl.DataFrame,
    stretches: Stretches,
    ready: Indexes,
    ends: Indexes,
    carried: Indexes,
    most_items: int,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Merge each stretch from its first row on.

    Gives the results of the `ready` rows, whose frames stop before `ends`, and the states up to and with the
    rows `carried`. All of these rise.
    """
    starts = stretches.heads[stretches.of[ready]]
    if algebra.finishes_spans:
        heads = stretches.heads[stretches.of[carried]]
        prefixes = merged_spans(algebra, states, heads, carried + 1 - heads)
        return algebra.finish_spans(states, Spans(starts, ends)), prefixes
    lasts = np.where(ends > starts, ends - 1, -1)
    wanted = lasts[lasts >= 0]
    results, kept = [], []
    for first, prefixes in _prefixes(algebra, states, stretches.of, most_items):
        results.append(algebra.finish(prefixes[_within(wanted, first, prefixes.height)]))
        kept.append(prefixes[_within(carried, first, prefixes.height)])
    if len(wanted) == len(lasts):
        return pl.concat(results), pl.concat(kept)
    indexes = np.where(lasts >= 0, np.cumsum(lasts >= 0) - 1, len(wanted))
    return pl.concat([*results, algebra.finish(algebra.empty)])[indexes], pl.concat(kept)


def _by_doubling(algebra: Algebra, padded: pl.DataFrame, starts: Indexes, widths: Indexes) -> pl.DataFrame:
    """Row i of `table` holds the rows [i, i + step). A span takes one from each table whose step is a
    bit of its width. The last row of a table is the empty state."""
    merged, table = None, padded
    step, widest = 1, int(widths.max())
    while True:
        taken = widths & step
        if taken.any():
            part = table[np.where(taken > 0, starts, table.height - 1)]
            merged = part if merged is None else algebra.combine(merged, part)
            starts = starts + taken
        if 2 * step > widest:
            return table[np.full(len(starts), table.height - 1)] if merged is None else merged
        height = table.height - 1 - step
        doubled = algebra.combine(table.head(height), table.slice(step, height))
        table = pl.concat([doubled, algebra.empty], rechunk=True)
        step *= 2


def _by_bits_of_rank(
    algebra: Algebra, padded: pl.DataFrame, starts: Indexes, ends: Indexes, ranks: Ranks
) -> pl.DataFrame:
    """A wavelet matrix. For each bit, from the highest, rows with a 0 there move before those with a 1.

    A span follows the rows that have had the same bits as its limit, and these stay adjacent. Where the
    limit has a 1, those of them with a 0 are below it, and are merged in.
    """
    # Rank 0 has all the stored rows, which may be many. They are merged once, and take no further part.
    empty, lowest = padded.height - 1, ranks.of_rows == 0
    before = np.append(0, np.cumsum(lowest))
    low, high = before[starts], before[ends]
    merged = _by_doubling(algebra, padded[np.append(np.flatnonzero(lowest), empty)], low, high - low)
    order, starts, ends, limits = np.flatnonzero(~lowest), starts - low, ends - high, ranks.of_spans
    for bit in reversed(range(int(limits.max()).bit_length())):
        ones, taken = ((ranks.of_rows[order] - 1) >> bit) & 1 == 1, (limits >> bit) & 1 == 1
        zeros_before = np.append(0, np.cumsum(~ones))
        low, high = zeros_before[starts], zeros_before[ends]
        widths = (high - low) * taken
        if widths.any():
            zeros = padded[np.append(order[~ones], empty)]
            merged = algebra.combine(merged, _by_doubling(algebra, zeros, low, widths))
        starts = np.where(taken, zeros_before[-1] + starts - low, low)
        ends = np.where(taken, zeros_before[-1] + ends - high, high)
        order = np.concatenate([order[~ones], order[ones]])
    return merged


def _one_by_one(
    algebra: Algebra,
    padded: pl.DataFrame,
    starts: Indexes,
    widths: Indexes,
    most_items: int,
    ranks: Ranks | None,
) -> Iterator[pl.DataFrame]:
    """Each span's state is built from its rows, and may be as large as they are."""
    before = np.append(0, np.cumsum(item_counts(padded)))
    totals = np.cumsum(before[starts + widths] - before[starts])
    first = 0
    while first < len(starts):
        stop = int(np.searchsorted(totals, totals[first] + most_items, side="right"))
        some = widths[first:stop]
        indexes = spans(starts[first:stop], some)
        if ranks is not None:
            outranks = ranks.of_rows.take(indexes, mode="clip") > np.repeat(ranks.of_spans[first:stop], some)
            indexes[outranks] = padded.height - 1
        yield _merged(algebra, padded[indexes], some)
        first = stop


def _merged(algebra: Algebra, rows: pl.DataFrame, widths: Indexes) -> pl.DataFrame:
    owners = pl.Series(_OWNER, np.repeat(np.arange(len(widths)), widths)).set_sorted()
    return algebra.merge(rows.hstack([owners]), [_OWNER]).drop(_OWNER)


def _prefixes(
    algebra: Algebra, states: pl.DataFrame, stretches: Indexes, most_items: int
) -> Iterator[tuple[int, pl.DataFrame]]:
    """The running merge in pieces, each with the index of its first row."""
    rows = states.hstack([pl.Series(_OWNER, stretches).set_sorted()])
    if algebra.fixed_size:
        yield 0, algebra.scan(rows, [_OWNER]).drop(_OWNER)
        return
    first, before = 0, rows.clear()
    while first < rows.height:
        piece = pl.concat([before, rows.slice(first, _ROWS_AT_ONCE)])
        piece = piece.head(max(_rows_that_fit(piece, most_items), before.height + 1))
        prefixes = algebra.scan(piece, [_OWNER]).slice(before.height)
        yield first, prefixes.drop(_OWNER)
        first, before = first + prefixes.height, prefixes.tail(1)


def item_counts(states: pl.DataFrame) -> Indexes:
    """Roughly how many values each state holds."""
    items = np.ones(states.height, dtype=np.int64)
    for state in states:
        if state.dtype == pl.List:
            items += state.list.len().fill_null(0).to_numpy()
        elif state.dtype == pl.Binary:
            items += state.bin.size().fill_null(0).cast(pl.Int64).to_numpy() // _ITEM_BYTES
    return items


def _rows_that_fit(rows: pl.DataFrame, most_items: int) -> int:
    """A prefix is taken to be as large as all the states in it."""
    sizes = item_counts(rows)
    heads = run_heads(rows[_OWNER].to_numpy())
    totals = np.cumsum(sizes)
    totals -= np.repeat((totals - sizes)[heads], np.diff(heads, append=rows.height))
    return int(np.searchsorted(np.cumsum(totals), most_items, side="right"))


def _within(indexes: Indexes, first: int, height: int) -> Indexes:
    low, high = np.searchsorted(indexes, [first, first + height])
    return indexes[low:high] - first
