"""One membership of the consumer group: the loop that reads, restores and commits."""

import time
import uuid
from collections.abc import Collection
from dataclasses import replace
from typing import Final

from transom.log.port import AbortedError, Answer, Place, Polled, Writer, WriterLostError
from transom.problems import UnavailableError
from transom.runtime import halts
from transom.runtime.commit import changed_entries, commit
from transom.runtime.engine import Engine, Work
from transom.runtime.lookout import elapsed, flush_after_ms
from transom.runtime.manifest import read_manifest, source_topics
from transom.runtime.report import Totals
from transom.runtime.roster import Roster
from transom.runtime.setup import Setup
from transom.runtime.task import RENEW_MS
from transom.runtime.topics import look_at_shapes, read_limits, settle

_RULES_MS: Final = 30_000
_FAILURES_WORTH_TELLING: Final = 3  # a rebalance alone aborts a commit or two


class SessionOverError(Exception):
    """Leave the group and start again."""


class Session:
    def __init__(self, setup: Setup, totals: Totals) -> None:
        self._setup = setup
        self._log, self._plan, self._pace = setup.log, setup.plan, setup.pace
        self._manifest_end: int | None = None
        self.manifest, limits = settle(setup.log, setup.plan, setup.config.kafka)
        self.roster = Roster(setup, self.manifest)
        self._engine = Engine(setup, self.roster.seats, limits, self.manifest.generation)
        self._identity = setup.identity
        self._writer: Writer | None = self._new_writer()
        self.member = self._log.join(self._plan.group_id, source_topics(self._plan))
        self.totals = totals
        self.trouble: str | None = None  # what it waits for, while it cannot work
        self._troubled_at_ms: int | None = None
        self._progressed = False  # records were committed since the trouble
        self._failures = 0  # commits in a row
        self._closing = False  # more windows are due than one transaction holds
        self._flushed = False  # windows were told that the input is silent
        self._busy = True
        self._committed_at_ms: int | None = None
        self._verified_at_ms: int | None = None
        self._ruled_at_ms: int | None = setup.clock()
        self._trimmed_at_ms = setup.clock()
        self._trimming: Answer[None] | None = None

    def step(self) -> bool:
        """One turn of the loop. Gives whether there may be more to do at once."""
        hurried = self._closing or self.roster.restorer.working
        try:
            polled = self.member.poll(
                1 if self._closing else self._pace.poll_records, 0 if hurried else self._pace.poll_wait_s
            )
        except UnavailableError as error:
            raise SessionOverError(str(error)) from None
        now_ms = self._setup.clock()
        self._busy = polled.batch is not None
        try:
            self._rebalance(polled)
            if not elapsed(self._troubled_at_ms, now_ms, self._pace.retry_ms):
                return False
            self._restore()
            self._take(polled, now_ms)
            self.roster.watch(now_ms)
            if self._commit_due(polled, now_ms):
                self._commit(now_ms)
            self._steer()
            self._trim(now_ms)
            if self.trouble is not None and self._has_recovered():
                self.trouble = self._troubled_at_ms = None
        except UnavailableError as error:
            self._wait(str(error))
        return self._busy

    def leave(self, *, committing: bool) -> None:
        try:
            if committing and self._engine.work.rows and self._writer is not None:
                self._commit(self._setup.clock())
        except UnavailableError as error:
            self._setup.logger.warning("the last records will be read again: %s", error)
        finally:
            self.roster.drop(list(self.roster.seats))
            self.roster.restorer.close()
            self.member.close()
            if self._writer is not None:
                self._writer.close()

    def _rebalance(self, polled: Polled) -> None:
        if not polled.rebalanced:
            return
        self._busy = True
        for task in self.roster.tasks.values():
            task.reading = False
        if not polled.revoked and not polled.assigned:
            return
        self.totals = replace(self.totals, rebalances=self.totals.rebalances + 1)
        roster = self.roster
        if gone := roster.tasks.keys() & (polled.revoked | polled.assigned):
            # Uncommitted work is mixed across tasks. Those that stay read their part again.
            if self._engine.work.rows:
                self._roll_back()
            roster.drop(gone)
            self._engine.reset(roster.tasks)
        roster.drop(polled.revoked)
        if unknown := polled.assigned - roster.seats.keys():
            raise SessionOverError(f"{min(unknown)} is a new partition")
        roster.restorer.add([roster.seats[place] for place in polled.assigned])
        self._verified_at_ms = None
        for verb, places in (("gave up", polled.revoked), ("was given", polled.assigned)):
            if places:
                self._setup.logger.info("%s %s", verb, _listed(places))

    def _restore(self) -> None:
        roster, restorer = self.roster, self.roster.restorer
        if self._writer is None:
            self._writer = self._new_writer()
        if restorer.pending and self._verified_at_ms is None:
            self._verify_manifest()
            self._verify_topics(self._setup.clock())
        self._busy |= restorer.step(0 if self._busy else self._pace.poll_wait_s)
        # Windows take on new tasks only between commits.
        if restorer.read and not self._engine.work.rows:
            self._busy = True
            if ready := {task.seat.place: task for task in restorer.collect()}:
                roster.tasks = roster.tasks | ready
                self._engine.reset(roster.tasks)
                self._setup.logger.info("restored %s", _listed(ready))

    def _take(self, polled: Polled, now_ms: int) -> None:
        if polled.trouble is not None:
            self._verify_topics(now_ms)
            raise UnavailableError(polled.trouble)
        tasks = self.roster.tasks
        if polled.batch is not None:
            self._engine.take(polled.batch, now_ms)
        for place, end in polled.ends.items():
            if (task := tasks.get(place)) is not None and task.reading and end >= task.header.offset:
                task.update(offset=end)  # past markers and aborted records
                task.caught_up = True
        for place in polled.out_of_range & tasks.keys():
            self._out_of_range(place, now_ms)

    def _out_of_range(self, place: Place, now_ms: int) -> None:
        task = self.roster.tasks[place]
        self._verify_topics(now_ms)
        # The remedy starts after what was read. And only a commit shows that the task is still ours: its
        # next owner may well have trimmed it.
        self._commit(now_ms)
        if place not in self.roster.tasks:
            raise SessionOverError(f"{place} may have moved to another worker")
        earliest = self._log.offsets([place], "earliest").result()[place]
        if task.fallback.offset < earliest:
            raise halts.lost_records(place, task.fallback.offset, earliest, is_input=task.seat.is_input)
        if (end := self._log.offsets([place], "end").result()[place]) < task.fallback.offset:
            raise halts.truncated(place, task.fallback.offset, end)
        raise SessionOverError(f"the client lost its place in {place}")

    def _is_silent(self, now_ms: int) -> tuple[bool, int]:
        after_ms = flush_after_ms(self._setup)
        if after_ms is None or self._engine.work.rows:
            return False, 0
        silent_ms = self.roster.silent_ms(now_ms)
        return silent_ms >= after_ms, silent_ms

    def _commit_due(self, polled: Polled, now_ms: int) -> bool:
        roster, work, pace = self.roster, self._engine.work, self._pace
        if not roster.tasks:
            return bool(roster.publishable()) and elapsed(self._committed_at_ms, now_ms, RENEW_MS)
        full = work.rows >= pace.commit_rows or work.size + work.outbox.size >= pace.commit_bytes
        if full or self._closing or self._engine.stop or (work.rows and roster.restorer.read):
            return True
        reading = [task for task in roster.tasks.values() if task.reading]
        behind = bool(work.rows) and (
            sum(task.lag or 0 for task in reading if not task.caught_up) > pace.poll_records
            or (polled.batch is not None and len(polled.batch.values) >= pace.poll_records)
        )
        if not elapsed(
            self._committed_at_ms, now_ms, pace.commit_within_ms if behind else pace.commit_after_ms
        ):
            return False
        return (
            any(task.has_news(now_ms) for task in roster.tasks.values())
            or self._engine.updates_due(now_ms)
            or self._is_silent(now_ms)[0] > self._flushed
        )

    def _commit(self, now_ms: int) -> None:
        assert self._writer is not None
        roster, engine = self.roster, self._engine
        self._busy = True
        if elapsed(self._verified_at_ms, now_ms, self._pace.probe_ms):
            with roster.ends.timing():
                self._verify_topics(now_ms)
        for task in roster.tasks.values():
            if task.header.arrived_at_ms != task.fallback.arrived_at_ms:
                task.update(arrived_at_ms=now_ms)  # the silence starts once the exchange has the records
        silent, silent_ms = self._is_silent(now_ms)
        more = engine.finish(roster.marks(silent_ms), now_ms)
        chunk_bytes = engine.packer.limits.chunk_bytes(self._plan.topics.changelog)
        changed = changed_entries(roster.tasks.values(), engine.shelf, chunk_bytes)
        notices = {place: roster.notice(place, now_ms) for place in roster.publishable()}
        began = time.monotonic()
        try:
            with roster.ends.timing(engine.work.rows + engine.work.outbox.tally.results):
                writes = engine.work.outbox.writes
                commit(self._writer, self.member, self._setup.store, writes, changed, notices)
        except (AbortedError, WriterLostError) as error:
            self._recover(error)
            return
        self._committed_at_ms = self._setup.clock()
        self.totals = engine.work.outbox.tally.added_to(
            self.totals, self._committed_at_ms, time.monotonic() - began
        )
        self._progressed = self._progressed or engine.work.rows > 0
        engine.work = Work()
        for place, task in roster.tasks.items():
            task.told = notices[place]
        self._closing, self._flushed, self._failures = more, silent, 0
        if engine.stop is not None:
            raise engine.stop

    def _recover(self, error: AbortedError | WriterLostError) -> None:
        """Whether or not the transaction went through, the changelog knows: restore from it."""
        self.totals = replace(self.totals, commit_failures=self.totals.commit_failures + 1)
        self._setup.logger.info("a commit failed, so going on from the changelog: %s", error)
        if isinstance(error, WriterLostError) and self._writer is not None:
            self._writer.close()
            self._writer = None
            if error.fenced:
                # A copy of our state directory may be using this id. Taking it back would never end.
                self._identity = uuid.uuid4().hex
        places = [*self.roster.tasks, *self.roster.restorer.pending]
        self.member.pause(places)
        self.roster.drop(places)
        self.roster.restorer.add([self.roster.seats[place] for place in places])
        self._engine.reset({})
        self._closing = False
        self._verified_at_ms = self._ruled_at_ms = None
        self._failures += 1
        if self._failures >= _FAILURES_WORTH_TELLING:
            raise UnavailableError(f"commits keep failing: {error}")

    def _wait(self, cause: str) -> None:
        now_ms = self._setup.clock()
        self.trouble, self._troubled_at_ms, self._busy = cause, now_ms, False
        self._progressed = False
        self._roll_back()
        self.roster.ends.doubt(self.roster.tasks.values(), now_ms)

    def _has_recovered(self) -> bool:
        """A commit alone proves little: the record that cannot be decoded yet may not have come again."""
        tasks = self.roster.tasks.values()
        return self._progressed or (not self._failures and all(task.caught_up for task in tasks))

    def _roll_back(self) -> None:
        self.member.pause(list(self.roster.tasks))
        for task in self.roster.tasks.values():
            task.roll_back()
        self._engine.reset(self.roster.tasks)

    def _steer(self) -> None:
        """Have the member fetch for exactly the tasks that should read."""
        tasks = self.roster.tasks
        if stop := [place for place, task in tasks.items() if task.reading and task.paused]:
            self.member.pause(stop)
        if start := {
            at: task.header.offset for at, task in tasks.items() if not task.reading and not task.paused
        }:
            self.member.read_from(start)
        for place in (*stop, *start):
            tasks[place].reading = place in start
            self._busy = True

    def _trim(self, now_ms: int) -> None:
        if not elapsed(self._trimmed_at_ms, now_ms, self._pace.trim_ms):
            return
        self._trimmed_at_ms = now_ms
        last, self._trimming = self._trimming, None
        merges = {
            at: task.fallback.offset for at, task in self.roster.tasks.items() if not task.seat.is_input
        }
        try:
            if merges:
                self._trimming = self._log.trim(merges)
            if last is not None and last.done():
                last.result()
        except UnavailableError as error:
            self._setup.logger.warning("the exchange topic keeps growing: %s", error)

    def _new_writer(self) -> Writer:
        batch_bytes = self._engine.packer.limits.batch_bytes
        return self._log.writer(f"{self._plan.group_id}.{self._identity}", batch_bytes)

    def _verify_manifest(self) -> None:
        """A command may have changed it while we were out of the group."""
        place = Place(self._plan.topics.manifest, 0)
        if not self._log.shapes([place.topic]):
            raise SessionOverError("the manifest seems to be gone")
        end = self._log.offsets([place], "end").result()[place]
        if end != self._manifest_end and read_manifest(self._log, self._plan) != self.manifest:
            raise SessionOverError("the manifest has changed")
        self._manifest_end = end

    def _verify_topics(self, now_ms: int) -> None:
        look_at_shapes(self._log, self._plan, self.manifest)
        if elapsed(self._ruled_at_ms, now_ms, _RULES_MS):
            if read_limits(self._log, self._plan) != self._engine.packer.limits:
                raise SessionOverError("a topic's max.message.bytes has changed")
            self._ruled_at_ms = now_ms
        self._verified_at_ms = now_ms


def _listed(places: Collection[Place]) -> str:
    names = [str(place) for place in sorted(places)]
    return ", ".join(names if len(names) <= 8 else [*names[:6], f"and {len(names) - 6} more"])
