"""The fields that make a tensor's frames hold coded blocks (coded.md)."""

import struct
from dataclasses import dataclass, field
from math import prod

from . import deltas
from .elements import WIDTHS, Buffer
from .errors import Json, require
from .frames import CRITICAL, Frame
from .planes import decompress

COMPRESS, DELTA = CODINGS = "compress", "delta"
OVERHEAD = {COMPRESS: 1, DELTA: 10}


@dataclass
class Coded:
    """How one tensor is coded, and what has come of it."""

    name: str
    log2: int
    # The index's record of each block so far.
    records: bytearray = field(default_factory=bytearray)
    # The bytes of a delta's base, if the reader has one.
    base: bytes | None = None

    def check_frame(self, frame: Frame, buffer: Buffer) -> None:
        most = self.block_len(buffer) + OVERHEAD[self.name]
        require(1 <= frame.payload_len <= most, "a frame holds one stored block")
        require(frame.block_log2 == self.log2 + 1, "a coded frame has one CRC")

    def block_len(self, buffer: Buffer) -> int:
        return min(1 << self.log2, buffer.left)

    def decode(self, frame: Frame, offset: int, stored: bytes, buffer: Buffer) -> bytes:
        """The next logical block of `buffer`. Without its base, a delta's is all zeros."""
        self.records += struct.pack("<QII", offset, len(stored), frame.table[0])
        start, length = len(buffer.data), self.block_len(buffer)
        if self.name == COMPRESS:
            return decompress(stored, length)
        require(stored[0] in deltas.METHODS, "the method is one of deltas")
        if self.base is None:
            return bytes(length)
        return deltas.apply(stored, self.base[start : start + length])


def read_coded(name: str, flags: int, data: bytes) -> Coded:
    require(
        flags == CRITICAL and len(data) == 1 and 12 <= data[0] <= 18, "the field is well formed"
    )
    return Coded(name, data[0])


def check_coded(coded: Coded, head: Json, buffers: list[Buffer], allowed: str | None) -> None:
    """Checks a coded item against its body, and against the preamble's field."""
    require(head["kind"] == "tensor", "only a tensor is coded")
    require(allowed in (coded.name, DELTA), "the preamble allows the coding")
    if coded.name == DELTA:
        require(len(buffers) == 1 and "quantization" not in head, "a delta has one plain buffer")
        dtype, layout = head["dtype"], head["layout"]
        bits = dtype["bits"] if isinstance(dtype, dict) else WIDTHS[dtype]
        count = layout.get("stored", prod(head["shape"]))
        is_opaque = layout["name"] == "extension"
        require(is_opaque or count * bits % 8 == 0, "a delta's elements fill its last byte")
