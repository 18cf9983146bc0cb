"""Avro container files. They carry their own schema, so replay needs no registry."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Final

import fastavro

from transom.files.chunks import Chunk, in_chunks
from transom.files.streams import Stream
from transom.formats.scalars import as_text
from transom.problems import UserError

_MAX_BLOCK_BYTES: Final = 64 * 2**20


def _plain(value: object) -> str | None:
    # Bytes that are not text become halves of surrogate pairs, which only a declared field refuses.
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else as_text(value)


_as_json: Final = json.JSONEncoder(default=_plain, separators=(",", ":")).encode


def datum_as_json(datum: object) -> bytes:
    """Logical types become text that reads back as the same value."""
    return _as_json(datum).encode()


class _Bounded:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_BLOCK_BYTES:
            raise ValueError(f"a block claims {size:,} bytes, and the limit is 64 MiB")
        return self._stream.read(size)


def avro_chunks(stream: Stream) -> Iterator[Chunk]:
    return in_chunks(_records(stream))


def _records(stream: Stream) -> Iterator[tuple[int, bytes]]:
    number = 0
    try:
        for number, datum in zip(count(1), fastavro.reader(_Bounded(stream))):  # type: ignore[arg-type]
            yield number, datum_as_json(datum)
    except UserError:
        raise
    except Exception as error:  # fastavro reports damage by whatever exception it runs into
        cause = str(error)[:200] or "it ends too soon"
        raise UserError(
            f"{stream.name} cannot be read as Avro after {number:,} records ({cause}); "
            "copy it again, or write it with the codec null or deflate."
        ) from None
