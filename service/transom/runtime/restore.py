"""Bringing newly owned tasks up to their committed state, a slice at a time, while the others run.

The order matters. First wait until no open transaction holds the task's offset: from then on no earlier
owner can commit. Then take the changelog's end, past open transactions, and read committed records to it.
"""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec import structs

from transom.log.port import Answer, Committed, Place, Reader
from transom.problems import UnavailableError
from transom.runtime import halts
from transom.runtime.setup import Setup
from transom.runtime.stored import Checkpoint, Header, Notice, decode
from transom.runtime.task import Seat, Task
from transom.state.inventory import Stocktaking
from transom.state.layout import HEADER, checkpoint_key, task_prefix, task_range

_STOCK_BYTES = 64 * 2**20  # of stored state checked in one slice


@dataclass
class Restoring:
    seat: Seat
    fenced: bool = False  # no earlier owner can commit any more, and `committed` is known
    committed: Committed | None = None
    notice: Notice | None = None  # in `committed`, when that is ours and of this generation
    earliest: int = 0
    position: int = 0
    target: int = 0
    from_scratch: bool = False
    fetching: bool = False
    stock: Stocktaking | None = None  # begun once it is read to its target

    @property
    def remaining(self) -> int:
        return max(self.target - self.position, 0)


class Restorer:
    def __init__(self, setup: Setup, epoch: str) -> None:
        self._setup = setup
        self._epoch = epoch
        self.pending: dict[Place, Restoring] = {}
        self._asked: tuple[list[Place], Answer[dict[Place, Committed]]] | None = None
        self._reader: Reader | None = None
        self.trouble: str | None = None

    def add(self, seats: Collection[Seat]) -> None:
        self.drop([seat.place for seat in seats])
        self.pending.update({seat.place: Restoring(seat) for seat in seats})

    def drop(self, places: Collection[Place]) -> None:
        for place in places:
            self._asked = None  # an answer from before a task was ours says nothing of it now
            if (restoring := self.pending.pop(place, None)) is not None:
                self._stop_fetching(restoring)

    @property
    def working(self) -> bool:
        """Whether a step has more to do than to wait for an answer."""
        return any(it.fetching or (it.stock and not it.stock.done) for it in self.pending.values())

    @property
    def read(self) -> list[Restoring]:
        return [it for it in self.pending.values() if it.stock and it.stock.done]

    def step(self, wait_s: float) -> bool:
        """Do one slice of work. Gives whether it got anywhere."""
        if not self.pending:
            self.close()
            return False
        before = [(it.fenced, it.position) for it in self.pending.values()]
        self._fence()
        self._fetch(wait_s)
        return self._take_stock() or before != [(it.fenced, it.position) for it in self.pending.values()]

    def _take_stock(self) -> bool:
        left = _STOCK_BYTES
        for restoring in self.pending.values():
            if restoring.fenced and not restoring.remaining:
                restoring.stock = restoring.stock or Stocktaking(self._setup.store, restoring.seat.number)
                while left > 0 and not restoring.stock.done:
                    left -= restoring.stock.advance()
        return left < _STOCK_BYTES

    def collect(self) -> list[Task]:
        """Hand over the tasks that are ready."""
        tasks = [task for it in self.read if (task := self._finish(it)) is not None]
        for task in tasks:
            del self.pending[task.seat.place]
        return tasks

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
            self._reader = None
        for restoring in self.pending.values():
            restoring.fetching = False

    def _fence(self) -> None:
        log = self._setup.log
        try:
            if self._asked is None:
                if not (places := [place for place, it in self.pending.items() if not it.fenced]):
                    return
                self._asked = places, log.committed(self._setup.plan.group_id, places, stable=True)
            places, answer = self._asked
            if not answer.done():
                return
            self._asked = None
            committed = answer.result()
            changelogs = [self.pending[place].seat.changelog for place in places]
            earliest, ends = log.offsets(changelogs, "earliest"), log.offsets(changelogs, "end")
            bounds = earliest.result(), ends.result()
        except UnavailableError as error:
            self.trouble = str(error)  # most often a dead owner's transaction, which times out
            return
        self.trouble = None
        for place, changelog in zip(places, changelogs, strict=True):
            self._begin(self.pending[place], committed.get(place), bounds[0][changelog], bounds[1][changelog])

    def _begin(self, restoring: Restoring, committed: Committed | None, earliest: int, end: int) -> None:
        seat = restoring.seat
        if committed is not None:
            notice = decode(committed.metadata, Notice, f"the offset metadata of {seat.place}")
            if notice is not None and (notice.epoch, notice.offset) == (self._epoch, committed.offset):
                restoring.notice = notice
        restoring.committed, restoring.earliest, restoring.target = committed, earliest, end
        (stored,) = self._setup.store.get([checkpoint_key(seat.number)])
        checkpoint = decode(stored or b"", Checkpoint, "the local store")
        if checkpoint is None or checkpoint.epoch != self._epoch or checkpoint.offset < earliest:
            self._start_over(restoring)
        elif checkpoint.offset > end:
            raise halts.damaged_changelog(seat.changelog)
        else:
            restoring.position = checkpoint.offset
        restoring.fenced = True

    def _start_over(self, restoring: Restoring) -> None:
        number = restoring.seat.number
        self._setup.store.write({checkpoint_key(number): None}, [task_range(number)])
        restoring.position, restoring.from_scratch = restoring.earliest, True

    def _fetch(self, wait_s: float) -> None:
        unread = {it.seat.changelog: it for it in self.pending.values() if it.fenced and it.remaining}
        if not unread:
            return
        if self._reader is None:
            self._reader = self._setup.log.reader(self._setup.plan.group_id)
        for place, restoring in unread.items():
            if not restoring.fetching:
                self._reader.add(place, restoring.position)
                restoring.fetching = True
        try:
            entries, ends = self._reader.poll(self._setup.pace.restore_records, wait_s)
        except UnavailableError:
            self.close()  # it may have moved past records that we never got
            raise
        changes: dict[bytes, bytes | None] = {}
        reached = {entry.place: entry.offset + 1 for entry in entries} | ends
        for entry in entries:
            if entry.key == HEADER:  # a newer format is refused before any of it reaches the store
                decode(entry.value or b"", Header, f"the changelog partition {entry.place}")
            changes[task_prefix(unread[entry.place].seat.number) + (entry.key or b"")] = entry.value
        for place, offset in reached.items():
            restoring = unread[place]
            restoring.position = offset
            changes[checkpoint_key(restoring.seat.number)] = Checkpoint(
                epoch=self._epoch, offset=offset
            ).encode()
            if not restoring.remaining:
                self._stop_fetching(restoring)
        if changes:
            self._setup.store.write(changes)

    def _stop_fetching(self, restoring: Restoring) -> None:
        if restoring.fetching and self._reader is not None:
            self._reader.remove(restoring.seat.changelog)
        restoring.fetching = False

    def _finish(self, restoring: Restoring) -> Task | None:
        """None when the local store turns out stale, and the task must be read again from the start."""
        seat, store = restoring.seat, self._setup.store
        (stored,) = store.get([task_prefix(seat.number) + HEADER])
        committed = decode(stored or b"", Header, f"the changelog partition {seat.changelog}")
        header = committed or Header(epoch=self._epoch, offset=0, raised_at_ms=self._setup.clock())
        header = structs.replace(
            header, offset=max(header.offset, seat.origin.offset), mark=max(header.mark, seat.origin.mark)
        )
        assert restoring.stock is not None
        inventory = restoring.stock.inventory
        # By serial too: a commit that only closed windows moved no offset, and must not be made again.
        notice = restoring.notice
        behind = notice is not None and (notice.offset > header.offset or notice.serial > header.serial)
        if behind or (header.epoch, header.digest) != (self._epoch, inventory.digest):
            self._doubt(restoring)
            return None
        # Whoever moves an exchange offset cannot mean it: the header's stands, and is committed again.
        theirs = restoring.committed if seat.is_input else None
        if committed and theirs and notice is None and theirs.offset != header.offset:
            raise halts.moved_offset(seat.place, header.offset, theirs.offset)
        return Task(seat, header, committed, inventory)

    def _doubt(self, restoring: Restoring) -> None:
        """The state that was read is not the state that was committed."""
        changelog = restoring.seat.changelog
        end = self._setup.log.offsets([changelog], "end").result()[changelog]
        restoring.stock = None
        if end > restoring.target:
            # We have lost the task without knowing yet, and stopped inside its next owner's transaction.
            restoring.target = end
        elif restoring.from_scratch:
            raise halts.damaged_changelog(changelog)
        else:
            self._setup.logger.warning("the local copy of %s is stale; rebuilding it", restoring.seat.place)
            self._start_over(restoring)
