"""The codecs of Avro containers. Unlike fastavro's, these stop at a limit and check Snappy's checksum."""

import bz2
import lzma
import zlib
from collections.abc import Callable
from typing import Final

import cramjam
import numpy as np

MAX_BLOCK_BYTES: Final = 64 * 2**20
TOO_BIG: Final = "a block is too large: the limit is 64 MiB"

_OVER_LIMIT: Final = MAX_BLOCK_BYTES + 1


def _snappy(packed: bytes) -> bytes:
    body, checksum = packed[:-4], packed[-4:]
    if cramjam.snappy.decompress_raw_len(body) > MAX_BLOCK_BYTES:
        raise ValueError(TOO_BIG)
    block = bytes(cramjam.snappy.decompress_raw(body))
    if zlib.crc32(block).to_bytes(4) != checksum:
        raise ValueError("a block does not match its checksum")
    return block


def _zstandard(packed: bytes) -> bytes:
    room = np.empty(MAX_BLOCK_BYTES, np.uint8)  # takes memory only as far as it is written
    try:
        return room[: cramjam.zstd.decompress_into(packed, room.data)].tobytes()
    except cramjam.DecompressionError:
        raise ValueError("a block is damaged, or too large: the limit is 64 MiB") from None


_CODECS: Final[dict[str, Callable[[bytes], bytes]]] = {
    "null": bytes,
    "deflate": lambda packed: zlib.decompressobj(-15).decompress(packed, _OVER_LIMIT),
    "bzip2": lambda packed: bz2.BZ2Decompressor().decompress(packed, _OVER_LIMIT),
    "xz": lambda packed: lzma.LZMADecompressor().decompress(packed, _OVER_LIMIT),
    "snappy": _snappy,
    "zstandard": _zstandard,
}


def unpacked(codec: str, packed: bytes) -> bytes:
    if codec not in _CODECS:
        raise ValueError(f"its codec is {codec!r}")
    block = _CODECS[codec](packed)
    if len(block) > MAX_BLOCK_BYTES:
        raise ValueError(TOO_BIG)
    return block
