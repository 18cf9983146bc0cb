"""A worker commits at once when a window can close, and otherwise once a second."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from transom.context import RuntimeContext, Tuning
from transom.errors import UnavailableError
from transom.kafka.interface import TopicPartition, Write
from transom.kafka.memory import MemoryClient, MemoryCluster
from transom.plan import deployment_from
from transom.records import Encoded
from transom.runtime.runner import PipelineRunner
from transom.state.backend import MemoryBackend

T0 = 1_767_225_600_000
TURN_MS = 100


class Live:
    """Workers on the default timers, and a clock that moves by one turn at a time."""

    def __init__(self, workers=1, **changes):
        pipeline = {
            "input": {"topics": ["in"], "time": {"field": "ts"}},
            "window": {"type": "tumbling", "size": "1m"},
            "watermark": {"delay": "0s"},
            "aggregates": {"n": "count(*)"},
            "output": {"topic": "out"},
        }
        deployment = deployment_from({"pipelines": {"p": pipeline | changes}})
        self.now_ms, self.calls, self.down = T0 + 3_600_000, Counter(), False
        self.cluster = MemoryCluster(lambda: self.now_ms)
        self.cluster.create("in", 2, {})
        config, plan = deployment.config, deployment.plans["p"]
        client, tuning = MemoryClient(self.cluster, before=self._count), replace(Tuning(), retry_ms=0)
        self.runners = [
            PipelineRunner(
                RuntimeContext(config, plan, client, MemoryBackend(), name, name, self.cluster.clock, tuning)
            )
            for name in "ab"[:workers]
        ]
        self.turns(10)
        self.send(0, 0, 1)
        self.turns(10)

    def _count(self, call):
        self.calls[call] += 1
        if self.down and call != "poll":
            raise UnavailableError("no broker")

    def send(self, seconds, *partitions):
        value = json.dumps({"ts": T0 + round(seconds * 1000)}).encode()
        for partition in partitions:
            self.cluster.write(Write("in", Encoded([b"%d" % partition], [value]), partition))

    def turns(self, count):
        for _ in range(count):
            self.now_ms += TURN_MS
            for runner in self.runners:
                runner.step()

    def commits_in_ten_seconds(self, sending):
        self.calls.clear()
        for turn in range(100):
            self.send(1 + turn / 10, *sending)
            self.turns(1)
        return self.calls["commit"]

    @property
    def counts(self):
        records = (it for tp in self.cluster.tps("out") for it in self.cluster.fetch(tp)[0])
        return sorted(json.loads(it.value)["n"] for it in records)


@pytest.mark.parametrize(
    ("changes", "sending", "commits"),
    [
        ({}, (0, 1), 10),
        ({}, (), 2),  # to renew the leases
        ({"output": {"topic": "out", "updates": {"topic": "early", "every": "200ms"}}}, (0, 1), 50),
        ({"watermark": {"delay": "0s", "scope": "key"}}, (0, 1), 99),  # the first turn only wakes it
        ({"window": {"type": "session", "gap": "1m"}}, (0, 1), 99),
    ],
)
def test_commits_follow_what_there_may_be_to_show(changes, sending, commits):
    assert Live(**changes).commits_in_ten_seconds(sending) == commits


@pytest.mark.parametrize(
    ("workers", "changes", "turns", "counts"),
    [
        (1, {}, 1, [2, 2]),
        (1, {"watermark": {"delay": "0s", "scope": "partition"}}, 1, [2, 2]),
        (2, {}, 2, [2, 2]),  # one turn to publish a watermark, and one to read it
        (1, {"group_by": []}, 2, [4]),
        (2, {"group_by": []}, 2, [4]),
    ],
)
def test_a_result_does_not_wait_for_the_second_to_pass(workers, changes, turns, counts):
    live = Live(workers, **changes)
    live.turns(10)
    live.send(59, 0, 1)
    live.turns(1)  # which commits, so that the next second has only just begun
    live.send(60, 0, 1)
    live.turns(turns)
    assert live.counts == counts


def test_a_record_that_closes_nothing_is_committed_within_a_second():
    live, tp = Live(), TopicPartition("in", 0)
    for seconds in (1, 2):
        live.send(seconds, 0)
        live.turns(1)
    live.turns(10)
    assert live.cluster.groups[live.runners[0].context.plan.group_id].offsets[tp].offset == 3


def test_the_clock_closes_an_idle_window_in_the_turn_that_raises_the_watermark():
    live = Live(watermark={"delay": "0s", "idle_timeout": "5s"})
    report = lambda: live.runners[0].loop.manager.tasks[TopicPartition("in", 0)].metadata  # noqa: E731
    while report().watermark < T0 + 60_000:
        assert live.counts == []
        live.turns(1)
    assert live.counts == [1, 1]


@pytest.mark.parametrize("idle_timeout", ["never", "30s", "10m"])
def test_a_pipeline_with_nothing_to_wait_for_asks_kafka_little(idle_timeout):
    watermark = {"delay": "0s", "idle_timeout": idle_timeout}
    live = Live(window={"type": "tumbling", "size": "1h"}, watermark=watermark)
    live.turns(400)
    live.calls.clear()
    live.turns(600)
    assert (live.calls["commit"], live.calls["describe_topics"]) == (12, 4)
    assert live.calls["offsets"] <= 2 * 12 + 4


@pytest.mark.parametrize("changes", [{}, {"group_by": []}])
@pytest.mark.parametrize("seconds", [0.5, 11.7, 23.2, 34.9, 58])
def test_a_pipeline_that_asks_little_closes_a_window_within_a_second_of_its_time(changes, seconds):
    live = Live(**changes)
    live.send(seconds, 0, 1)
    due_ms = live.now_ms + TURN_MS + max(30_000, 60_000 - round(seconds * 1000))
    looks = []
    while not live.counts:
        looks.append(live.calls["describe_topics"])
        live.turns(1)
        assert live.now_ms <= due_ms + 1000 + 2 * TURN_MS
    assert live.now_ms >= due_ms
    assert live.calls["describe_topics"] > looks[-11]  # it would have seen a new partition


@pytest.mark.parametrize("before_s", [3, 4.2, 5.5, 7, 9])
@pytest.mark.parametrize(
    ("last", "late_at_s", "changes"),
    [
        (58, 30, {}),  # the time-out closes the window
        (15, 45, {}),  # the clock does, after the time-out
        (1, 45, {"late": {"when": "behind_watermark"}, "window": {"type": "tumbling", "size": "1h"}}),
    ],
)
def test_a_short_outage_is_seen_before_it_can_make_a_record_late(last, late_at_s, changes, before_s):
    live = Live(**changes)
    live.send(last, 0, 1)
    live.turns(round((late_at_s - before_s) * 10))
    live.down = True
    live.turns(15)
    live.down = False
    live.turns(round(before_s * 10) + 30)
    live.send(last + 43.5 if changes else 59, 0, 1)
    live.turns(20)
    assert +Counter(live.runners[0].report.totals.records) == {"accepted": 6}


def test_silence_flushes_sessions_on_time_and_after_a_look_at_the_topics():
    window = {"type": "session", "gap": "1h", "flush_when_idle": "22s"}
    live = Live(window=window, watermark={"delay": "0s", "idle_timeout": "never"})
    live.send(1, 0, 1)
    live.turns(219)
    live.calls.clear()
    assert live.counts == []
    live.turns(13)
    assert (live.counts, live.calls["describe_topics"]) == ([2, 2], 1)


def test_a_lease_never_runs_out_while_a_pipeline_is_idle():
    live = Live()
    offsets = live.cluster.groups[live.runners[0].context.plan.group_id].offsets
    for _ in range(700):
        live.turns(1)
        assert all(json.loads(it.metadata)["until_ms"] >= live.now_ms + 2900 for it in offsets.values())


def test_a_watermark_that_leaves_uncommitted_with_its_task_lets_no_other_emit():
    live = Live(watermark={"delay": "0s", "idle_timeout": "5s"})
    runner, plan = live.runners[0], live.runners[0].context.plan
    while all(it.metadata.watermark == it.fallback.watermark for it in runner.loop.manager.tasks.values()):
        live.turns(1)
    runner.context.client.subscribe(plan.group_id, ["in"]).poll(1, 0)
    live.turns(50)
    (kept,) = runner.loop.manager.tasks.values()
    left = live.cluster.groups[plan.group_id].offsets[TopicPartition("in", 1 - kept.info.tp.partition)]
    assert kept.committed.emit_watermark == json.loads(left.metadata)["mark"]
