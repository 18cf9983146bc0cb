"""One set of rules for both logs and both readers: the simulation proves only as much as they agree."""

import os
import threading
import time
import uuid
from contextlib import ExitStack, closing, suppress

import polars as pl
import pytest

from tests.kafka.harness import eventually
from tests.kafka.secured import LISTENERS, secure_settings
from transom.columns import KAFKA_TIMESTAMP, KEY, OFFSET, PARTITIONS_PER_TOPIC, SOURCE
from transom.config.settings import KafkaSettings
from transom.context import wall_clock_ms
from transom.errors import UnavailableError
from transom.kafka.confluent import ConfluentClient
from transom.kafka.interface import AbortedError, OffsetAndMetadata, ProducerLostError, TopicPartition, Write
from transom.kafka.memory import MemoryClient, MemoryCluster
from transom.kafka.reading import read_all
from transom.localkafka.broker import LocalKafka
from transom.records import Encoded


class Bench:
    """A topic of two partitions, and a group of its own."""

    def __init__(self, client, cleanup):
        self.client, self.cleanup = client, cleanup
        self.topic = self.group = f"contract-{uuid.uuid4().hex[:10]}"
        self.first, self.second = self.tps = TopicPartition(self.topic, 0), TopicPartition(self.topic, 1)
        self.create(self.topic, 2)

    def create(self, topic, partitions, **config):
        def ready():
            with suppress(UnavailableError):
                self.client.offsets(
                    [TopicPartition(topic, index) for index in range(partitions)], "end"
                ).result()
                return self.client.describe_topics([topic])

        self.client.create(
            topic, partitions, {name.replace("_", "."): value for name, value in config.items()}
        )
        eventually(ready, topic)

    def write(self, *values, **options):
        return Write(self.topic, Encoded([b"k"] * len(values), values), **{"partition": 0, **options})

    def transactional_producer(self, name="w"):
        return self.cleanup.enter_context(
            closing(self.client.transactional_producer(f"{self.group}.{name}", 100_000))
        )

    def consumer(self, topics=None):
        consumer = self.client.subscribe(self.group, topics or [self.topic])
        self.cleanup.callback(consumer.close)
        return consumer

    def owner(self):
        consumer = self.consumer()
        assert eventually(lambda: consumer.poll(10, 0.01).assigned, "an assignment") == set(self.tps)
        return consumer

    def end(self, expected):
        """Markers are written a moment after the commit returns."""
        eventually(
            lambda: self.client.offsets([self.first], "end").result()[self.first] == expected, "the end"
        )

    def values(self):
        return [(record.offset, record.value) for record in read_all(self.client, self.group, [self.first])]

    def committed(self, stable=True):
        return self.client.committed(self.group, self.tps, stable=stable).result()

    def drain(self, consumer, end):
        """The (offset, value) pairs of the first partition, until the consumer says that it ends at `end`."""
        seen = []

        def poll():
            polled = consumer.poll(2, 0.01)
            if polled.batch:
                seen.extend(zip(polled.batch.frame[OFFSET], polled.batch.values, strict=True))
            return polled.ends.get(self.first) == end

        eventually(poll, f"the end {end}")
        return seen


@pytest.fixture(scope="module")
def broker(kafka, tmp_path_factory):
    """Its address and client settings. With TRANSOM_TEST_SECURE=1 it takes SASL over TLS."""
    if not os.environ.get("TRANSOM_TEST_SECURE"):
        yield kafka.bootstrap, {}
        return
    properties, client = secure_settings(tmp_path_factory.mktemp("tls"))
    with LocalKafka(properties=properties, listeners=LISTENERS) as cluster:
        yield cluster.address("SECURE"), client


@pytest.fixture
def max_poll_ms():
    return 300_000


@pytest.fixture(
    params=["memory", *(pytest.param(it, marks=pytest.mark.kafka) for it in ("python", "native"))]
)
def bench(request, monkeypatch, max_poll_ms):
    if request.param == "memory":
        client = MemoryClient(MemoryCluster(wall_clock_ms))
    else:
        if request.param == "native":
            request.getfixturevalue("native")
        why_python = None if request.param == "native" else "the test says so"
        monkeypatch.setattr("transom.kafka.confluent.client.why_python_reads", lambda _: why_python)
        timeouts = {"max.poll.interval.ms": max_poll_ms, "session.timeout.ms": min(max_poll_ms, 10_000)}
        bootstrap, secure = request.getfixturevalue("broker")
        client = ConfluentClient(
            KafkaSettings.model_validate({"bootstrap_servers": bootstrap, "client": timeouts | secure})
        )
    with closing(client), ExitStack() as cleanup:
        yield Bench(client, cleanup)


def test_a_topic_shows_its_shape_and_rules_and_grows(bench):
    client, other = bench.client, f"{bench.topic}-other"
    assert client.describe_topics([other]) == {}
    bench.create(other, 1, cleanup_policy="compact", max_message_bytes="5000")
    client.create(other, 7, {})
    descriptions = client.describe_topics([bench.topic, other])
    assert descriptions[other].partitions == 1
    assert descriptions[other].id != descriptions[bench.topic].id
    config = client.describe_configs([other])[other]
    assert (config.cleanup, config.max_message_bytes) == ({"compact"}, 5000)
    client.create_partitions(other, 3)
    eventually(lambda: client.describe_topics([other])[other].partitions == 3, "3 partitions")


@pytest.mark.parametrize("bench", [pytest.param("python", marks=pytest.mark.kafka)], indirect=True)
@pytest.mark.parametrize("first", [0, 2], ids=["with the old ones", "alone"])
def test_offsets_wait_for_a_partition_that_the_broker_has_yet_to_hear_of(bench, monkeypatch, first):
    monkeypatch.setattr("transom.kafka.confluent.offsets._LEADER_TRIES", 20)  # the broker may be busy
    growing = threading.Timer(0.3, bench.client.create_partitions, [bench.topic, 3])
    tps = [TopicPartition(bench.topic, number) for number in range(first, 3)]
    growing.start()
    bench.cleanup.callback(growing.join)
    assert bench.client.offsets(tps, "end").result() == dict.fromkeys(tps, 0)


@pytest.mark.parametrize("count", [1000, 2001])
def test_a_long_write_of_columns_keeps_each_record_with_its_key_and_headers(bench, count):
    consumer, producer = bench.owner(), bench.transactional_producer()
    texts = [b"%d" % row for row in range(count)]
    keys, values = [b"k" + it for it in texts], [None, *texts[1:]]
    records = Encoded(pl.Series(keys), pl.Series(values))
    assert records.size == Encoded(keys, values).size == count + 2 * len(b"".join(texts)) - 1
    producer.begin()
    producer.send(Write(bench.topic, records, 0, [[("row", it)] for it in texts], tracked=True))
    producer.send_offsets(consumer, {bench.first: OffsetAndMetadata(0, "")})

    assert producer.commit() == {bench.first: count}
    bench.end(count + 1)
    read = read_all(bench.client, bench.group, [bench.first])
    assert [(it.key, it.value, *it.headers) for it in read] == [
        (key, value, ("row", text)) for key, value, text in zip(keys, values, texts, strict=True)
    ]


def test_a_commit_shows_records_and_offsets_together_and_its_marker_takes_an_offset(bench):
    consumer, producer = bench.owner(), bench.transactional_producer()
    producer.begin()
    producer.send(bench.write(b"a", None, tracked=True))
    producer.send_offsets(consumer, {bench.second: OffsetAndMetadata(7, "note")})
    bench.end(2)
    assert bench.committed(stable=False) == {}

    assert producer.commit() == {bench.first: 2}
    bench.end(3)
    assert bench.values() == [(0, b"a"), (1, None)]
    assert bench.committed() == {bench.second: OffsetAndMetadata(7, "note")}


def test_an_open_transaction_holds_back_later_records_and_stable_offsets(bench):
    consumer, producer = bench.owner(), bench.transactional_producer()
    bench.client.append(bench.write(b"before"))
    producer.begin()
    producer.send(bench.write(b"open"))
    bench.end(2)
    bench.client.append(bench.write(b"after"))
    consumer.seek({bench.first: 0})
    assert bench.drain(consumer, 1) == [(0, b"before")]
    producer.send_offsets(consumer, {bench.first: OffsetAndMetadata(1, "")})
    with pytest.raises(UnavailableError):
        bench.committed()

    producer.commit()
    assert bench.values() == [(0, b"before"), (1, b"open"), (2, b"after")]


def test_a_new_producer_aborts_and_fences_its_predecessor_and_readers_step_over_what_it_wrote(bench):
    consumer, old = bench.owner(), bench.transactional_producer()
    old.begin()
    old.send(bench.write(b"lost"))
    old.send_offsets(consumer, {bench.first: OffsetAndMetadata(1, "")})
    bench.end(1)
    bench.transactional_producer()

    with pytest.raises(ProducerLostError) as lost:
        old.commit()
    assert lost.value.fenced
    assert (bench.values(), bench.committed()) == ([], {})
    consumer = consumer if consumer.poll(1, 0).revoked == set() else bench.owner()
    consumer.seek({bench.first: 0})
    assert bench.drain(consumer, 2) == []


@pytest.mark.parametrize("max_poll_ms", [3000])
def test_a_consumer_that_the_group_dropped_cannot_commit_and_its_producer_goes_on(bench):
    producer, zombie = bench.transactional_producer(), bench.owner()
    if isinstance(bench.client, MemoryClient):
        cluster = bench.client.cluster
        cluster.expel(cluster.groups[bench.group], zombie.id)
    eventually(lambda: bench.client.members(bench.group) == 0, "the member time out")
    producer.begin()
    producer.send(bench.write(b"zombie"))
    with pytest.raises(AbortedError):
        producer.send_offsets(zombie, {bench.first: OffsetAndMetadata(1, "")})

    revoked = set()

    def rejoined():
        polled = zombie.poll(1, 0.01)
        revoked.update(polled.revoked)
        return polled.assigned

    assert eventually(rejoined, "it rejoin") == revoked == set(bench.tps)
    producer.begin()
    producer.send(bench.write(b"member"))
    producer.send_offsets(zombie, {bench.first: OffsetAndMetadata(2, "")})
    producer.commit()
    assert [value for _, value in bench.values()] == [b"member"]


def test_a_record_too_large_for_its_topic_aborts_the_whole_transaction(bench):
    producer = bench.transactional_producer()
    producer.begin()
    with pytest.raises(AbortedError):
        producer.send(bench.write(b"small", b"x" * 2_000_000))
        producer.commit()
    assert bench.values() == []


def test_a_second_member_gets_a_partition_only_after_the_first_gave_it_up(bench):
    first, second, events = bench.owner(), bench.consumer(), []

    def moved():
        for name, consumer in (("second", second), ("first", first)):
            polled = consumer.poll(1, 0.01)
            events.extend((name, "revoked", tp) for tp in polled.revoked)
            events.extend((name, "assigned", tp) for tp in polled.assigned)
        return len(events) >= 2

    eventually(moved, "a partition move")
    tp = events[0][2]
    assert events == [("first", "revoked", tp), ("second", "assigned", tp)]
    with pytest.raises(UnavailableError):
        bench.client.set_offsets(bench.group, {bench.first: OffsetAndMetadata(0, "")})


def test_after_a_rebalance_a_partition_that_stays_is_silent_and_then_skips_nothing(bench):
    first = bench.owner()
    for partition in (0, 1):
        bench.client.append(bench.write(b"a", b"b", partition=partition))
    first.seek(dict.fromkeys(bench.tps, 0))
    second = bench.consumer()
    second.poll(1, 0)
    time.sleep(
        0 if isinstance(bench.client, MemoryClient) else 1.5
    )  # the client prefetches, and hands out nothing

    polled = eventually(lambda: (it := first.poll(10, 0.01)).revoked and it, "a rebalance")
    assert (polled.rebalanced, polled.batch, polled.ends) == (True, None, {})
    assert first.poll(10, 0.3).batch is None
    (kept,) = set(bench.tps) - polled.revoked

    def read_again():
        first.seek({kept: 0})
        return first.poll(10, 0.5).batch

    assert list(eventually(read_again, "the records").values) == [b"a", b"b"]


def test_a_consumer_is_silent_until_told_where_to_read_and_can_go_back(bench):
    bench.client.append(bench.write(b"a", b"b", b"c"))
    consumer = bench.owner()
    polled = consumer.poll(10, 0.3)
    assert (polled.batch, polled.ends) == (None, {})
    consumer.seek({bench.first: 1})
    assert bench.drain(consumer, 3) == [(1, b"b"), (2, b"c")]
    consumer.pause([bench.first])
    bench.client.append(bench.write(b"d"))
    assert consumer.poll(10, 0.3).batch is None
    consumer.seek({bench.first: 2})
    assert bench.drain(consumer, 4) == [(2, b"c"), (3, b"d")]


def test_a_batch_numbers_its_sources_by_topic_and_keeps_keys_and_headers(bench):
    other = f"{bench.topic}-other"
    bench.create(other, 1)
    bench.client.append(bench.write(b"v", partition=1, headers=[[("h", b"1")]]))
    consumer = bench.consumer([other, bench.topic])
    eventually(lambda: bench.second in consumer.poll(1, 0.01).assigned, "an assignment")
    consumer.seek({bench.second: 0})
    batch = eventually(lambda: consumer.poll(10, 0.01).batch, "a batch")
    assert batch.frame[SOURCE, OFFSET, KEY].rows() == [(PARTITIONS_PER_TOPIC + 1, 0, b"k")]
    assert list(batch.headers(0)) == [("h", b"1")]


def test_an_end_is_told_once_and_again_after_a_seek(bench):
    bench.client.append(bench.write(b"a"))
    consumer = bench.owner()
    for _ in range(2):
        consumer.seek({bench.first: 1})
        assert eventually(lambda: consumer.poll(10, 0.01).ends, "the end") == {bench.first: 1}
        assert consumer.poll(10, 0.3).ends == {}


def test_a_batch_tells_null_from_empty_in_keys_values_and_headers(bench):
    keys, values = [None, b"", b"a key of some length"], [b"", None, b"\xff"]
    headers = [[("h", None), ("h", b""), ("é", b"\0")], [], [("last", b"1")]]
    before_ms = wall_clock_ms()
    bench.client.append(Write(bench.topic, Encoded(keys, values), 0, headers))
    consumer, seen = bench.owner(), []
    consumer.seek({bench.first: 0})

    def read_all_three():
        if batch := consumer.poll(10, 0.01).batch:
            assert before_ms <= batch.frame[KAFKA_TIMESTAMP].min() <= wall_clock_ms()
            rows = range(len(batch.values))
            seen.extend(zip(batch.frame[KEY], batch.values, map(list, map(batch.headers, rows)), strict=True))
        return len(seen) >= 3

    eventually(read_all_three, "the records")
    assert seen == list(zip(keys, values, headers, strict=True))


def test_a_seek_drops_all_that_was_fetched_before_it(bench):
    bench.client.append(bench.write(*(b"%d" % it for it in range(50))))
    consumer = bench.owner()
    for offset in (0, 40, 10, 10, 49):
        consumer.seek({bench.first: offset})
        assert eventually(lambda: consumer.poll(1, 0.05).batch, "a record").frame[OFFSET].to_list() == [
            offset
        ]


def test_reading_trimmed_records_is_out_of_range_and_never_a_jump(bench):
    bench.client.append(bench.write(b"a", b"b", b"c"))
    bench.client.delete_records({bench.first: 2}).result()
    assert bench.client.offsets([bench.first], "earliest").result() == {bench.first: 2}
    assert bench.values() == [(2, b"c")]
    consumer = bench.owner()
    consumer.seek({bench.first: 1})
    assert eventually(lambda: consumer.poll(10, 0.01).out_of_range, "out of range") == {bench.first}
    assert consumer.poll(10, 0.2).batch is None


def test_an_assigned_partition_is_not_fetched_before_its_offset_is_known(bench):
    bench.client.append(bench.write(b"a", b"b", b"c"))
    bench.client.delete_records({bench.first: 2}).result()
    consumer = bench.owner()
    assert consumer.poll(10, 0.5).out_of_range == set()
    consumer.seek({bench.first: 2})
    assert bench.drain(consumer, 3) == [(2, b"c")]


def test_a_time_finds_the_first_record_from_then_on_or_else_the_end(bench):
    bench.client.append(bench.write(b"old"))
    time.sleep(0.01)
    between_ms = wall_clock_ms()
    bench.client.append(bench.write(b"new"))
    assert bench.client.offsets(bench.tps, between_ms).result() == {bench.first: 1, bench.second: 0}
    assert bench.client.offsets([bench.first], between_ms + 60_000).result() == {bench.first: 2}


def test_an_empty_groups_offsets_can_be_set(bench):
    assert bench.client.members(bench.group) == 0
    bench.client.set_offsets(bench.group, {bench.first: OffsetAndMetadata(3, "note")})
    assert bench.committed() == {bench.first: OffsetAndMetadata(3, "note")}


@pytest.mark.parametrize("period", ["_RATE_PERIOD_S", "_SILENCE_S"])
def test_the_native_reader_follows_the_rate_with_another_client_and_skips_nothing(
    kafka, native, monkeypatch, period
):
    monkeypatch.setattr("transom.kafka.confluent.client.why_python_reads", lambda _: None)
    client = ConfluentClient(KafkaSettings(bootstrap_servers=kafka.bootstrap))
    with closing(client), ExitStack() as cleanup:
        bench = Bench(client, cleanup)
        client.append(bench.write(b"a", b"b"))
        consumer = bench.owner()
        consumer.seek({bench.first: 0})
        held = eventually(lambda: consumer.poll(1, 0.05).batch, "a record")
        monkeypatch.setattr(f"transom.kafka.confluent.native.{period}", 0.3)
        polled = eventually(lambda: (it := consumer.poll(1, 0.05)).rebalanced and it, "another client")
        assert (polled.revoked, polled.assigned, polled.batch) == (set(), set(), None)
        consumer.seek({bench.first: 1})
        assert bench.drain(consumer, 2) == [(1, b"b")]
        assert list(held.values) == [b"a"]  # a batch outlasts the client that fetched it
