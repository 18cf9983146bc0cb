"""Transactions fit the link that they go over, on a simulated clock."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from transom.context import Tuning
from transom.errors import UnavailableError
from transom.kafka.interface import AbortedError, TopicPartition, Write
from transom.kafka.memory.clients import MemoryProducer
from transom.observe.metrics import exposition
from transom.observe.status import status_document
from transom.plan import deployment_from
from transom.records import Encoded
from transom.runtime import runner, stalls
from transom.runtime.embedded import AT_ONCE, EmbeddedPipeline
from transom.runtime.sizing import TransactionSize, TransactionSizer
from transom.state.limits import Limits

INPUT = TopicPartition("in", 0)
# The defaults, a hundred times smaller.
SCALED = replace(
    AT_ONCE,
    first_transaction_bytes=20_000,
    least_transaction_bytes=2000,
    most_transaction_bytes=640_000,
    stall_s=Tuning().stall_s,
)
NOTE = {"note": "last(text)"}
WINDOWS = {
    "over": ({"type": "over", "expire_after": "1h"}, {"note": "text", "before": "lag(event_time, 1)"}),
    "tumbling": ({"type": "tumbling", "size": "1m"}, NOTE),
    "session": ({"type": "session", "gap": "1m"}, NOTE),
    "count": ({"type": "count", "size": 1, "expire_after": "1h"}, NOTE),
}


class Job:
    """Its link carries `bytes_per_s`, and a transaction that outlasts its time-out is aborted."""

    def __init__(self, monkeypatch, kind="tumbling", bytes_per_s=None, says_so=True):
        self.now_ms, self.bytes_per_s = 1_800_000_000_000, bytes_per_s
        self.committed, self.aborted, self._sent = [], [], 0
        send, commit = MemoryProducer.send, MemoryProducer.commit

        def sending(producer, write):
            self._sent += sum(len(it or b"") for it in (*write.records.keys, *write.records.values))
            send(producer, write)

        def committing(producer):
            size, self._sent = self._sent, 0
            took_ms = 0 if self.bytes_per_s is None else 1000 * size // self.bytes_per_s
            producer.throttled = says_so and took_ms > 200
            self.now_ms += min(took_ms, producer.timeout_ms)
            if took_ms > producer.timeout_ms:
                self.aborted.append(size)
                with producer._step("commit"):
                    raise AbortedError("Local: Message timed out")
            self.committed.append(size)
            return commit(producer)

        monkeypatch.setattr(MemoryProducer, "send", sending)
        monkeypatch.setattr(MemoryProducer, "commit", committing)
        for module in (runner, stalls):
            monkeypatch.setattr(module, "time", self)
        window, aggregates = WINDOWS[kind]
        pipeline = {
            "input": {"topics": ["in"], "time": {"field": "ts", "unit": "ms"}, "fields": {"text": "string"}},
            "window": window,
            "aggregates": aggregates,
            "output": {"topic": "out"},
        }
        if kind != "count":
            pipeline["watermark"] = {"delay": 0, "idle_timeout": "never"}
        deployment = deployment_from({"pipelines": {"p": pipeline}})
        self.worker = EmbeddedPipeline(
            deployment.config, deployment.plans["p"], {"in": 1}, lambda: self.now_ms, tuning=SCALED
        )
        self.runner, self._fed = self.worker.runner, 0
        self.worker.catch_up()

    def monotonic(self):
        return self.now_ms / 1000

    def feed(self, count, size=300):
        """Each record has a key of its own. One more, ten minutes later, closes their windows."""
        self._fed += 1
        keys = [f"k{self._fed}-{number}" for number in range(count)]
        values = [{"ts": self._fed * 600_000, "text": "x" * size}] * count
        values.append({"ts": (self._fed + 1) * 600_000, "text": ""})
        encoded = Encoded(
            [it.encode() for it in (*keys, "closer")], [json.dumps(it).encode() for it in values]
        )
        self.worker.feed(INPUT, encoded)
        return sorted(keys)

    def drain(self):
        self.worker.catch_up()
        return sorted(key for it in self.worker.drain("out") if (key := it.key.decode()) != "closer")

    def run_for(self, seconds):
        until_ms = self.now_ms + 1000 * seconds
        while self.now_ms < until_ms:
            self.now_ms += 1000
            self.runner.step()
        return self.runner.current_report()


@pytest.mark.parametrize("kind", WINDOWS)
def test_under_a_quota_a_backlog_drains_and_nothing_is_aborted(monkeypatch, kind):
    job = Job(monkeypatch, kind, bytes_per_s=10_000)
    keys = job.feed(1000)

    assert job.drain() == keys
    assert job.aborted == []
    assert len(job.committed) < 60
    assert "Kafka throttles this worker's writes" in job.runner.report.why
    assert job.runner.report.totals.throttled_commits > 0


@pytest.mark.parametrize("says_so", [True, False])
def test_a_link_that_turns_slow_costs_at_most_one_abort_and_transactions_grow_again(monkeypatch, says_so):
    job = Job(monkeypatch, "over", says_so=says_so)
    assert job.feed(4000) == job.drain()

    job.bytes_per_s = 10_000
    assert job.feed(1000) == job.drain()
    assert len(job.aborted) <= 1

    job.bytes_per_s = None
    assert "throttles" not in job.run_for(20).why
    job.committed.clear()
    assert job.feed(4000) == job.drain()
    assert max(job.committed) > 300_000


def test_no_transaction_has_more_than_twice_the_largest_budget(monkeypatch):
    job = Job(monkeypatch)

    assert job.feed(2000, size=4000) == job.drain()
    assert sum(job.committed) > 8_000_000
    assert max(job.committed) <= 2 * 640_000


def test_one_result_that_is_larger_than_the_budget_is_written(monkeypatch):
    job = Job(monkeypatch, "count")

    assert job.feed(3, size=500_000) == job.drain()


def test_commits_that_fail_under_a_quota_are_a_stall_that_empty_commits_do_not_hide(monkeypatch, caplog):
    caplog.set_level("INFO", "transom")
    job = Job(monkeypatch, "count", bytes_per_s=1000)
    keys = job.feed(3, size=20_000)

    report = job.run_for(50)
    assert report.stall.cause == "throttled"
    assert "Message timed out" in report.why and "producer_byte_rate" in report.why
    assert status_document([report])["pipelines"][0]["stall_cause"] == "throttled"
    assert b'transom_stalled_seconds{cause="throttled",pipeline="p"}' in exposition([report])
    assert "stalled: No progress for" in caplog.text

    job.bytes_per_s = None
    assert job.run_for(5).stall is None
    assert "no longer stalled" in caplog.text
    assert job.drain() == keys


@pytest.mark.parametrize(
    ("call", "error", "cause", "words"),
    [
        ("send", AbortedError("too few replicas"), "commits_failing", "too few replicas"),
        ("describe_topics", UnavailableError("no broker"), "waiting", "no broker"),
        ("poll", UnavailableError("no leader"), "not_fetching", "no records of in/0"),
    ],
)
def test_a_backlog_without_progress_shows_after_half_a_minute(monkeypatch, call, error, cause, words):
    job = Job(monkeypatch)

    def before(name):
        if name == call:
            raise error

    job.runner.context.client.before = before
    job.feed(3)

    assert job.run_for(25).stall is None
    report = job.run_for(15)
    assert report.stall.cause == cause
    assert words in report.why


def test_a_turn_that_does_not_end_is_a_stall(monkeypatch):
    job = Job(monkeypatch)
    job.now_ms += 31_000

    report = job.runner.current_report()
    assert report.stall.cause == "busy"
    assert "One turn of the loop has taken 31 s" in report.why


def test_neither_silence_nor_slow_progress_is_a_stall(monkeypatch):
    job = Job(monkeypatch, "over", bytes_per_s=2000)
    assert job.run_for(90).stall is None

    job.feed(1000)
    assert [job.run_for(10).stall for _ in range(9)] == [None] * 9
    assert job.runner.report.totals.results < 1000


def test_records_behind_an_open_transaction_are_no_backlog(monkeypatch):
    job = Job(monkeypatch)
    producer = job.runner.context.client.transactional_producer("other", 1000)
    producer.begin()
    producer.send(Write("in", Encoded([b"k"], [b"{}"]), 0))

    report = job.run_for(90)
    assert (report.partitions[0].lag, report.stall) == (1, None)


@pytest.mark.parametrize(
    ("results", "has_state", "grows"), [(0, False, False), (1, False, True), (0, True, True)]
)
def test_only_a_step_that_wrote_something_raises_the_limit_on_closing(results, has_state, grows):
    sizer = TransactionSizer(SimpleNamespace(clock=lambda: 0, tuning=SCALED, limits=Limits(2**20)))
    assert not sizer.admits(TransactionSize(200_000, 0, 100, 200_000, unfinished=False, has_state=True))
    assert sizer.close_rows == 10
    step = TransactionSize(300, 0, results, 10 * results, unfinished=True, has_state=has_state)
    sizer.note(step, 1, 15_000, committed=True, throttled=False)
    assert (sizer.close_rows > 10) == grows


def test_several_budgets_are_sent_until_kafka_has_throttled():
    tuning = replace(SCALED, trusted_transaction_bytes=160_000)
    sizer = TransactionSizer(SimpleNamespace(clock=lambda: 0, tuning=tuning, limits=Limits(2**20)))
    size = TransactionSize(80_000, 100, 0, 0, unfinished=False, has_state=True)
    assert sizer.admits(size)
    sizer.note(size, 1, 15_000, committed=True, throttled=True)
    assert not sizer.admits(size)


def test_a_large_close_is_refused_once_though_a_small_window_comes_before_it():
    tuning = replace(SCALED, trusted_transaction_bytes=150_000)
    sizer = TransactionSizer(SimpleNamespace(clock=lambda: 0, tuning=tuning, limits=Limits(2**20)))

    def closing(rows):
        return TransactionSize(10 * rows, 0, rows, 10 * rows, unfinished=True, has_state=True)

    assert not sizer.admits(closing(60_000))
    assert sizer.close_rows == 10_000
    sizer.note(closing(3), 1, 15_000, committed=True, throttled=False)
    assert sizer.close_rows <= 20_001


def test_the_first_close_of_many_groups_is_not_refused_and_later_ones_grow():
    sizer = TransactionSizer(SimpleNamespace(clock=lambda: 0, tuning=Tuning(), limits=Limits(2**20)))
    sizer.note(TransactionSize(300, 4, 0, 0, False, True), 1, 15_000, committed=True, throttled=False)
    steps = []
    for _ in range(4):
        steps.append(rows := sizer.close_rows)
        size = TransactionSize(250 * rows, 0, rows, 250 * rows, unfinished=True, has_state=True)
        assert sizer.admits(size)
        sizer.note(size, 1, 15_000, committed=True, throttled=False)
    assert steps == [65_536, 98_305, 147_458, 200_000]


@pytest.mark.parametrize(("rows", "blocks"), [(200_000, 64), (65_536, 64), (16_384, 16), (2, 1)])
def test_state_is_rewritten_in_smaller_steps_only_below_the_first_limit_on_closing(rows, blocks):
    assert Limits(2**20).closing(rows).blocks_at_once == blocks
