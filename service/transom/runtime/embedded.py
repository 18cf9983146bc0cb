"""The real pipeline on a Kafka in memory, turned by hand: for replays and for tests."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from transom.admin.migration import needs_migration, plan_migration
from transom.admin.rebuilding import MigrationOptions
from transom.columns import MAX_WATERMARK
from transom.config.settings import Config
from transom.context import RuntimeContext, Tuning
from transom.errors import UserError
from transom.kafka.interface import ConsumerRecord, TopicPartition, Write
from transom.kafka.memory import MemoryClient, MemoryCluster
from transom.plan import Plan
from transom.records import Encoded, Headers
from transom.runtime.runner import PipelineRunner
from transom.state.backend import MemoryBackend, StateBackend

# No timer may stand between a record and its result: the clock might never move.
AT_ONCE: Final = Tuning(
    poll_wait_s=0,
    relaxed_wait_s=0,
    idle_wait_s=0,
    commit_after_ms=0,
    commit_quiet_ms=0,
    report_ms=0,
    probe_ms=0,
    idle_probe_ms=0,
    peers_ms=0,
    retry_ms=0,
    purge_ms=0,
    lookup_s=math.inf,
    # In memory, no transaction is too large and nothing keeps a pipeline waiting.
    first_transaction_bytes=2**62,
    least_transaction_bytes=2**62,
    most_transaction_bytes=2**62,
    trusted_transaction_bytes=0,
    stall_s=math.inf,
)


class EmbeddedPipeline:
    """A pipeline and all above it. `partitions` is by the first stages' input topic.

    A lookup's topic has one partition. `backend` is the last stage's. With `restartable` off, the changelog
    is not kept.
    """

    def __init__(
        self,
        config: Config,
        plan: Plan,
        partitions: Mapping[str, int],
        clock: Callable[[], int],
        *,
        backend: StateBackend | None = None,
        tuning: Tuning = AT_ONCE,
        restartable: bool = True,
    ) -> None:
        self.cluster = MemoryCluster(clock)
        self._clock, self._tuning, self._restartable = clock, tuning, restartable
        self._client = MemoryClient(self.cluster)
        self._backends: dict[str, StateBackend] = defaultdict(MemoryBackend)
        if backend is not None:
            self._backends[plan.name] = backend
        self._start(self._make_inputs(config, plan, partitions), plan)

    def _make_inputs(self, config: Config, plan: Plan, partitions: Mapping[str, int]) -> Config:
        self._lookup_topics = {topic for stage in plan.stages for topic in stage.topics.lookups}
        for topic in {it for stage in plan.first_stages for it in stage.topics.inputs} | self._lookup_topics:
            self._client.create(topic, partitions.get(topic, 1), {})
        # Nothing exists here beforehand, and every record that is fed must be read.
        return config.model_copy(update={"kafka": config.kafka.model_copy(update={"create_topics": True})})

    def _start(self, config: Config, plan: Plan) -> None:
        self._config, self._plan = config, plan
        self.runners = [
            PipelineRunner(
                RuntimeContext(
                    config,
                    it,
                    self._client,
                    self._backends[it.name],
                    "embedded",
                    "this worker",
                    self._clock,
                    self._tuning,
                )
            )
            for it in plan.stages
        ]
        self.catch_up()

    @property
    def runner(self) -> PipelineRunner:
        return self.runners[-1]

    def feed(
        self,
        tp: TopicPartition,
        records: Encoded,
        timestamps: Sequence[int | None] | None = None,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        """Append to an input partition, whose offsets count from 0. Timestamps default to the clock."""
        self.cluster.write(Write(tp.topic, records, tp.partition, headers), timestamps=timestamps)

    def step(self) -> bool:
        """Gives whether there is more to do. Raises UserError when the pipeline halts or cannot go on."""
        busy = False
        for runner in self.runners:
            busy |= (stepped := runner.step())
            if runner.halted or (runner.state == "waiting" and not stepped):
                where = "" if runner is self.runner else f"Pipeline {runner.context.plan.name}: "
                raise UserError(where + runner.report.why) from runner.halted_by
        if not self._restartable:
            self._delete_consumed()
        return busy

    def _delete_consumed(self) -> None:
        read: dict[TopicPartition, int] = {}  # by the slowest stage that reads it
        for runner in self.runners:
            if runner.loop is None:
                return
            for tp, info in runner.loop.manager.infos.items():
                changelog, task = self.cluster.partition(info.changelog), runner.loop.manager.tasks.get(tp)
                changelog.delete_records(changelog.end)
                offset = 0 if task is None or tp.topic in self._lookup_topics else task.fallback.offset
                read[tp] = min(offset, read.get(tp, offset))
        for tp, offset in read.items():
            self.cluster.partition(tp).delete_records(offset)

    def catch_up(self) -> None:
        while self.step():
            pass

    def raise_watermarks(self, watermark: int = MAX_WATERMARK) -> None:
        """By default past all time, which closes every window. Catch up before this, and after."""
        for runner in self.runners:
            assert runner.loop is not None
            for task in () if runner.context.plan.upstreams else runner.loop.manager.tasks.values():
                if task.info.is_input:
                    task.raise_watermark(watermark)

    def drain(self, topic: str | None) -> list[ConsumerRecord]:
        """Take the committed records out of a topic: partition after partition, each in order."""
        fetched: list[ConsumerRecord] = []
        for tp in self.cluster.tps(topic) if topic else ():
            found, reached = self.cluster.fetch(tp)
            self.cluster.partition(tp).delete_records(reached)
            fetched += found
        return fetched

    def restart(self, *, lose_disk: bool) -> None:
        assert self._restartable
        for runner in self.runners:
            runner.stop()
            if lose_disk:
                runner.context.backend.destroy()
        self._start(self._config, self._plan)

    def change(
        self,
        config: Config,
        plan: Plan,
        partitions: Mapping[str, int],
        *,
        migrate: bool,
        in_place: bool = False,
    ) -> None:
        """Restart with another config. With `migrate`, first migrate this stage and any that need it."""
        for runner in self.runners:
            runner.stop()
        config = self._make_inputs(config, plan, partitions)
        try:
            for stage in plan.stages if migrate else ():
                if stage is plan or needs_migration(self._client, stage):
                    options = MigrationOptions(in_place, backend=MemoryBackend())
                    if apply := plan_migration(self._client, stage, config.kafka, options).apply:
                        apply()
        except UserError:
            self._start(self._config, self._plan)  # a refusal changes nothing
            raise
        self._start(config, plan)
