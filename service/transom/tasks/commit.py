"""The commit order. Every promise of exactly-once rests on this one function."""

from collections.abc import Mapping, Sequence

from transom.kafka.interface import Consumer, TopicPartition, TransactionalProducer, Write
from transom.metadata.documents import ChangelogPosition, TaskStatus
from transom.state.backend import StateBackend
from transom.state.layout import position_key, task_prefix
from transom.tasks.task import PreparedTask


def commit(
    producer: TransactionalProducer,
    consumer: Consumer,
    backend: StateBackend,
    writes: Sequence[Write],
    prepared: Sequence[PreparedTask],
    statuses: Mapping[TopicPartition, TaskStatus],
) -> None:
    """One transaction for results, dead letters, changelog and offsets; only then the local store.

    A crash before the transaction ends leaves nothing. A crash after it leaves a store that is behind its
    changelog, and a restore catches it up. The store is never ahead.
    """
    changed = [it for it in prepared if it.entries]
    producer.begin()
    for write in writes:
        producer.send(write)
    for it in changed:
        topic, partition = it.task.info.changelog
        producer.send(Write(topic, it.changelog_records, partition, tracked=True))
    # Every task's offset goes along, changed or not: nothing else fences a worker that has lost its tasks.
    producer.send_offsets(consumer, {tp: status.as_offset() for tp, status in statuses.items()})
    landed = producer.commit()

    local: dict[bytes, bytes | None] = {}
    for it in changed:
        info = it.task.info
        prefix = task_prefix(info.number)
        local.update({prefix + key: value for key, value in it.entries.items()})
        position = ChangelogPosition(epoch=it.metadata.epoch, offset=landed[info.changelog])
        local[position_key(info.number)] = position.encode()
    if local:
        backend.write(local)
