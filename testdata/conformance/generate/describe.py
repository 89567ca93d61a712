"""Makes items for the case tables. Each holds its bytes and its statement, and nothing is checked.

A number in place of a name goes on the wire as it is, which is how a case says something unknown.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256, shake_128
from typing import Any

Json = dict[str, Any]
Pairs = Sequence[tuple[str, Any]]

BITS = {
    "bool": 8, "bit": 1, "int2": 2, "int4": 4, "int8": 8, "int16": 16, "int32": 32, "int64": 64,
    "uint2": 2, "uint4": 4, "uint8": 8, "uint16": 16, "uint32": 32, "uint64": 64, "float16": 16,
    "bfloat16": 16, "float32": 32, "float64": 64, "complex64": 64, "complex128": 128,
    "float8_e4m3fn": 8, "float8_e4m3fnuz": 8, "float8_e5m2": 8, "float8_e5m2fnuz": 8,
    "float8_e8m0fnu": 8, "float6_e2m3fn": 6, "float6_e3m2fn": 6, "float4_e2m1fn": 4,
}  # fmt: skip
STRUCT_CODES = {
    "bool": "?", "int8": "b", "int16": "h", "int32": "i", "int64": "q", "uint8": "B",
    "uint16": "H", "uint32": "I", "uint64": "Q", "float64": "d",
}  # fmt: skip
DTYPES = [None, *BITS]
LAYOUTS = ["row-major", "column-major", "strided", "coo", "csr", "csc", "paged"]
SCHEMES = [None, "affine", "nf4", "mx"]
GRANULARITIES = ["tensor", "channel", "block"]
COMPOSITES = ["list", "tuple", "map", "partition", "overlay-replace", "overlay-add"]


@dataclass
class Item:
    descriptor: bytes
    statement: Json = field(default_factory=dict)
    buffers: Sequence[bytes] = ()
    members: Sequence["Item"] = ()
    needs_close: bool = False
    # The `coded_log2` of a coded tensor, and its blocks as they are stored.
    coded: tuple[int, Sequence[bytes]] | None = None


def varint(n: int) -> bytes:
    return bytes([n]) if n < 0x80 else bytes([n & 0x7F | 0x80]) + varint(n >> 7)


def signed(n: int) -> bytes:
    return varint(2 * n if n >= 0 else -2 * n - 1)


def blob(data: str | bytes) -> bytes:
    data = data.encode() if isinstance(data, str) else data
    return varint(len(data)) + data


def listed(parts: Iterable[bytes]) -> bytes:
    parts = list(parts)
    return varint(len(parts)) + b"".join(parts)


def number(names: Sequence[str | None], name: str | int | None) -> bytes:
    return bytes([name if isinstance(name, int) else names.index(name)])


def noise(length: int, seed: str = "") -> bytes:
    return shake_128(f"{length}{seed}".encode()).digest(length)


def pack(code: str, *numbers: float) -> bytes:
    return struct.pack(f"<{len(numbers)}{code}", *numbers)


def scalar(content: Any) -> tuple[bytes, Any]:
    """Returns a value's bytes and its statement. A dict stands for a float given by its bits."""
    match content:
        case None | False | True:
            return bytes([0 if content is None else 1 + content]), content
        case int():
            return bytes([3 + (content < 0)]) + varint(abs(content)), {"int": str(content)}
        case float():
            return scalar({"float": struct.pack(">d", content).hex()})
        case dict():
            return b"\x05" + bytes.fromhex(content["float"])[::-1], content
        case str():
            return b"\x06" + blob(content), content
        case _:
            return b"\x07" + blob(content), {"bytes": content.hex()}


def attributes(pairs: Pairs) -> tuple[bytes, list[list[Any]]]:
    wire = listed(blob(name) + scalar(content)[0] for name, content in pairs)
    return wire, [[name, scalar(content)[1]] for name, content in pairs]


def extension_fields(*flags: int) -> bytes:
    return listed(bytes([f]) + blob(f"org.example.field{f}") + blob(b"\xff\x00") for f in flags)


def label(
    key: str | int | None = None,
    origin: Sequence[int] | None = None,
    tie: int | None = None,
    attrs: Pairs | None = None,
    fields: bytes | None = None,
) -> tuple[bytes, Json]:
    parts = {
        1: blob(key) if isinstance(key, str) else None,
        2: signed(key) if isinstance(key, int) else None,
        4: None if origin is None else listed(map(varint, origin)),
        8: None if tie is None else varint(tie),
        16: None if attrs is None else attributes(attrs)[0],
        32: fields,
    }
    present = {bit: part for bit, part in parts.items() if part is not None}
    said = {"key": key, "origin": origin, "tie": tie, "attributes": attrs and attributes(attrs)[1]}
    if not attrs:
        del said["attributes"]
    statement = {name: part for name, part in said.items() if part is not None}
    return bytes([sum(present)]) + b"".join(present.values()), statement


def element_type(dtype: Any) -> bytes:
    if isinstance(dtype, dict):
        return b"\xff" + blob(dtype["name"]) + varint(dtype["bits"])
    return number(DTYPES, dtype)


def layout_fields(layout: Json, lengths: Iterable[int]) -> bytes:
    """The fields go on the wire in the order in which the case gives them."""
    if layout["name"] == "extension":
        name, parameters = layout["extension"], bytes.fromhex(layout["parameters"])
        return b"\xff" + blob(name) + blob(parameters) + listed(map(varint, lengths))
    wire = number(LAYOUTS, layout["name"])
    for name, content in list(layout.items())[1:]:
        if name == "index":
            wire += element_type(content)
        else:
            wire += listed(map(signed, content)) if name == "strides" else varint(content)
    return wire


def quantization_fields(q: Json) -> bytes:
    wire = number(SCHEMES, q["scheme"]) + number(GRANULARITIES, q["granularity"])
    wire += b"".join(varint(q[name]) for name in ("axis", "len") if name in q)
    return wire + element_type(q["scales"]) + element_type(q.get("zero_points"))


def tensor(
    dtype: Any,
    shape: Sequence[int],
    *buffers: bytes,
    layout: Json | None = None,
    q: Json | None = None,
    **labels: Any,
) -> Item:
    wire, statement = label(**labels)
    layout = layout or {"name": "row-major"}
    parameters = 1 + ("zero_points" in q) if q else 0
    wire += b"\x01" + element_type(dtype) + listed(map(varint, shape))
    wire += layout_fields(layout, map(len, buffers[parameters:]))
    wire += quantization_fields(q) if q else b"\x00"
    statement |= {"kind": "tensor", "dtype": dtype, "shape": shape, "layout": layout}
    if q:
        statement["quantization"] = q
    statement["buffers"] = [
        b.hex() if len(b) <= 256 else {"len": len(b), "sha256": sha256(b).hexdigest()}
        for b in buffers
    ]
    return Item(wire, statement, buffers)


def octets(*shape: int, **labels: Any) -> Item:
    """A `uint8` tensor, for cases that are about something else."""
    length = 1
    for extent in shape:
        length *= extent
    return tensor("uint8", shape, noise(length, str(labels)), **labels)


def value(content: Any, **labels: Any) -> Item:
    (wire, statement), (body, meaning) = label(**labels), scalar(content)
    return Item(wire + b"\x02" + body, statement | {"kind": "value", "value": meaning})


def long_value(content: str | bytes, **labels: Any) -> Item:
    kind, data = (b"\x03", content.encode()) if isinstance(content, str) else (b"\x04", content)
    wire = label(**labels)[0] + kind + varint(len(data))
    return Item(wire, value(content, **labels).statement, [data])


def packing(dtype: str | int, kind: str | int = "list", flags: int = 1, more: bytes = b"") -> bytes:
    """The extension field of a packed list."""
    data = number(["list", "tuple"], kind) + element_type(dtype) + more
    return bytes([flags]) + blob("packed-list") + blob(data)


def packed(
    dtype: str, numbers: Sequence[Any], kind: str = "list", data: bytes = b"", **labels: Any
) -> Item:
    """`data` is for elements whose bytes do not follow from `numbers`."""
    data = data or pack(STRUCT_CODES[dtype], *numbers)
    wire, statement = label(**labels, fields=listed([packing(dtype, kind)]))
    statement |= {"kind": "value", "value": {kind: [scalar(content)[1] for content in numbers]}}
    return Item(wire + b"\x04" + varint(len(data)), statement, [data])


def composite(
    kind: str,
    *members: Item,
    whole: tuple[Any, Sequence[int]] | None = None,
    count: int | None = None,
    counted: bool = True,
    **labels: Any,
) -> Item:
    wire, statement = label(**labels)
    wire += bytes([5 + COMPOSITES.index(kind)])
    statement["kind"] = kind
    if whole:
        wire += element_type(whole[0]) + listed(map(varint, whole[1]))
        statement |= {"dtype": whole[0], "shape": whole[1]}
    wire += varint((len(members) if count is None else count) + 1 if counted else 0)
    statement["members"] = [member.statement for member in members]
    return Item(wire, statement, members=members, needs_close=not counted)


def nest(levels: int, item: Item) -> Item:
    return nest(levels - 1, composite("list", item)) if levels else item


def strided(strides: Sequence[int], offset: int, stored: int) -> Json:
    return {"name": "strided", "strides": strides, "offset": offset, "stored": stored}


def coo(index: str | int, entries: int, sparse_rank: int) -> Json:
    return {"name": "coo", "index": index, "entries": entries, "sparse_rank": sparse_rank}


def compressed(name: str, index: str, entries: int) -> Json:
    return {"name": name, "index": index, "entries": entries}


def paged(index: str, page_len: int, pages: int, sequences: int, table_len: int) -> Json:
    sizes = {"page_len": page_len, "pages": pages, "sequences": sequences, "table_len": table_len}
    return {"name": "paged", "index": index, **sizes}


def foreign(name: str = "org.example.tiled", parameters: bytes = b"") -> Json:
    return {"name": "extension", "extension": name, "parameters": parameters.hex()}


def quantized(scheme: str | int, scales: Any, zero_points: Any = None, **sizes: int) -> Json:
    """The granularity follows from which of `axis` and `len` are given."""
    q = {"scheme": scheme, "granularity": GRANULARITIES[len(sizes)], **sizes, "scales": scales}
    return q | ({"zero_points": zero_points} if zero_points else {})
