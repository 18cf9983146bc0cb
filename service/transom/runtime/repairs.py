"""The ways out of a halt: reset, skip and adopt. Each is planned first, and is safe to run again."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Final

from msgspec import structs

from transom.columns import NO_MARK
from transom.config.settings import KafkaSettings
from transom.formats.times import iso_text
from transom.log.port import Log, Place, Point, TopicShape, Write
from transom.log.reading import read_all
from transom.plan import Plan
from transom.problems import UsageError, UserError
from transom.records import Encoded
from transom.runtime import halts
from transom.runtime.manifest import (
    Manifest,
    Origin,
    draft_manifest,
    places_of,
    read_manifest,
    source_topics,
    write_manifest,
)
from transom.runtime.stored import Header, Notice, decode
from transom.runtime.task import seats_of
from transom.runtime.topics import find_topics, make_topics, read_limits, verify_shapes
from transom.state.layout import HEADER

_PATIENCE_S: Final = 90.0  # a dead worker's transaction may have to time out first


@dataclass(frozen=True)
class Repair:
    steps: list[str]  # what it will do, for the operator
    apply: Callable[[], None] | None  # None when there is nothing to do


def _refuse_while_running(log: Log, plan: Plan) -> None:
    if members := log.members(plan.group_id):
        raise UserError(
            f"the group {plan.group_id} has {members} running worker{'s' if members > 1 else ''}. Stop them "
            "first. One that was killed stays in the group until its session times out."
        )


def _replace_manifest(log: Log, plan: Plan, manifest: Manifest) -> None:
    """A worker that joins from now on reads this manifest; one that joined just before must be stopped."""
    _refuse_while_running(log, plan)
    if write_manifest(log, plan, manifest) != manifest:
        raise UserError("another command changed this pipeline at the same time. Run this one again.")
    _refuse_while_running(log, plan)


def _running_manifest(log: Log, plan: Plan, shapes: Mapping[str, TopicShape]) -> Manifest:
    _refuse_while_running(log, plan)
    manifest = read_manifest(log, plan) if plan.topics.manifest in shapes else None
    if manifest is None:
        raise UserError(f"the pipeline {plan.name} has no state yet; `input.start` says where it begins.")
    if manifest.resetting:
        raise halts.interrupted_reset()
    if manifest.topics.keys() != {*source_topics(plan), plan.topics.changelog}:
        raise halts.changed_settings(["its input topics or its grouping"])
    return manifest


def _headers(log: Log, plan: Plan, changelogs: Collection[Place]) -> dict[Place, Header]:
    entries = read_all(log, plan.group_id, changelogs, patience_s=_PATIENCE_S)
    found = {
        entry.place: decode(entry.value or b"", Header, f"the changelog partition {entry.place}")
        for entry in entries
        if entry.key == HEADER
    }
    return {place: header for place, header in found.items() if header is not None}


def _widen_changelog(
    log: Log, plan: Plan, kafka: KafkaSettings, shapes: Mapping[str, TopicShape]
) -> dict[str, TopicShape]:
    """Give the changelog a partition for each task."""
    topic = plan.topics.changelog
    has, needs = shapes[topic].partitions, sum(shapes[name].partitions for name in source_topics(plan))
    if has < needs and not kafka.create_topics:
        raise halts.too_few_partitions(topic, has, needs)
    if has < needs:
        log.grow(topic, needs)
    return {**shapes, topic: TopicShape(shapes[topic].id, max(has, needs))}


def _last_generation(log: Log, plan: Plan, shapes: Mapping[str, TopicShape]) -> int:
    """For a pipeline that has lost its manifest: its offsets and its headers name their generation too."""
    places = [place for topic in plan.topics.inputs for place in places_of(topic, shapes)]
    committed = log.committed(plan.group_id, places, stable=False).result()
    notices = [decode(it.metadata, Notice, "the group's offset metadata") for it in committed.values()]
    changelogs = places_of(plan.topics.changelog, shapes) if plan.topics.changelog in shapes else []
    found = [*filter(None, notices), *_headers(log, plan, changelogs).values()]
    return max((int(it.epoch.partition("-")[0]) for it in found), default=0)


def _empty_changelog(log: Log, plan: Plan, shapes: Mapping[str, TopicShape]) -> None:
    live: defaultdict[Place, dict[bytes | None, bool]] = defaultdict(dict)
    for entry in read_all(
        log, plan.group_id, places_of(plan.topics.changelog, shapes), patience_s=_PATIENCE_S
    ):
        live[entry.place][entry.key] = entry.value is not None
    for place, entries in live.items():
        if keys := [key for key, is_live in entries.items() if is_live and key is not None]:
            log.append(Write(place.topic, Encoded(keys, [None] * len(keys)), place.partition))


def plan_reset(log: Log, plan: Plan, kafka: KafkaSettings, to: Point) -> Repair:
    found = find_topics(log, plan)
    _refuse_while_running(log, plan)
    old = read_manifest(log, plan) if plan.topics.manifest in found else None
    if old is None:
        revision, generation = 1, _last_generation(log, plan, found) + 1
    else:
        revision, generation = old.revision + 1, old.generation + (not old.resetting)

    def apply() -> None:
        shapes = make_topics(log, plan, kafka, found)
        read_limits(log, plan)
        new = draft_manifest(
            log,
            plan,
            _widen_changelog(log, plan, kafka, shapes),
            to,
            revision=revision,
            generation=generation,
        )
        _replace_manifest(log, plan, structs.replace(new, resetting=True))
        _empty_changelog(log, plan, shapes)
        # A dead worker's transaction has ended by now, and may have added to the exchange.
        exchange = places_of(plan.topics.exchange, shapes) if plan.topics.exchange else []
        ends = log.offsets(exchange, "end").result()
        tasks = [structs.replace(it, offset=ends.get(it.place, it.offset)) for it in new.tasks]
        log.set_offsets(
            plan.group_id,
            {it.place: Notice(epoch=new.epoch, offset=it.offset).as_committed() for it in tasks},
        )
        _replace_manifest(log, plan, structs.replace(new, revision=revision + 1, tasks=tasks))

    inputs = [place for topic in plan.topics.inputs for place in places_of(topic, found)]
    offsets = log.offsets(inputs, to).result()
    steps = [
        "drop all state: open windows are lost, and give no result",
        *(f"read {place} from offset {offsets[place]}" for place in inputs),
        f"start generation {generation}: windows that were written before may be written again",
    ]
    return Repair(steps, apply)


def plan_skip(log: Log, plan: Plan, place: Place, to: int) -> Repair:
    shapes = find_topics(log, plan)
    manifest = _running_manifest(log, plan, shapes)
    verify_shapes(plan, manifest, shapes)
    seat = seats_of(plan, manifest).get(place)
    if seat is None or not seat.is_input:
        known = ", ".join(f"{topic} (0 to {shapes[topic].partitions - 1})" for topic in plan.topics.inputs)
        raise UsageError(f"{place} is not an input partition of {plan.name}; those are {known}.")
    header = _headers(log, plan, [seat.changelog]).get(seat.changelog)
    position = max(seat.origin.offset, header.offset if header else 0)
    lowest = max(position, log.offsets([place], "earliest").result()[place])
    end = log.offsets([place], "end").result()[place]
    if not lowest <= to <= end:
        raise UsageError(
            f"{place} stands at offset {position} and can only move forward, to a record that exists: "
            f"give --to between {lowest} and {end}. `transom reset` goes back."
        )

    def apply() -> None:
        tasks = [structs.replace(it, offset=to) if it.place == place else it for it in manifest.tasks]
        _replace_manifest(log, plan, structs.replace(manifest, revision=manifest.revision + 1, tasks=tasks))
        progress = header.progress() if header else {"epoch": manifest.epoch, "mark": seat.origin.mark}
        log.set_offsets(plan.group_id, {place: Notice(**{**progress, "offset": to}).as_committed()})

    passed = (
        f"the records {position} to {to - 1} count nowhere" if to > position else "no record is passed over"
    )
    return Repair([f"move {place} from offset {position} to {to}: {passed}", "keep all state"], apply)


def plan_adopt(log: Log, plan: Plan, kafka: KafkaSettings, *, allow_split_windows: bool) -> Repair:
    shapes = find_topics(log, plan)
    manifest = _running_manifest(log, plan, shapes)
    may_grow = {*plan.topics.inputs, plan.topics.changelog} & shapes.keys()
    as_stored = {name: TopicShape(shapes[name].id, manifest.topics[name].partitions) for name in may_grow}
    verify_shapes(plan, manifest, shapes | as_stored)
    seats = seats_of(plan, manifest)
    added = [
        place for topic in plan.topics.inputs for place in places_of(topic, shapes) if place not in seats
    ]
    if not added:
        return Repair(["no input has gained a partition"], None)
    if not plan.regrouped and not allow_split_windows:
        raise UserError(
            "keys that have moved to a new partition can get two rows for a window that is open now, one "
            "from each partition. Accept that with --allow-split-windows, or start over with "
            "`transom reset`."
        )
    inputs = [seat for seat in seats.values() if seat.is_input]
    headers = _headers(log, plan, [seat.changelog for seat in inputs])
    mark = max([seat.origin.mark for seat in inputs] + [header.mark for header in headers.values()])
    starts = log.offsets(added, "earliest").result()

    def apply() -> None:
        wider = _widen_changelog(log, plan, kafka, shapes)
        topics = {name: wider[name] for name in manifest.topics}
        tasks = [*manifest.tasks, *(Origin(*place, starts[place], mark) for place in added)]
        new = structs.replace(manifest, revision=manifest.revision + 1, topics=topics, tasks=tasks)
        _replace_manifest(log, plan, new)

    shown = "no watermark" if mark == NO_MARK else f"the watermark {iso_text(mark)}"
    steps = [f"take in {place} from offset {starts[place]}, with {shown}" for place in added]
    return Repair([*steps, "keep all state"], apply)
