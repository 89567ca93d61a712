"""The streams that every reader must accept."""

from math import inf
from typing import Any

from .describe import (
    BITS,
    Item,
    composite,
    compressed,
    coo,
    extension_fields,
    foreign,
    long_value,
    nest,
    noise,
    octets,
    pack,
    packed,
    paged,
    quantized,
    strided,
    tensor,
    value,
)
from .forge import PING, ROOTS, Case, Frame, Stream, extension

SMALL: dict[str, Any] = {"block_size": 4096, "frame_size": 4096}
VALUES = [
    None,
    False,
    True,
    0,
    127,
    128,
    2**64,
    2**128 - 1,
    -1,
    -(2**63),
    1 - 2**128,
    0.1,
    -0.0,
    inf,
    5e-324,
    {"float": "7ff4000000000001"},
    "",
    "na\u00efve \U0001f9ee\x00",
    b"",
    b"\x00\xff",
]
F32 = pack("f", 1.5, -2, 3.25)


def five(dtype: Any, bits: int) -> Item:
    """Five elements, so that every narrow type leaves spare bits."""
    packed = int.from_bytes(noise(5 * 16 + 1, str(dtype)), "little") % (1 << 5 * bits)
    return tensor(dtype, [5], packed.to_bytes(-(-5 * bits // 8), "little"), key="x")


def piece(origin: list[int], *shape: int, **labels: Any) -> Item:
    return octets(*shape, origin=origin, **labels)


def region(kind: str, shape: list[int], *members: Item, **labels: Any) -> Item:
    return composite(kind, *members, whole=("uint8", shape), **labels)


CSR = tensor(
    "float32",
    [3, 4],
    pack("i", 0, 2, 2, 3),
    pack("i", 3, 0, 1),
    F32,
    layout=compressed("csr", "int32", 3),
)
TREE = composite(
    "map",
    composite("list", octets(2), composite("tuple", value(1), value("two")), key="layers"),
    composite("map", octets(3, key=-7), value(None, key=""), key="state"),
    key="model",
)
SHARDS = region("partition", [2, 3], piece([0, 0], 2, 1), piece([0, 1], 2, 2))

# One stream each, with the default options.
ITEMS: dict[str, Item | list[Item]] = {
    **{f"dtype-{name}": five(name, bits) for name, bits in BITS.items()},
    "packed-list-of-integers": [
        *(packed(f"uint{bits}", [0, 1, 2**bits - 1]) for bits in (8, 16, 32, 64)),
        *(
            packed(f"int{bits}", [-(2**bits) // 2, -1, 2**bits // 2 - 1])
            for bits in (8, 16, 32, 64)
        ),
    ],
    "packed-list-of-floats": packed("float64", [0.1, -0.0, inf, 1.0]),
    "packed-list-of-bools": packed("bool", [True, False]),
    "packed-tuple-as-a-member": composite(
        "map", packed("int16", [-300, 7], "tuple", key="ids", attrs=[("epoch", 2)])
    ),
    "dtype-extension": [five({"name": f"org.example.{n}", "bits": n}, n) for n in (1, 3, 7, 8, 24)],
    "bool-any-nonzero-byte": tensor("bool", [3], b"\x00\x02\xff"),
    "packed-rows-share-bytes": tensor("int4", [3, 3], b"\x21\x43\x65\x87\x09"),
    "shape-scalar": tensor("float64", [], pack("d", 2.5)),
    "shape-zero-extent": [tensor("float32", shape, b"") for shape in ([0], [3, 0, 5])],
    "shape-zero-beside-huge": tensor("uint8", [0, 2**63 - 1], b""),
    "shape-rank-64": octets(*[1] * 63, 2),
    "payload-lengths-around-64": [octets(n) for n in (63, 64, 65)],
    "descriptor-lengths-around-64": [value(None, key="k" * n) for n in (0, 1, 64, 65, 128)],
    "layout-column-major": tensor("int8", [2, 3], noise(6), layout={"name": "column-major"}),
    "strided-with-gaps": tensor("uint8", [2, 2], noise(8), layout=strided([4, 2], 1, 8)),
    "strided-reversed": tensor("float32", [3], F32, layout=strided([-1], 2, 3)),
    "strided-broadcast": tensor("float32", [2**40, 3], F32, layout=strided([0, 1], 0, 3)),
    "strided-scalar": tensor("float32", [], F32, layout=strided([], 2, 3)),
    "strided-no-elements": tensor("uint8", [0, 2], b"", layout=strided([5, -9], 7, 0)),
    "strided-any-stride-on-extent-1": tensor(
        "uint8", [1, 1], b"\x07", layout=strided([2**63 - 1, -(2**63)], 0, 1)
    ),
    "strided-packed": tensor("uint4", [2], b"\x21\x03", layout=strided([2], 0, 3)),
    **{
        f"coo-{index}": tensor(
            "float32", [3, 9], pack(code, 2, 0, 2, 8, 0, 8), F32, layout=coo(index, 3, 2)
        )
        for index, code in {"int32": "i", "int64": "q", "uint32": "I", "uint64": "Q"}.items()
    },
    "coo-hybrid": tensor("uint8", [4, 3], pack("i", 3, 1), noise(6), layout=coo("int32", 2, 1)),
    "coo-no-entries": tensor("float32", [4, 4], b"", b"", layout=coo("int64", 0, 2)),
    "coo-sparse-rank-0": tensor("uint8", [3], b"", noise(6), layout=coo("int64", 2, 0)),
    "coo-countless-entries-of-no-bytes": tensor(
        "uint8", [0], b"", b"", layout=coo("int64", 2**59, 0)
    ),
    "coo-top-bit-of-uint32": tensor(
        "uint8", [2**32], pack("I", 2**32 - 1), b"\x01", layout=coo("uint32", 1, 1)
    ),
    "csr": CSR,
    "csr-no-rows": tensor(
        "float32", [0, 4], pack("q", 0), b"", b"", layout=compressed("csr", "int64", 0)
    ),
    "csc": tensor(
        "float32",
        [4, 2],
        pack("Q", 0, 1, 3),
        pack("Q", 3, 2, 2),
        F32,
        layout=compressed("csc", "uint64", 3),
    ),
    "paged": tensor(
        "uint8",
        [5, 2],
        pack("i", 3, 0, 2),
        pack("i", 2, 0, 2),
        noise(12),
        layout=paged("int32", 2, 3, 3, 3),
    ),
    "paged-countless-tokens-of-no-bytes": tensor(
        "uint8",
        [2**59, 0],
        pack("q", 2**59),
        pack("q", 0),
        b"",
        layout=paged("int64", 2**59, 1, 1, 1),
    ),
    "paged-no-sequences": tensor(
        "uint8", [0], b"", b"", noise(4), layout=paged("int64", 4, 1, 0, 0)
    ),
    "layout-extension": tensor(
        "int4", [3], b"", b"\xff", noise(9), layout=foreign(parameters=b"\x08")
    ),
    "layout-extension-no-buffers": tensor("float32", [2, 2], layout=foreign()),
    "layout-extension-255-buffers": tensor("uint8", [1], *[b""] * 254, b"\x01", layout=foreign()),
    "affine-per-tensor": tensor(
        "int8", [2, 3], F32[:4], noise(6), q=quantized("affine", "float32")
    ),
    "affine-scalar": tensor("int8", [], F32[:4], b"\x05", q=quantized("affine", "float32")),
    "affine-no-elements": tensor("int8", [0, 3], F32[:4], b"", q=quantized("affine", "float32")),
    "affine-per-channel": tensor(
        "uint8",
        [2, 3],
        F32,
        b"\x01\x02\x03",
        noise(6),
        q=quantized("affine", "float32", "uint8", axis=1),
    ),
    "affine-per-block-ragged": tensor(
        "uint4",
        [1, 5],
        pack("e", 1, 2, 3),
        b"\x88\x07",
        b"\x21\x43\x05",
        q=quantized("affine", "float16", "uint4", axis=1, len=2),
    ),
    "affine-float8": tensor(
        "float8_e4m3fn",
        [4],
        b"\x7f",
        pack("e", 0.5),
        noise(4),
        q=quantized("affine", "float8_e8m0fnu", "float16"),
    ),
    "affine-sparse": tensor(
        "int8",
        [3, 2],
        pack("i", 0, 1, 1, 2),
        pack("i", 1, 0),
        F32,
        b"\x05\xfb",
        layout=compressed("csr", "int32", 2),
        q=quantized("affine", "float32", axis=0),
    ),
    "affine-extension-layout": tensor(
        "int8", [2], F32[:4], noise(3), layout=foreign(), q=quantized("affine", "float32")
    ),
    "nf4": tensor("uint4", [3, 4], F32, noise(6), q=quantized("nf4", "float32", axis=1, len=64)),
    "mx": [
        tensor(
            dtype,
            [2, 32],
            b"\x7e\x80",
            noise(8 * BITS[dtype]),
            q=quantized("mx", "float8_e8m0fnu", axis=1, len=32),
        )
        for dtype in ("float4_e2m1fn", "float6_e3m2fn", "float8_e5m2", "int2", "int4", "int8")
    ],
    "values": [value(content) for content in VALUES],
    "values-of-1024-bytes": [value("s" * 1024), value(noise(1024))],
    "values-of-1025-bytes": [long_value("s" * 1025), long_value(noise(1025))],
    "keys": [value(0, key=k) for k in ("", "a.b", "../\u00e9\n", 0, -1, 2**63 - 1, -(2**63))],
    "keys-repeat-at-the-top": [value(1, key="a"), value(2), value(3, key="a")],
    "attributes": octets(1, attrs=[(f"z{-n}", content) for n, content in enumerate(VALUES)]),
    "origin-unchecked-outside-regions": [octets(2, origin=[2**64 - 1, 5, 6]), value(1, origin=[])],
    "ties": [
        tensor("uint8", [1], bytes([t]), key=k, tie=t) for k, t in (("a", 0), ("b", 1), ("c", 0))
    ],
    "label-with-every-part": octets(2, key="w", origin=[4], tie=0, attrs=[("grad", True)]),
    "list": composite("list", octets(2), value(1)),
    "tuple": composite("tuple", value("a"), octets(2)),
    "map-string-and-integer-keys": composite("map", value(1, key="1"), value(2, key=1)),
    "groups-empty": [composite(kind) for kind in ("list", "tuple", "map")],
    "groups-nested": [TREE, value(True)],
    "groups-open": [
        composite(
            "list", octets(2), composite("map", value(1, key="a"), counted=False), counted=False
        ),
        composite("tuple", counted=False),
    ],
    "group-open-ends-a-counted-one": composite("list", composite("list", value(1), counted=False)),
    "nesting-64-deep": nest(64, value(1)),
    "partition": SHARDS,
    "partition-pinwheel": region(
        "partition",
        [3, 3],
        piece([1, 1], 1, 1),
        piece([0, 0], 1, 2),
        piece([0, 2], 2, 1),
        piece([2, 1], 1, 2),
        piece([1, 0], 2, 1),
    ),
    "partition-empty-box": region("partition", [2], piece([1], 0), piece([0], 2), piece([2], 0)),
    "partition-no-members": region("partition", [0, 3]),
    "partition-scalar": region("partition", [], piece([])),
    "partition-keys-may-repeat": region(
        "partition", [2], piece([0], 1, key="a"), piece([1], 1, key="a")
    ),
    "partition-nested": region(
        "partition",
        [4],
        region("partition", [2], piece([1], 1), piece([0], 1), origin=[2]),
        region("overlay-add", [2], piece([0], 2), origin=[0]),
    ),
    "partition-quantized-member": composite(
        "partition",
        tensor("bfloat16", [1], b"\x80\x3f", origin=[0]),
        tensor("int8", [2], F32[:4], b"\x01\x02", q=quantized("affine", "float32"), origin=[1]),
        whole=("bfloat16", [3]),
    ),
    "overlay-replace": region("overlay-replace", [4], piece([0], 4), piece([1], 2), piece([2], 2)),
    "overlay-add-sparse-patch": region(
        "overlay-add",
        [4],
        piece([0], 4),
        tensor("uint8", [3], pack("q", 2), b"\x09", layout=coo("int64", 1, 1), origin=[1]),
    ),
}

STREAMS: dict[str, Stream] = {
    "no-items": Stream(),
    "example": Stream(
        tensor("int16", [2, 3], pack("h", 1, 2, 3, -1, -2, -3), key="w"), metadata=[("step", 300)]
    ),
    "metadata": Stream(metadata=[(f"z{-n}", content) for n, content in enumerate(VALUES)]),
    **{
        f"root-{root}": Stream(octets(2, key="w" if root == "map" else None), root=root)
        for root in ROOTS
    },
    "root-constrains-nothing": Stream(value(1, key="a"), value(2), root="item"),
    "ties-unchecked": Stream(octets(1, tie=2**64 - 1), octets(2, tie=2**64 - 1), canonical=False),
    "label-with-empty-lists": Stream(value(1, attrs=[], fields=b"\x00"), canonical=False),
    "values-in-the-other-form": Stream(
        long_value(""), long_value(b""), long_value("s"), value("s" * 1025), canonical=False
    ),
    "long-string-split-in-a-character": Stream(long_value("s" * 4095 + "\u20ac"), **SMALL),
    "frames-of-one-block": Stream(octets(8193), **SMALL),
    "frames-of-two-blocks": Stream(octets(12289), block_size=4096, frame_size=8192),
    "frames-filled-exactly": Stream(octets(8192), **SMALL),
    "file-framing": Stream(octets(8200), CSR, block_size=4096, frame_size=None),
    "blocks-of-16-mib": Stream(octets(5), block_size=1 << 24, frame_size=1 << 24),
    "block-size-differs-by-buffer": Stream(CSR, canonical=False).edit(2, block_log2=12),
    "packed-element-spans-blocks": Stream(tensor("float6_e2m3fn", [5464], noise(4098)), **SMALL),
    "coo-axis-changes-within-a-block": Stream(
        tensor(
            "uint8",
            [2, 600],
            pack("i", *[1] * 600, *range(600)),
            noise(600),
            layout=coo("int32", 600, 2),
        ),
        **SMALL,
    ),
    "index-no-items": Stream(index=True),
    "index-tree": Stream(TREE, SHARDS, CSR, long_value("s" * 1025), index=True),
    "index-file-framing": Stream(
        octets(4100, key="w"), TREE, root="map", index=True, block_size=4096, frame_size=None
    ),
    "index-names-collide": Stream(
        value(1, key="a.b"),
        composite("map", value(2, key="b"), key="a"),
        value(3, key="a.b"),
        value(4, key="plumless"),
        value(5, key="buckeroo"),
        index=True,
    ),
    "index-of-two-blocks": Stream(value(1, key="k" * 4100), octets(4097), index=True, **SMALL),
    "index-in-many-frames": Stream(
        value(1, key="k" * 4100), index=True, index_framing=(4096, 4096), canonical=False
    ),
    "index-in-large-blocks": Stream(
        TREE, index=True, index_framing=(1 << 18, None), canonical=False
    ),
    "index-open-group": Stream(composite("list", octets(1), counted=False), value(1), index=True),
    "index-omits-cancelled": Stream(value(1), index=True).cancel(TREE, after=3).add(octets(2)),
    "index-skips-pings": Stream(CSR, TREE, index=True).insert(2, Frame(PING), extension()),
    "pings": Stream(SHARDS, CSR)
    .insert(7, Frame(PING))
    .insert(5, Frame(PING))
    .insert(3, Frame(PING), Frame(PING))
    .insert(1, Frame(PING)),
    "cancel-within-a-buffer": Stream(**SMALL).cancel(octets(4200), after=1).add(octets(4200)),
    "cancel-an-item-longer-than-the-stream": Stream(**SMALL)
    .cancel(octets(1 << 20), after=2)
    .add(value(1)),
    "cancel-a-member-longer-than-the-stream": Stream(index=True, **SMALL)
    .cancel(composite("list", value(1), octets(1 << 20)), after=3)
    .add(octets(2)),
    "cancel-a-value-longer-than-the-stream": Stream(**SMALL).cancel(
        long_value(bytes(1 << 20)), after=1
    ),
    "cancel-between-buffers": Stream(value(1)).cancel(CSR, after=2).add(value(2)),
    "cancel-between-members": Stream().cancel(SHARDS, after=2).add(SHARDS),
    "cancel-within-a-member": Stream().cancel(nest(2, CSR), after=3).add(value(1)),
    "cancel-an-open-group": Stream().cancel(composite("list", value(1), counted=False), after=2),
    "packed-list-in-other-spellings": Stream(
        packed("int64", [1, 2]),
        packed("float64", []),
        packed("bool", [False, True, True], data=b"\x00\x02\xff"),
        canonical=False,
    ),
    "packed-list-over-frames": Stream(packed("uint32", range(69_000, 70_100)), index=True, **SMALL),
    "skippable-frames": Stream(value(1)).insert(
        1, extension(0), extension(10, flags=2), extension(255, depth=9, owner=7, position=5)
    ),
    "skippable-frame-with-payload": Stream(CSR).insert(2, extension(payload=noise(4100))),
    "skippable-frame-between-members": Stream(SHARDS).insert(3, extension(payload=b"\x01")),
    "skippable-fields": Stream(
        octets(2, fields=extension_fields(0, 2)), fields=extension_fields(2, 0, 0), canonical=False
    ),
}


def cases() -> dict[str, Case]:
    streams = {
        name: Stream(*(items if isinstance(items, list) else [items]))
        for name, items in ITEMS.items()
    }
    found = {name: stream.valid() for name, stream in (streams | STREAMS).items()}
    # These frames can only go in once the index is there.
    late = Stream(TREE, index=True, canonical=False)
    statement = late.valid().statement
    late.insert(-1, extension(), Frame(PING)).insert(-4, Frame(PING), extension(payload=b"\x01"))
    return found | {"index-with-pings-in-and-after": Case(late.seal(), statement)}
