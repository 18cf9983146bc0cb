"""All of a pipeline's tasks as one worker sees them, and the watermarks that follow from them together."""

from collections.abc import Collection
from typing import Final

from msgspec import structs

from transom.log.port import Place
from transom.runtime import watermarks
from transom.runtime.lookout import EndWatch, PeerWatch
from transom.runtime.manifest import Manifest
from transom.runtime.restore import Restorer
from transom.runtime.setup import Setup
from transom.runtime.stored import Notice
from transom.runtime.task import LEASE_MS, Task, seats_of
from transom.windows.contract import Marks

_REMEMBERED_BATCHES: Final = 1000


class Roster:
    def __init__(self, setup: Setup, manifest: Manifest) -> None:
        self._setup = setup
        self._settings = settings = setup.plan.settings
        self.seats = seats_of(setup.plan, manifest)
        self.inputs = [seat for seat in self.seats.values() if seat.is_input]
        self.tasks: dict[Place, Task] = {}  # running here; replaced, never changed, since queries read it
        self.restorer = Restorer(setup, manifest.epoch)
        self.ends = EndWatch(setup)
        self._peers = PeerWatch(setup, self.seats, manifest.epoch)
        by_minimum = settings.watermark.scope == "pipeline" and settings.window.type != "count"
        self.waits_for_minimum = settings.regrouped or by_minimum

    def drop(self, places: Collection[Place]) -> None:
        for place in self.tasks.keys() & places:
            if (told := self.tasks[place].told) is not None:
                self._peers.remember(place, told)
        self.tasks = {place: task for place, task in self.tasks.items() if place not in places}
        self.restorer.drop(places)

    def notice(self, place: Place, now_ms: int) -> Notice:
        owner, url = self._setup.name, self._setup.config.http.advertise
        if (task := self.tasks.get(place)) is not None:
            return task.notice(owner, url, now_ms)
        if (restoring := self.restorer.pending.get(place)) is None:
            return self._peers.notice(place, now_ms)
        return structs.replace(
            restoring.notice or self._peers.notice(place, now_ms),
            owner=owner,
            owner_url=url,
            until_ms=now_ms + LEASE_MS,
            state="restoring",
            read_at_ms=0,
            backlog=False,
            restore_remaining=restoring.remaining,
        )

    def publishable(self) -> list[Place]:
        """The tasks whose committed offset is known, and so can be committed again."""
        return [*self.tasks, *(place for place, it in self.restorer.pending.items() if it.notice is not None)]

    def input_notices(self, now_ms: int) -> list[Notice]:
        return [self.notice(seat.place, now_ms) for seat in self.inputs]

    def watch(self, now_ms: int) -> None:
        """Learn what is new, raise idle tasks, pause those far ahead, and set how far each may emit."""
        self._peers.look(self.tasks, now_ms)
        self.ends.look(self.tasks, now_ms)
        inputs = self.input_notices(now_ms)
        # Each is raised as of when it was last known to be read to its end.
        idle = [task for task in self.tasks.values() if task.idle]
        delay_ms = self._settings.watermark.delay_ms
        raises = {at: watermarks.idle_mark(inputs, at, delay_ms) for at in {task.read_at_ms for task in idle}}
        for task in idle:
            task.update(mark=max(task.header.mark, raises[task.read_at_ms]))
        if idle:
            inputs = self.input_notices(now_ms)
        lowest = watermarks.minimum(inputs)
        self._pace(lowest, self.waits_for_minimum and watermarks.slowest_has_backlog(inputs))
        for task in self.tasks.values():
            if task.seat.has_windows:
                self._set_emit_mark(task, lowest)

    def _set_emit_mark(self, task: Task, lowest: int) -> None:
        header = task.header
        if not task.seat.is_input:
            merged = min(header.sources.get(seat.number, seat.origin.mark) for seat in self.inputs)
            mark = emit_mark = max(merged, header.mark)
        else:
            mark = header.mark
            emit_mark = min(lowest, mark) if self.waits_for_minimum else mark
        if mark > header.mark or emit_mark > header.emit_mark:
            task.update(mark=mark, emit_mark=max(emit_mark, header.emit_mark))

    def _pace(self, lowest: int, slowest_has_backlog: bool) -> None:
        """In a skewed backfill, what a fast partition reads only piles up as open windows."""
        allowed = self._setup.pace.ahead_rows
        for task in self.tasks.values():
            ahead = task.ahead
            while ahead and (ahead[0][0] <= lowest or len(ahead) > _REMEMBERED_BATCHES):
                ahead.popleft()
            # Resuming refetches, so it waits until there is room for a good while.
            limit = allowed // 2 if task.paused else allowed
            task.paused = slowest_has_backlog and sum(rows for _, rows in ahead) > limit

    def silent_ms(self, now_ms: int) -> int:
        merges = [place for place, task in self.tasks.items() if not task.seat.is_input]
        notices = [*self.input_notices(now_ms), *(self.notice(place, now_ms) for place in merges)]
        # While Kafka was away, producers were silent through no choice of theirs.
        return min(watermarks.silent_ms(notices), max(now_ms - self.ends.trouble_at_ms, 0))

    def marks(self, silent_ms: int) -> Marks:
        headers = {task.seat.number: task.header for task in self.tasks.values() if task.seat.has_windows}
        return Marks(
            emit={number: header.emit_mark for number, header in headers.items()},
            own={number: header.mark for number, header in headers.items()},
            silent_ms=silent_ms,
            lowest=min(self.notice(place, 0).mark for place, seat in self.seats.items() if seat.has_windows),
        )
