"""A task is one partition of an input or of the exchange, with its state. Only this file changes one.

    CREATED --> RESTORING --> SUSPENDED <--> RUNNING
       |            |             |             |
       +------------+------+------+-------------+
                           v
                        CLOSED

Between two commits a task's `metadata` runs ahead of the changelog. `prepare_commit` says what the next
transaction must write, and changes nothing. `post_commit` follows a commit, and `roll_back` an abort.
"""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Final

from msgspec.structs import replace

from transom.columns import PARTITIONS_PER_TOPIC
from transom.kafka.interface import TopicPartition
from transom.metadata.documents import Phase, TaskMetadata, TaskProgress, TaskStatus
from transom.metadata.manifest import Manifest, Origin, source_topics
from transom.plan import Plan
from transom.records import Encoded
from transom.state import overflow
from transom.state.checksum import ChecksumChange, StateChecksum
from transom.state.layout import METADATA_KEY, VALUE

# The namespaces of a task's state store.
WINDOWS: Final = b"w"
PIECES: Final = b"x"
DEDUPE: Final = b"d"

LEASE_MS: Final = 8000
RENEW_MS: Final = 2000

_REMEMBERED_BATCHES: Final = 1000


class TaskState(Enum):
    CREATED = auto()  # assigned to this worker; an earlier owner may still commit
    RESTORING = auto()  # earlier owners are fenced, and its changelog is being read
    SUSPENDED = auto()  # its state is whole and it takes part in commits, but nothing is fetched for it
    RUNNING = auto()  # the consumer fetches from `metadata.offset`
    CLOSED = auto()  # revoked, or in doubt after a commit with an unknown outcome; a new task takes over


TRANSITIONS: Final[Mapping[TaskState, frozenset[TaskState]]] = {
    TaskState.CREATED: frozenset({TaskState.RESTORING, TaskState.CLOSED}),
    TaskState.RESTORING: frozenset({TaskState.SUSPENDED, TaskState.CLOSED}),
    TaskState.SUSPENDED: frozenset({TaskState.RUNNING, TaskState.CLOSED}),
    TaskState.RUNNING: frozenset({TaskState.SUSPENDED, TaskState.CLOSED}),
    TaskState.CLOSED: frozenset(),
}


@dataclass(frozen=True)
class TaskInfo:
    """A task as every worker knows it, whoever owns it."""

    number: int  # the TASK column, and an input's SOURCE
    origin: Origin
    changelog: TopicPartition
    is_input: bool
    has_windows: bool

    @property
    def tp(self) -> TopicPartition:
        return self.origin.tp

    def phase_in(self, progress: TaskProgress) -> Phase:
        if isinstance(progress.phase, Phase):
            return progress.phase
        return Phase.LIVE if self.origin.until is None else Phase.REREADING


def task_infos(plan: Plan, manifest: Manifest) -> dict[TopicPartition, TaskInfo]:
    ranks = {topic: rank for rank, topic in enumerate(source_topics(plan))}
    infos = [
        TaskInfo(
            number=ranks[origin.topic] * PARTITIONS_PER_TOPIC + origin.partition,
            origin=origin,
            changelog=TopicPartition(plan.topics.changelog, index),
            is_input=origin.topic != plan.topics.exchange,
            has_windows=not plan.regrouped or origin.topic == plan.topics.exchange,
        )
        for index, origin in enumerate(manifest.tasks)
    ]
    return {info.tp: info for info in sorted(infos, key=lambda info: info.number)}


@dataclass(frozen=True)
class PreparedTask:
    """What a transaction writes for one task."""

    task: "Task"
    metadata: TaskMetadata
    entries: Mapping[bytes, bytes | None]  # for its changelog, the metadata last; empty if nothing changed
    checksum: ChecksumChange
    status: TaskStatus  # for its offset

    @property
    def changelog_records(self) -> Encoded:
        return Encoded(list(self.entries), list(self.entries.values()))


class Task:
    """Anyone may read its attributes."""

    def __init__(self, info: TaskInfo, epoch: str, owner: str, owner_url: str | None) -> None:
        self.info = info
        self.state = TaskState.CREATED
        self._owner, self._owner_url = owner, owner_url
        self.metadata = TaskMetadata(epoch=epoch, offset=info.origin.offset)  # as of the next commit
        self.committed: TaskMetadata | None = None  # as the changelog has it
        self.fallback = self.metadata  # what to go back to when uncommitted work is dropped
        self.checksum = StateChecksum()
        self.published: TaskStatus | None = None  # the last status that this worker committed
        self.paused = False  # it ran too far ahead of the minimum watermark
        self.caught_up = False  # nothing more can be read for now
        self.idle = False
        self.end: int | None = None  # the partition's end, when last asked
        self.read_at_ms = 0  # when the broker last confirmed that it was read to its end
        self._ahead: deque[tuple[int, int]] = deque()  # (watermark after, rows) of recent batches

    # The life cycle.

    def begin_restore(self) -> None:
        self._enter(TaskState.RESTORING)

    def complete_restore(
        self, metadata: TaskMetadata, committed: TaskMetadata | None, checksum: StateChecksum
    ) -> None:
        assert self.state is TaskState.RESTORING
        self._enter(TaskState.SUSPENDED)
        self.metadata = self.fallback = metadata
        self.committed, self.checksum = committed, checksum

    def resume(self) -> None:
        self._enter(TaskState.RUNNING)

    def suspend(self) -> None:
        if self.running:
            self._enter(TaskState.SUSPENDED)

    def close(self) -> None:
        self._enter(TaskState.CLOSED)

    def _enter(self, state: TaskState) -> None:
        assert state in TRANSITIONS[self.state], f"{self.info.tp} cannot go from {self.state} to {state}"
        self.state = state

    @property
    def running(self) -> bool:
        return self.state is TaskState.RUNNING

    # Records.

    def consume(self, next_offset: int) -> None:
        self.metadata = replace(self.metadata, offset=next_offset)
        self.caught_up = False

    def reach_end(self, end: int) -> None:
        """The consumer has nothing more for now. `end` is past transaction markers and aborted records."""
        if self.running and end >= self.metadata.offset and not self.held:
            self.metadata = replace(self.metadata, offset=end)
            self.caught_up = True

    def stop_at(self, offset: int) -> None:
        """Take back the records from this one on, and fetch no more."""
        self.metadata = replace(self.metadata, offset=offset)
        self.suspend()

    def note_arrival(self, now_ms: int) -> None:
        self.metadata = replace(self.metadata, arrived_at_ms=now_ms)

    def note_accepted(self, now_ms: int) -> None:
        self.metadata = replace(self.metadata, accepted_at_ms=now_ms)

    # Watermarks. None of them ever falls, but for a roll-back.

    def observe(self, largest_ms: int, watermark: int, rows: int, now_ms: int) -> None:
        """A batch of `rows` records has left the largest event time here, and that gives this watermark."""
        before = self.metadata
        raised = largest_ms > before.largest_ms
        self.metadata = replace(
            before,
            largest_ms=largest_ms,
            record_watermark=max(watermark, before.record_watermark),
            watermark=max(watermark, before.record_watermark, before.watermark),
            raised_at_ms=now_ms if raised else before.raised_at_ms,
        )
        self.idle = self.idle and not raised
        self._ahead.append((self.metadata.watermark, rows))

    def raise_watermark(self, watermark: int) -> None:
        if watermark > self.metadata.watermark:
            self.metadata = replace(self.metadata, watermark=watermark)

    def raise_emit_watermark(self, watermark: int) -> None:
        if watermark > self.metadata.emit_watermark:
            self.metadata = replace(self.metadata, emit_watermark=watermark)

    def raise_output_watermark(self, watermark: int) -> None:
        before = self.metadata.output_watermark
        if not isinstance(before, int) or watermark > before:
            self.metadata = replace(self.metadata, output_watermark=watermark)

    def note_sources(self, watermarks: Mapping[int, int]) -> None:
        """For a merge task: these input tasks' rows are complete up to these watermarks."""
        self.metadata = replace(self.metadata, sources={**self.metadata.sources, **watermarks})

    def note_end(self, end: int) -> None:
        self.end = end

    def confirm_read(self, at_ms: int, *, idle: bool) -> None:
        """At this time the broker had nothing that the task had not read."""
        self.read_at_ms, self.idle = at_ms, idle

    def mark_active(self) -> None:
        self.idle = False

    def align(self, lowest: int, allowed_rows: int | None) -> None:
        """Pause once it has read more than `allowed_rows` records past the minimum watermark."""
        ahead = self._ahead
        while ahead and (ahead[0][0] <= lowest or len(ahead) > _REMEMBERED_BATCHES):
            ahead.popleft()
        # Resuming refetches, so it waits until there is room for a good while.
        self.paused = allowed_rows is not None and sum(rows for _, rows in ahead) > (
            allowed_rows // 2 if self.paused else allowed_rows
        )

    # A rebuild.

    @property
    def phase(self) -> Phase:
        return self.info.phase_in(self.metadata)

    @property
    def held(self) -> bool:
        """It has read all the records from before the change. Later ones wait for the rebuild's end."""
        until = self.info.origin.until
        if until is None or not self.info.is_input:
            return False
        return self.phase < Phase.LIVE and self.metadata.offset >= until.offset

    def enter_phase(self, phase: Phase) -> None:
        if phase > self.phase:
            self.metadata = replace(self.metadata, phase=phase)

    def note_reread(self, inputs: Collection[int]) -> None:
        """For a merge task: these input tasks have sent all their rows from before the change."""
        self.metadata = replace(self.metadata, reread=tuple(sorted({*(self.metadata.reread or ()), *inputs})))

    # The commit.

    def commit_needed(self, now_ms: int) -> bool:
        """Whether a commit would tell the changelog or the other workers anything."""
        return self.metadata != self.committed or self.activity_changed or not self.until_renewal_ms(now_ms)

    @property
    def activity_changed(self) -> bool:
        return self.published is None or self.published.state != self._activity

    def until_renewal_ms(self, now_ms: int, period_ms: int = RENEW_MS) -> int:
        if self.published is None:
            return 0
        age_ms = now_ms - (self.published.until_ms - LEASE_MS)
        return period_ms - age_ms if 0 <= age_ms < period_ms else 0

    def prepare_commit(self, entries: Mapping[bytes, bytes | None], now_ms: int) -> PreparedTask:
        """`entries` are its uncommitted writes."""
        metadata, change = self.metadata, self.checksum.prepare(entries)
        if entries or metadata != self.committed:
            metadata = replace(metadata, digest=change.digest, serial=metadata.serial + 1)
            if any(key.startswith(VALUE + WINDOWS + overflow.PREFIX) for key in entries):
                metadata = replace(metadata, format=max(metadata.format, 2))
            entries = {**entries, METADATA_KEY: metadata.encode()}
        return PreparedTask(self, metadata, entries, change, self._status(metadata, now_ms))

    def post_commit(self, prepared: PreparedTask) -> None:
        self.metadata = self.committed = self.fallback = prepared.metadata
        self.checksum.apply(prepared.checksum)
        self.published = prepared.status

    def roll_back(self) -> None:
        """Back to the last commit. Its records since then must be fetched again."""
        self.suspend()
        self.metadata = self.fallback
        self.caught_up = self.idle = False
        self.read_at_ms = 0
        while self._ahead and self._ahead[-1][0] > self.metadata.watermark:
            self._ahead.pop()

    # What it tells others.

    @property
    def lag(self) -> int | None:
        return None if self.end is None else max(self.end - self.metadata.offset, 0)

    def status(self, now_ms: int) -> TaskStatus:
        return self._status(self.metadata, now_ms)

    @property
    def _activity(self) -> str:
        return "paused" if self.paused else "idle" if self.idle else "active"

    def _status(self, metadata: TaskMetadata, now_ms: int) -> TaskStatus:
        return TaskStatus(
            **metadata.progress(),
            owner=self._owner,
            owner_url=self._owner_url,
            until_ms=now_ms + LEASE_MS,
            state=self._activity,
            read_at_ms=self.read_at_ms,
            lag=self.lag,
            backlog=not self.caught_up and self.lag != 0 and not self.held,
        )
