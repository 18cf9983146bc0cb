"""How long results pause when one worker of two goes away."""

import signal
import time

import polars as pl

from benchmarks.engines.contract import Engine
from benchmarks.failure import RunError
from benchmarks.scenarios.feed import Feed
from benchmarks.trial import STALL_S, Limits, Stage, Trial, wait_for

_RATE = 5000  # With 100 keys a window closes every 0.4 s.


def measure(number: signal.Signals, stage: Stage, engine: Engine, _limits: Limits) -> dict[str, float]:
    stage.answer  # noqa: B018 (worked out now, while no engine runs)
    with Trial(stage, engine, shared_input=False) as trial:
        feed = Feed(stage, trial, _RATE)
        survivor = trial.start()
        feed.run(survivor, 0.5)
        trial.wait_until_read(survivor)
        victim = trial.start()
        wait_for(victim, "joining", lambda: stage.cluster.working_members(trial.job.group), 2)
        feed.run(victim, 2)
        trial.wait_until_read(victim)
        feed.run(victim, 1)

        gone_s = time.monotonic()
        victim.signal(number)
        feed.run(survivor, 1)
        due = trial.due(feed.offsets())
        while due.join(trial.output.rows(), on="digest", how="anti").height:
            if time.monotonic() > gone_s + STALL_S:
                raise RunError(f"results did not flow again in {STALL_S} s")
            feed.run(survivor, 0.5)
        rows = feed.with_closing_time(trial.checked_rows(survivor, trial.due(feed.offsets())))
    # The first window that closes afterwards is whole only when every partition has an owner again.
    first = rows.filter(pl.col("closed_s") > gone_s).filter(
        pl.col("window_end") == pl.col("window_end").min()
    )
    return {"pause_s": first["seen_s"].max() - gone_s, "rows_checked": rows.height}
