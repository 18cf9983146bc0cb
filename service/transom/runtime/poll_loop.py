"""One membership of the consumer group: the loop that reads, restores and commits."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Final
from zoneinfo import ZoneInfoNotFoundError

from transom.context import RuntimeContext, elapsed
from transom.engine.counters import Totals
from transom.engine.engine import Engine
from transom.engine.exchange import ExchangePurger
from transom.engine.lookup_tables import LookupTables
from transom.errors import RejoinError, UnavailableError
from transom.kafka.interface import PollResult, TopicPartition
from transom.metadata import halts
from transom.metadata.documents import Phase
from transom.metadata.manifest import Manifest, source_topics
from transom.metadata.topics import RecordLimits
from transom.metadata.verifier import MetadataVerifier
from transom.runtime.committer import Committer, open_producer
from transom.runtime.sizing import TransactionSizer
from transom.tasks.manager import TaskManager
from transom.watermarks.peers import PeerWatermarks
from transom.watermarks.tracker import WatermarkTracker
from transom.watermarks.upstream import UpstreamWatermarks

_EARLY_MS: Final = 2  # a poll may end this much before its time, which would take another turn


@contextmanager
def _halting_on_missing_zone() -> Iterator[None]:
    """A record's zone is checked, but one in the state may come from a worker with a newer database."""
    try:
        yield
    except ZoneInfoNotFoundError as error:
        raise halts.missing_zone(str(error.args[0]).rpartition(" ")[2]) from None


class PollLoop:
    def __init__(
        self,
        context: RuntimeContext,
        manifest: Manifest,
        limits: RecordLimits,
        lookups: LookupTables,
        sizer: TransactionSizer,
        totals: Totals,
    ) -> None:
        self._context, self._tuning = context, context.tuning
        client, plan = context.client, context.plan
        self.manifest, self._lookups = manifest, lookups
        upstreams = UpstreamWatermarks(context, manifest) if plan.upstreams else None
        self.engine = Engine(context, manifest, limits, lookups)
        producer = open_producer(context, context.identity, limits.batch_bytes)
        self.consumer = client.subscribe(plan.group_id, source_topics(plan), urgent=plan.window.traits.urgent)
        peers = PeerWatermarks(client, plan.group_id, manifest, context.tuning.peers_ms)
        self.manager = TaskManager(context, self.manifest, self.consumer, on_close=peers.remember)
        self.tracker = WatermarkTracker(context, self.manager, peers, upstreams)
        self._verifier = MetadataVerifier(context, self.manifest, limits)
        self.committer = Committer(
            context,
            producer,
            self.consumer,
            self.manager,
            self.tracker,
            self.engine,
            self._verifier,
            sizer,
            totals,
        )
        self._purger = ExchangePurger(context)
        self.restored_slices = 0
        self.trouble: str | None = None  # what it waits for, while it cannot work
        self._troubled_at_ms: int | None = None
        self._records_at_trouble = 0
        self._flowing = False  # the last poll gave records
        self._silent = False  # it gave nothing at all

    @_halting_on_missing_zone()
    def step(self) -> bool:
        """One turn of the loop. Gives whether there may be more to do at once."""
        closing = self.committer.pacer.is_about_to_close(self.manager.tasks.values(), self._context.clock())
        idle_s = self._idle_s() if self._tuning.idle_wait_s and not closing else 0
        limit, wait_s = (1, min(idle_s, self._tuning.idle_wait_s)) if idle_s else self._pace()
        polled = self._poll(limit, min(wait_s, self._tuning.closing_wait_s) if closing else wait_s)
        if self._silent and idle_s > self._tuning.idle_wait_s:
            return False
        now_ms = self._context.clock()
        busy = polled.batch is not None or polled.rebalanced
        try:
            self._rebalance(polled)
            if not elapsed(self._troubled_at_ms, now_ms, self._tuning.retry_ms):
                return False
            self.committer.ensure_producer()
            busy |= self._restore(wait=not busy)
            self._process(polled, now_ms)
            self.tracker.advance(now_ms)
            records = 0 if polled.batch is None else len(polled.batch.values)
            woken = idle_s and records and self.engine.stop is None  # more may have come with that record
            if not woken and self.committer.due(records, now_ms, closing=closing):
                self.committer.commit(now_ms)
                busy = True
            busy |= self.manager.update_fetching()
            self._purger.purge(self.manager.tasks.values(), now_ms)
            if self.trouble is not None and self._has_recovered():
                self.trouble = self._troubled_at_ms = None
        except UnavailableError as error:
            self._wait(str(error))
            return False
        return busy

    @_halting_on_missing_zone()
    def leave(self, *, committing: bool) -> None:
        try:
            if committing and self.engine.pending.rows and self.committer.producer is not None:
                self.committer.commit(self._context.clock())
        except UnavailableError as error:
            self._context.logger.warning("the last records will be read again: %s", error)
        finally:
            self.manager.close_all()
            self.consumer.close()
            self.committer.close()

    def _poll(self, limit: int, wait_s: float) -> PollResult:
        try:
            polled = self.consumer.poll(limit, wait_s)
        except UnavailableError as error:
            raise RejoinError(str(error)) from None
        self._flowing = polled.batch is not None
        self._silent = not self._flowing and polled == PollResult()
        return polled

    def _pace(self) -> tuple[int, float]:
        """How many records to poll, and for how long. A poll waits out its time even with some at hand."""
        tuning, committer, tasks = self._tuning, self.committer, self.manager.tasks.values()
        room = committer.sizer.records - self.engine.pending.rows
        limit = 1 if committer.unfinished else max(min(tuning.poll_records, room), 1)
        if self.manager.changelog_reader.working or (committer.unfinished and not committer.failures):
            return limit, 0
        if self._flowing and self._context.plan.window.traits.urgent:
            return limit, 0  # these records have waited for the last commit
        steady = self._flowing and not self.manager.changelog_reader.pending
        if steady and committer.pacer.is_far_from_closing(tasks, self._context.clock()):
            return limit, tuning.relaxed_wait_s
        return limit, tuning.poll_wait_s

    def _idle_s(self) -> float:
        """For how long nothing but a record or a rebalance can call for a turn."""
        manager = self.manager
        waits_for_others = self._context.plan.upstreams or not manager.has_all
        if not self._silent or waits_for_others or self.trouble or self.committer.has_work():
            return 0
        if any(task.phase is not Phase.LIVE for task in manager.tasks.values()):
            return 0
        tasks, now_ms = manager.tasks.values(), self._context.clock()
        closing_ms = self.committer.pacer.until_closing_ms(tasks)
        probe_ms = self.tracker.idleness.until_next_ms(tasks, closing_ms, now_ms)
        wait_ms = min(probe_ms, self.committer.until_renewal_ms(now_ms))
        return (wait_ms + _EARLY_MS) / 1000 if wait_ms else 0

    def _rebalance(self, polled: PollResult) -> None:
        manager, committer = self.manager, self.committer
        if polled.rebalanced:
            manager.suspend_all()
        if not (changed := polled.revoked | polled.assigned):
            return
        committer.totals = replace(committer.totals, rebalances=committer.totals.rebalances + 1)
        if leaving := [task for tp, task in manager.tasks.items() if tp in changed]:
            # Uncommitted work is mixed across tasks, and one's watermark lets the others emit, even where
            # only the clock has raised it. Those that stay do their part again.
            if self.engine.pending.rows or any(task.metadata != task.fallback for task in leaving):
                committer.roll_back()
            manager.close(changed)
            self.engine.reset(manager.tasks)
        manager.close(polled.revoked)
        if unknown := polled.assigned - manager.infos.keys():
            raise RejoinError(f"{min(unknown)} is a new partition")
        manager.create(polled.assigned)
        self._verifier.expire()
        self._log("gave up", polled.revoked)
        self._log("was given", polled.assigned)

    def _restore(self, *, wait: bool) -> bool:
        """One slice of the restores under way. Gives whether it got anywhere."""
        reader = self.manager.changelog_reader
        if reader.pending:
            self._verifier.before_restore()
        progressed = reader.step(self._tuning.poll_wait_s if wait else 0)
        self.restored_slices += progressed
        if not reader.ready or self.engine.pending.rows:  # the engine takes on tasks only between commits
            return progressed
        if restored := self.manager.take_restored():
            self.engine.reset(self.manager.tasks)
            self._log("restored", restored)
        return True

    def _process(self, polled: PollResult, now_ms: int) -> None:
        if polled.trouble is not None:
            self._verifier.verify_topics(now_ms)
            raise UnavailableError(polled.trouble)
        tasks = self.manager.tasks
        if (polled.batch is not None or self._lookups.due(now_ms)) and (left := self._lookups.catch_up()):
            raise UnavailableError(left)
        if polled.batch is not None:
            self.engine.process(polled.batch, now_ms)
        for tp in polled.ends.keys() & tasks.keys():
            tasks[tp].reach_end(polled.ends[tp])
        for tp in polled.out_of_range & tasks.keys():
            self._out_of_range(tp, now_ms)

    def _out_of_range(self, tp: TopicPartition, now_ms: int) -> None:
        self._verifier.verify_topics(now_ms)
        # Commit first, so that the offset which a halt's remedy names is past all that was read. And only a
        # commit shows that the task is still ours: its next owner may well have purged these records.
        if not self.committer.commit(now_ms):
            raise RejoinError(f"{tp} may have moved to another worker")
        task, client = self.manager.tasks[tp], self._context.client
        offset = task.fallback.offset
        if offset < (earliest := client.offsets([tp], "earliest").result()[tp]):
            raise halts.lost_records(tp, offset, earliest, is_input=task.info.is_input)
        if (end := client.offsets([tp], "end").result()[tp]) < offset:
            raise halts.truncated(tp, offset, end)
        raise RejoinError(f"the client lost its position in {tp}")

    def _wait(self, cause: str) -> None:
        now_ms = self._context.clock()
        self.trouble, self._troubled_at_ms = cause, now_ms
        self._records_at_trouble = self.committer.records
        try:
            self.committer.roll_back()
        except UnavailableError as error:  # the consumer cannot even be paused
            raise RejoinError(str(error)) from None
        self.tracker.idleness.note_outage(self.manager.tasks.values(), now_ms)

    def _has_recovered(self) -> bool:
        """A commit alone proves little: the record that cannot be decoded yet may not have come again."""
        if self.committer.records > self._records_at_trouble:
            return True
        return not self.committer.failures and all(task.caught_up for task in self.manager.tasks.values())

    def _log(self, verb: str, tps: Collection[TopicPartition]) -> None:
        if names := [str(tp) for tp in sorted(tps)]:
            listed = names if len(names) <= 8 else [*names[:6], f"and {len(names) - 6} more"]
            self._context.logger.info("%s %s", verb, ", ".join(listed))
