"""The manifest: what all of a pipeline's workers must agree on before any of them reads a record.

Every write has a key of its own, so compaction keeps them all. Among those of one revision the first in
the log wins: that is how workers that start together settle on the same start offsets.
"""

import uuid
from collections.abc import Mapping

import msgspec

from transom.columns import NO_MARK
from transom.log.port import Log, Place, Point, TopicShape, Write
from transom.log.reading import read_all
from transom.plan import Plan
from transom.records import Encoded
from transom.runtime.stored import Document, decode


class Origin(msgspec.Struct, frozen=True):
    """Where a task begins, unless its header is further on."""

    topic: str
    partition: int
    offset: int
    mark: int = NO_MARK

    @property
    def place(self) -> Place:
        return Place(self.topic, self.partition)


class Manifest(Document, frozen=True, kw_only=True):
    revision: int
    generation: int
    epoch: str  # `<generation>-<random>`; every header and notice names it
    settings: dict[str, str]  # the plan's fingerprint
    topics: dict[str, TopicShape]
    tasks: list[Origin]  # a task's place here is its changelog partition
    resetting: bool = False


def source_topics(plan: Plan) -> list[str]:
    """The topics that have tasks, by rank."""
    return [*plan.topics.inputs, *([plan.topics.exchange] if plan.topics.exchange else [])]


def places_of(topic: str, shapes: Mapping[str, TopicShape]) -> list[Place]:
    return [Place(topic, partition) for partition in range(shapes[topic].partitions)]


def read_manifest(log: Log, plan: Plan) -> Manifest | None:
    """The manifest in force. Its topic must exist."""
    current = None
    for entry in read_all(log, plan.group_id, [Place(plan.topics.manifest, 0)]):
        found = decode(entry.value or b"", Manifest, f"the topic {plan.topics.manifest}")
        if found is not None and (current is None or found.revision > current.revision):
            current = found
    return current


def write_manifest(log: Log, plan: Plan, manifest: Manifest) -> Manifest:
    """Gives the manifest in force afterwards, which is another's if theirs came first."""
    log.append(Write(plan.topics.manifest, Encoded([uuid.uuid4().hex.encode()], [manifest.encode()]), 0))
    return read_manifest(log, plan) or manifest


def draft_manifest(
    log: Log, plan: Plan, shapes: Mapping[str, TopicShape], start: Point, *, revision: int, generation: int
) -> Manifest:
    """A manifest for a new generation, which begins at `start`."""
    inputs = [place for topic in plan.topics.inputs for place in places_of(topic, shapes)]
    exchange = places_of(plan.topics.exchange, shapes) if plan.topics.exchange else []
    offsets = log.offsets(inputs, start).result() | log.offsets(exchange, "end").result()
    return Manifest(
        revision=revision,
        generation=generation,
        epoch=f"{generation}-{uuid.uuid4().hex[:12]}",
        settings=dict(plan.fingerprint),
        topics={topic: shapes[topic] for topic in [*source_topics(plan), plan.topics.changelog]},
        tasks=[Origin(*place, offsets[place]) for place in exchange + inputs],
    )
