"""Which partitions are idle: read to their ends, and with no newer event time for `idle_timeout`."""

import math
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from transom.context import RuntimeContext, elapsed
from transom.errors import UnavailableError
from transom.kafka.interface import Future, TopicPartition
from transom.tasks.task import Task

_SLOW_MS = 1000
_ROWS_PER_MS = 25  # a commit of many rows may take this much longer
# So long before a record could become late, no outage may pass unseen: it keeps producers from writing.
_WATCHFUL_MS = 10_000


@dataclass
class _Probe:
    asked_at_ms: int
    asked: Future[dict[TopicPartition, int]] | None
    ends: Mapping[TopicPartition, int]


class IdlenessDetector:
    """Asks the broker where the tasks' partitions end, without waiting for the answer."""

    def __init__(self, context: RuntimeContext) -> None:
        plan, tuning = context.plan, context.tuning
        self._client = context.client
        self._timeout_ms = plan.settings.watermark.idle_timeout_ms if tuning.idles else None
        timers = [it for it in (self._timeout_ms, plan.window.traits.flush_when_idle_ms) if it is not None]
        quarters = [max(timer // 4, 50) for timer in timers]
        self._period_ms = min([tuning.probe_ms, *quarters])
        flushes = plan.window.traits.flush_when_idle_ms is not None
        self._idle_period_ms = self._period_ms if flushes else min([tuning.idle_probe_ms, *quarters])
        # A broker that is merely slow must not keep every partition from ever going idle.
        self._slow_ms = max(_SLOW_MS, min(timers, default=0) // 4)
        self._probe: _Probe | None = None
        # Producers could not write while the broker was away: they get a whole timeout to catch up.
        self.trouble_at_ms = 0
        self.was_away = False  # Kafka was, since the last poll

    @contextmanager
    def timing(self, rows: int = 0) -> Iterator[None]:
        """Around a call that blocks the loop, during which no request of ours can show Kafka's absence."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.was_away |= (time.monotonic() - began) * 1000 > self._slow_ms + rows / _ROWS_PER_MS

    def poll(self, tasks: Mapping[TopicPartition, Task], now_ms: int) -> None:
        if self.was_away:
            self.was_away = False
            self.note_outage(tasks.values(), now_ms)
        try:
            self._ask(tasks, now_ms)
        except UnavailableError:
            self._probe = _Probe(now_ms, None, {})
            self.note_outage(tasks.values(), now_ms)
        if self._probe is None:
            return
        asked_at_ms = self._probe.asked_at_ms
        for tp, end in self._probe.ends.items():
            task = tasks.get(tp)
            if task is not None and task.metadata.offset >= end and task.running:
                task.confirm_read(asked_at_ms, idle=asked_at_ms >= self._idle_at_ms(task))
            elif task is not None:
                task.mark_active()

    def until_next_ms(self, tasks: Collection[Task], closing_ms: int, now_ms: int) -> float:
        """For how long `poll` can wait, if no record comes.

        `closing_ms` is how far the watermarks can rise to no effect. An idle one keeps the clock's pace.
        """
        if self._probe is None or self._probe.asked is not None:
            return 0
        asked_at_ms = self._probe.asked_at_ms
        waits = (closing_ms if task.idle else self._idle_at_ms(task) - asked_at_ms for task in tasks)
        period_ms = max(min(self._idle_period_ms, min(waits) - _WATCHFUL_MS), self._period_ms)
        return 0 if now_ms < asked_at_ms else max(asked_at_ms + period_ms - now_ms, 0)

    def _idle_at_ms(self, task: Task) -> float:
        """From when it is idle, if it stays read to its end."""
        if not task.info.is_input or self._timeout_ms is None:
            return math.inf
        return max(task.metadata.raised_at_ms, self.trouble_at_ms) + self._timeout_ms

    def note_outage(self, tasks: Collection[Task], now_ms: int) -> None:
        self.trouble_at_ms = now_ms
        for task in tasks:
            task.mark_active()

    def _ask(self, tasks: Mapping[TopicPartition, Task], now_ms: int) -> None:
        probe = self._probe
        if probe is None or (probe.asked is None and elapsed(probe.asked_at_ms, now_ms, self._period_ms)):
            if not tasks:
                return
            probe = self._probe = _Probe(now_ms, self._client.offsets(list(tasks), "end"), {})
        if probe.asked is not None and probe.asked.done():
            probe.ends, probe.asked = probe.asked.result(), None
            for tp in probe.ends.keys() & tasks.keys():
                tasks[tp].note_end(probe.ends[tp])
        elif probe.asked is not None and elapsed(probe.asked_at_ms, now_ms, self._slow_ms):
            self.note_outage(tasks.values(), now_ms)
