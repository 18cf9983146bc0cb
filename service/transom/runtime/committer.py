"""When to commit, and what follows from each outcome. The order within a commit is in `tasks.commit`."""

import time
import uuid
from dataclasses import replace
from typing import Final

from transom.context import RuntimeContext, elapsed
from transom.engine.counters import Totals
from transom.engine.engine import Engine
from transom.errors import UnavailableError
from transom.kafka.interface import AbortedError, Consumer, ProducerLostError, TransactionalProducer
from transom.metadata.verifier import MetadataVerifier
from transom.runtime.pacing import Pacer
from transom.runtime.sizing import TransactionSize, TransactionSizer
from transom.tasks.commit import commit
from transom.tasks.manager import TaskManager
from transom.tasks.task import RENEW_MS
from transom.watermarks.tracker import WatermarkTracker

_FAILURES_WORTH_TELLING: Final = 3  # a rebalance alone aborts a commit or two
_RENEW_ALONE_MS: Final = 5000  # with every task here, no other worker's watermark depends on a lease


def open_producer(context: RuntimeContext, identity: str, batch_bytes: int) -> TransactionalProducer:
    return context.client.transactional_producer(f"{context.plan.group_id}.{identity}", batch_bytes)


class Committer:
    def __init__(
        self,
        context: RuntimeContext,
        producer: TransactionalProducer,
        consumer: Consumer,
        manager: TaskManager,
        tracker: WatermarkTracker,
        engine: Engine,
        verifier: MetadataVerifier,
        sizer: TransactionSizer,
        totals: Totals,
    ) -> None:
        self._context, self._tuning = context, context.tuning
        self._identity = context.identity
        self.producer: TransactionalProducer | None = producer
        self._consumer = consumer
        self._manager, self._tracker, self._engine, self._verifier = manager, tracker, engine, verifier
        self.sizer, self.totals = sizer, totals
        engine.limit_closes(sizer.close_rows)
        self.advances = 0  # commits that moved an offset, or wrote results or state
        self.records = 0  # how many have been committed
        self.failures = 0  # commits since the last that made progress
        self.failure: str | None = None  # why the latest of those failed
        self.unfinished = False  # the windows have more to do than the last transaction held
        self._was_silent = False  # the windows were told that the input is silent
        self._committed_at_ms: int | None = None
        self._records_committed_at_ms: int | None = None
        self._aborted_at_ms: int | None = None
        self.pacer = Pacer(context)

    @property
    def keeps_failing(self) -> bool:
        return self.failures >= _FAILURES_WORTH_TELLING

    def ensure_producer(self) -> None:
        if self.producer is None:
            self.producer = open_producer(self._context, self._identity, self._engine.limits.batch_bytes)

    def due(self, polled_records: int, now_ms: int, *, closing: bool) -> bool:
        """`closing`: a window was about to close, and its rows are not to wait because of the last commit."""
        manager, pending, tuning = self._manager, self._engine.pending, self._tuning
        if not manager.tasks:
            return bool(manager.restoring_with_offset()) and elapsed(self._committed_at_ms, now_ms, RENEW_MS)
        if pending.rows >= self.sizer.records or pending.size >= tuning.commit_bytes or self._engine.stop:
            return True
        # An abort often means that the group has moved on, which the consumer hears with its next heartbeat.
        if not elapsed(self._aborted_at_ms, now_ms, tuning.retry_ms):
            return False
        if self.unfinished or (pending.rows and manager.changelog_reader.ready):
            return True
        lag = sum(task.lag or 0 for task in manager.tasks.values() if task.running and not task.caught_up)
        behind = pending.rows and (lag > tuning.poll_records or polled_records >= tuning.poll_records)
        if pending.rows and not behind and self._context.plan.window.traits.urgent:
            return True
        period_ms = tuning.commit_within_ms if behind else 0 if closing else tuning.commit_after_ms
        return elapsed(self._committed_at_ms, now_ms, period_ms) and self._is_worthwhile(now_ms)

    def has_work(self) -> bool:
        """Whether a commit is due soon though no record comes, other than to renew the leases."""
        tasks = self._manager.tasks.values()
        changed = any(task.metadata != task.committed or task.activity_changed for task in tasks)
        waiting = self._engine.pending.rows or self.failures or self.unfinished or self._engine.has_updates
        return bool(waiting) or (changed and self.pacer.has_news(tasks))

    def _is_worthwhile(self, now_ms: int) -> bool:
        tasks, engine = self._manager.tasks.values(), self._engine
        if engine.updates_due(now_ms) or (self._silence(now_ms)[0] and not self._was_silent):
            return True
        has_rows = engine.pending.counters.results or (engine.pending.exchanged and self.pacer.has_updates)
        if has_rows or self.pacer.has_news(tasks):
            return any(task.commit_needed(now_ms) for task in tasks)
        has_read = any(task.metadata.offset != task.fallback.offset for task in tasks)
        if has_read and elapsed(self._records_committed_at_ms, now_ms, self.pacer.quiet_ms):
            return True
        return not self.until_renewal_ms(now_ms)

    def until_renewal_ms(self, now_ms: int) -> int:
        period_ms = _RENEW_ALONE_MS if self._manager.has_all else RENEW_MS
        return min(task.until_renewal_ms(now_ms, period_ms) for task in self._manager.tasks.values())

    def commit(self, now_ms: int) -> bool:
        """Gives whether the transaction is known to have gone through."""
        assert self.producer is not None
        manager, tracker, engine = self._manager, self._tracker, self._engine
        is_renewal = not self.has_work() and not self._silence(now_ms)[0]
        with tracker.idleness.timing():
            self._verifier.before_commit(now_ms, renewal=is_renewal)
        for task in manager.tasks.values():
            if task.metadata.arrived_at_ms != task.fallback.arrived_at_ms:
                task.note_arrival(now_ms)  # the silence starts once the exchange has the records
        silent, silent_ms = self._silence(now_ms)
        pending = engine.prepare_commit(tracker.watermarks(silent_ms), now_ms)
        prepared = [task.prepare_commit(engine.entries(task), now_ms) for task in manager.tasks.values()]
        topics = self._context.plan.topics
        size = TransactionSize.of(pending, prepared, (topics.output, topics.updates))
        if not self.sizer.admits(size):
            self.roll_back()
            engine.limit_closes(self.sizer.close_rows)
            return False
        statuses = {it.task.info.tp: it.status for it in prepared}
        statuses |= {tp: tracker.status(tp, now_ms) for tp in manager.restoring_with_offset()}
        began, began_ms = time.monotonic(), self._context.clock()
        try:
            with tracker.idleness.timing(pending.rows + pending.counters.results):
                backend = self._context.backend
                commit(self.producer, self._consumer, backend, pending.writes, prepared, statuses)
        except (AbortedError, ProducerLostError) as error:
            self._note_size(size, began_ms, committed=False)
            self._recover(error)
            return False

        self._note_size(size, began_ms, committed=True)
        # A commit that only renews leases or moves a watermark goes through where larger ones do not.
        has_read = any(it.metadata.offset != it.task.fallback.offset for it in prepared)
        advanced = has_read or size.has_state or bool(pending.writes)
        self.advances += advanced
        if advanced or not manager.behind():
            self.failures, self.failure = 0, None
        for it in prepared:
            it.task.post_commit(it)
        engine.post_commit()
        engine.limit_closes(self.sizer.close_rows)
        self._committed_at_ms, self._aborted_at_ms = self._context.clock(), None
        self.totals = pending.counters.added_to(self.totals, self._committed_at_ms, time.monotonic() - began)
        if pending.rows:
            self.records += pending.rows
            self._records_committed_at_ms = self._committed_at_ms
        self.unfinished, self._was_silent = pending.unfinished, silent
        if engine.stop is not None:
            raise engine.stop
        return True

    def roll_back(self) -> None:
        """Drop all uncommitted work. The tasks read their records since the last commit again."""
        self._manager.roll_back()
        self._engine.reset(self._manager.tasks)

    def close(self) -> None:
        if self.producer is not None:
            self.producer.close()
            self.producer = None

    def _note_size(self, size: TransactionSize, began_ms: int, *, committed: bool) -> None:
        assert self.producer is not None
        took_ms, throttled = self._context.clock() - began_ms, self.producer.throttled
        self.sizer.note(size, took_ms, self.producer.timeout_ms, committed=committed, throttled=throttled)
        if throttled:
            self.totals = replace(self.totals, throttled_commits=self.totals.throttled_commits + 1)

    def _silence(self, now_ms: int) -> tuple[bool, int]:
        """Whether the input has been silent for `flush_when_idle`, and for how long."""
        after_ms = self._context.plan.window.traits.flush_when_idle_ms
        if after_ms is None or self._engine.pending.rows:
            return False, 0
        silent_ms = self._tracker.silent_ms(now_ms)
        return silent_ms >= after_ms, silent_ms

    def _recover(self, error: AbortedError | ProducerLostError) -> None:
        self.totals = replace(self.totals, commit_failures=self.totals.commit_failures + 1)
        if isinstance(error, AbortedError):
            self._context.logger.info("a commit failed, so going on from the last one: %s", error)
            self._aborted_at_ms = self._context.clock()
            self.roll_back()
        else:
            self._context.logger.info("a commit failed, so going on from the changelog: %s", error)
            self.close()
            if error.fenced:
                # A copy of our state directory may be using this id. Taking it back would never end.
                self._identity = uuid.uuid4().hex
            self._manager.recreate_all()
            self._engine.reset({})
            self.unfinished = False
        self._engine.limit_closes(self.sizer.close_rows)
        self._verifier.expire(configs=True)
        self.failures, self.failure = self.failures + 1, str(error)
        if self.keeps_failing:
            raise UnavailableError(f"commits keep failing: {error}")
