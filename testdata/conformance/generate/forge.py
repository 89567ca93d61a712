"""Lays items out as a list of frames, lets a case bend that list, and seals it with true checksums.

A case names frames by their place in the list, where the Preamble is 0 and End is -1.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple, Self
from zlib import crc32

from .describe import Item, Json, Pairs, attributes, blob, number, varint

PREAMBLE, ITEM, DATA, CLOSE, INDEX, END, PING, CANCEL, ABORT = range(1, 10)
ROOTS = ["none", "list", "tuple", "map", "item"]
K = 0x9E3779B97F4A7C15


class Case(NamedTuple):
    data: bytes
    statement: Json


@dataclass(eq=False)
class Frame:
    kind: int
    descriptor: bytes = b""
    payload: bytes = b""
    flags: int = 1
    depth: int = 0
    block_log2: int = 0
    owner: "Frame | int" = 0
    position: int = 0
    # Header fields to store in place of the true ones.
    lies: dict[str, Any] = field(default_factory=dict)
    # Known once sealed.
    offset: int = 0
    payload_offset: int = 0
    chain: int = 0

    def seal(self, offset: int, chain: int) -> bytes:
        size = 1 << self.block_log2
        table = [crc32(self.payload[at : at + size]) for at in range(0, len(self.payload), size)]
        metadata = struct.pack(f"<{len(table)}I", *table) + self.descriptor
        owner = self.owner.offset if isinstance(self.owner, Frame) else self.owner
        payload_len = self.lies.get("payload_len", len(self.payload))
        descriptor_len = self.lies.get("descriptor_len", len(self.descriptor))
        small = bytes([self.kind, self.flags, self.depth, self.block_log2])
        words = [self.lies.get("offset", offset), owner, self.position, payload_len]
        first = int.from_bytes(small, "little") + (descriptor_len << 32)
        for word in [first, *words, *table, crc32(metadata)]:
            chain = (chain ^ word) * K & (2**64 - 1)
            chain ^= chain >> 32
        header = self.lies.get("sync", b"\x89TWR") + small + struct.pack("<4Q", *words)
        header += struct.pack(
            "<QII", self.lies.get("chain", chain), descriptor_len, crc32(metadata)
        )
        prefix = padded(header + struct.pack("<I", crc32(header)) + metadata)
        self.offset, self.payload_offset, self.chain = offset, offset + len(prefix), chain
        return prefix + padded(self.payload)


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 64)


def extension(kind: int = 200, flags: int = 0, payload: bytes = b"", **header: Any) -> Frame:
    descriptor = blob("org.example.frame") + b"\xff its own"
    return Frame(kind, descriptor, payload, flags, block_log2=12 if payload else 0, **header)


class Entry(NamedTuple):
    first: Frame
    last: Frame
    name: str
    coded_frames: Sequence[Frame]


class Stream:
    """`frame_size=None` is file framing. `canonical=False` says that no writer need match it."""

    def __init__(
        self,
        *items: Item,
        metadata: Pairs = (),
        root: str | int = "none",
        index: bool = False,
        fields: bytes = b"\x00",
        block_size: int = 1 << 18,
        frame_size: int | None = 1 << 18,
        index_framing: tuple[int, int | None] = (4096, None),
        canonical: bool = True,
    ) -> None:
        wire, pairs = attributes(metadata)
        self.head: Json = {"index": index, "root": root, "metadata": pairs}
        self.block_size, self.frame_size, self.canonical = block_size, frame_size, canonical
        self.index_framing = index_framing
        preamble = b"\x01" + fields + bytes([index]) + number(ROOTS, root) + wire
        self.frames = [Frame(PREAMBLE, preamble)]
        self.items: list[Item] = []
        self.entries: list[Entry] = []
        self.add(*items)

    def add(self, *items: Item) -> Self:
        for item in items:
            self._item(item, None, len(self.items))
            self.items.append(item)
        return self

    def cancel(self, item: Item, after: int) -> Self:
        """Adds the first `after` frames of `item`, and withdraws it."""
        frames, entries = len(self.frames), len(self.entries)
        self._item(item, None, len(self.items))
        del self.frames[frames + after :], self.entries[entries:]
        return self.insert(len(self.frames), Frame(CANCEL, owner=self.frames[frames]))

    def insert(self, at: int, *frames: Frame) -> Self:
        self.frames[at:at] = frames
        self.canonical = False
        return self

    def drop(self, *places: int) -> Self:
        doomed = [self.frames[at] for at in places]
        self.frames = [frame for frame in self.frames if frame not in doomed]
        return self

    def edit(self, at: int, **changes: Any) -> Self:
        vars(self.frames[at]).update(changes)
        return self

    def finish(self, tamper: Callable[[bytearray, list[bytes]], object] | None = None) -> Self:
        """Adds the Index if there is one, whose entries and slots `tamper` may change, and End."""
        end = Frame(END, position=len(self.items))
        if self.head["index"]:
            entries, slots = self._index()
            if tamper:
                tamper(entries, slots)
            end.owner = Frame(INDEX, varint(len(entries)), position=len(slots))
            self._carry(end.owner, [bytes(entries), b"".join(slots)], *self.index_framing)
        self.frames.append(end)
        return self

    def seal(self) -> bytes:
        data, chain = b"", K
        for frame in self.frames:
            data += frame.seal(len(data), chain)
            chain = frame.chain
        return data

    def valid(self) -> Case:
        statement = self.head | {"items": [item.statement for item in self.items]}
        if self.canonical:
            statement["writer"] = {"block_size": self.block_size, "frame_size": self.frame_size}
        return Case(self.finish().seal(), statement)

    def fails(self, kind: str, at: int, byte: int | None = None, flip: int | None = None) -> Case:
        """The error is at frame `at`, or at `byte` of its payload. `flip` counts from the error."""
        data, frame = bytearray(self.seal()), self.frames[at]
        offset = frame.offset if byte is None else frame.payload_offset + byte
        if flip is not None:
            data[offset + flip] ^= 0x10
        return Case(bytes(data), {"kind": kind, "offset": offset})

    def cut(self, kind: str, at: int, keep: int = 0) -> Case:
        """The input ends `keep` bytes into frame `at`."""
        data = self.seal()[: self.frames[at].offset + keep]
        return Case(data, {"kind": kind, "offset": len(data)})

    def _item(self, item: Item, parent: Entry | None, position: int) -> None:
        frame = Frame(ITEM, item.descriptor, position=position)
        name = str(item.statement.get("key", position))
        if parent:
            frame.owner, frame.depth = parent.first, parent.first.depth + 1
            name = f"{parent.name}.{name}"
        if item.coded:
            coded_frames = self._carry_coded(frame, item.buffers, *item.coded)
        else:
            coded_frames = []
            self._carry(frame, item.buffers, self.block_size, self.frame_size)
        entry = Entry(frame, self.frames[-1], name, coded_frames)
        self.entries.append(entry)
        for place, member in enumerate(item.members):
            self._item(member, entry, place)
        if item.needs_close:
            close = Frame(CLOSE, depth=frame.depth + 1, owner=frame, position=len(item.members))
            self.insert(len(self.frames), close)

    def _carry(
        self, first: Frame, buffers: Sequence[bytes], block_size: int, frame_size: int | None
    ) -> None:
        self.frames.append(first)
        sent = 0
        for buffer in filter(None, buffers):
            size = frame_size or len(buffer)
            for at in range(0, len(buffer), size):
                if sent:
                    self.frames.append(Frame(DATA, owner=first, position=sent))
                frame = self.frames[-1]
                frame.payload = buffer[at : at + size]
                frame.block_log2 = block_size.bit_length() - 1
                sent += len(frame.payload)

    def _carry_coded(
        self, first: Frame, buffers: Sequence[bytes], log2: int, blocks: Sequence[bytes]
    ) -> list[Frame]:
        """Returns the frames that hold a block."""
        starts = accumulate(map(len, buffers), initial=0)
        spans = zip(starts, buffers, strict=False)
        places = [at + n for at, buffer in spans for n in range(0, len(buffer), 1 << log2)]
        frames = [first, *(Frame(DATA, owner=first, position=place) for place in places[1:])]
        for frame, stored in zip(frames, blocks, strict=False):
            frame.payload, frame.block_log2 = stored, log2 + 1
        self.frames += frames
        return frames[: len(blocks)]

    def _index(self) -> tuple[bytearray, list[bytes]]:
        self.seal()
        entries, slots = bytearray(), []
        starts: dict[Frame | int, int] = {0: 2**64 - 1}
        for first, last, name, coded_frames in self.entries:
            starts[first] = len(entries)
            slots.append((crc32(name.encode()), len(entries)))
            entries += struct.pack("<3Q", first.offset, starts[first.owner], first.position)
            entries += struct.pack("<I", len(first.descriptor)) + first.descriptor
            for frame in coded_frames:
                stored = frame.payload
                entries += struct.pack("<QII", frame.payload_offset, len(stored), crc32(stored))
            entries += struct.pack("<Q", last.chain)
        return entries, [struct.pack("<2Q", *slot) for slot in sorted(slots)]
