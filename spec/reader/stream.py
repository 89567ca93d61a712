"""The order of frames, and what each kind does to the stream (frames.md, "Kinds")."""

from functools import partial

from .coded import CODINGS, DELTA, check_coded
from .elements import Buffer
from .errors import Json, StreamError, located, require
from .fields import Fields
from .frames import CRITICAL, Frame, Frames, Kind
from .index import preorder, read_index
from .items import Item, read_item
from .lists import PACKED_LIST

ROOTS = dict(enumerate(("none", "list", "tuple", "map", "item")))
MAX_DEPTH = 64
ANYWHERE = (Kind.PING, Kind.ABORT, Kind.EXTENSION)


def read(data: bytes, base: bytes | None = None) -> Json:
    """Returns the meaning of a file that holds one stream, or raises `StreamError`.

    If the stream is a delta, `base` is the file that it is applied to.
    """
    stream = run(Stream(data, None if base is None else run(Stream(base, None)).items))
    return stream.head | {"items": [item.statement() for item in stream.items]}


def run(stream: "Stream") -> "Stream":
    data = stream.frames.data
    try:
        while not stream.ended:
            with located(stream.frames.offset):
                stream.step()
    except EOFError:
        kind = "TornComposite" if stream.open else "Truncated"
        raise StreamError(kind, "the input ended before the stream did", len(data)) from None
    with located(stream.frames.offset):
        require(stream.frames.offset == len(data), "nothing follows End", "TrailingBytes")
    return stream


class Transfer:
    """The buffers of an item or the index while they arrive (frames.md, "Buffers")."""

    def __init__(self, owner: int, buffers: list[Buffer], item: Item | None) -> None:
        self.owner, self.item, self.coded = owner, item, item and item.coded
        self.due = [buffer for buffer in buffers if buffer.length]
        self.position = 0
        self.framing = (0, 0)

    def begin(self, frame: Frame) -> None:
        if self.item:
            self.item.chain = frame.chain
        if not self.due:
            require(not frame.payload_len, "there is no payload without a buffer")
            return
        buffer, size = self.due[0], frame.payload_len
        if self.coded:
            self.coded.check_frame(frame, buffer)
        elif buffer.data:
            block_log2, first_size = self.framing
            expected = (block_log2, min(first_size, buffer.left))
            require((frame.block_log2, size) == expected, "a buffer keeps its framing")
        else:
            whole_blocks = 0 < size < buffer.length and size % (1 << frame.block_log2) == 0
            require(size == buffer.length or whole_blocks, "a frame holds a buffer or whole blocks")
            self.framing = (frame.block_log2, size)

    def add(self, frame: Frame, offset: int, block: bytes) -> None:
        if self.coded:
            block = self.coded.decode(frame, offset, block, self.due[0])
        self.due[0].add(block)
        self.position += len(block)
        if not self.due[0].left:
            del self.due[0]


class Stream:
    def __init__(self, data: bytes, base: list[Item] | None) -> None:
        self.frames = Frames(data)
        self.base = None if base is None else {item.path: item for item in preorder(base)}
        self.coding: str | None = None
        self.head: Json = {}
        self.items: list[Item] = []
        self.open: list[Item] = []
        self.transfer: Transfer | None = None
        self.index_offset = 0
        self.ended = False

    def step(self) -> None:
        frame = self.frames.prefix()
        self.check_order(frame.kind)
        getattr(self, f"on_{frame.kind.name.lower()}")(frame)
        transfer = None if frame.kind in ANYWHERE else self.transfer
        if transfer:
            transfer.begin(frame)
        for offset, block in self.frames.blocks(frame):
            if transfer:
                with located(offset):
                    transfer.add(frame, offset, block)
        if self.transfer and not self.transfer.due:
            self.transfer = None
        while not self.transfer and self.open and len(self.open[-1].members) == self.open[-1].count:
            self.open.pop()
        self.frames.padding()

    def check_order(self, kind: Kind) -> None:
        require((kind is Kind.PREAMBLE) == (not self.head), "the Preamble comes first, and once")
        if kind in ANYWHERE:
            return
        if kind is Kind.CANCEL:
            in_item = self.open or (self.transfer and self.transfer.item)
            require(in_item, "Cancel withdraws an incomplete item")
            return
        require((kind is Kind.DATA) == bool(self.transfer), "Data comes exactly when it is due")
        if kind in (Kind.INDEX, Kind.END):
            require(not self.open, "every composite is complete", "TornComposite")
            index_due = self.head["index"] and not self.index_offset
            require((kind is Kind.INDEX) == index_due, "there is an Index exactly if promised")
        elif kind is Kind.CLOSE:
            require(self.open and self.open[-1].count is None, "Close ends a group without a count")
        elif kind is Kind.ITEM:
            require(not self.index_offset, "no item follows the Index")

    def on_preamble(self, frame: Frame) -> None:
        fields = Fields(frame.descriptor)
        require(fields.u8() == 1, "the version is 1", "Unsupported")
        check_place(frame, 0, 0, 0)
        require(not frame.payload_len, "the Preamble has no payload")
        known = {name: partial(self.allow_coding, name) for name in CODINGS}
        fields.extension_fields(
            {PACKED_LIST: lambda *_: require(False, "only an item is packed"), **known}
        )
        index = fields.u8()
        require(index <= 1, "the promise of an index is 0 or 1")
        root = fields.choice("root kind", ROOTS)
        self.head = {"index": bool(index), "root": root, "metadata": fields.attributes()}
        fields.finish()

    def allow_coding(self, name: str, flags: int, data: bytes) -> None:
        require(flags == CRITICAL and not data and not self.coding, "one coding is allowed, once")
        self.coding = name

    def on_item(self, frame: Frame) -> None:
        parent = self.open[-1] if self.open else None
        siblings = parent.members if parent else self.items
        check_place(frame, len(self.open), parent.frame.offset if parent else 0, len(siblings))
        item = read_item(frame, parent)
        if item.coded:
            check_coded(item.coded, item.head, item.buffers, self.coding)
            if item.coded.name == DELTA and self.base is not None:
                item.coded.base = base_of(item, self.base.get(item.path))
        if not parent:
            self.items.append(item)
        if item.is_composite:
            require(frame.depth < MAX_DEPTH, "max_depth holds", "OverLimit")
            self.open.append(item)
        self.frames.check_size(sum(b.length for b in item.buffers) + 64 * (item.count or 0))
        self.transfer = Transfer(frame.offset, item.buffers, item)

    def on_data(self, frame: Frame) -> None:
        assert self.transfer
        check_place(frame, 0, self.transfer.owner, self.transfer.position)
        require(not frame.descriptor, "Data has no descriptor")

    def on_close(self, frame: Frame) -> None:
        group = self.open[-1]
        check_bare(frame, len(self.open), group.frame.offset, len(group.members))
        self.open.pop()

    def on_index(self, frame: Frame) -> None:
        self.index_offset = frame.offset
        self.transfer = Transfer(frame.offset, read_index(frame, self.items), None)

    def on_end(self, frame: Frame) -> None:
        check_bare(frame, 0, self.index_offset, len(self.items))
        self.ended = True

    def on_ping(self, frame: Frame) -> None:
        check_bare(frame, 0, 0, 0)

    def on_cancel(self, frame: Frame) -> None:
        check_bare(frame, 0, self.items.pop().frame.offset, 0)
        self.open, self.transfer = [], None

    def on_abort(self, frame: Frame) -> None:
        check_place(frame, 0, 0, 0)
        require(not frame.payload_len, "Abort has no payload")
        raise StreamError("Aborted", repr(frame.descriptor.decode(errors="replace")))

    def on_extension(self, frame: Frame) -> None:
        name = Fields(frame.descriptor).string()
        require(not frame.flags & CRITICAL, f"the critical frame {name!r} is known", "Unsupported")


def base_of(item: Item, earlier: Item | None) -> bytes:
    def spec(it: Item) -> list[object]:
        return [it.head.get(name) for name in ("kind", "dtype", "shape", "layout", "quantization")]

    require(earlier and spec(earlier) == spec(item), "the base has such a tensor", "Mismatch")
    assert earlier
    return bytes(earlier.buffers[0].data)


def check_place(frame: Frame, depth: int, owner: int, position: int) -> None:
    place = (depth, owner, position)
    found = (frame.depth, frame.owner, frame.position)
    require(found == place, f"depth, owner and position are {place}, not {found}")


def check_bare(frame: Frame, depth: int, owner: int, position: int) -> None:
    check_place(frame, depth, owner, position)
    require(not frame.descriptor and not frame.payload_len, "this kind of frame carries nothing")
