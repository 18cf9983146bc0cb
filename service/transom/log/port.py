"""What Transom needs of a log. One contract suite holds both implementations to it.

Any call raises UnavailableError when the log cannot answer now.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from transom.records import Batch, Encoded, Headers

T_co = TypeVar("T_co", covariant=True)

# `end` lies past open transactions. A Kafka timestamp means the first record from then on, else the end.
Point = Literal["earliest", "end"] | int


class Place(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}"


class Committed(NamedTuple):
    offset: int
    metadata: str


class Entry(NamedTuple):
    place: Place
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    stamp_ms: int | None


@dataclass(frozen=True)
class TopicShape:
    id: str
    partitions: int


@dataclass(frozen=True)
class TopicRules:
    cleanup: frozenset[str]  # of `compact` and `delete`
    max_message_bytes: int


@dataclass(frozen=True)
class Write:
    topic: str
    records: Encoded
    partition: int | None = None  # otherwise by key, as Java clients do
    headers: Iterable[Headers] | None = None  # one list for each record
    tracked: bool = False  # `commit` reports where the last record landed; needs `partition`


@dataclass
class Polled:
    """Take these in order: what was revoked, what was assigned, the batch, the ends."""

    # The group has rebalanced, be it without a change here. Every partition is silent until `read_from`.
    rebalanced: bool = False
    revoked: set[Place] = field(default_factory=set)
    assigned: set[Place] = field(default_factory=set)
    batch: Batch | None = None
    # Partitions that have nothing more to give for now, and their next offset, past any markers.
    ends: dict[Place, int] = field(default_factory=dict)
    out_of_range: set[Place] = field(default_factory=set)
    trouble: str | None = None  # why reading fails for now


class AbortedError(Exception):
    """The transaction is aborted for certain, and the writer can go on."""


class WriterLostError(Exception):
    """The writer is finished, and its last transaction may or may not have been committed."""

    def __init__(self, message: str, *, fenced: bool = False) -> None:
        super().__init__(message)
        self.fenced = fenced


class Answer(Protocol[T_co]):
    """A request under way."""

    def done(self) -> bool: ...

    def result(self) -> T_co:
        """Waits for a few seconds at most."""


@dataclass(frozen=True)
class Ready(Generic[T_co]):
    value: T_co

    def done(self) -> bool:
        return True

    def result(self) -> T_co:
        return self.value


class Member(Protocol):
    """A member of a consumer group, reading committed records."""

    @property
    def joined(self) -> bool: ...

    def poll(self, limit: int, wait_s: float) -> Polled:
        """Raises only when the member is finished for good."""

    def read_from(self, offsets: Mapping[Place, int]) -> None:
        """Drop what was fetched for these partitions, and go on from these offsets."""

    def pause(self, places: Collection[Place]) -> None: ...

    def close(self) -> None: ...


class Writer(Protocol):
    """Any call may raise AbortedError or WriterLostError."""

    def begin(self) -> None: ...

    def send(self, write: Write) -> None: ...

    def send_offsets(self, member: Member, offsets: Mapping[Place, Committed]) -> None:
        """This is the one step that fences a member that has lost its place in the group."""

    def commit(self) -> dict[Place, int]:
        """Gives the offset after the last record of each tracked write."""

    def close(self) -> None: ...


class Reader(Protocol):
    """Reads committed records of chosen partitions, outside any group."""

    def add(self, place: Place, offset: int) -> None: ...

    def remove(self, place: Place) -> None: ...

    def poll(self, limit: int, wait_s: float) -> tuple[list[Entry], dict[Place, int]]:
        """Gives records, and ends as in `Polled`."""

    def close(self) -> None: ...


class Log(Protocol):
    def shapes(self, topics: Collection[str]) -> dict[str, TopicShape]:
        """Topics that do not exist are left out."""

    def rules(self, topics: Collection[str]) -> dict[str, TopicRules]: ...

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """Does nothing when the topic exists."""

    def grow(self, topic: str, partitions: int) -> None: ...

    def offsets(self, places: Collection[Place], point: Point) -> Answer[dict[Place, int]]: ...

    def committed(
        self, group: str, places: Collection[Place], *, stable: bool
    ) -> Answer[dict[Place, Committed]]:
        """With `stable`, unavailable while an open transaction holds offsets for any of the places."""

    def set_offsets(self, group: str, offsets: Mapping[Place, Committed]) -> None:
        """For a group without members."""

    def members(self, group: str) -> int: ...

    def trim(self, offsets: Mapping[Place, int]) -> Answer[None]:
        """Delete the records below these offsets."""

    def append(self, write: Write) -> None:
        """Write outside any transaction, and wait until it is stored."""

    def reader(self, group: str) -> Reader: ...

    def join(self, group: str, topics: Sequence[str]) -> Member:
        """A topic's place in `topics` is its rank in the batches' SOURCE column."""

    def writer(self, transactional_id: str, batch_bytes: int) -> Writer:
        """Fences any earlier writer with this id, and settles its open transaction."""

    def close(self) -> None: ...
