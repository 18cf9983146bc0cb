"""How much one transaction may hold, so that it ends well within `transaction.timeout.ms`.

The budget starts low, and grows with each quick transaction that fills it. Once one is slow or throttled, the
budget is a fifth of what was committed within the last time-out. A transaction's size is known only when it
has been prepared, so the budget works through two limits: on the records that it takes in, and on the rows
that it closes. One that is far too large all the same is not sent, but prepared again under lower limits.
"""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Final

from transom.context import RuntimeContext, elapsed
from transom.engine.pending import PendingCommit
from transom.records import Encoded
from transom.tasks.task import PreparedTask

_FIRST_RECORDS: Final = 8192
_LEAST_CLOSE_ROWS: Final = 2
_RECORD_OVERHEAD: Final = 32  # its framing, and a header
_OVERSHOOT: Final = 2  # a transaction of more than so many budgets is not sent
# A quota lets ten seconds' worth through before it throttles. Doubling would overrun that by too much.
_GROWTH: Final = 1.5
# A step may be small only because the next window did not fit in it. So the limit on closing grows no faster.
_MOST_CLOSE_GROWTH: Final = 2
_PER_TIMEOUT: Final = 5  # transactions that should fit in one time-out
_SLOW_PER_TIMEOUT: Final = 3  # a transaction is slow if fewer of them would
_LOW_CLOSES_MS: Final = 60_000  # small closes also hold back merges of blocks, so they are tried anew


@dataclass(frozen=True)
class TransactionSize:
    bytes: int
    records: int  # taken in
    results: int  # and updates
    result_bytes: int
    unfinished: bool  # the limit on closing was reached
    has_state: bool  # besides the tasks' metadata

    @classmethod
    def of(
        cls, pending: PendingCommit, prepared: Sequence[PreparedTask], result_topics: Collection[str | None]
    ) -> "TransactionSize":
        sizes = [(it, _bytes(it.records)) for it in pending.writes]
        results = [(len(it.records.values), size) for it, size in sizes if it.topic in result_topics]
        changelog = sum(_bytes(it.changelog_records) for it in prepared if it.entries)
        return cls(
            bytes=changelog + sum(size for _, size in sizes),
            records=pending.rows,
            results=sum(count for count, _ in results),
            result_bytes=sum(size for _, size in results),
            unfinished=pending.unfinished,
            has_state=any(len(it.entries) > 1 for it in prepared),
        )


def _bytes(records: Encoded) -> int:
    return records.size + _RECORD_OVERHEAD * len(records.values)


class TransactionSizer:
    def __init__(self, context: RuntimeContext) -> None:
        self._clock, self._tuning = context.clock, context.tuning
        self._most_close_rows = most_rows = context.limits.close_rows
        self.budget_bytes = self._tuning.first_transaction_bytes
        bounded = self.budget_bytes < self._tuning.most_transaction_bytes
        self.records = min(_FIRST_RECORDS, self._tuning.commit_rows) if bounded else self._tuning.commit_rows
        first_rows = min(context.limits.first_close_rows, most_rows)
        self.close_rows = self._first_close_rows = first_rows if bounded else most_rows
        self.throttled = False  # within the last time-out
        self._throttled_at_ms: int | None = None
        self._lowered_at_ms: int | None = None
        self._recent: deque[tuple[int, int]] = deque()  # (when, bytes) of commits
        self._refusals = 0  # in a row
        # To refuse is to read its records again. So this much is sent until Kafka has once been slow.
        self._trusted_bytes = self._tuning.trusted_transaction_bytes
        self._indivisible_bytes = 0  # what the lowest limits still gave; it counts against no budget

    def admits(self, size: TransactionSize) -> bool:
        """If not, the limits are now lower."""
        room = self._room(size)
        if room * _OVERSHOOT < 1 and size.bytes > self._trusted_bytes:
            if self.close_rows > _LEAST_CLOSE_ROWS or min(size.records, self.records) > 1:
                # Size need not fall in step with the limits, so each further try cuts deeper.
                trusted = self._trusted_bytes / _GROWTH / size.bytes
                self._lower(size, max(room, trusted) / 4**self._refusals)
                self._refusals += 1
                return False
            self._indivisible_bytes = size.bytes
        self._refusals = 0
        return True

    def note(
        self, size: TransactionSize, took_ms: int, timeout_ms: int, *, committed: bool, throttled: bool
    ) -> None:
        """How a transaction that was admitted went."""
        now_ms, least = self._clock(), self._tuning.least_transaction_bytes
        slow = took_ms * _SLOW_PER_TIMEOUT > timeout_ms and size.bytes > least
        if (slow or throttled) and not (self.throttled and committed):
            self._recent.clear()  # they say nothing of the link as it is now
        if throttled:
            self._throttled_at_ms = now_ms
        self.throttled = not elapsed(self._throttled_at_ms, now_ms, timeout_ms)
        if committed:
            self._recent.append((now_ms, size.bytes))
        while self._recent and elapsed(self._recent[0][0], now_ms, timeout_ms):
            self._recent.popleft()

        if slow or self.throttled:
            self._trusted_bytes = 0
            budget = sum(count for _, count in self._recent) // _PER_TIMEOUT
        elif committed:
            budget = max(self.budget_bytes, int(size.bytes * _GROWTH))
        else:
            return
        self.budget_bytes = min(max(budget, least), self._tuning.most_transaction_bytes)
        if size.records or size.results:
            self._indivisible_bytes = min(self._indivisible_bytes, size.bytes)
        self._fit(size, now_ms)

    def _room(self, size: TransactionSize) -> float:
        return (self.budget_bytes + self._indivisible_bytes) / max(size.bytes, 1)

    def _fit(self, size: TransactionSize, now_ms: int) -> None:
        if (room := self._room(size)) < 1:
            self._lower(size, room)
            return
        if size.records >= self.records:
            self.records = min(int(self.records * room) + 1, self._tuning.commit_rows)
        # A new limit on closing opens the operators anew, which a small gain is not worth. And it would undo
        # a step that found nothing to write, whose size says nothing of the next.
        if size.unfinished and (size.results or size.has_state) and room > _GROWTH - 0.1:
            grown = int(self.close_rows * min(room, _MOST_CLOSE_GROWTH)) + 1
            self.close_rows = min(grown, self._most_close_rows)
        elif not size.unfinished and elapsed(self._lowered_at_ms, now_ms, _LOW_CLOSES_MS):
            self.close_rows = max(self.close_rows, self._first_close_rows)

    def _lower(self, size: TransactionSize, factor: float) -> None:
        records = min(size.records, self.records)
        if records > 1:
            self.records = max(int(records * factor), 1)
        has_results = size.result_bytes * 4 >= size.bytes  # enough of them to matter
        if has_results or size.unfinished or records <= 1:
            rows = min(self.close_rows, size.results) if has_results else self.close_rows
            self.close_rows = min(max(int(rows * factor), _LEAST_CLOSE_ROWS), self._most_close_rows)
            self._lowered_at_ms = self._clock()
