"""Runs workloads on engines, one at a time."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from confluent_kafka import KafkaException

from benchmarks.cluster import Cluster
from benchmarks.engines.contract import Engine
from benchmarks.engines.names import ENGINES
from benchmarks.failure import RunError
from benchmarks.results import Results, Run
from benchmarks.scenarios import (
    failover,
    idle,
    latency,
    live,
    open_query,
    rebuild,
    restore,
    throughput,
    wheel_query,
)
from benchmarks.trial import Limits, Stage
from benchmarks.workloads import Scenario, Workload
from transom.errors import UserError

SCENARIOS: dict[Scenario, Callable[[Stage, Engine, Limits], dict[str, float]]] = {
    "throughput": throughput.measure,
    "restore": restore.measure,
    "rebuild": rebuild.measure,
    "latency": latency.measure,
    "live": live.measure,
    "sigkill": partial(failover.measure, signal.SIGKILL),
    "clean-stop": partial(failover.measure, signal.SIGTERM),
    "idle": idle.measure,
    "wheel-query": wheel_query.measure,
    "open-query": open_query.measure,
}
_RUNS = 3
_WARM_UP_CPU_S = 25
_LIVE_S = 20
_LIVE_RATE = 10_000


@dataclass
class Runner:
    cluster: Cluster
    results: Results
    path: Path
    runs: int | None
    cap_s: float

    def run(self, workload: Workload, engines: Sequence[str]) -> None:
        """Transom's variants take turns, and in a restore the peers with them."""
        whole = Stage(self.cluster, workload)
        stages = dict.fromkeys(engines, whole)
        for name in engines:
            self.results.forget(workload.name, name)
            self.results.set_ups[name] = ENGINES[name].set_up
            if share := workload.shares.get(name):
                stages[name] = Stage(self.cluster, workload.scaled(share))
        in_turn = [name for name in engines if name.startswith("transom") or workload.scenario == "restore"]
        for names in (in_turn, *([name] for name in engines if name not in in_turn)):
            self._take_turns({name: stages[name] for name in names}, 1 if workload.long else _RUNS)

    def _take_turns(self, stages: Mapping[str, Stage], runs: int) -> None:
        """So that the machine's changing speed strikes them alike, and all find the broker as warm."""
        with ExitStack() as cleanup:
            ready: dict[str, Engine] = {}
            for name, stage in stages.items():
                with self._noting_failure(stage.workload, name):
                    engine = cleanup.enter_context(closing(ENGINES[name]()))
                    if engine.needs_warm_up:
                        self._warm_up(stage, name, engine)
                    ready[name] = engine
            for _ in range(self.runs or runs):
                for name in list(ready):
                    engine, stage = ready.pop(name), stages[name]  # one that fails has no further turn
                    with self._noting_failure(stage.workload, name):
                        self._record(Run(stage.workload.name, name, self._measure(stage, name, engine)))
                        ready[name] = engine

    def _warm_up(self, stage: Stage, name: str, engine: Engine) -> None:
        if stage.workload.scenario == "restore":
            self._measure(stage, name, engine)
        else:
            throughput.warm_up(stage, engine, _WARM_UP_CPU_S * min(self.results.scale, 1))

    def _measure(self, stage: Stage, name: str, engine: Engine) -> dict[str, float]:
        return SCENARIOS[stage.workload.scenario](stage, engine, self._limits(stage.workload, name))

    @contextmanager
    def _noting_failure(self, workload: Workload, name: str) -> Iterator[None]:
        try:
            yield
        except (RunError, UserError, KafkaException) as error:
            self._record(Run(workload.name, name, error=str(error)))

    def _limits(self, workload: Workload, name: str) -> Limits:
        # The feed also runs before and after the measured time.
        live_s = min(_LIVE_S, getattr(workload.source, "records", 0) / _LIVE_RATE * 0.7 - 2)
        return Limits(None if name.startswith(("transom", "bare-loop")) else self.cap_s, live_s, _LIVE_RATE)

    def _record(self, run: Run) -> None:
        self.results.runs.append(run)
        self.results.save(self.path)
        figures = " ".join(
            f"{name}={value:,.{0 if value >= 100 else 2}f}" for name, value in run.figures.items()
        )
        outcome = f"FAILED: {run.error}" if run.error else figures
        print(f"{time.strftime('%X')} {run.workload} on {run.engine}: {outcome}", file=sys.stderr)
