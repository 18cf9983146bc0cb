"""Whether anybody waits for the next commit. If not, the loop takes its time. No result depends on this."""

from collections.abc import Collection
from functools import lru_cache
from typing import Final

from transom.columns import MAX_TIME_MS, MIN_TIME_MS, MIN_WATERMARK
from transom.context import RuntimeContext, elapsed
from transom.tasks.task import Task

_WAITS_AHEAD: Final = 3  # a window is near to closing if it would within so many relaxed waits
_DECAY: Final = 0.8
_LAST_MS: Final = 250  # of a window, in event time. Out of order, records raise a watermark in leaps
_LAST_PART: Final = 20  # but at most this part of the time between two windows' ends


class Pacer:
    def __init__(self, context: RuntimeContext) -> None:
        next_end = context.plan.window.traits.next_end if context.tuning.commit_quiet_ms else None
        self._next_end = None if next_end is None else lru_cache(4096)(next_end)
        output, tuning = context.plan.settings.output, context.tuning
        every_ms = [output.updates.every_ms] if output and output.updates else []
        self.has_updates = bool(every_ms)
        self.quiet_ms = min([tuning.commit_quiet_ms, *every_ms])  # between commits with nothing else to show
        self._by_minimum = context.plan.waits_for_minimum
        self._late_behind_watermark = context.plan.settings.late_when == "behind_watermark"
        self._inherits = bool(context.plan.upstreams)
        self._ahead_ms = _WAITS_AHEAD * context.tuning.relaxed_wait_s * 1000
        self._seen: tuple[int, int] | None = None  # a time, and the highest watermark then
        self._speed = 1.0  # of event time against the clock
        self._awaited_ms = MIN_TIME_MS  # the end of the last window that was about to close
        self._moment = 0, 0  # from when it was, and for how long

    def has_news(self, tasks: Collection[Task]) -> bool:
        """Whether a commit could let a window close, here or on another worker."""
        if self._next_end is None:
            return True
        for task in tasks:
            now, before = task.metadata, task.fallback
            if task.activity_changed or now.phase != before.phase or now.reread != before.reread:
                return True
            if self._crosses(before.emit_watermark, now.emit_watermark):
                return True
        inputs = [task for task in tasks if task.info.is_input and self._by_minimum]
        # An idle partition follows the lowest of the others, on whichever worker those are.
        return any(
            self._crosses(
                min(it.fallback.watermark for it in some), min(it.metadata.watermark for it in some)
            )
            for some in (inputs, [task for task in inputs if not task.idle])
            if some
        )

    def is_far_from_closing(self, tasks: Collection[Task], now_ms: int) -> bool:
        """Going by how the watermarks have moved. An inherited one moves in leaps, and so tells nothing."""
        windowed = [task for task in tasks if task.info.has_windows]
        if self._next_end is None or self._inherits or self.has_updates or not windowed:
            return False
        # A merge task hears of these watermarks only after a commit.
        senders = (it.metadata.watermark for it in tasks if not it.info.has_windows and not it.idle)
        coming = min(senders, default=MIN_WATERMARK)
        marks = [(it.fallback.emit_watermark, max(it.metadata.watermark, coming)) for it in windowed]
        highest = max(mark for _, mark in marks)
        if self._seen is not None and now_ms > self._seen[0] and self._seen[1] > MIN_TIME_MS:
            self._speed = max((highest - self._seen[1]) / (now_ms - self._seen[0]), self._speed * _DECAY, 1)
        self._seen = now_ms, highest
        ahead_ms = int(self._speed * self._ahead_ms)
        # A window has not closed until its commit.
        return not any(self._crosses(committed, mark + ahead_ms) for committed, mark in marks)

    def is_about_to_close(self, tasks: Collection[Task], now_ms: int) -> bool:
        """Only for a moment before each window's end, since event time may stand still."""
        if self._next_end is None or self._inherits:
            return False
        active = [task for task in tasks if task.info.has_windows and not task.idle]
        lowest = min((it.metadata.watermark for it in active), default=MIN_TIME_MS)
        if not MIN_TIME_MS < lowest < MAX_TIME_MS:
            return False
        if (end := self._next_end(lowest)) > self._awaited_ms and end - lowest <= _LAST_MS:
            last_ms = min(_LAST_MS, (self._next_end(end) - end) // _LAST_PART)
            if end - lowest <= last_ms:
                self._awaited_ms, self._moment = end, (now_ms, 2 * last_ms)
        since_ms, span_ms = self._moment
        if elapsed(since_ms, now_ms, span_ms) or lowest > self._awaited_ms + span_ms:  # as under a backlog
            return False
        return any(it.fallback.emit_watermark < self._awaited_ms for it in active)

    def until_closing_ms(self, tasks: Collection[Task]) -> int:
        """By how much every watermark can rise, and close no window and make no record late."""
        if self._next_end is None or self._late_behind_watermark:
            return 0
        marks = (it.metadata.watermark for it in tasks if MIN_TIME_MS < it.metadata.watermark < MAX_TIME_MS)
        return min((self._next_end(mark) - mark for mark in marks), default=MAX_TIME_MS)

    def _crosses(self, before: int, now: int) -> bool:
        assert self._next_end is not None
        return now > before and (not MIN_TIME_MS < before < MAX_TIME_MS or now >= self._next_end(before))
