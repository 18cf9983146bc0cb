"""Finding a pipeline's topics, making those that are missing, and checking that stored state fits them."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from transom.config.settings import KafkaSettings
from transom.log.port import Log, TopicShape
from transom.plan import Plan
from transom.problems import UnavailableError
from transom.runtime import halts
from transom.runtime.manifest import (
    Manifest,
    draft_manifest,
    places_of,
    read_manifest,
    write_manifest,
)
from transom.runtime.stored import Notice, decode
from transom.state.blocks import BLOCK_BYTES

_RECORD_OVERHEAD = 128  # of a batch and one record in it, beside key, value and headers
_KEY_ROOM = 2048
_CREATION_LOOKS = 20


@dataclass(frozen=True)
class Limits:
    """How large a record may be in each topic that the pipeline writes."""

    record_bytes: Mapping[str, int]

    def chunk_bytes(self, topic: str) -> int:
        return max(min(BLOCK_BYTES, self.record_bytes[topic] - _KEY_ROOM), 256)

    @property
    def batch_bytes(self) -> int:
        return min(1_000_000, *self.record_bytes.values())


def _written(plan: Plan) -> list[str]:
    topics = plan.topics
    names = [topics.output, topics.updates, topics.dead_letters, topics.exchange, topics.changelog]
    return [name for name in names if name is not None]


def find_topics(log: Log, plan: Plan) -> dict[str, TopicShape]:
    """Those of the pipeline's topics that exist. The inputs must."""
    shapes = log.shapes([*plan.topics.inputs, *_written(plan), plan.topics.manifest])
    if missing := [topic for topic in plan.topics.inputs if topic not in shapes]:
        raise UnavailableError(
            f"the input topic {', '.join(missing)} does not exist; create it, or correct input.topics"
        )
    return shapes


def make_topics(
    log: Log, plan: Plan, kafka: KafkaSettings, shapes: Mapping[str, TopicShape]
) -> dict[str, TopicShape]:
    """Create what is missing from `shapes`, and give the shapes of all."""
    topics = plan.topics
    widths = [shapes[topic].partitions for topic in topics.inputs]
    exchange = 0
    if topics.exchange:
        exchange = shapes[topics.exchange].partitions if topics.exchange in shapes else max(widths)
    partitions = {topics.changelog: sum(widths) + exchange, topics.manifest: 1}
    missing = [topic for topic in [*_written(plan), topics.manifest] if topic not in shapes]
    if not missing:
        return dict(shapes)
    if not kafka.create_topics:
        raise UnavailableError(
            f"the topic {', '.join(missing)} does not exist and kafka.create_topics is false; "
            "create the topics that `transom check` lists"
        )
    configs = {need.name: need.configs for need in topics.needs}
    for topic in missing:
        log.create(topic, partitions.get(topic, max(widths)), configs[topic])
    for _ in range(_CREATION_LOOKS):  # the brokers hear of a new topic a moment after it is made
        if (made := find_topics(log, plan)).keys() >= set(missing):
            return made
        time.sleep(0.1)
    raise UnavailableError(f"the topic {', '.join(missing)} is being created")


def read_limits(log: Log, plan: Plan) -> Limits:
    """Halts on a cleanup policy that would lose records."""
    topics = plan.topics
    rules = log.rules([*_written(plan), topics.manifest])
    for topic in (topics.changelog, topics.manifest):
        if rules[topic].cleanup != {"compact"}:
            raise halts.wrong_cleanup(topic, "compact")
    for other in (topics.exchange, topics.dead_letters):
        if other is not None and "compact" in rules[other].cleanup:
            raise halts.wrong_cleanup(other, "delete")
    return Limits({topic: rules[topic].max_message_bytes - _RECORD_OVERHEAD for topic in _written(plan)})


def verify_settings(plan: Plan, manifest: Manifest) -> None:
    if manifest.resetting:
        raise halts.interrupted_reset()
    stored, current = manifest.settings, plan.fingerprint
    changes = [
        f"{name} was {stored.get(name, 'not set')} and is {current.get(name, 'not set')}"
        for name in sorted(stored.keys() | current.keys())
        if stored.get(name) != current.get(name)
    ]
    if changes:
        raise halts.changed_settings(changes)


def verify_shapes(plan: Plan, manifest: Manifest, shapes: Mapping[str, TopicShape]) -> None:
    for topic, stored in manifest.topics.items():
        if topic not in shapes and topic in plan.topics.inputs:
            raise UnavailableError(f"the input topic {topic} does not exist")
        if topic not in shapes or shapes[topic].id != stored.id:
            raise halts.recreated(topic)
        if shapes[topic].partitions > stored.partitions:
            is_input = topic in plan.topics.inputs
            raise halts.resized(topic, stored.partitions, shapes[topic].partitions, is_input=is_input)


def look_at_shapes(log: Log, plan: Plan, manifest: Manifest) -> None:
    """A broker may not have heard of a topic that is new, so one that seems gone is looked for again."""
    internal = manifest.topics.keys() - set(plan.topics.inputs)
    for _ in range(_CREATION_LOOKS):
        if (shapes := log.shapes(list(manifest.topics))).keys() >= internal:
            break
        time.sleep(0.1)
    verify_shapes(plan, manifest, shapes)


def has_run(log: Log, plan: Plan, shapes: Mapping[str, TopicShape]) -> bool:
    changelog = places_of(plan.topics.changelog, shapes) if plan.topics.changelog in shapes else []
    if any(log.offsets(changelog, "end").result().values()):
        return True
    places = [place for topic in plan.topics.inputs for place in places_of(topic, shapes)]
    committed = log.committed(plan.group_id, places, stable=False).result()
    return any(decode(it.metadata, Notice, "the group's offset metadata") for it in committed.values())


def _first_manifest(log: Log, plan: Plan, shapes: Mapping[str, TopicShape]) -> Manifest:
    if has_run(log, plan, shapes):
        # Another worker may have got going since we looked.
        if (manifest := read_manifest(log, plan)) is None:
            raise halts.lost_manifest(plan.topics.manifest)
        return manifest
    start = plan.settings.input.start
    draft = draft_manifest(log, plan, shapes, "end" if start == "latest" else start, revision=1, generation=1)
    if (has := shapes[plan.topics.changelog].partitions) < len(draft.tasks):
        raise halts.too_few_partitions(plan.topics.changelog, has, len(draft.tasks))
    return write_manifest(log, plan, draft)


def settle(log: Log, plan: Plan, kafka: KafkaSettings) -> tuple[Manifest, Limits]:
    """All that must hold before a worker joins its group. Nothing is written to a pipeline that must halt."""
    shapes = find_topics(log, plan)
    manifest = read_manifest(log, plan) if plan.topics.manifest in shapes else None
    if manifest is not None:
        verify_settings(plan, manifest)
        look_at_shapes(log, plan, manifest)
        shapes = find_topics(log, plan)  # the manifest may be newer than our first look
    shapes = make_topics(log, plan, kafka, shapes)
    limits = read_limits(log, plan)
    if manifest is None:
        manifest = _first_manifest(log, plan, shapes)
        verify_settings(plan, manifest)
        verify_shapes(plan, manifest, shapes)
    return manifest, limits
