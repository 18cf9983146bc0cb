"""What a pipeline is given to run with."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

from transom.config.settings import Config
from transom.kafka.interface import Client
from transom.plan import Plan
from transom.state.backend import StateBackend
from transom.state.limits import Limits

_LONGEST_IDLE_WAIT_S: Final = 2.5  # a stop and a rebalance wait for its end


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


def elapsed(since_ms: int | None, now_ms: int, period_ms: int) -> bool:
    """True also when the clock has been set back, so that no timer waits for it to return."""
    return since_ms is None or not 0 <= now_ms - since_ms < period_ms


@dataclass(frozen=True)
class Tuning:
    """How the loop spends its time. None of this changes a result."""

    poll_records: int = 50_000
    poll_wait_s: float = 0.04
    relaxed_wait_s: float = 0.2  # while no window is near to closing
    closing_wait_s: float = 0.005  # while one is about to close
    idle_wait_s: float = 0.25  # for a first record, while there is nothing else to wait for
    commit_after_ms: int = 80  # once caught up, with something to show
    commit_quiet_ms: int = 1000  # with nothing to show. At 0, any change is worth showing
    report_ms: int = 1000  # between two reports, unless a commit or a change of state comes sooner
    commit_within_ms: int = 1000  # under a backlog
    commit_rows: int = 500_000
    commit_bytes: int = 48 * 2**20
    # What a transaction may write. It is sized to what Kafka takes, between the least and the most.
    first_transaction_bytes: int = 2 * 2**20
    least_transaction_bytes: int = 32 * 2**10
    most_transaction_bytes: int = 64 * 2**20
    trusted_transaction_bytes: int = 16 * 2**20  # sent whatever the budget, until Kafka has been slow
    stall_s: float = 30.0  # with work to do and no progress, after which that is reported
    restore_records: int = 256  # changelog records in one slice of a restore
    probe_ms: int = 1000  # between two requests for the topics' ends and descriptions
    idle_probe_ms: int = 5000  # between two for the ends, while no record comes and nothing is due soon
    peers_ms: int = 100  # between two readings of the other workers' task statuses
    retry_ms: int = 500
    lookup_s: float = 2.0  # for how long one turn may read a lookup's topic
    purge_ms: int = 10_000
    ahead_rows: int = 300_000  # how far a partition may run ahead of the minimum in a backfill
    idles: bool = True  # whether partitions can go idle
    limits: Limits | None = None  # of the operators; by default from `state.memory`

    def share(self, parts: int) -> "Tuning":
        """For one of so many pipelines that may all have their largest batch in hand at once, or be idle."""
        return replace(
            self,
            idle_wait_s=min(self.idle_wait_s * parts, _LONGEST_IDLE_WAIT_S),
            poll_records=max(self.poll_records // parts, 1),
            commit_rows=max(self.commit_rows // parts, 1),
            commit_bytes=self.commit_bytes // parts,
            most_transaction_bytes=max(
                self.most_transaction_bytes // parts, 2 * self.first_transaction_bytes
            ),
        )


@dataclass(frozen=True)
class RuntimeContext:
    config: Config
    plan: Plan
    client: Client
    backend: StateBackend
    identity: str  # ends the transactional id
    name: str  # this worker, to people
    clock: Callable[[], int] = wall_clock_ms
    tuning: Tuning = Tuning()

    @cached_property
    def logger(self) -> logging.LoggerAdapter[logging.Logger]:
        return logging.LoggerAdapter(logging.getLogger("transom"), {"pipeline": self.plan.name})

    @property
    def limits(self) -> Limits:
        own = Limits(memory_share(self.config) * 5 // 8).share_steps(batch_shares(self.config))
        return self.tuning.limits or own


def memory_share(config: Config) -> int:
    """One pipeline's part of `state.memory`: five eighths for its windows, the rest for its store."""
    return config.state.memory_bytes // len(config.pipelines)


def batch_shares(config: Config) -> int:
    """What divides the size of each pipeline's polls, commits and closes. A worker has room for two whole."""
    return (len(config.pipelines) + 1) // 2
