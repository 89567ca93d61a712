"""An item's descriptor, and the rules between a composite and its members (items.md)."""

from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from itertools import combinations
from math import prod

from .coded import CODINGS, DELTA, Coded, read_coded
from .elements import WIDE_FLOATS, Buffer, byte_len, read_dtype, read_shape
from .errors import Json, require
from .fields import Fields, utf8
from .frames import Frame
from .lists import PACKED_LIST, Packing, read_packing
from .tensors import read_tensor

GROUPS = ("list", "tuple", "map")
OVERLAYS = ("overlay-replace", "overlay-add")
REGIONS = ("partition", *OVERLAYS)
KINDS = dict(enumerate(("tensor", "value", "string", "bytes", *GROUPS, *REGIONS), start=1))
LONGEST_HEX = 256


@dataclass
class Item:
    frame: Frame
    parent: "Item | None"
    # What the descriptor says, in the words of a statement.
    head: Json = field(default_factory=dict)
    buffers: list[Buffer] = field(default_factory=list)
    # How many members are declared, or None if a Close frame will tell.
    count: int | None = 0
    members: list["Item"] = field(default_factory=list)
    keys: set[str | int] = field(default_factory=set)
    # The chain of the last own frame so far.
    chain: int = 0
    packing: Packing | None = None
    coded: Coded | None = None

    @property
    def is_composite(self) -> bool:
        return self.head["kind"] in GROUPS + REGIONS

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def path(self) -> tuple[str | int, ...]:
        return (
            *(self.parent.path if self.parent else ()),
            self.head.get("key", self.frame.position),
        )

    def statement(self) -> Json:
        data = [buffer.data for buffer in self.buffers]
        match self.head["kind"]:
            case "value":
                return self.head
            case "string":
                return self.head | {"kind": "value", "value": utf8(data[0])}
            case "bytes" if self.packing:
                return self.head | {"kind": "value", "value": self.packing.statement(data[0])}
            case "bytes":
                return self.head | {"kind": "value", "value": {"bytes": data[0].hex()}}
            case "tensor" if self.coded and self.coded.name == DELTA and self.coded.base is None:
                return self.head | {"delta": True}
            case "tensor":
                return self.head | {"buffers": [show(buffer) for buffer in data]}
            case _:
                return self.head | {"members": [member.statement() for member in self.members]}


def show(data: bytearray) -> str | Json:
    if len(data) <= LONGEST_HEX:
        return data.hex()
    return {"len": len(data), "sha256": sha256(data).hexdigest()}


def read_item(frame: Frame, parent: Item | None) -> Item:
    """Reads an Item frame's descriptor, and makes the item a member of `parent`."""
    fields = Fields(frame.descriptor)
    item = Item(frame, parent)
    read_label(fields, item)
    if item.packing:
        read_packed_body(fields, item, item.packing)
    else:
        read_body(fields, item)
    fields.finish()
    if parent:
        admit(parent, item)
    check_cover(item)
    return item


def read_label(fields: Fields, item: Item) -> None:
    def pack(flags: int, data: bytes) -> None:
        require(not item.packing and not item.coded, "an item is packed or coded once")
        item.packing = read_packing(flags, data)

    def code(name: str, flags: int, data: bytes) -> None:
        require(not item.packing and not item.coded, "an item is packed or coded once")
        item.coded = read_coded(name, flags, data)

    parts = fields.u8()
    require(parts & 3 != 3 and parts < 64, "a label has legal bits")
    label = item.head
    if parts & 1:
        label["key"] = fields.string()
    if parts & 2:
        label["key"] = fields.signed()
    if parts & 4:
        label["origin"] = fields.list_of(fields.varint)
    if parts & 8:
        label["tie"] = fields.varint()
    if parts & 16 and (attributes := fields.attributes()):
        label["attributes"] = attributes
    if parts & 32:
        fields.extension_fields({PACKED_LIST: pack} | {it: partial(code, it) for it in CODINGS})


def read_packed_body(fields: Fields, item: Item, packing: Packing) -> None:
    require(KINDS.get(fields.u8()) == "bytes", "the body of a packed list is long bytes")
    length = fields.varint()
    require(length % packing.width == 0, "a packed list holds whole elements")
    item.head["kind"], item.buffers = "bytes", [Buffer(length)]


def read_body(fields: Fields, item: Item) -> None:
    kind = item.head["kind"] = fields.choice("item kind", KINDS)
    if kind == "value":
        item.head["value"] = fields.value()
    elif kind == "string":
        item.buffers = [Buffer(fields.varint(), lambda text, _: text.left or utf8(text.data))]
    elif kind == "bytes":
        item.buffers = [Buffer(fields.varint())]
    elif kind in GROUPS:
        count = fields.varint()
        item.count = count - 1 if count else None
    else:
        dtype, shape = read_dtype(fields), read_shape(fields)
        item.head |= {"dtype": dtype.statement(), "shape": shape}
        if kind == "tensor":
            rest, item.buffers = read_tensor(fields, dtype, shape)
            item.head |= rest
        else:
            item.count = fields.varint() - 1
            byte_len(dtype, shape)
            require(item.count >= 0, "only a group may go without a count")
            require(item.count or kind == "partition", "an overlay has a base")


def admit(parent: Item, member: Item) -> None:
    kind, key = parent.head["kind"], member.head.get("key")
    if kind == "map":
        require(key is not None and key not in parent.keys, "a map's member has a key of its own")
        parent.keys.add(member.head["key"])
    elif kind in GROUPS:
        require(key is None, "the members of a list or tuple have no keys")
    else:
        check_box(parent.head, member.head, is_base=kind in OVERLAYS and not parent.members)
    parent.members.append(member)
    check_cover(parent)


def check_box(whole: Json, piece: Json, is_base: bool) -> None:
    require(piece["kind"] in ("tensor", *REGIONS), "a piece is a tensor, partition or overlay")
    require("origin" in piece, "a piece has an origin")
    origin, shape, bounds = piece["origin"], piece["shape"], whole["shape"]
    require(len(origin) == len(shape) == len(bounds), "a piece has the whole's rank")
    within = all(at + n <= bound for at, n, bound in zip(origin, shape, bounds, strict=True))
    require(within, "a piece lies within the whole")
    if "quantization" in piece:
        require(whole["dtype"] in list(WIDE_FLOATS), "a quantized piece's whole is a wide float")
    else:
        require(piece["dtype"] == whole["dtype"], "a piece has the whole's element type")
    require(not is_base or shape == bounds, "an overlay's base has the whole's shape")


def check_cover(item: Item) -> None:
    """Checks a partition that has just got all its members, and passes anything else."""
    if item.head["kind"] != "partition" or len(item.members) != item.count:
        return
    boxes = [
        [range(at, at + n) for at, n in zip(m.head["origin"], m.head["shape"], strict=True)]
        for m in item.members
    ]
    volume = sum(prod(member.head["shape"]) for member in item.members)
    overlap = any(
        all(max(a.start, b.start) < min(a.stop, b.stop) for a, b in zip(one, other, strict=True))
        for one, other in combinations(boxes, 2)
    )
    require(volume == prod(item.head["shape"]) and not overlap, "the pieces cover the whole once")
