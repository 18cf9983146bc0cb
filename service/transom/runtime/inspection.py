"""What `transom check --connect` finds out about a cluster. It writes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final

from transom.config.settings import KafkaSettings
from transom.log.port import Log, TopicShape
from transom.log.reading import read_all
from transom.plan import Plan
from transom.problems import UnavailableError
from transom.runtime import halts
from transom.runtime.manifest import places_of, read_manifest, source_topics
from transom.runtime.topics import find_topics, has_run, read_limits, verify_settings, verify_shapes

_SAMPLED: Final = 50_000


@dataclass(frozen=True)
class Finding:
    ok: bool
    text: str


def inspect(log: Log, plan: Plan, kafka: KafkaSettings) -> Iterator[Finding]:
    try:
        shapes = find_topics(log, plan)
        for topic in plan.topics.inputs:
            yield Finding(True, f"the input {topic} has {shapes[topic].partitions} partitions")
        yield _key_placement(log, plan, shapes)
        yield _stored_state(log, plan, shapes)
        if missing := [need.name for need in plan.topics.needs if need.name not in shapes]:
            fate = (
                "will be created" if kafka.create_topics else "must be created: kafka.create_topics is false"
            )
            yield Finding(kafka.create_topics, f"{', '.join(missing)} {fate}")
            return
        read_limits(log, plan)
        needs = sum(shapes[topic].partitions for topic in source_topics(plan))
        if (has := shapes[plan.topics.changelog].partitions) < needs:
            raise halts.too_few_partitions(plan.topics.changelog, has, needs)
        yield Finding(True, "the other topics exist, with the settings that they need")
    except (UnavailableError, halts.HaltError) as error:
        yield Finding(False, str(error))


def _stored_state(log: Log, plan: Plan, shapes: Mapping[str, TopicShape]) -> Finding:
    manifest = read_manifest(log, plan) if plan.topics.manifest in shapes else None
    if manifest is None:
        if has_run(log, plan, shapes):
            raise halts.lost_manifest(plan.topics.manifest)
        return Finding(True, "no state is stored yet")
    verify_settings(plan, manifest)
    verify_shapes(plan, manifest, shapes)
    return Finding(True, f"the stored state fits (generation {manifest.generation})")


def _key_placement(log: Log, plan: Plan, shapes: Mapping[str, TopicShape]) -> Finding:
    if plan.regrouped:
        return Finding(True, "the pipeline is regrouped, so a key may sit in any partition")
    places = places_of(plan.topics.inputs[0], shapes)
    seen: defaultdict[bytes, set[int]] = defaultdict(set)
    for entry in read_all(log, plan.group_id, places, last=max(_SAMPLED // len(places), 100)):
        if entry.key is not None:
            seen[entry.key].add(entry.place.partition)
    spread = [key for key, partitions in seen.items() if len(partitions) > 1]
    if not spread:
        return Finding(True, f"each of {len(seen):,} sampled keys sits in one partition")
    example = spread[0][:60].decode(errors="backslashreplace")
    return Finding(
        False,
        f"{len(spread):,} of {len(seen):,} sampled keys sit in several partitions, such as {example!r}, and "
        "would get a row from each. Set `input.partitioned_by_key: false`.",
    )
