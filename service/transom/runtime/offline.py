"""The real pipeline on a log in memory, turned by hand: for replays and for tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Final

from transom.columns import END_MARK
from transom.config.settings import Config
from transom.log.memory import MemoryCluster, MemoryLog
from transom.log.port import Entry, Place, Write
from transom.plan import Plan
from transom.problems import UserError
from transom.records import Encoded, Headers
from transom.runtime.pipeline import Pipeline
from transom.runtime.setup import Pace, Setup
from transom.state.store import MemoryStore, Store

# No timer may stand between a record and its result: the clock might never move.
AT_ONCE: Final = Pace(poll_wait_s=0, commit_after_ms=0, probe_ms=0, peers_ms=0, retry_ms=0, trim_ms=0)


class Offline:
    """`partitions` is by input topic. With `restartable` off, the changelog is not kept."""

    def __init__(
        self,
        config: Config,
        plan: Plan,
        partitions: Mapping[str, int],
        clock: Callable[[], int],
        *,
        store: Store | None = None,
        pace: Pace = AT_ONCE,
        restartable: bool = True,
    ) -> None:
        self.cluster = MemoryCluster(clock)
        for topic in plan.topics.inputs:
            self.cluster.create(topic, partitions[topic], {})
        # Nothing exists here beforehand, and every record that is fed must be read.
        config = config.model_copy(update={"kafka": config.kafka.model_copy(update={"create_topics": True})})
        log = MemoryLog(self.cluster)
        self._setup = Setup(config, plan, log, store or MemoryStore(), "offline", "this worker", clock, pace)
        self._restartable = restartable
        self.pipeline = Pipeline(self._setup)
        self.catch_up()

    def feed(
        self,
        place: Place,
        records: Encoded,
        stamps: Sequence[int | None] | None = None,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        """Append to an input partition, whose offsets count from 0. Stamps default to the clock."""
        self.cluster.write(Write(place.topic, records, place.partition, headers), stamps=stamps)

    def step(self) -> bool:
        """Gives whether there is more to do. Raises UserError when the pipeline halts or cannot go on."""
        busy = self.pipeline.step()
        if self.pipeline.report.state == "halted" or (self.pipeline.report.state == "waiting" and not busy):
            raise UserError(self.pipeline.report.why) from self.pipeline.halted_by
        if not self._restartable and self.pipeline.session is not None:
            for place, task in self.pipeline.session.roster.tasks.items():
                changelog = self.cluster.partition(task.seat.changelog)
                changelog.trim(changelog.end)
                self.cluster.partition(place).trim(task.fallback.offset)
        return busy

    def catch_up(self) -> None:
        while self.step():
            pass

    def raise_watermarks(self, mark: int = END_MARK) -> None:
        """By default past all time, which closes every window. Catch up before this, and after."""
        assert self.pipeline.session is not None
        for task in self.pipeline.session.roster.tasks.values():
            if task.seat.is_input:
                task.update(mark=max(task.header.mark, mark))

    def drain(self, topic: str | None) -> list[Entry]:
        """Take the committed records out of a topic: partition after partition, each in order."""
        entries: list[Entry] = []
        for place in self.cluster.places(topic) if topic else ():
            found, reached = self.cluster.entries(place)
            self.cluster.partition(place).trim(reached)
            entries += found
        return entries

    def restart(self, *, lose_disk: bool) -> None:
        assert self._restartable
        self.pipeline.stop()
        if lose_disk:
            self._setup.store.destroy()
        self.pipeline = Pipeline(replace(self._setup))
        self.catch_up()
