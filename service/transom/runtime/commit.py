"""The commit order. Every promise of exactly-once rests on this one function."""

from collections.abc import Collection, Mapping, Sequence

from transom.log.port import Member, Place, Write, Writer
from transom.records import Encoded
from transom.runtime.stored import Checkpoint, Notice
from transom.runtime.task import Task
from transom.state.drafts import DraftShelf
from transom.state.layout import HEADER, checkpoint_key, task_prefix
from transom.state.store import Store

Entries = dict[bytes, bytes | None]


def changed_entries(
    tasks: Collection[Task], shelf: DraftShelf, chunk_bytes: int
) -> list[tuple[Task, Entries]]:
    """What each task's changelog gains, its header last."""
    changed = []
    for task in tasks:
        entries = shelf.take(task.seat.number, task.inventory, chunk_bytes)
        task.update(digest=task.inventory.digest)
        if entries or task.header != task.committed:
            task.update(serial=task.header.serial + 1)
            changed.append((task, {**entries, HEADER: task.header.encode()}))
    return changed


def commit(
    writer: Writer,
    member: Member,
    store: Store,
    writes: Sequence[Write],
    changed: Sequence[tuple[Task, Entries]],
    notices: Mapping[Place, Notice],
) -> None:
    """One transaction for results, dead letters, changelog and offsets; only then the local store.

    A crash before the transaction ends leaves nothing. A crash after it leaves a store that is behind its
    changelog, and a restore catches it up. The store is never ahead.
    """
    writer.begin()
    for write in writes:
        writer.send(write)
    for task, entries in changed:
        topic, partition = task.seat.changelog
        writer.send(Write(topic, Encoded(list(entries), list(entries.values())), partition, tracked=True))
    # Every task's offset goes along, changed or not: nothing else fences a worker that has lost its tasks.
    writer.send_offsets(member, {at: it.as_committed() for at, it in notices.items()})
    landed = writer.commit()

    local: Entries = {}
    for task, entries in changed:
        prefix = task_prefix(task.seat.number)
        local.update({prefix + key: value for key, value in entries.items()})
        checkpoint = Checkpoint(epoch=task.header.epoch, offset=landed[task.seat.changelog])
        local[checkpoint_key(task.seat.number)] = checkpoint.encode()
        task.committed = task.fallback = task.header
    if local:
        store.write(local)
