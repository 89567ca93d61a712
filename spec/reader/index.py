"""The index that a stream's items call for (frames.md, "The index")."""

import struct
from collections.abc import Iterator
from zlib import crc32

from .elements import Buffer
from .errors import require
from .fields import Fields
from .frames import Frame
from .items import Item

SLOT = struct.Struct("<QQ")
NO_PARENT = 2**64 - 1


def preorder(items: list[Item]) -> Iterator[Item]:
    for item in items:
        yield item
        yield from preorder(item.members)


def read_index(frame: Frame, items: list[Item]) -> list[Buffer]:
    """Checks an Index frame, and returns its buffers, which check themselves as they fill."""
    expected, slots, starts = bytearray(), [], {}
    for item in preorder(items):
        own = item.frame
        starts[own.offset] = len(expected)
        slots.append((crc32(item.name.encode()), len(expected)))
        parent = starts[own.owner] if item.parent else NO_PARENT
        expected += struct.pack("<QQQI", own.offset, parent, own.position, len(own.descriptor))
        expected += own.descriptor + (item.coded.records if item.coded else b"")
        expected += struct.pack("<Q", item.chain)

    require((frame.depth, frame.owner, frame.position) == (0, 0, len(slots)), "entries are counted")
    fields = Fields(frame.descriptor)
    require(fields.varint() == len(expected), "the index declares the length of its entries")
    fields.finish()
    entries = Buffer(len(expected))

    def check_slots(buffer: Buffer, start: int) -> None:
        recent = list(SLOT.iter_unpack(buffer.data[max(start - SLOT.size, 0) :]))
        require(recent == sorted(set(recent)), "each slot is above the one before it")
        if not buffer.left:
            found = (entries.data, list(SLOT.iter_unpack(buffer.data)))
            require(found == (expected, sorted(slots)), "the index agrees with the items")

    return [entries, Buffer(SLOT.size * len(slots), check_slots)]
