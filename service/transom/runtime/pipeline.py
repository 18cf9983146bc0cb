"""One pipeline on one worker, from waiting for its topics until it stops or halts."""

import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Final

from transom.plan import Plan
from transom.problems import UnavailableError
from transom.runtime import halts
from transom.runtime.explain import partition_reports, shown_mark, why_open
from transom.runtime.lookout import elapsed
from transom.runtime.report import PipelineReport, PipelineState
from transom.runtime.session import Session, SessionOverError
from transom.runtime.setup import Setup
from transom.runtime.views import View, take_view
from transom.state.store import StoreError

_REMIND_MS: Final = 30_000
_REBUILDS: Final = 3  # of the local store within the next period, after which the disk is to blame
_REBUILD_PERIOD_MS: Final = 600_000


def first_report(plan: Plan) -> PipelineReport:
    why = "Waiting for Kafka to answer."
    return PipelineReport(plan.name, "waiting", why, time.monotonic(), plan.settings.window.type)


class Pipeline:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.session: Session | None = None
        self.report = first_report(setup.plan)
        self.halted_by: halts.HaltError | None = None
        self._trouble: str | None = None
        self._tried_at_ms: int | None = None
        self._told_at_ms: int | None = None
        self._store_failures: deque[int] = deque(maxlen=_REBUILDS)

    @property
    def halted(self) -> bool:
        return self.report.state == "halted"

    def step(self) -> bool:
        """One turn of the loop. Gives whether there may be more to do at once."""
        if self.halted:
            return False
        busy = False
        try:
            busy = self._turn()
        except SessionOverError as error:
            self.setup.logger.warning("joining the group again: %s", error)
            self._leave()
            self._tried_at_ms = self.setup.clock()  # so that a cause that stays is not met in a tight loop
            busy = True
        except StoreError as error:
            self._rebuild_store(error)
            busy = True
        except halts.HaltError as error:
            self.halted_by = error
            self.halt(str(error))
        if not self.halted:
            self._publish()
        return busy

    def stop(self) -> None:
        """Commit what was read, and leave the group."""
        with suppress(halts.HaltError, SessionOverError, StoreError):  # the next start meets these again
            self._leave(committing=True)
        if not self.halted:
            self._end("stopped", "The worker has stopped.")

    def halt(self, cause: str) -> None:
        self.setup.logger.error("halted: %s", cause)
        self._leave()
        self._end("halted", f"Halted: {cause}")

    def view(self) -> View | None:
        """For any thread. None while the pipeline is not running."""
        session = self.session
        try:
            return None if session is None else take_view(self.setup, session.roster)
        except StoreError:
            return None

    def _turn(self) -> bool:
        if self.session is not None:
            busy = self.session.step()
            self._note(self.session.trouble)
            return busy
        if not elapsed(self._tried_at_ms, self.setup.clock(), self.setup.pace.retry_ms):
            return False
        try:
            self.session = Session(self.setup, self.report.totals)
            self.session.roster.ends.was_away = self._trouble is not None
        except UnavailableError as error:
            self._note(str(error))
        self._tried_at_ms = self.setup.clock()
        return self.session is not None

    def _note(self, trouble: str | None) -> None:
        now_ms = self.setup.clock()
        is_new = trouble is not None and trouble.split(":")[0] != (self._trouble or "").split(":")[0]
        if is_new or (trouble is not None and elapsed(self._told_at_ms, now_ms, _REMIND_MS)):
            self.setup.logger.warning("waiting: %s", trouble)
            self._told_at_ms = now_ms
        elif trouble is None and self._trouble is not None:
            self.setup.logger.info("no longer waiting")
        self._trouble = trouble

    def _leave(self, *, committing: bool = False) -> None:
        session, self.session = self.session, None
        if session is not None:
            try:
                session.leave(committing=committing)
            finally:
                self.report = replace(self.report, totals=session.totals, partitions=(), joined=False)

    def _rebuild_store(self, error: StoreError) -> None:
        now_ms = self.setup.clock()
        self._store_failures.append(now_ms)
        if len(self._store_failures) == _REBUILDS and now_ms - self._store_failures[0] < _REBUILD_PERIOD_MS:
            self.halt(str(halts.failing_disk(str(error))))
            return
        self.setup.logger.warning("rebuilding the local store from the changelog: %s", error)
        self._leave()
        self.setup.store.destroy()

    def _end(self, state: PipelineState, why: str) -> None:
        self.report = replace(self.report, state=state, why=why, turned_at=time.monotonic())

    def _publish(self) -> None:
        session = self.session
        if session is None:
            self._end("waiting", f"Waiting: {self._trouble or 'joining the group again'}.")
            return
        roster, now_ms = session.roster, self.setup.clock()
        notices = {place: roster.notice(place, now_ms) for place in roster.seats}
        state: PipelineState = "restoring" if roster.restorer.pending else "running"
        why = why_open(self.setup.plan.settings, roster, notices, now_ms)
        if self._trouble is not None:
            state, why = "waiting", f"Waiting: {self._trouble}."
        elif not session.member.joined:
            state, why = "joining", f"Joining the consumer group {self.setup.plan.group_id}."
        elif roster.restorer.pending and roster.restorer.trouble:
            why = f"The restore waits for Kafka, or for an open transaction: {roster.restorer.trouble}."
        self.report = replace(
            self.report,
            state=state,
            why=why,
            turned_at=time.monotonic(),
            joined=session.member.joined,
            generation=session.manifest.generation,
            watermark_ms=shown_mark(min(notices[seat.place].mark for seat in roster.inputs)),
            state_bytes=sum(task.inventory.size for task in roster.tasks.values()),
            partitions=partition_reports(roster, notices),
            totals=session.totals,
        )
