"""Compressed streams and deltas (coded.md). Blocks are assembled by hand from codings.md."""

import struct
from collections.abc import Sequence
from typing import Any
from zlib import crc32

from .describe import (
    Item,
    blob,
    composite,
    coo,
    listed,
    noise,
    pack,
    packing,
    tensor,
    value,
    varint,
)
from .forge import PING, Case, Frame, Stream

BLOCK = 4096
# The examples of codings.md.
WEIGHTS = pack("H", *[0x3F80, 0xBF80, 0x4000, 0x3F80, 0x3F00, 0x3F80, 0xBF80, 0x3E80, 0x3F80] * 2)
PLANES = bytes.fromhex("010201 0280240900 010011 047f807e0200 5525523517 007d7d")
WORDS = [0x3F80, 0x3800, 0xBF80, 0x3F00, 0xB880, 0x4000, 0x3F80, 0x3800, 0x3E80, 0xBF00]
OLD = pack("H", *WORDS)
NEW = pack("H", *[word + {1: 1, 6: -1, 7: -5}.get(at, 0) for at, word in enumerate(WORDS)])
SPARSE = bytes.fromhex("03 ca23ed38 c6edf10c 020108 40f00aa2078214308e0d")


def field(name: str, *data: int, flags: int = 1) -> bytes:
    return bytes([flags]) + blob(name) + blob(bytes(data))


def raw(block: bytes) -> bytes:
    return b"\x00" + block


def run(byte: int, length: int) -> bytes:
    """Planes of width 1, whose one plane is one run."""
    return bytes([1, 1, 0, 1, byte]) + varint(length - 1)


def unchanged(base: bytes) -> bytes:
    return struct.pack("<BI", 2, crc32(base))


def replaced(base: bytes, new: bytes) -> bytes:
    return struct.pack("<BII", 5, crc32(base), crc32(new)) + raw(new)


def coded(
    name: str, blocks: Sequence[bytes], dtype: str, shape: list[int], *buffers: bytes, **more: Any
) -> Item:
    """A tensor of these logical `buffers`, which is stored as `blocks`."""
    log2 = more.pop("log2", 12)
    more.setdefault("fields", listed([field(name, log2)]))
    item = tensor(dtype, shape, *buffers, **more)
    item.coded = log2, blocks
    return item


def octets(name: str, logical: bytes, *blocks: bytes, **more: Any) -> Item:
    return coded(name, blocks, "uint8", [len(logical)], logical, **more)


def stream(name: str, *items: Item, **options: Any) -> Stream:
    options.setdefault("fields", listed([field(name)]))
    return Stream(*items, canonical=False, **options)


def with_base(case: Case, name: str = "delta-base") -> Case:
    return Case(case.data, case.statement | {"base": name})


def three_blocks() -> Item:
    logical = bytes(BLOCK) + b"\x07" * BLOCK + noise(5)
    return octets("compress", logical, run(0, BLOCK), run(7, BLOCK), raw(noise(5)), key="w")


def sparse_tensor(index: int) -> Item:
    buffers, layout = (pack("i", index), b"\x09"), coo("int32", 1, 1)
    return coded("compress", [*map(raw, buffers)], "uint8", [3], *buffers, layout=layout)


def stepped(block: bytes = SPARSE) -> Item:
    return coded("delta", [block], "bfloat16", [10], NEW, key="w")


def valid() -> dict[str, Case]:
    weights = coded("compress", [PLANES], "bfloat16", [18], WEIGHTS, key="weights")
    tree = composite("map", three_blocks(), value(7, key="step"), weights, key="model")
    zeros = octets("compress", bytes(1 << 16), run(0, 1 << 16), log2=18)
    base = bytes(BLOCK) + noise(3)
    blocks = unchanged(base[:BLOCK]), replaced(noise(3), b"new")
    longer = octets("delta", bytes(BLOCK) + b"new", *blocks, key="v")
    streams = {
        "compress-nothing": stream("compress", value(1)),
        "compress-planes": stream("compress", weights),
        "compress-three-blocks": stream("compress", three_blocks()),
        "compress-largest-block-size": stream("compress", zeros),
        "compress-whole-raw-block": stream(
            "compress", octets("compress", noise(BLOCK), raw(noise(BLOCK)))
        ),
        "compress-no-elements": stream("compress", octets("compress", b""), index=True),
        "compress-two-buffers": stream("compress", sparse_tensor(2), index=True),
        "compress-tree-with-index": stream(
            "compress", tree, tensor("uint8", [1], b"x"), index=True
        ),
        "compress-ping-between-blocks": stream("compress", three_blocks(), index=True).insert(
            2, Frame(PING)
        ),
        "compress-cancel": stream("compress", index=True).cancel(three_blocks(), 2).add(weights),
        **{
            name: Stream(
                tensor("uint8", [len(base)], base, key="v"), tensor("bfloat16", [10], w, key="w")
            )
            for name, w in [
                ("delta-base", OLD),
                ("delta-base-changed", OLD[:-1] + b"\x00"),
                ("delta-base-updated", NEW),
            ]
        },
        "delta-of-new-items": stream("delta", weights),
    }
    return {name: made.valid() for name, made in streams.items()} | {
        "delta-sparse": with_base(stream("delta", stepped()).valid()),
        "delta-with-index": with_base(
            stream("delta", longer, weights, stepped(), index=True).valid()
        ),
    }


def invalid() -> dict[str, Case]:
    def head(item: Item, name: str = "delta", **options: Any) -> Case:
        return stream(name, item, **options).finish().fails("Invalid", 1)

    def block(item: Item, kind: str = "Invalid") -> Case:
        return stream("delta", item).finish().fails(kind, 1, 0)

    def preamble(*fields: bytes) -> Case:
        return Stream(fields=listed(fields)).finish().fails("Invalid", 0)

    def labelled(*fields: bytes) -> Case:
        return head(octets("compress", b"x", raw(b"x"), fields=listed(fields)))

    def edited(at: int, **changes: Any) -> Case:
        return stream("compress", three_blocks()).finish().edit(at, **changes).fails("Invalid", at)

    def spoil_record(entries: bytearray, _: list[bytes]) -> None:
        entries[-9] ^= 1

    one, delta = octets("compress", b"x", raw(b"x")), listed([field("delta", 12)])
    indexed = stream("compress", one, index=True).finish(spoil_record)
    huge = coded("compress", [run(0, BLOCK)], "uint8", [2**37], bytes(BLOCK))
    return {
        "compress-preamble-with-data": preamble(field("compress", 12)),
        "compress-preamble-not-critical": preamble(field("compress", flags=0)),
        "compress-and-delta-in-the-preamble": preamble(field("compress"), field("delta")),
        "compress-not-promised": head(one, fields=b"\x00"),
        "delta-not-promised": head(stepped(), "compress"),
        "compress-field-without-data": labelled(field("compress")),
        "compress-field-not-critical": labelled(field("compress", 12, flags=2)),
        "compress-field-twice": labelled(field("compress", 12), field("compress", 12)),
        "compress-and-packed-list": labelled(field("compress", 12), packing("uint8")),
        "compress-blocks-of-2-kib": labelled(field("compress", 11)),
        "compress-blocks-of-512-kib": labelled(field("compress", 19)),
        "compress-a-value": head(value(1, fields=listed([field("compress", 12)]))),
        "delta-of-two-buffers": head(
            tensor("uint8", [3], b"", b"", layout=coo("int32", 0, 1), fields=delta)
        ),
        "delta-with-tail-bits": head(coded("delta", [unchanged(b"\x01")], "int4", [1], b"\x01")),
        "compress-stored-too-long": head(octets("compress", b"x", raw(b"xy"))),
        "delta-stored-too-long": head(octets("delta", b"x", replaced(b"x", b"xy"))),
        "compress-frame-without-payload": edited(2, payload=b"", block_log2=0),
        "compress-frame-block-size": edited(1, block_log2=12),
        "compress-position-of-stored-bytes": edited(2, position=len(run(0, BLOCK))),
        "compress-block-ends-early": block(octets("compress", b"xy", raw(b"x"))),
        "compress-unknown-method": block(octets("compress", b"x", b"\x06x")),
        "compress-holds-a-delta": block(octets("compress", bytes(9), unchanged(bytes(9)))),
        "delta-holds-a-compressed-block": with_base(block(stepped(raw(NEW)))),
        "compress-index-out-of-bounds": block(sparse_tensor(3)),
        "compress-damaged-block": stream("compress", one).finish().fails("Damaged", 1, 0, flip=1),
        "compress-record-disagrees": indexed.fails("Invalid", -2, 0),
        "compress-expands-past-the-limit": stream("compress", huge).finish().fails("OverLimit", 1),
        "delta-wrong-base": with_base(block(stepped(), "Mismatch"), "delta-base-changed"),
        "delta-already-applied": with_base(block(stepped(), "Mismatch"), "delta-base-updated"),
        "delta-wrong-result": with_base(
            block(stepped(SPARSE[:5] + bytes(4) + SPARSE[9:]), "Damaged")
        ),
    }
