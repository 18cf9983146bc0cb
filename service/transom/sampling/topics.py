"""The newest records of some topics, read outside any consumer group."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from transom.config.settings import KafkaSettings
from transom.files.chunks import CHUNK_BYTES, CHUNK_ROWS, Chunk
from transom.log.kafka import KafkaLog
from transom.log.port import Entry, Place
from transom.log.reading import read_all
from transom.problems import UnavailableError, UserError


def topic_chunks(kafka: KafkaSettings, group: str, topics: Sequence[str], records: int) -> Iterator[Chunk]:
    """About `records` in all, shared out among the partitions. A chunk's lines are offsets."""
    try:
        with closing(KafkaLog(kafka)) as log:
            shapes = log.shapes(topics)
            for topic in topics:
                if topic not in shapes:
                    raise UserError(f"The topic {topic} does not exist; check its name, and the cluster.")
            places = [Place(topic, number) for topic in topics for number in range(shapes[topic].partitions)]
            held: list[Entry] = []
            size = 0
            for entry in read_all(log, group, places, last=max(records // len(places), 100)):
                held.append(entry)
                size += len(entry.value or b"")
                if len(held) >= CHUNK_ROWS or size >= CHUNK_BYTES:
                    yield _chunk(held)
                    held, size = [], 0
            if held:
                yield _chunk(held)
    except UnavailableError as error:
        raise UserError(f"Cannot sample {', '.join(topics)}: {error}") from None


def _chunk(entries: Sequence[Entry]) -> Chunk:
    places, offsets, keys, values, _, stamps = zip(*entries, strict=True)
    return Chunk(values, offsets, keys, stamps, places)
