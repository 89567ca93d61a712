"""Cuts bytes into verified frames and blocks (frames.md, "Shape"). It knows no order of frames."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from zlib import crc32

from .errors import StreamError, located, require

SYNC = b"\x89TWR"
HEADER = struct.Struct("<4s4B5Q3I")
K = 0x9E3779B97F4A7C15
CRITICAL = 1
MAX_DESCRIPTOR_BYTES = 16 << 20
MAX_ITEM_BYTES = 64 << 30


class Kind(IntEnum):
    EXTENSION = 0
    PREAMBLE = 1
    ITEM = 2
    DATA = 3
    CLOSE = 4
    INDEX = 5
    END = 6
    PING = 7
    CANCEL = 8
    ABORT = 9


@dataclass(frozen=True)
class Frame:
    kind: Kind
    flags: int
    depth: int
    block_log2: int
    offset: int
    owner: int
    position: int
    payload_len: int
    chain: int
    table: tuple[int, ...]
    descriptor: bytes


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def mix(h: int, *words: int) -> int:
    for word in words:
        h = (h ^ word) * K % 2**64
        h ^= h >> 32
    return h


class Frames:
    """Call `prefix`, exhaust `blocks`, call `padding`, and repeat. Early ends raise `EOFError`."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0
        self.chain = K
        self.max_item_bytes = max(MAX_ITEM_BYTES, len(data))
        if not data:
            raise StreamError("Empty", "there is no input", 0)
        if not SYNC.startswith(data[:4]):
            raise StreamError("NotAStream", "the signature is missing", 0)

    def prefix(self) -> Frame:
        start, header = self.offset, self._take(HEADER.size)
        sync, number, flags, depth, block_log2, *rest = HEADER.unpack(header)
        offset, owner, position, payload_len, chain, descriptor_len, metadata_crc, header_crc = rest
        kind = Kind(number) if number <= Kind.ABORT else Kind.EXTENSION

        require(sync == SYNC and crc32(header[:56]) == header_crc, "a header is intact", "Damaged")
        require(offset == start, "a frame holds its own offset", "OutOfSequence")
        require(flags <= 3 if kind is Kind.EXTENSION else flags == CRITICAL, "the flags are legal")
        require(12 <= block_log2 <= 24 if payload_len else not block_log2, "block_log2 is legal")
        require(descriptor_len <= MAX_DESCRIPTOR_BYTES, "max_descriptor_bytes holds", "OverLimit")
        self.check_size(payload_len)

        blocks = ceil_div(payload_len, 1 << block_log2)
        metadata = self._take(4 * blocks + descriptor_len)
        zeros = self._take(-self.offset % 64)
        require(crc32(metadata) == metadata_crc and not any(zeros), "a prefix is intact", "Damaged")

        table = struct.unpack_from(f"<{blocks}I", metadata)
        first = number | flags << 8 | depth << 16 | block_log2 << 24 | descriptor_len << 32
        place = (offset, owner, position, payload_len)
        self.chain = mix(self.chain, first, *place, *table, metadata_crc)
        require(chain == self.chain, "a frame follows in the chain", "OutOfSequence")
        descriptor = metadata[4 * blocks :]
        return Frame(
            kind, flags, depth, block_log2, offset, owner, position, payload_len, chain, table,
            descriptor,
        )  # fmt: skip

    def blocks(self, frame: Frame) -> Iterator[tuple[int, bytes]]:
        """Yields the offset and the bytes of each block."""
        end = self.offset + frame.payload_len
        for crc in frame.table:
            start, block = self.offset, self._take(min(1 << frame.block_log2, end - self.offset))
            with located(start):
                require(crc32(block) == crc, "a block is intact", "Damaged")
            yield start, block

    def padding(self) -> None:
        with located(self.offset):
            require(not any(self._take(-self.offset % 64)), "padding is zeros", "Damaged")

    def check_size(self, size: int) -> None:
        require(size <= self.max_item_bytes, "max_item_bytes holds", "OverLimit")

    def _take(self, count: int) -> bytes:
        if self.offset + count > len(self.data):
            raise EOFError
        self.offset += count
        return self.data[self.offset - count : self.offset]
