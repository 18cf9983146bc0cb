"""Many open groups: fill them, lose the disk, restore from the changelog, and close them all."""

import time

import polars as pl

from benchmarks.engines.contract import Engine, Worker
from benchmarks.meter import peak_mib
from benchmarks.trial import Limits, Stage, Trial


def measure(stage: Stage, engine: Engine, _limits: Limits) -> dict[str, float]:
    stage.answer  # noqa: B018 (worked out now, while no engine runs)
    # Each key has one record and keys take the partitions in turn, so `each` records reach every partition.
    events, each = stage.events, stage.workload.source.partitions
    first, second, body = events[:each], events[each : 2 * each], events[2 * each : -2 * each]
    probe, closing = events[-2 * each : -each], events[-each:]
    with Trial(stage, engine, shared_input=False, low_latency=True) as trial:
        _restart(trial, first)[0].stop()  # The first start also makes topics, so it is not the one compared.
        worker, empty_start_s = _restart(trial, second)
        trial.load(body)
        trial.wait_until_read(worker)
        peak = peak_mib(worker.pid)
        worker.stop()
        topics = stage.cluster.topics(trial.job.name).items()
        changelog_bytes = sum(
            stage.cluster.stored_bytes(*topic) for topic in topics if "changelog" in topic[0]
        )

        worker, full_start_s = _restart(trial, probe)

        due = trial.due(events["partition"].unique_counts().to_list())
        closing_s = time.monotonic()
        trial.load(closing)
        trial.wait_until_written(worker, due.height)
        close_s = time.monotonic() - closing_s
        rows = trial.checked_rows(worker, due)
        return {
            # Starts vary by half a second, so a smaller difference says nothing.
            "restore_s": max(full_start_s - empty_start_s, 0.5),
            "start_s": full_start_s,
            "changelog_mib": changelog_bytes / 2**20,
            "close_s": close_s,
            "peak_mib": max(peak, peak_mib(worker.pid)),
            "rows_checked": rows.height,
        }


def _restart(trial: Trial, waiting: pl.DataFrame) -> tuple[Worker, float]:
    """A worker with an empty disk, and how long it took to commit a record of every partition."""
    trial.load(waiting)
    started_s = time.monotonic()
    worker = trial.start()
    trial.wait_until_read(worker)
    return worker, time.monotonic() - started_s
