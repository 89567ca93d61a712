"""The streams that break one rule of frames.md, or two to show which is checked first."""

from typing import Any

from .describe import Item, composite, extension_fields, nest, noise, octets, tensor, value, varint
from .forge import (
    ABORT,
    CANCEL,
    CLOSE,
    DATA,
    END,
    INDEX,
    PING,
    PREAMBLE,
    Case,
    Frame,
    Stream,
    extension,
)
from .valid import CSR, SMALL

PAIR = composite("list", octets(70), octets(70))
OPEN = composite("list", value(1), counted=False)
PAYLOAD: dict[str, Any] = {"payload": b"\x01", "block_log2": 12}


def done(*items: Item, **options: Any) -> Stream:
    return Stream(*items, **options).finish()


def one() -> Stream:
    """Preamble, an Item with a prefix of 128 bytes and a payload of 5, End."""
    return done(octets(5))


def split() -> Stream:
    """Preamble, an Item and two Data frames, End."""
    return done(octets(8200), **SMALL)


def indexed(tamper: Any = None) -> Stream:
    """Preamble, a list and its two members, Index with the entries, Data with the slots, End."""
    return Stream(PAIR, index=True).finish(tamper)


def wrong(stream: Stream, at: int, kind: str = "Invalid", **changes: Any) -> Case:
    return stream.edit(at, **changes).fails(kind, at)


def stray(stream: Stream, at: int, frame: Frame, kind: str = "Invalid") -> Case:
    """`at` is where `frame` goes, counted from the start."""
    return stream.insert(at, frame).fails(kind, at)


def control(stream: Stream, at: int, kind: int, owner: int, **header: Any) -> Case:
    """A stray frame that belongs to frame `owner`."""
    return stray(stream, at, Frame(kind, owner=stream.frames[owner], **header))


def preamble(descriptor: bytes, kind: str = "Invalid", **changes: Any) -> Case:
    return wrong(done(), 0, kind, descriptor=descriptor, **changes)


def cancelled() -> Stream:
    """Preamble, a list and one of its two members, Cancel, End."""
    return Stream().cancel(PAIR, after=2).finish()


def bad_entry(byte: int) -> Case:
    def tamper(entries: bytearray, _slots: list[bytes]) -> None:
        entries[byte] ^= 1

    return indexed(tamper).fails("Invalid", -2, byte=0)


def bad_slot(byte: int) -> Case:
    def tamper(_entries: bytearray, slots: list[bytes]) -> None:
        slots[-1] = slots[-1][:byte] + bytes([slots[-1][byte] ^ 1]) + slots[-1][byte + 1 :]

    return indexed(tamper).fails("Invalid", -2, byte=0)


def many_slots(tamper: Any, byte: int) -> Case:
    """257 slots fill a block and start another."""
    stream = Stream(*[value(None)] * 257, index=True)
    return stream.finish(tamper).fails("Invalid", -2, byte=byte)


def spliced() -> Case:
    """Two saves of the same shapes, joined at a frame."""
    old, new = (done(tensor("uint8", [1], byte), octets(1)) for byte in (b"\x01", b"\x02"))
    case = old.fails("OutOfSequence", 2)
    at = case.statement["offset"]
    return case._replace(data=new.seal()[:at] + case.data[at:])


def followed(extra: bytes) -> Case:
    data = one().seal()
    return Case(data + extra, {"kind": "TrailingBytes", "offset": len(data)})


def at_start(kind: str, data: bytes) -> Case:
    return Case(data, {"kind": kind, "offset": 0})


def cases() -> dict[str, Case]:
    return {
        "empty": at_start("Empty", b""),
        "signature-missing": at_start("NotAStream", b"PK\x03\x04" + bytes(124)),
        "signature-wrong-in-a-short-input": at_start("NotAStream", b"\x89P"),
        "signature-wrong-in-its-last-byte": one().fails("NotAStream", 0, flip=3),
        "cut-in-the-signature": one().cut("Truncated", 0, 2),
        "cut-in-a-header": one().cut("Truncated", 1, 59),
        "cut-in-a-prefix": one().cut("Truncated", 1, 100),
        "cut-in-a-block": one().cut("Truncated", 1, 130),
        "cut-in-padding": one().cut("Truncated", 1, 140),
        "cut-between-frames-of-a-buffer": split().cut("Truncated", 2),
        "cut-before-end": one().cut("Truncated", -1),
        "cut-in-the-last-byte": one().cut("Truncated", -1, 63),
        "cut-in-the-index": indexed().cut("Truncated", -2),
        "cut-in-a-composites-own-frame": done(composite("list", value(1), key="k")).cut(
            "Truncated", 1, 100
        ),
        "cut-after-a-composite": done(PAIR).cut("Truncated", -1),
        "cut-in-padding-after-a-composite": done(PAIR).cut("Truncated", 3, 200),
        "torn-before-any-member": done(PAIR).cut("TornComposite", 2),
        "torn-between-members": done(PAIR).cut("TornComposite", 3),
        "torn-in-the-last-member": done(PAIR).cut("TornComposite", 3, 130),
        "torn-before-close": done(OPEN).cut("TornComposite", 3),
        "torn-by-end": done(PAIR).drop(3).fails("TornComposite", -1),
        "torn-by-end-of-an-open-group": done(OPEN).drop(3).fails("TornComposite", -1),
        "torn-by-index": indexed().drop(3).fails("TornComposite", 3),
        "torn-before-index-is-missed": indexed().drop(3, 4, 5).fails("TornComposite", -1),
        "trailing-zero": followed(b"\x00"),
        "trailing-stream": followed(done().seal()),
        "damaged-sync": wrong(one(), 1, "Damaged", lies={"sync": b"\x89TWH"}),
        "damaged-preamble": one().fails("Damaged", 0, flip=60),
        "damaged-header": one().fails("Damaged", 1, flip=37),
        "damaged-header-crc": one().fails("Damaged", 1, flip=56),
        "damaged-table": one().fails("Damaged", 1, flip=60),
        "damaged-descriptor": one().fails("Damaged", 1, flip=66),
        "damaged-prefix-zeros": one().fails("Damaged", 1, flip=127),
        "damaged-block": one().fails("Damaged", 1, byte=0, flip=4),
        "damaged-second-block": done(octets(4100), block_size=4096).fails(
            "Damaged", 1, byte=4096, flip=3
        ),
        "damaged-padding": one().fails("Damaged", 1, byte=5, flip=58),
        "damaged-end-zeros": one().fails("Damaged", -1, flip=63),
        "damaged-index": indexed().fails("Damaged", 4, byte=0, flip=9),
        "damaged-skippable-frame": one()
        .insert(2, extension(payload=noise(9)))
        .fails("Damaged", 2, byte=0, flip=1),
        "damaged-cancelled-item": cancelled().fails("Damaged", 2, byte=0, flip=0),
        "sequence-offset": wrong(one(), 1, "OutOfSequence", lies={"offset": 0}),
        "sequence-offset-before-flags": wrong(
            one(), 1, "OutOfSequence", lies={"offset": 0}, flags=0
        ),
        "sequence-chain": wrong(one(), 1, "OutOfSequence", lies={"chain": 0}),
        "sequence-first-chain": wrong(one(), 0, "OutOfSequence", lies={"chain": 0}),
        "sequence-spliced": spliced(),
        "flags-0-on-a-known-kind": wrong(one(), 1, flags=0),
        "flags-3-on-a-known-kind": wrong(one(), 1, flags=3),
        "flags-4-on-an-extension": stray(one(), 1, extension(flags=4)),
        "block-log2-11": wrong(one(), 1, block_log2=11),
        "block-log2-25": wrong(one(), 1, block_log2=25),
        "block-log2-0-with-a-payload": wrong(one(), 1, block_log2=0),
        "block-log2-without-a-payload": wrong(done(value(1)), 1, block_log2=12),
        "limit-descriptor": wrong(one(), 1, "OverLimit", lies={"descriptor_len": 2**24 + 1}),
        "limit-payload-1-tib": wrong(one(), 1, "OverLimit", lies={"payload_len": 2**40}),
        "limit-tensor-1-tib": done(tensor("float32", [2**38], noise(4096)), **SMALL).fails(
            "OverLimit", 1
        ),
        "limit-tensor-passed-by-one": done(
            tensor("uint8", [2**36 + 1], noise(4096)), **SMALL
        ).fails("OverLimit", 1),
        "limit-members-met": done(composite("list", count=2**30)).cut("TornComposite", -1),
        "limit-members-passed-by-one": done(composite("list", count=2**30 + 1)).fails(
            "OverLimit", 1
        ),
        "limit-long-bytes-1-tib": done(Item(b"\x00\x04" + varint(2**40))).fails("OverLimit", 1),
        "limit-4-billion-members": done(composite("list", count=4 * 10**9)).fails("OverLimit", 1),
        "limit-most-members": done(composite("list", count=2**64 - 2)).fails("OverLimit", 1),
        "limit-nesting-65-deep": done(nest(64, composite("list"))).fails("OverLimit", 65),
        "preamble-missing": one().drop(0).fails("Invalid", 0),
        "preamble-after-ping": stray(one(), 0, Frame(PING)),
        "preamble-after-abort": stray(one(), 0, Frame(ABORT)),
        "preamble-after-extension": stray(one(), 0, extension()),
        "preamble-twice": stray(one(), 1, Frame(PREAMBLE, b"\x01\x00\x00\x00\x00")),
        "preamble-no-descriptor": preamble(b""),
        "preamble-version-0": preamble(b"\x00\x00\x00\x00\x00", "Unsupported"),
        "preamble-version-2": preamble(
            b"\x02", "Unsupported", depth=1, owner=2, position=3, **PAYLOAD
        ),
        "preamble-index-2": preamble(b"\x01\x00\x02\x00\x00"),
        "preamble-unknown-root": done(root=5).fails("Unsupported", 0),
        "preamble-unknown-root-before-strange-metadata": preamble(
            b"\x01\x00\x00\x05\xff", "Unsupported"
        ),
        "preamble-critical-field": done(fields=extension_fields(0, 1)).fails("Unsupported", 0),
        "preamble-name-twice": done(metadata=[("a", 1), ("b", 2), ("a", 1)]).fails("Invalid", 0),
        "preamble-extra-byte": preamble(b"\x01\x00\x00\x00\x00\x00"),
        "preamble-position": wrong(done(), 0, position=1),
        "preamble-payload": wrong(done(), 0, **PAYLOAD),
        "item-depth": wrong(done(PAIR), 2, depth=0),
        "item-owner": wrong(done(PAIR), 2, owner=0),
        "item-position": wrong(done(PAIR), 3, position=0),
        "item-position-counts-cancelled": wrong(
            Stream().cancel(PAIR, 1).add(value(1)).finish(), 3, position=1
        ),
        "item-payload-missing": wrong(one(), 1, payload=b"", block_log2=0),
        "item-payload-too-long": wrong(one(), 1, payload=noise(6)),
        "item-payload-not-whole-blocks": wrong(split(), 1, payload=noise(4000)),
        "item-payload-on-a-value": wrong(done(value(1)), 1, **PAYLOAD),
        "item-payload-on-a-group": wrong(done(PAIR), 1, **PAYLOAD),
        "item-payload-spans-buffers": wrong(done(CSR), 1, payload=b"".join(CSR.buffers)),
        "item-while-data-is-due": done(CSR, value(1)).drop(3).fails("Invalid", 3),
        "data-not-due": control(one(), 2, DATA, 1, position=5, **PAYLOAD),
        "data-depth": wrong(done(composite("list", CSR)), 3, depth=1),
        "data-owner": wrong(done(CSR), 2, owner=0),
        "data-position-restarts": wrong(done(CSR), 2, position=0),
        "data-descriptor": wrong(done(CSR), 2, descriptor=b"\x00"),
        "data-no-payload": wrong(done(CSR), 2, payload=b"", block_log2=0),
        "data-block-size-changes": wrong(split(), 3, block_log2=13),
        "data-frame-size-changes": wrong(split(), 2, payload=noise(4104)),
        "close-at-the-top": stray(one(), 2, Frame(CLOSE)),
        "close-of-a-counted-group": control(done(PAIR), 3, CLOSE, 1, depth=1, position=1),
        "close-while-data-is-due": done(composite("list", CSR, counted=False))
        .drop(4)
        .fails("Invalid", 4),
        "close-depth": wrong(done(OPEN), 3, depth=0),
        "close-owner": wrong(done(OPEN), 3, owner=0),
        "close-position": wrong(done(OPEN), 3, position=2),
        "close-descriptor": wrong(done(OPEN), 3, descriptor=b"\x00"),
        "cancel-before-any-item": stray(one(), 1, Frame(CANCEL)),
        "cancel-of-a-complete-item": control(one(), 2, CANCEL, 1),
        "cancel-of-a-member": control(done(composite("list", CSR)), 3, CANCEL, 2),
        "cancel-of-the-index": control(indexed(), 5, CANCEL, 4),
        "cancel-position": wrong(cancelled(), 3, position=1),
        "cancel-payload": wrong(cancelled(), 3, **PAYLOAD),
        "ping-owner": stray(one(), 1, Frame(PING, owner=128)),
        "ping-descriptor": stray(one(), 1, Frame(PING, b"\x00")),
        "ping-payload": stray(one(), 1, Frame(PING, **PAYLOAD)),
        "abort": stray(one(), 2, Frame(ABORT, b"out of memory"), "Aborted"),
        "abort-within-a-member": stray(done(composite("list", CSR)), 3, Frame(ABORT), "Aborted"),
        "abort-reason-not-utf8": stray(one(), 1, Frame(ABORT, b"\xff\x1b[2J"), "Aborted"),
        "abort-after-the-index": stray(indexed(), 6, Frame(ABORT), "Aborted"),
        "abort-position": stray(one(), 1, Frame(ABORT, position=1)),
        "abort-payload": stray(one(), 1, Frame(ABORT, **PAYLOAD)),
        "critical-frame": stray(one(), 1, extension(flags=1), "Unsupported"),
        "critical-frame-kind-0": stray(done(CSR), 2, extension(0, flags=3), "Unsupported"),
        "extension-frame-no-name": stray(one(), 1, Frame(200, flags=0)),
        "extension-frame-name-not-utf8": stray(one(), 1, Frame(200, b"\x01\xff")),
        "end-position": wrong(one(), -1, position=2),
        "end-position-counts-members": wrong(done(PAIR), -1, position=3),
        "end-owner-without-an-index": wrong(one(), -1, owner=128),
        "end-owner-misses-the-index": wrong(indexed(), -1, owner=0),
        "end-descriptor": wrong(one(), -1, descriptor=b"\x00"),
        "end-while-data-is-due": done(CSR).drop(3).fails("Invalid", -1),
        "end-while-a-members-data-is-due": done(composite("list", CSR))
        .drop(4)
        .fails("Invalid", -1),
        "end-within-an-item-longer-than-the-stream": done(
            tensor("uint8", [2**20], noise(4096)), **SMALL
        ).fails("Invalid", -1),
        "end-within-the-index": indexed().drop(5).fails("Invalid", -1),
        "end-in-place-of-the-index": stray(indexed().drop(4, 5, 6), 4, Frame(END, position=1)),
        "index-not-promised": stray(done(), 1, Frame(INDEX, b"\x00")),
        "index-twice": stray(done(index=True), 2, Frame(INDEX, b"\x00")),
        "index-then-an-item": stray(done(index=True), 2, done(value(1)).frames[1]),
        "index-owner": wrong(indexed(), 4, owner=128),
        "index-position": wrong(indexed(), 4, position=2),
        "index-length": indexed(lambda entries, _: entries.append(0)).fails("Invalid", 4),
        "index-length-1-tib": wrong(indexed(), 4, descriptor=varint(2**40)),
        "index-descriptor-extra-byte": wrong(done(index=True), 1, descriptor=b"\x00\x00"),
        "index-entry-offset": bad_entry(0),
        "index-entry-parent": bad_entry(8),
        "index-entry-position": bad_entry(16),
        "index-entry-descriptor-len": bad_entry(24),
        "index-entry-descriptor": bad_entry(30),
        "index-entry-chain": bad_entry(-1),
        "index-slot-hash": bad_slot(0),
        "index-slot-hash-above-32-bits": bad_slot(4),
        "index-slot-start": bad_slot(8),
        "index-slots-out-of-order": many_slots(lambda _, slots: slots.reverse(), 0),
        "index-slot-twice": many_slots(
            lambda _, slots: slots.insert(0, slots[0]) or slots.pop(), 0
        ),
    }
