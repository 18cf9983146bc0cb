"""From the record that closes a window until a read_committed reader has the result."""

import time

import polars as pl

from benchmarks.engines.contract import Engine
from benchmarks.failure import RunError
from benchmarks.scenarios.feed import Feed
from benchmarks.trial import Limits, Stage, Trial


def measure(stage: Stage, engine: Engine, limits: Limits) -> dict[str, float]:
    stage.answer  # noqa: B018 (worked out now, while no engine runs)
    with Trial(stage, engine, shared_input=False, low_latency=True) as trial:
        feed = Feed(stage, trial, limits.live_rate)
        worker = trial.start()
        feed.run(worker, 0.2)
        trial.wait_until_read(worker)
        feed.run(worker, limits.live_s / 4)
        warm_s = time.monotonic()
        feed.run(worker, limits.live_s)
        offsets, end_s = feed.offsets(), time.monotonic()
        feed.run(worker, 1.5)  # So that the last rows too are read under load, and as they come.
        rows = feed.with_closing_time(trial.checked_rows(worker, trial.due(offsets)))
    rows = rows.filter(pl.col("closed_s").is_between(warm_s, end_s))
    if rows.is_empty():
        raise RunError("no window closed while the records were fed")
    waited_ms = (rows["seen_s"] - rows["closed_s"]) * 1000
    return {
        "p50_ms": waited_ms.median(),
        "p99_ms": waited_ms.quantile(0.99),
        "records_per_s": limits.live_rate,
        "windows": rows["window_end"].n_unique(),
        "rows_checked": rows.height,
    }
