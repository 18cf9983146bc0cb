from dataclasses import replace

import pytest

from transom.kafka.interface import TopicPartition
from transom.plan import deployment_from
from transom.records import Encoded
from transom.runtime.embedded import AT_ONCE, EmbeddedPipeline

TUNING = replace(AT_ONCE, poll_wait_s=0.04, relaxed_wait_s=0.04, commit_quiet_ms=1000)


class Watched:
    """A pipeline on a clock of its own, whose turns give how long their poll would wait."""

    def __init__(self, window, monkeypatch, partitions=1, group_by="key", **tuning):
        pipeline = {
            "input": {"topics": ["in"], "time": {"field": "ts", "unit": "ms"}, "fields": {"g": "int"}},
            "group_by": [group_by],
            "window": window,
            "watermark": {"delay": "1s"},
            "aggregates": {"n": "count(*)"},
            "output": {"topic": "out"},
        }
        deployment = deployment_from({"pipelines": {"p": pipeline}})
        self.now_ms, self._waits_s = 1_000_000, []
        self._embedded = EmbeddedPipeline(
            deployment.config,
            deployment.plans["p"],
            {"in": partitions},
            lambda: self.now_ms,
            tuning=replace(TUNING, **tuning),
        )
        consumer = self._embedded.runner.loop.consumer
        poll = consumer.poll
        monkeypatch.setattr(
            consumer, "poll", lambda limit, wait_s: self._waits_s.append(wait_s) or poll(limit, wait_s)
        )

    def turn(self, *times_ms):
        """One record for each partition in turn."""
        for partition, time_ms in enumerate(times_ms):
            self._embedded.feed(TopicPartition("in", partition), Encoded([b"a"], [b'{"ts": %d}' % time_ms]))
        self._embedded.step()
        return self._waits_s[-1]


@pytest.mark.parametrize(
    ("emit", "expected_s"), [("on_arrival", [0.04, 0, 0, 0.04]), ("on_watermark", [0.04] * 4)]
)
def test_on_arrival_a_poll_waits_only_after_one_that_was_empty(emit, expected_s, monkeypatch):
    watched = Watched({"type": "over", "emit": emit}, monkeypatch)

    assert [watched.turn(1), watched.turn(1), watched.turn(), watched.turn()] == expected_s


@pytest.mark.parametrize(
    ("size", "times_ms", "expected_s"),
    [
        ("1m", (60_700, 60_900), 0.04),
        ("1m", (60_800, 60_900), 0.005),
        ("1m", (60_800, 90_000), 0.005),  # only the slowest partition counts
        ("1m", (30_000, 60_900), 0.04),
        ("1m", (61_000, 61_100), 0.04),  # it has closed
        ("1s", (60_900, 60_900), 0.04),
        ("1s", (60_960, 60_960), 0.005),
    ],
)
def test_a_poll_is_short_just_before_a_window_closes(size, times_ms, expected_s, monkeypatch):
    watched = Watched({"type": "tumbling", "size": size}, monkeypatch, partitions=2)
    watched.turn(*times_ms)

    assert watched.turn() == expected_s


def test_polls_are_short_only_for_a_moment_when_event_time_stands_still(monkeypatch):
    watched = Watched({"type": "tumbling", "size": "1m"}, monkeypatch)
    watched.turn(60_900)
    waits_s = []
    for step_ms, time_ms in [(0, 60_900), (499, 60_900), (1, 60_900), (1000, 120_900), (0, 120_900)]:
        watched.now_ms += step_ms
        waits_s.append(watched.turn(time_ms))

    assert waits_s == [0.005, 0.005, 0.04, 0.04, 0.005]


def test_polls_are_not_short_where_only_the_clock_raises_the_watermark(monkeypatch):
    watched = Watched({"type": "tumbling", "size": "1m"}, monkeypatch)
    watched.turn(1000)
    waits_s = set()
    for _ in range(1200):
        watched.now_ms += 100
        waits_s.add(watched.turn())

    assert waits_s == {0.04}


@pytest.mark.parametrize(("last_ms", "expected_s"), [(60_500, 0.04), (60_900, 0.2)])
def test_polls_relax_only_once_a_closed_window_is_committed(last_ms, expected_s, monkeypatch):
    watched = Watched({"type": "tumbling", "size": "1m"}, monkeypatch, relaxed_wait_s=0.2, commit_after_ms=80)
    watched.now_ms += 1000
    watched.turn(last_ms)  # commits
    watched.turn(61_000)  # closes the window, too soon for another commit unless that was foreseen
    next_s = watched.turn(61_000)
    watched.now_ms += 80
    watched.turn(61_000)

    assert (next_s, watched.turn(61_000)) == (expected_s, 0.2)


def test_polls_do_not_relax_near_a_windows_end_while_the_exchange_lags(monkeypatch):
    watched = Watched({"type": "tumbling", "size": "1m"}, monkeypatch, group_by="g", relaxed_wait_s=0.2)
    waits_s = {}
    for time_ms in range(50_000, 61_000, 100):
        watched.now_ms += 100
        waits_s[time_ms] = watched.turn(time_ms)

    assert {waits_s[it] for it in range(55_000, 60_400, 100)} == {0.2}
    assert {waits_s[it] for it in range(60_500, 61_000, 100)} == {0.04}


def test_under_a_backlog_at_most_one_poll_is_short(monkeypatch):
    window = {"type": "tumbling", "size": "1m"}
    watched = Watched(window, monkeypatch, poll_records=1, commit_within_ms=1000)

    assert [watched.turn(it) for it in (30_000, 60_900, 62_000, 63_000)] == [0.04, 0.04, 0.005, 0.04]
