"""librdkafka's settings for each kind of client: our defaults, under the user's, under what is fixed.

librdkafka refuses many pairs of values. So each default that is in such a pair gives way to the user's half.
"""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Final

from transom.config.client import effective


class ClientKind(Enum):
    ADMIN = "admin client"
    CONSUMER = "consumer"  # the member of the group
    NATIVE_READER = "native reader"  # fetches what the member owns
    RESTORE_CONSUMER = "restore consumer"
    OFFSET_FETCHER = "consumer for offsets"
    PRODUCER = "transactional producer"
    APPENDER = "producer for the manifest"

    @property
    def consumes(self) -> bool:
        return self not in (ClientKind.ADMIN, ClientKind.PRODUCER, ClientKind.APPENDER)


_COMMON: Final = {
    "client.id": "transom",
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "enable.metrics.push": False,
    # A client that asked a lagging broker about a new topic would believe it for five minutes.
    "topic.metadata.refresh.interval.ms": 10_000,
}
_COMMITTED_ONLY: Final = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
}
_WRITING: Final = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    # A transaction is sent in one go, and its size is bounded before it gets here.
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
    "message.max.bytes": 1_000_000_000,  # each topic's own limit is checked beforehand
}
# Unless told to gather, a broker answers at the first record, and fetches are most of a steady stream's cost.
STEADY_FETCHES: Final = {"fetch.min.bytes": 256 * 1024, "fetch.wait.max.ms": 30}
# No record waits for this, but a seek does.
QUIET_FETCHES: Final = {"fetch.wait.max.ms": 1000}
_MEMBERS_ONLY: Final = ("group.instance.id", "group.remote.assignor", "group.protocol")
_QUEUE_KBYTES: Final = "queued.max.messages.kbytes"
# The client decompresses a whole fetch at once, so only a small fetch bounds what that takes.
_FETCH_BYTES: Final = 2 * 2**20
_PARTITION_FETCH_BYTES: Final = 256 * 1024  # no record of it can be polled until all are decompressed
_RESTORE_FETCH_BYTES: Final = 8 * 2**20  # blocks are compressed already
_BATCH_BYTES: Final = 256 * 1024  # with larger batches, the records under way outgrow the CPU's cache
_RESPONSE_FRAMING: Final = 512
_LIBRDKAFKA_MAX_POLL_MS: Final = 300_000
_LONGEST_SESSION_MS: Final = 3_600_000


def client_settings(kind: ClientKind, client: Mapping[str, str], shares: int = 1) -> dict[str, Any]:
    """All but the brokers, the callbacks and the ids. `client` is `kafka.client`.

    A consumer prefetches one of so many `shares` of what it would alone.
    """
    user = effective(client)
    if kind is not ClientKind.CONSUMER:
        user = {name: value for name, value in user.items() if name not in _MEMBERS_ONLY}
    given = _numbers(user)
    defaults: dict[str, Any] = {}
    fixed: dict[str, Any] = {}
    match kind:
        case ClientKind.CONSUMER:
            defaults = _fetching(given, shares) | _input(given) | _membership(user, given, shares)
            # A fetch that starts while Python empties the queue contends with it for malloc's lock.
            # A smaller queue than the default would run dry in this time.
            if shares == 1 and given.keys().isdisjoint((_QUEUE_KBYTES, "queued.min.messages")):
                defaults["fetch.queue.backoff.ms"] = 40
            fixed = _COMMITTED_ONLY
        case ClientKind.NATIVE_READER:
            defaults, fixed = _fetching(given, shares) | _input(given) | _polling(given), _COMMITTED_ONLY
        case ClientKind.RESTORE_CONSUMER:
            defaults = (
                _fetching(given, shares, _RESTORE_FETCH_BYTES)
                | _polling(given)
                | {"max.partition.fetch.bytes": 4 * 2**20}
            )
            fixed = _COMMITTED_ONLY | {"fetch.wait.max.ms": 50}
        case ClientKind.OFFSET_FETCHER:
            defaults = _fetching(given, shares) | _polling(given)
            fixed = {"enable.auto.commit": False}
        case ClientKind.PRODUCER:
            defaults, fixed = _transacting(given), _WRITING
        case ClientKind.APPENDER:
            delivery_ms = max(30_000, 2 * given.get("linger.ms", 0))
            defaults, fixed = {"message.timeout.ms": delivery_ms, "batch.size": _BATCH_BYTES}, _WRITING
    backoff = {"reconnect.backoff.max.ms": max(2000, given.get("reconnect.backoff.ms", 0))}
    return {**_COMMON, **backoff, **defaults, **user, **fixed, "allow.auto.create.topics": False}


def may_pace_fetches(client: Mapping[str, str]) -> bool:
    """Whether the user has left STEADY_FETCHES and QUIET_FETCHES to us."""
    return STEADY_FETCHES.keys().isdisjoint(effective(client))


def batch_size(client: Mapping[str, str], limit: int) -> int:
    """A batch may be smaller than the topics allow, and never larger."""
    return min(limit, _numbers(effective(client)).get("batch.size", _BATCH_BYTES))


def transaction_timeout_ms(client: Mapping[str, str]) -> int:
    given = _numbers(effective(client))
    return int(given.get("transaction.timeout.ms") or _transacting(given)["transaction.timeout.ms"])


def queue_bytes(client: Mapping[str, str], shares: int) -> int:
    """How much a consumer prefetches. One poll takes about as much."""
    return _numbers(effective(client)).get(_QUEUE_KBYTES, _fetching({}, shares)[_QUEUE_KBYTES]) * 1024


def _numbers(user: Mapping[str, str]) -> dict[str, int]:
    wholes = {name: value.partition(".")[0] for name, value in user.items()}
    return {name: int(it) for name, it in wholes.items() if it.isascii() and it.isdigit() and len(it) < 20}


def _fetching(given: Mapping[str, int], shares: int, whole_bytes: int = _FETCH_BYTES) -> dict[str, Any]:
    fetch_bytes = max(whole_bytes // shares, 2**20, given.get("message.max.bytes", 0))
    if "receive.message.max.bytes" in given:
        fetch_bytes = min(fetch_bytes, given["receive.message.max.bytes"] - _RESPONSE_FRAMING)
    return {
        # librdkafka stops fetching for this long whenever its queue is full; its default is a second.
        "fetch.queue.backoff.ms": 10,
        "fetch.max.bytes": fetch_bytes,
        _QUEUE_KBYTES: max(32 * 1024 // shares, 1024),
        "queued.min.messages": max(100_000 // shares, 1000),  # each takes some hundred bytes besides its own
        "fetch.error.backoff.ms": 100,
    }


def _input(given: Mapping[str, int]) -> dict[str, Any]:
    # A fetch that cannot reach `fetch.min.bytes` waits out its time, even on a backlog.
    partition_bytes = max(_PARTITION_FETCH_BYTES, given.get("fetch.min.bytes", 0))
    return {"fetch.wait.max.ms": 200, "max.partition.fetch.bytes": partition_bytes}


def _polling(given: Mapping[str, int]) -> dict[str, Any]:
    """librdkafka compares these two even in a consumer that never joins its group."""
    session_ms = min(max(10_000, 3 * given.get("heartbeat.interval.ms", 0)), _LONGEST_SESSION_MS)
    session_ms = given.get(
        "session.timeout.ms", min(session_ms, given.get("max.poll.interval.ms", session_ms))
    )
    return {
        "session.timeout.ms": session_ms,
        "max.poll.interval.ms": max(_LIBRDKAFKA_MAX_POLL_MS, session_ms),
    }


def _membership(user: Mapping[str, str], given: Mapping[str, int], shares: int) -> dict[str, Any]:
    if user.get("group.protocol", "").lower() == "consumer":
        # Spreads each topic by itself, so that input tasks and merge tasks are both shared evenly.
        return {"group.remote.assignor": "range"}
    polling = _polling(given)
    # Members learn of a rebalance from their heartbeats, but those of many pipelines add up.
    heartbeat_ms = min(max(500, 250 * shares), 2500)
    return polling | {
        "group.protocol": "classic",
        "partition.assignment.strategy": "cooperative-sticky",
        "heartbeat.interval.ms": max(min(heartbeat_ms, polling["session.timeout.ms"] // 3), 1),
    }


def _transacting(given: Mapping[str, int]) -> dict[str, Any]:
    # A dead worker's open transaction holds up its successor for this long, plus the broker's sweep.
    # No request and no delivery may outlast its transaction.
    waits_ms = (given.get("socket.timeout.ms", 0), given.get("message.timeout.ms", 0))
    return {
        "transaction.timeout.ms": max(15_000, *waits_ms, 2 * given.get("linger.ms", 0)),
        "linger.ms": min(20, (given.get("message.timeout.ms") or 40) // 2),
        "retry.backoff.ms": 10,
    }
