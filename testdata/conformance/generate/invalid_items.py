"""The streams that break one rule of items.md, with a payload that would suit them otherwise."""

from typing import Any

from .describe import (
    Item,
    Json,
    composite,
    compressed,
    coo,
    extension_fields,
    foreign,
    listed,
    noise,
    octets,
    pack,
    packing,
    paged,
    quantized,
    strided,
    tensor,
    value,
    varint,
)
from .forge import Case, Stream
from .valid import F32, SMALL, piece, region


def bad(item: Item, at: int = 1, kind: str = "Invalid") -> Case:
    """The error is at frame `at`, which by default is the item's own."""
    return Stream(item).finish().fails(kind, at)


def unknown(item: Item) -> Case:
    return bad(item, kind="Unsupported")


def contents(item: Item, at: int = 1, byte: int = 0) -> Case:
    """The error is in the block at `byte` of frame `at`, where each buffer has one frame."""
    return Stream(item, block_size=4096, frame_size=None).finish().fails("Invalid", at, byte)


def raw_value(body: bytes) -> Item:
    return Item(b"\x00\x02" + body)


def long_string(data: bytes) -> Item:
    return Item(b"\x00\x03" + varint(len(data)), buffers=[data])


def packed_as(*fields: bytes, body: bytes = b"\x04\x00") -> Item:
    return Item(b"\x20" + listed(fields) + body)


def csr(pointers: list[int], columns: list[int], name: str = "csr", shape: Any = (2, 3)) -> Item:
    buffers = pack("i", *pointers), pack("i", *columns), noise(len(columns))
    return tensor("uint8", shape, *buffers, layout=compressed(name, "int32", len(columns)))


def pages(shape: list[int], lengths: list[int], table: list[int], page_len: int = 2) -> Item:
    buffers = pack("i", *lengths), pack("i", *table), noise(3 * page_len)
    layout = paged("int32", page_len, 3, len(lengths), len(table))
    return tensor("uint8", shape, *buffers, layout=layout)


def scaled(dtype: str, scales: bytes, q: Json, *zero_points: bytes, **labels: Any) -> Item:
    """One byte of values, which is two `uint4` or one of any 8-bit type."""
    return tensor(dtype, [1 + (dtype == "uint4")], scales, *zero_points, b"\x01", q=q, **labels)


def cases() -> dict[str, Case]:
    affine, scale, e8m0 = quantized("affine", "float32"), F32[:4], "float8_e8m0fnu"
    return {
        "descriptor-empty": bad(Item(b"")),
        "descriptor-ends-in-a-field": bad(raw_value(b"\x05" + bytes(7))),
        "descriptor-extra-byte": bad(raw_value(b"\x00\x00")),
        "varint-not-shortest": bad(raw_value(b"\x03\x81\x00")),
        "varint-2-to-the-64": bad(value(1, tie=2**64)),
        "varint-unending": bad(raw_value(b"\x03" + b"\x80" * 40 + b"\x01")),
        "integer-2-to-the-128": bad(value(2**128)),
        "integer-negative-zero": bad(raw_value(b"\x04\x00")),
        "string-not-utf8": bad(raw_value(b"\x06\x01\xff")),
        "string-surrogate": bad(raw_value(b"\x06\x03\xed\xa0\x80")),
        "string-overlong": bad(raw_value(b"\x06\x02\xc0\x80")),
        "string-longer-than-descriptor": bad(raw_value(b"\x06" + varint(2**40) + b"s")),
        "list-longer-than-descriptor": bad(Item(b"\x04" + varint(2**40) + b"\x02\x00")),
        "long-string-ends-in-a-character": contents(long_string(b"s\xe2\x82")),
        "long-string-fails-in-its-last-block": contents(
            long_string(b"\xff" + b"s" * 4096), byte=4096
        ),
        "label-two-keys": bad(Item(b"\x03\x01k\x02\x02\x00")),
        "label-bit-64": bad(Item(b"\x40\x02\x00")),
        "label-bit-128": bad(Item(b"\x80\x02\x00")),
        "key-not-utf8": bad(Item(b"\x01\x01\xff\x02\x00")),
        "attribute-twice": bad(value(1, attrs=[("a", 1), ("a", 2)])),
        "field-flags-4": bad(value(1, fields=extension_fields(4))),
        "critical-field": unknown(octets(2, fields=extension_fields(2, 3))),
        "critical-field-before-a-strange-body": unknown(
            Item(b"\x20" + extension_fields(1) + b"\x01")
        ),
        "packed-list-not-critical": bad(packed_as(packing("uint8", flags=0))),
        "packed-list-twice": bad(packed_as(packing("uint8"), packing("uint8"))),
        "packed-list-of-kind-2": bad(packed_as(packing("uint8", kind=2))),
        "packed-list-field-too-long": bad(packed_as(packing("uint8", more=b"\x00"))),
        "packed-list-of-float32": unknown(packed_as(packing("float32"))),
        "packed-list-with-another-body": bad(packed_as(packing("uint8"), body=b"\x02\x07\x00")),
        "packed-list-ends-in-an-element": bad(
            Item(b"\x20" + listed([packing("int16")]) + b"\x04\x03", buffers=[b"abc"])
        ),
        "packed-list-in-the-preamble": Stream(fields=listed([packing("uint8")]))
        .finish()
        .fails("Invalid", 0),
        "unknown-item-kind-0": unknown(Item(b"\x00\x00")),
        "unknown-item-kind-11": unknown(Item(b"\x00\x0b")),
        "unknown-value-kind": unknown(raw_value(b"\x08")),
        "unknown-dtype-0": unknown(tensor(0, [0])),
        "unknown-dtype-29": unknown(tensor(29, [0])),
        "unknown-layout": unknown(tensor("uint8", [0], layout={"name": 7})),
        "unknown-index-type": unknown(tensor("uint8", [1], layout=coo(29, 0, 1))),
        "unknown-scheme": unknown(scaled("int8", scale, affine | {"scheme": 4})),
        "unknown-granularity": unknown(scaled("int8", scale, affine | {"granularity": 3})),
        "unknown-scale-type": unknown(scaled("int8", scale, quantized("affine", 29))),
        "unknown-zero-point-type": unknown(
            scaled("int8", scale, quantized("affine", "float32", 29))
        ),
        "dtype-extension-no-name": bad(tensor({"name": "", "bits": 8}, [0])),
        "dtype-extension-known-name": bad(tensor({"name": "float32", "bits": 32}, [0])),
        "dtype-extension-width-0": bad(tensor({"name": "x", "bits": 0}, [0])),
        "dtype-extension-width-12": bad(tensor({"name": "x", "bits": 12}, [0])),
        "dtype-extension-width-2-to-the-32": bad(tensor({"name": "x", "bits": 2**32}, [0])),
        "shape-rank-65": bad(octets(*[1] * 65)),
        "shape-product-2-to-the-63": bad(tensor("bit", [2**32, 2**31])),
        "shape-product-wraps": bad(tensor("uint8", [2**32, 2**32])),
        "shape-product-beside-zero": bad(tensor("uint8", [0, 2**63])),
        "bytes-2-to-the-63": bad(tensor("int16", [2**62])),
        "bytes-2-to-the-63-in-row-major-form": bad(
            tensor("int16", [2**62], noise(2), layout=strided([0], 0, 1))
        ),
        "bytes-2-to-the-63-in-all-buffers": bad(
            tensor("int64", [1], layout=coo("int64", 2**59, 1))
        ),
        "spare-bits-in-values": contents(tensor("int4", [3], b"\x21\x13")),
        "spare-bits-in-a-later-block": contents(
            tensor("bit", [32769], bytes(4096) + b"\x02"), byte=4096
        ),
        "spare-bits-in-scales": contents(
            scaled("int8", b"\x41", quantized("affine", "float6_e2m3fn"))
        ),
        "spare-bits-in-zero-points": contents(
            scaled("uint4", scale, quantized("affine", "float32", "uint4"), b"\x18"), 2
        ),
        "strided-too-few-strides": bad(
            tensor("uint8", [1, 2], noise(2), layout=strided([1], 0, 2))
        ),
        "strided-past-the-end": bad(
            tensor("uint8", [2, 2], noise(4), layout=strided([2, 1], 1, 4))
        ),
        "strided-before-the-start": bad(tensor("uint8", [3], noise(3), layout=strided([-1], 1, 3))),
        "strided-span-wraps": bad(tensor("uint8", [5], noise(1), layout=strided([2**62], 0, 1))),
        "strided-scalar-not-stored": bad(tensor("uint8", [], layout=strided([], 0, 0))),
        "index-type-int16": bad(tensor("uint8", [1], layout=coo("int16", 0, 1))),
        "coo-sparse-rank-above-rank": bad(tensor("uint8", [1], layout=coo("int32", 0, 2))),
        "coo-coordinate-past-its-axis": contents(
            tensor("uint8", [9, 2], pack("i", 8, 2), b"\x01", layout=coo("int32", 1, 2))
        ),
        "coo-coordinate-negative": contents(
            tensor("uint8", [2**33], pack("i", -1), b"\x01", layout=coo("int32", 1, 1))
        ),
        "coo-coordinate-in-a-later-frame": Stream(
            tensor("uint8", [1], pack("q", *[0] * 512, 1), noise(513), layout=coo("int64", 513, 1)),
            **SMALL,
        )
        .finish()
        .fails("Invalid", 2, byte=0),
        "csr-rank-3": bad(csr([0, 0, 1], [0], shape=(2, 3, 1))),
        "csr-pointers-start-above-0": contents(csr([1, 1, 2], [0, 1])),
        "csr-pointers-fall": contents(csr([0, 2, 1, 2], [0, 1], shape=(3, 3))),
        "csr-pointers-end-short": contents(csr([0, 1, 1], [0, 1])),
        "csr-pointer-above-entries": contents(csr([0] + [2] * 1024, [0], shape=(1024, 1))),
        "csr-pointers-fall-across-blocks": contents(
            csr([0] + [1] * 1023 + [0, 1], [0], shape=(1025, 1)), byte=4096
        ),
        "csr-column-past-its-axis": contents(csr([0, 1, 2], [0, 3]), 2),
        "csc-rank-1": bad(csr([0, 1], [0], "csc", shape=(1,))),
        "csc-row-past-its-axis": contents(csr([0, 1, 2, 2], [0, 2], "csc"), 2),
        "paged-rank-0": bad(pages([], [1], [0])),
        "paged-page-len-0": bad(pages([0], [0], [], page_len=0)),
        "paged-tokens-without-sequences": bad(pages([1], [], [])),
        "paged-table-without-sequences": bad(pages([0], [], [0])),
        "paged-lengths-fall-short": contents(pages([4], [2, 1], [0, 1])),
        "paged-length-passes-the-tokens": contents(pages([1], [2] + [0] * 1024, [0])),
        "paged-length-negative": contents(pages([1], [-1, 2], [0])),
        "paged-table-too-long": contents(pages([2], [2], [0, 1])),
        "paged-table-too-short-fails-last": contents(pages([4], [4] + [0] * 1024, [0]), byte=4096),
        "paged-page-past-the-pool": contents(pages([3], [3], [0, 3]), 2),
        "layout-extension-no-name": bad(tensor("uint8", [1], layout=foreign(""))),
        "layout-extension-256-buffers": bad(tensor("uint8", [1], *[b""] * 256, layout=foreign())),
        "quantization-axis-past-the-rank": bad(
            scaled("int8", scale, quantized("affine", "float32", axis=1))
        ),
        "quantization-block-len-0": bad(
            scaled("int8", scale, quantized("affine", "float32", axis=0, len=0))
        ),
        "affine-bool-elements": bad(scaled("bool", scale, affine)),
        "affine-wide-float-elements": bad(tensor("float32", [1], scale, scale, q=affine)),
        "affine-integer-scales": bad(scaled("int8", scale, quantized("affine", "int32"))),
        "affine-narrow-float-zero-points": bad(
            scaled("int8", scale, quantized("affine", "float32", "float8_e5m2"), b"\x00")
        ),
        "nf4-uint8-elements": bad(scaled("uint8", scale, quantized("nf4", "float32"))),
        "nf4-integer-scales": bad(scaled("uint4", scale, quantized("nf4", "int32"))),
        "nf4-zero-points": bad(
            scaled("uint4", scale, quantized("nf4", "float32", "uint8"), b"\x00")
        ),
        "mx-uint8-elements": bad(scaled("uint8", b"\x7f", quantized("mx", e8m0, axis=0, len=32))),
        "mx-float32-scales": bad(scaled("int8", scale, quantized("mx", "float32", axis=0, len=32))),
        "mx-zero-points": bad(
            scaled("int8", b"\x7f", quantized("mx", e8m0, "int8", axis=0, len=32), b"\x00")
        ),
        "mx-per-channel": bad(scaled("int8", b"\x7f", quantized("mx", e8m0, axis=0))),
        "list-member-with-a-key": bad(composite("list", value(1, key=0)), 2),
        "tuple-member-with-a-key": bad(composite("tuple", value(1, key="")), 2),
        "map-member-without-a-key": bad(composite("map", value(1)), 2),
        "map-string-key-twice": bad(composite("map", *(value(1, key=k) for k in "aba")), 4),
        "map-integer-key-twice": bad(composite("map", *[value(1, key=-1)] * 2, counted=False), 3),
        "partition-without-a-count": bad(region("partition", [1], piece([0], 1), counted=False)),
        "partition-shape-product": bad(region("partition", [0, 2**63])),
        "partition-bytes-2-to-the-63": bad(
            composite("partition", octets(1), whole=("int16", [2**62]))
        ),
        "partition-no-members": bad(region("partition", [1])),
        "partition-scalar-twice": bad(region("partition", [], piece([]), piece([])), 3),
        "partition-gap": bad(region("partition", [3], piece([0], 1), piece([2], 1)), 3),
        "partition-overlap-hides-gap": bad(
            region("partition", [2, 2], piece([0, 0], 1, 2), piece([0, 0], 2, 1)), 3
        ),
        "partition-overlap-fails-last": bad(region("partition", [3], *[piece([0], 1)] * 3), 4),
        "piece-is-a-value": bad(region("partition", [], value(1, origin=[])), 2),
        "piece-is-a-group": bad(region("partition", [0], composite("list", origin=[0])), 2),
        "piece-without-an-origin": bad(region("partition", [2], octets(2)), 2),
        "piece-of-a-scalar-without-an-origin": bad(region("partition", [], octets()), 2),
        "piece-origin-too-long": bad(region("partition", [2], piece([0, 0], 2)), 2),
        "piece-of-another-rank": bad(region("partition", [2], piece([0], 2, 1)), 2),
        "piece-of-another-type": bad(
            region("partition", [1], tensor("int8", [1], b"\x01", origin=[0])), 2
        ),
        "piece-quantized-in-an-integer-whole": bad(
            region("partition", [1], scaled("uint8", scale, affine, origin=[0])), 2
        ),
        "piece-outside-the-whole": bad(region("overlay-add", [2], piece([0], 2), piece([1], 2)), 3),
        "piece-empty-outside-the-whole": bad(
            region("partition", [1], piece([2], 0), piece([0], 1)), 2
        ),
        "piece-origin-wraps": bad(
            region("overlay-add", [2], piece([0], 2), piece([2**64 - 1], 2)), 3
        ),
        "overlay-without-a-count": bad(region("overlay-add", [1], piece([0], 1), counted=False)),
        "overlay-no-members": bad(region("overlay-replace", [0])),
        "overlay-base-too-small": bad(
            region("overlay-replace", [2], piece([0], 1), piece([1], 1)), 2
        ),
    }
