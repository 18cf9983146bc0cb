"""What must hold at every step of a run, and at its end."""

import json
from collections import Counter, defaultdict
from decimal import Decimal

from tests.model import naive
from transom.state.layout import HEADER


def entries(world, topic):
    return [entry for place in world.cluster.places(topic) for entry in world.cluster.entries(place)[0]]


class Progress:
    """No committed offset or watermark ever falls."""

    def __init__(self, world):
        self.world = world
        self.seen = {}

    def check(self):
        for place, committed in self.world.group.offsets.items():
            offset, mark = self.seen.get(place, (0, -(2**63)))
            self.seen[place] = committed.offset, json.loads(committed.metadata)["mark"]
            assert self.seen[place][0] >= offset, f"the offset of {place} fell"
            assert self.seen[place][1] >= mark, f"the watermark of {place} fell"


def check_outcome(world):
    topics = world.plan.topics
    rows = [json.loads(entry.value, parse_float=Decimal) for entry in entries(world, topics.output)]
    letters = sorted(
        (
            it["transom.source.topic"].decode(),
            int(it["transom.source.partition"]),
            int(it["transom.source.offset"]),
            it["transom.reason"].decode(),
        )
        for it in (dict(entry.headers) for entry in entries(world, topics.dead_letters))
    )
    logs = {tuple(place): log for place, log in world.logs.items()}
    if "idle" in world.scenario:
        logs = _without(logs, [letter for letter in letters if letter[3] == "late"])
    expected = naive.run(world.pipeline, logs, finished=False)
    if "idle" in world.scenario:
        _check_late_by_the_clock(world, letters, expected)
    else:
        assert letters == expected.dead_letters, "dead letters"
        assert +world.counted == +Counter(expected.counts), "the record accounting"
    assert naive.differences(expected.rows, rows) == ([], []), "rows (missing, unexpected)"
    for place, log in world.logs.items():
        assert world.group.offsets[place].offset == len(log), f"{place} is not committed to its end"
    _check_order(world, rows)
    _check_state_is_freed(world)


def _without(logs, late):
    """Idleness makes more records late than the log alone does. All others must count as the model has it.

    A late record lies below a watermark that every later record of its partition is judged by too, so
    taking it out changes nothing for those.
    """
    logs = {place: list(log) for place, log in logs.items()}
    for topic, partition, offset, _ in late:
        logs[topic, partition][offset] = naive.Record(None, None)
    return logs


def _check_late_by_the_clock(world, letters, expected):
    late = {letter for letter in letters if letter[3] == "late"}
    assert letters == sorted([*expected.dead_letters, *late]), "dead letters"
    counts = Counter(expected.counts)
    counts.update(late=len(late), tombstone=-len(late))
    assert +world.counted == +counts, "the record accounting"


def _check_order(world, rows):
    if world.pipeline["window"]["type"] in ("count", "wheel"):
        return
    ends = defaultdict(list)
    for row in rows:
        if not row.get("late"):
            group = tuple(row[name] for name in world.pipeline.get("group_by", ["key"]))
            ends[group].append(row.get("window_end", row.get("event_time")))
    assert all(times == sorted(times) for times in ends.values()), "a group's results are out of order"


def _check_state_is_freed(world):
    if world.pipeline["window"]["type"] == "wheel" or world.pipeline["watermark"].get("scope") == "key":
        return  # a wheel keeps its history, and the closer's key keeps its clock
    latest = {(entry.place, entry.key): entry.value for entry in entries(world, world.plan.topics.changelog)}
    left = [key for (_, key), value in latest.items() if value is not None and key != HEADER]
    assert left == [], "closed windows left state behind"
