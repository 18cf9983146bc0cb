"""One set of rules for both logs: the simulation proves only as much as the two agree."""

import time
import uuid
from contextlib import ExitStack, closing, suppress

import pytest

from tests.kafka.harness import eventually
from transom.columns import KEY, OFFSET, PARTITIONS_PER_TOPIC, SOURCE
from transom.config.settings import KafkaSettings
from transom.log.kafka import KafkaLog
from transom.log.memory import MemoryCluster, MemoryLog
from transom.log.port import AbortedError, Committed, Place, Write, WriterLostError
from transom.log.reading import read_all
from transom.problems import UnavailableError
from transom.records import Encoded
from transom.runtime.setup import wall_clock_ms


class Bench:
    """A topic of two partitions, and a group of its own."""

    def __init__(self, log, cleanup):
        self.log, self.cleanup = log, cleanup
        self.topic = self.group = f"contract-{uuid.uuid4().hex[:10]}"
        self.first, self.second = self.places = Place(self.topic, 0), Place(self.topic, 1)
        self.create(self.topic, 2)

    def create(self, topic, partitions, **config):
        def ready():
            with suppress(UnavailableError):
                self.log.offsets([Place(topic, index) for index in range(partitions)], "end").result()
                return self.log.shapes([topic])

        self.log.create(topic, partitions, {name.replace("_", "."): value for name, value in config.items()})
        eventually(ready, topic)

    def write(self, *values, **options):
        return Write(self.topic, Encoded([b"k"] * len(values), values), **{"partition": 0, **options})

    def writer(self, name="w"):
        return self.cleanup.enter_context(closing(self.log.writer(f"{self.group}.{name}", 100_000)))

    def member(self, topics=None):
        member = self.log.join(self.group, topics or [self.topic])
        self.cleanup.callback(member.close)
        return member

    def owner(self):
        member = self.member()
        assert eventually(lambda: member.poll(10, 0.01).assigned, "an assignment") == set(self.places)
        return member

    def end(self, expected):
        """Markers are written a moment after the commit returns."""
        eventually(lambda: self.log.offsets([self.first], "end").result()[self.first] == expected, "the end")

    def values(self):
        return [(entry.offset, entry.value) for entry in read_all(self.log, self.group, [self.first])]

    def committed(self, stable=True):
        return self.log.committed(self.group, self.places, stable=stable).result()

    def drain(self, member, end):
        """The (offset, value) pairs of the first partition, until the member says that it ends at `end`."""
        seen = []

        def poll():
            polled = member.poll(2, 0.01)
            if polled.batch:
                seen.extend(zip(polled.batch.frame[OFFSET], polled.batch.values, strict=True))
            return polled.ends.get(self.first) == end

        eventually(poll, f"the end {end}")
        return seen


@pytest.fixture(params=["memory", pytest.param("kafka", marks=pytest.mark.kafka)])
def bench(request):
    if request.param == "memory":
        log = MemoryLog(MemoryCluster(wall_clock_ms))
    else:
        client = {"max.poll.interval.ms": 3000, "session.timeout.ms": 3000}
        bootstrap = request.getfixturevalue("kafka").bootstrap
        log = KafkaLog(KafkaSettings.model_validate({"bootstrap_servers": bootstrap, "client": client}))
    with closing(log), ExitStack() as cleanup:
        yield Bench(log, cleanup)


def test_a_topic_shows_its_shape_and_rules_and_grows(bench):
    log, other = bench.log, f"{bench.topic}-other"
    assert log.shapes([other]) == {}
    bench.create(other, 1, cleanup_policy="compact", max_message_bytes="5000")
    log.create(other, 7, {})
    shapes = log.shapes([bench.topic, other])
    assert shapes[other].partitions == 1
    assert shapes[other].id != shapes[bench.topic].id
    rules = log.rules([other])[other]
    assert (rules.cleanup, rules.max_message_bytes) == ({"compact"}, 5000)
    log.grow(other, 3)
    eventually(lambda: log.shapes([other])[other].partitions == 3, "3 partitions")


def test_a_commit_shows_records_and_offsets_together_and_its_marker_takes_an_offset(bench):
    member, writer = bench.owner(), bench.writer()
    writer.begin()
    writer.send(bench.write(b"a", None, tracked=True))
    writer.send_offsets(member, {bench.second: Committed(7, "note")})
    bench.end(2)
    assert bench.committed(stable=False) == {}

    assert writer.commit() == {bench.first: 2}
    bench.end(3)
    assert bench.values() == [(0, b"a"), (1, None)]
    assert bench.committed() == {bench.second: Committed(7, "note")}


def test_an_open_transaction_holds_back_later_records_and_stable_offsets(bench):
    member, writer = bench.owner(), bench.writer()
    bench.log.append(bench.write(b"before"))
    writer.begin()
    writer.send(bench.write(b"open"))
    bench.end(2)
    bench.log.append(bench.write(b"after"))
    member.read_from({bench.first: 0})
    assert bench.drain(member, 1) == [(0, b"before")]
    writer.send_offsets(member, {bench.first: Committed(1, "")})
    with pytest.raises(UnavailableError):
        bench.committed()

    writer.commit()
    assert bench.values() == [(0, b"before"), (1, b"open"), (2, b"after")]


def test_a_new_writer_aborts_and_fences_its_predecessor_and_readers_step_over_what_it_wrote(bench):
    member, old = bench.owner(), bench.writer()
    old.begin()
    old.send(bench.write(b"lost"))
    old.send_offsets(member, {bench.first: Committed(1, "")})
    bench.end(1)
    bench.writer()

    with pytest.raises(WriterLostError) as lost:
        old.commit()
    assert lost.value.fenced
    assert (bench.values(), bench.committed()) == ([], {})
    member = member if member.poll(1, 0).revoked == set() else bench.owner()
    member.read_from({bench.first: 0})
    assert bench.drain(member, 2) == []


def test_a_member_that_lost_its_place_cannot_commit_and_its_writer_goes_on(bench):
    zombie, writer = bench.owner(), bench.writer()
    if isinstance(bench.log, MemoryLog):
        cluster = bench.log.cluster
        cluster.expel(cluster.groups[bench.group], zombie.id)
    eventually(lambda: bench.log.members(bench.group) == 0, "the member time out")
    writer.begin()
    writer.send(bench.write(b"zombie"))
    with pytest.raises(AbortedError):
        writer.send_offsets(zombie, {bench.first: Committed(1, "")})

    revoked = set()

    def rejoined():
        polled = zombie.poll(1, 0.01)
        revoked.update(polled.revoked)
        return polled.assigned

    assert eventually(rejoined, "it rejoin") == revoked == set(bench.places)
    writer.begin()
    writer.send(bench.write(b"member"))
    writer.send_offsets(zombie, {bench.first: Committed(2, "")})
    writer.commit()
    assert [value for _, value in bench.values()] == [b"member"]


def test_a_record_too_large_for_its_topic_aborts_the_whole_transaction(bench):
    writer = bench.writer()
    writer.begin()
    with pytest.raises(AbortedError):
        writer.send(bench.write(b"small", b"x" * 2_000_000))
        writer.commit()
    assert bench.values() == []


def test_a_second_member_gets_a_partition_only_after_the_first_gave_it_up(bench):
    first, second, events = bench.owner(), bench.member(), []

    def moved():
        for name, member in (("second", second), ("first", first)):
            polled = member.poll(1, 0.01)
            events.extend((name, "revoked", place) for place in polled.revoked)
            events.extend((name, "assigned", place) for place in polled.assigned)
        return len(events) >= 2

    eventually(moved, "a partition move")
    place = events[0][2]
    assert events == [("first", "revoked", place), ("second", "assigned", place)]
    with pytest.raises(UnavailableError):
        bench.log.set_offsets(bench.group, {bench.first: Committed(0, "")})


def test_after_a_rebalance_a_partition_that_stays_is_silent_and_then_skips_nothing(bench):
    first = bench.owner()
    for partition in (0, 1):
        bench.log.append(bench.write(b"a", b"b", partition=partition))
    first.read_from(dict.fromkeys(bench.places, 0))
    second = bench.member()
    second.poll(1, 0)
    time.sleep(0 if isinstance(bench.log, MemoryLog) else 1.5)  # the client prefetches, and hands out nothing

    polled = eventually(lambda: (it := first.poll(10, 0.01)).revoked and it, "a rebalance")
    assert (polled.rebalanced, polled.batch, polled.ends) == (True, None, {})
    assert first.poll(10, 0.3).batch is None
    (kept,) = set(bench.places) - polled.revoked

    def read_again():
        first.read_from({kept: 0})
        return first.poll(10, 0.5).batch

    assert list(eventually(read_again, "the records").values) == [b"a", b"b"]


def test_a_member_is_silent_until_told_where_to_read_and_can_go_back(bench):
    bench.log.append(bench.write(b"a", b"b", b"c"))
    member = bench.owner()
    polled = member.poll(10, 0.3)
    assert (polled.batch, polled.ends) == (None, {})
    member.read_from({bench.first: 1})
    assert bench.drain(member, 3) == [(1, b"b"), (2, b"c")]
    member.pause([bench.first])
    bench.log.append(bench.write(b"d"))
    assert member.poll(10, 0.3).batch is None
    member.read_from({bench.first: 2})
    assert bench.drain(member, 4) == [(2, b"c"), (3, b"d")]


def test_a_batch_numbers_its_sources_by_topic_and_keeps_keys_and_headers(bench):
    other = f"{bench.topic}-other"
    bench.create(other, 1)
    bench.log.append(bench.write(b"v", partition=1, headers=[[("h", b"1")]]))
    member = bench.member([other, bench.topic])
    eventually(lambda: bench.second in member.poll(1, 0.01).assigned, "an assignment")
    member.read_from({bench.second: 0})
    batch = eventually(lambda: member.poll(10, 0.01).batch, "a batch")
    assert batch.frame[SOURCE, OFFSET, KEY].rows() == [(PARTITIONS_PER_TOPIC + 1, 0, b"k")]
    assert list(batch.headers(0)) == [("h", b"1")]


def test_reading_trimmed_records_is_out_of_range_and_never_a_jump(bench):
    bench.log.append(bench.write(b"a", b"b", b"c"))
    bench.log.trim({bench.first: 2}).result()
    assert bench.log.offsets([bench.first], "earliest").result() == {bench.first: 2}
    assert bench.values() == [(2, b"c")]
    member = bench.owner()
    member.read_from({bench.first: 1})
    assert eventually(lambda: member.poll(10, 0.01).out_of_range, "out of range") == {bench.first}
    assert member.poll(10, 0.2).batch is None


def test_an_assigned_partition_is_not_fetched_before_its_offset_is_known(bench):
    bench.log.append(bench.write(b"a", b"b", b"c"))
    bench.log.trim({bench.first: 2}).result()
    member = bench.owner()
    assert member.poll(10, 0.5).out_of_range == set()
    member.read_from({bench.first: 2})
    assert bench.drain(member, 3) == [(2, b"c")]


def test_a_time_finds_the_first_record_from_then_on_or_else_the_end(bench):
    bench.log.append(bench.write(b"old"))
    time.sleep(0.01)
    between_ms = wall_clock_ms()
    bench.log.append(bench.write(b"new"))
    assert bench.log.offsets(bench.places, between_ms).result() == {bench.first: 1, bench.second: 0}
    assert bench.log.offsets([bench.first], between_ms + 60_000).result() == {bench.first: 2}


def test_an_empty_groups_offsets_can_be_set(bench):
    assert bench.log.members(bench.group) == 0
    bench.log.set_offsets(bench.group, {bench.first: Committed(3, "note")})
    assert bench.committed() == {bench.first: Committed(3, "note")}
