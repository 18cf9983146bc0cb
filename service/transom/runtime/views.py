"""Committed state, for threads that answer queries while the loop goes on."""

from collections.abc import Mapping
from dataclasses import dataclass

from transom.runtime.roster import Roster
from transom.runtime.setup import Setup
from transom.runtime.stored import Header, decode
from transom.runtime.task import WINDOWS
from transom.state.drafts import SectionView
from transom.state.layout import HEADER, StoredShelf, task_prefix
from transom.state.shelf import ShelfView


@dataclass(frozen=True)
class View:
    """One moment's committed state. Every task that has windows is in `marks` or in `elsewhere`."""

    shelf: ShelfView  # what the windows put there; may raise StoreError
    marks: Mapping[int, int]  # the tasks that run here, and their own watermarks
    elsewhere: Mapping[int, str | None]  # the others' owners' URLs; None when no worker can answer for one
    partitions: Mapping[int, int]  # each task's partition: of the exchange, when regrouped


def take_view(setup: Setup, roster: Roster) -> View:
    before = roster.tasks
    snapshot = setup.store.snapshot()
    after, now_ms = roster.tasks, setup.clock()
    marks: dict[int, int] = {}
    elsewhere: dict[int, str | None] = {}
    seats = [seat for seat in roster.seats.values() if seat.has_windows]
    for seat in seats:
        # A task that was running before and after the snapshot was not being restored in it.
        if seat.place in before and before[seat.place] is after.get(seat.place):
            (stored,) = snapshot.get([task_prefix(seat.number) + HEADER])
            if (header := decode(stored or b"", Header, "the local store")) is not None:
                marks[seat.number] = header.mark
                continue
        notice = roster.notice(seat.place, now_ms)
        answers = notice.state not in ("away", "restoring") and notice.owner != setup.name
        elsewhere[seat.number] = notice.owner_url if answers else None
    shelf = SectionView(StoredShelf(snapshot), WINDOWS)
    return View(shelf, marks, elsewhere, {seat.number: seat.place.partition for seat in seats})
