"""Which input partition each record of a file goes to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from transom.files import Chunk
from transom.formats.scalars import shown
from transom.log.port import Place
from transom.problems import UsageError, UserError

Written = tuple[str | None, int]  # a topic and a partition, as an envelope has them

_MAX_PARTITIONS: Final = 10_000


@dataclass(frozen=True)
class Routes:
    """Partitions are numbered afresh, in their order: one that the file lacks would close no window."""

    places: dict[Written, Place]
    notes: Sequence[str] = ()

    @classmethod
    def single(cls, topics: Sequence[str]) -> "Routes":
        return cls({(None, 0): Place(topics[0], 0)})

    @classmethod
    def of_envelopes(cls, chunks: Iterable[Chunk], topics: Sequence[str]) -> "Routes":
        written = _written(chunks)
        if not written:
            return cls.single(topics)
        named = sorted({topic for topic, _ in written if topic is not None})
        readings: dict[str | None, str] = {None: topics[0]} | {topic: topic for topic in topics}
        foreign = ", ".join(shown(topic) for topic in named if topic not in topics)
        notes = [f"Records of {foreign} were skipped: `input.topics` does not list them."] if foreign else []
        if foreign and len(named) == len(topics) == 1:
            readings[named[0]] = topics[0]
            notes = [f"The records of {foreign} were read as those of {topics[0]}."]
        wanted = {at: Place(readings[at[0]], at[1]) for at in written if at[0] in readings}
        if not wanted:
            raise UsageError(
                f"The file holds {foreign}, and the pipeline reads none of them; see `input.topics`."
            )
        renumbered: dict[Place, Place] = {}
        counts: defaultdict[str, int] = defaultdict(int)
        for place in sorted(set(wanted.values())):
            renumbered[place] = Place(place.topic, counts[place.topic])
            counts[place.topic] += 1
        return cls({at: renumbered[place] for at, place in wanted.items()}, notes)

    @property
    def partitions(self) -> dict[str, int]:
        """By topic, for those that the file holds."""
        return {place.topic: place.partition + 1 for place in sorted(self.places.values())}

    def split(self, chunk: Chunk) -> Iterator[tuple[Place, Chunk]]:
        anywhere = min(self.places.values())
        if chunk.places is None:
            yield anywhere, chunk
            return
        shares: defaultdict[Place, list[int]] = defaultdict(list)
        for row, (line, written) in enumerate(zip(chunk.lines, chunk.places, strict=True)):
            if place := anywhere if line in chunk.flaws else self.places.get(written):
                shares[place].append(row)
        for place, rows in shares.items():
            yield place, chunk.pick(rows)


def _written(chunks: Iterable[Chunk]) -> set[Written]:
    written: set[Written] = set()
    for chunk in chunks:
        places = zip(chunk.lines, chunk.places or (), strict=True)
        written.update(place for line, place in places if line not in chunk.flaws)
        if len(written) > _MAX_PARTITIONS:
            raise UserError(f"The file names over {_MAX_PARTITIONS:,} partitions; replay fewer at a time.")
    return written
