"""What becomes of a late record. A window kind says what is late; the policy is the same for all."""

from collections.abc import Callable

import polars as pl

from transom.columns import KEPT, MARK, ROW, TIME
from transom.windows.contract import Judged

Reshape = Callable[[pl.DataFrame], pl.DataFrame]

_NONE_LATE = pl.Series(ROW, [], dtype=pl.UInt32)


def _move_to_watermark(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.max_horizontal(TIME, MARK).alias(TIME))


def judge_rows(
    rows: pl.DataFrame,
    policy: str,
    *,
    is_late: pl.Series | None = None,
    place: Reshape = _move_to_watermark,
    fire: Reshape | None = None,
) -> Judged:
    """Drop the filtered rows and apply `late.policy` to the rest, keeping their order.

    `is_late` has a value for each row. By default a row is late when its TIME is behind its MARK.
    `place` gets all kept rows when some are late, and moves the late ones; by default to their MARK.
    `fire` turns late rows into one result row each.
    """
    kept = rows[KEPT]
    late = rows[TIME] < rows[MARK] if is_late is None else is_late
    all_kept = kept.all()
    if not all_kept:
        late = late & kept
    if not late.any():
        return Judged(rows if all_kept else rows.filter(kept), _NONE_LATE)

    numbers = rows[ROW].filter(late)
    if policy == "place_in_oldest_window":
        return Judged(place(rows.filter(kept)), numbers)
    on_time = rows.filter(kept & ~late)
    if policy == "fire_per_message":
        assert fire is not None, "the settings refuse this policy for a kind that cannot fire"
        return Judged(on_time, numbers, fire(rows.filter(late)))
    return Judged(on_time, numbers)
