"""`kafka.client` and `kafka.auth`, as each kind of client takes them."""

import socket
import sys

import pytest

from tests.unit.config.configs import pipeline, refusal, settings_at_fault
from transom.errors import UnavailableError
from transom.kafka.confluent.client import topic_config
from transom.kafka.confluent.settings import ClientKind, batch_size, client_settings
from transom.kafka.interface import TopicConfig
from transom.plan import deployment_from

SASL = {"security.protocol": "SASL_SSL"}
MSK = {"aws_msk_iam": {"region": "eu-west-1"}}


def accepted(client, **kafka):
    deployment = deployment_from({"kafka": {"client": client, **kafka}, "pipelines": {"p": pipeline()}})
    return deployment.config.kafka.client


@pytest.mark.parametrize(
    ("name", "value", "kind", "default", "becomes"),
    [
        ("socket.timeout.ms", 60_000, "PRODUCER", "transaction.timeout.ms", 60_000),
        ("delivery.timeout.ms", 120_000, "PRODUCER", "transaction.timeout.ms", 120_000),
        ("topic.message.timeout.ms", 120_000, "PRODUCER", "transaction.timeout.ms", 120_000),
        ("socket.timeout.ms", 5000, "PRODUCER", "transaction.timeout.ms", 15_000),
        ("delivery.timeout.ms", 10, "PRODUCER", "linger.ms", 5),
        ("queue.buffering.max.ms", 40_000, "APPENDER", "message.timeout.ms", 80_000),
        ("message.max.bytes", 10_485_760, "CONSUMER", "fetch.max.bytes", 10_485_760),
        ("message.max.bytes", 10_485_760, "RESTORE_CONSUMER", "fetch.max.bytes", 10_485_760),
        ("receive.message.max.bytes", 2_000_512, "OFFSET_FETCHER", "fetch.max.bytes", 2_000_000),
        ("fetch.min.bytes", 1_000_000, "CONSUMER", "max.partition.fetch.bytes", 1_000_000),
        ("fetch.min.bytes", 1024, "CONSUMER", "max.partition.fetch.bytes", 262_144),
        ("fetch.min.bytes", 1024, "NATIVE_READER", "max.partition.fetch.bytes", 262_144),
        ("fetch.message.max.bytes", 4096, "NATIVE_READER", "max.partition.fetch.bytes", "4096"),
        ("heartbeat.interval.ms", 15_000, "CONSUMER", "session.timeout.ms", 45_000),
        ("max.poll.interval.ms", 8000, "RESTORE_CONSUMER", "session.timeout.ms", 8000),
        ("session.timeout.ms", 600_000, "CONSUMER", "max.poll.interval.ms", 600_000),
        ("reconnect.backoff.ms", 5000, "ADMIN", "reconnect.backoff.max.ms", 5000),
        ("group.protocol", "CLASSIC", "CONSUMER", "partition.assignment.strategy", "cooperative-sticky"),
    ],
)
def test_a_default_gives_way_to_the_setting_that_it_clashes_with(name, value, kind, default, becomes):
    assert client_settings(ClientKind[kind], accepted({name: value}))[default] == becomes


@pytest.mark.parametrize(
    ("client", "shares", "backoff_ms"),
    [
        ({}, 1, 40),
        ({}, 2, 10),
        ({"queued.max.messages.kbytes": 1024}, 1, 10),
        ({"queued.min.messages": 1000}, 1, 10),
    ],
)
def test_only_a_queue_of_the_default_size_waits_long_for_its_next_fetch(client, shares, backoff_ms):
    settings = client_settings(ClientKind.CONSUMER, accepted(client), shares)
    assert settings["fetch.queue.backoff.ms"] == backoff_ms


def test_what_transom_sets_itself_may_be_written_out():
    agreed = {"acks": "all", "enable.idempotence": True, "isolation.level": "read_committed"}
    agreed |= {"enable.auto.commit": False, "partition.assignment.strategy": "cooperative-sticky"}
    for kind in ClientKind:
        written = accepted(agreed | {"group.protocol": "CONSUMER"})
        assert client_settings(kind, written) == client_settings(kind, {"group.protocol": "CONSUMER"})


def test_a_batch_is_as_small_as_the_user_or_the_topics_want():
    assert [batch_size(it, 5000) for it in ({}, {"batch.size": "100"}, {"batch.size": "9000"})] == [
        5000,
        100,
        5000,
    ]


@pytest.mark.parametrize(
    ("client", "setting", "reason"),
    [
        (
            {"socket.timeout.ms": 60_000, "transaction.timeout.ms": 9000},
            "socket.timeout.ms",
            "must be set <=",
        ),
        (
            {"delivery.timeout.ms": 60_000, "transaction.timeout.ms": 9000},
            "delivery.timeout.ms",
            "must be set <=",
        ),
        ({"message.max.bytes": 9_000_000, "fetch.max.bytes": 2_000_000}, "fetch.max.bytes", "must be >="),
        ({"max.in.flight.requests.per.connection": 10}, "max.in.flight.requests.per.connection", "<= 5"),
        ({"retries": 0}, "retries", ">= 1"),
        ({"heartbeat.interval.ms": 9000, "session.timeout.ms": 9000}, "heartbeat.interval.ms", "a third"),
        ({"acks": 1}, "acks", "set it to all"),
        ({"isolation.level": "read_uncommitted"}, "isolation.level", "committed records only"),
        ({"auto.offset.reset": "latest"}, "auto.offset.reset", "`input.start`"),
        ({"auto.commit.interval.ms": 5000}, "auto.commit.interval.ms", "same transaction"),
        ({"buffer.memory": 2**26}, "buffer.memory", "bounds the size"),
        ({"fetch.max.wait.ms": 1000}, "fetch.max.wait.ms", "`fetch.wait.max.ms`"),
        ({"send.buffer.bytes": -1}, "send.buffer.bytes", "`socket.send.buffer.bytes`"),
        (SASL, "security.protocol", "no Kerberos"),
        (SASL | {"sasl.mechanisms": "GSSAPI"}, "sasl.mechanisms", "no Kerberos"),
        (SASL | {"sasl.mechanism": "AWS_MSK_IAM"}, "sasl.mechanism", "aws_msk_iam"),
        (SASL | {"sasl.mechanism": "hunter2"}, "sasl.mechanism", "no such mechanism"),
        (SASL | {"sasl.mechanism": "PLAIN", "sasl.password": "hunter2"}, "sasl.mechanism", "`sasl.username`"),
        (SASL | {"sasl.mechanism": "OAUTHBEARER"}, "sasl.mechanism", "where the tokens come from"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_the_reason(client, setting, reason):
    error = refusal(kafka={"client": client})
    assert settings_at_fault(error) == [f"kafka.client.{setting}"]
    assert reason in str(error)
    assert "hunter2" not in str(error)


def test_oidc_settings_are_checked_without_a_request_for_a_token_or_the_tls_files():
    with socket.create_server(("127.0.0.1", 0)) as endpoint:
        client = SASL | {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.method": "oidc"}
        client |= {"ssl.ca.location": "elsewhere.pem", "https.ca.location": "elsewhere.pem"}
        client["sasl.oauthbearer.token.endpoint.url"] = f"http://127.0.0.1:{endpoint.getsockname()[1]}/"
        assert "`sasl.oauthbearer.client.id` is mandatory" in str(refusal(kafka={"client": client}))
        assert accepted(client | {"sasl.oauthbearer.client.id": "a", "sasl.oauthbearer.client.secret": "b"})
        endpoint.setblocking(False)
        with pytest.raises(BlockingIOError):
            endpoint.accept()


def test_msk_iam_needs_a_region_its_signer_and_no_other_login(monkeypatch):
    assert accepted(SASL | {"sasl.mechanisms": "OAUTHBEARER"}, auth=MSK)
    clashing = {"security.protocol": "sasl_plaintext", "sasl.username": "a"}
    assert settings_at_fault(refusal(kafka={"auth": MSK, "client": clashing})) == [
        "kafka.client.sasl.username",
        "kafka.client.security.protocol",
    ]
    elsewhere = {"aws_msk_iam": {"region": "Ireland"}}
    assert settings_at_fault(refusal(kafka={"auth": elsewhere})) == ["kafka.auth.aws_msk_iam.region"]
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    assert "`aws` extra" in str(refusal(kafka={"auth": MSK}))


def test_a_broker_may_leave_out_a_topics_size_limit():
    usual = TopicConfig(frozenset({"compact", "delete"}), 1_048_576)
    assert topic_config("t", {"cleanup.policy": "compact, delete"}) == usual
    assert topic_config("t", {"cleanup.policy": "compact,delete", "max.message.bytes": None}) == usual
    with pytest.raises(UnavailableError, match=r"cleanup\.policy of t"):
        topic_config("t", {})


@pytest.mark.parametrize(("shares", "heartbeat_ms"), [(1, 500), (2, 500), (4, 1000), (10, 2500), (50, 2500)])
def test_the_more_pipelines_a_worker_has_the_rarer_are_the_heartbeats_of_each(shares, heartbeat_ms):
    assert client_settings(ClientKind.CONSUMER, {}, shares)["heartbeat.interval.ms"] == heartbeat_ms
