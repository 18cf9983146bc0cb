"""From decoded records to what a window needs of them."""

from typing import Final

import polars as pl

from transom.columns import CLOCK, ERROR, KEPT, KEY, OFFSET, REASON, ROW, SOURCE, TIME
from transom.plan.groups import key_text
from transom.plan.pipeline import TIMESTAMP, Plan
from transom.sql import evaluate

_PASSED: Final = (ROW, SOURCE, OFFSET, TIME, CLOCK, REASON, ERROR)
_NO_KEY: Final = "the record has no key, and `group_by` has `key`; give it one, or group by fields"


def prepare(plan: Plan, decoded: pl.DataFrame) -> pl.DataFrame:
    """Row for row: ROW, SOURCE, OFFSET, TIME, CLOCK, REASON, ERROR, KEPT, GROUP and the window's arguments.

    Under watermark scope `key`, KEY too. Where REASON is set, the other columns mean nothing.
    """
    stages, arguments = plan.stages, plan.window.arguments
    rows = decoded
    if "key" in stages.reads:
        rows = rows.with_columns(key_text(rows[KEY]))
    if "event_time" in stages.reads:
        rows = rows.with_columns(event_time=pl.col(TIME).cast(TIMESTAMP))
    for step in stages.steps:
        rows = evaluate(rows, step)

    filters = plan.settings.where is not None
    kept = pl.col(KEPT).fill_null(False) if filters else pl.lit(True)
    if any(argument.error is not None for argument in arguments.values()):
        errors = rows[ERROR]
        rows, values = evaluate(rows, arguments), [pl.col(name) for name in arguments]
        if filters and rows[ERROR].null_count() < errors.null_count():
            # Arguments are worked out for every row, but only a kept row can fail in them.
            rows = rows.with_columns(pl.when(kept).then(ERROR).otherwise(errors).alias(ERROR))
    else:
        values = [argument.value.alias(name) for name, argument in arguments.items()]

    keyless = "key" in plan.groups.schema and rows[KEY].has_nulls()
    if keyless or rows[ERROR].null_count() < rows.height:
        rows = _reject(rows, decoded[ERROR], kept & pl.col(KEY).is_null() if keyless else pl.lit(False))
    passed = (*_PASSED, KEY) if plan.settings.watermark.scope == "key" else _PASSED
    return rows.select(*passed, kept.alias(KEPT), plan.groups.encoded, *values)


def _reject(rows: pl.DataFrame, earlier_errors: pl.Series, no_key: pl.Expr) -> pl.DataFrame:
    """The first step that fails gives the reason and the detail."""
    rejected, failed = pl.col(REASON).is_not_null(), pl.col(ERROR).is_not_null()
    reason = pl.when(rejected).then(REASON).when(failed).then(pl.lit("expression"))
    detail = pl.when(rejected).then(earlier_errors).when(failed).then(ERROR)
    return rows.with_columns(
        reason.when(no_key).then(pl.lit("no_key")).alias(REASON),
        detail.when(no_key).then(pl.lit(_NO_KEY)).alias(ERROR),
    )
