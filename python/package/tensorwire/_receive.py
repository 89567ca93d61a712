"""Reading as resumable steps, shared by the blocking reader and the one for asyncio.

A step is a generator. Whenever the source has nothing to give, it yields the exception that says
so; its driver raises that or awaits more input, and may run it again later.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from . import _arrays, _device, _native, _pages
from . import _attributes as attr
from ._aliases import same_bits, unequal_twins
from ._arrays import Array
from ._decode import Decoder
from ._dtypes import SUB_BYTE, library, shown, torch_dtype
from ._errors import Error, Key, MismatchError, Path, TimedOutError, located
from ._filling import Filling
from ._formats import InOrder
from ._native import Node, Walk, is_scalar

T = TypeVar("T")
Step = Generator[BaseException, None, T]
Target = Array | _pages.Pages
_PAUSES = BlockingIOError, TimedOutError, KeyboardInterrupt
_NO_TARGETS = Filling(None, None)
"""Shared, since making one would cost a small message more than reading it does."""


def wait_for(call: Callable[..., T], *arguments: object) -> Step[T]:
    """Repeats a call of the native reader until it has the input that it needs."""
    while True:
        try:
            return call(*arguments)
        except _PAUSES as pause:
            yield pause


class Receiver:
    """Reads items, into what `into` has at their paths.

    The extension's `Walk` builds the containers and fills plain targets. It leaves to this class
    the leaves that must be staged, cast or compared, and all those of a reader that is not native.
    """

    _has_base = False

    def __init__(self, reader: _native.Reader | InOrder, decoder: Decoder, into: object) -> None:
        self._reader, self._decoder = reader, decoder
        self._filling = _NO_TARGETS if into is None else Filling(into, decoder.device)
        # Whole items pass cancelled ones over, and leave all partial work in the native reader.
        self._by_heads = self._filling.has_targets or decoder.device is not None
        self._passed_over: tuple[type[Error], ...] = ()
        """The errors that end an item and not the call."""
        self._ties: dict[object, tuple[Array, dict[object, Any]]] = {}
        """The first copy of each tied weight on a GPU, and the objects that were made of it."""

    def item(self, position: int, head: Node | None) -> Step[tuple[Key | None, Any] | None]:
        """The key and object of the next top-level item, or None at the stream's end.

        `head` is that item's, if it has been read already.
        """
        self._by_heads |= head is not None
        # A read that has paused may be dropped long after its targets were filled some other way.
        with self._filling.undoing(Exception):
            entry = yield from self._walk(position, head)
            return entry and (entry[0], self._finish(entry[1]))

    def state(self) -> Step[Any]:
        """What the whole stream holds."""
        if self._filling.is_object(()):
            self._decoder = self._decoder.as_stored()
        with self._filling.undoing():
            return self._finish((yield from self._walk(None, None)))

    def _finish(self, state: Any) -> Any:
        return self._filling.finish(state)

    def _walk(self, position: int | None, head: Node | None) -> Step[Any]:
        filling = self._filling if self._by_heads else None
        walk = Walk(self._reader, self._decoder, filling, self._has_base, position, head)
        while True:
            try:
                while leaf := walk.advance():
                    head, path, target, self._decoder = leaf
                    walk.put((yield from self._leaf(head, path, target)))
                return walk.result
            except (Error, *_PAUSES) as error:
                if isinstance(error, _PAUSES) and walk.is_waiting:
                    yield error
                    continue
                if not isinstance(error, Error):
                    raise
                located(error, walk.abandon())
                # Leave the reader at the next item. If the stream is at fault, this says so again.
                while self._by_heads and self._reader.depth:
                    yield from wait_for(self._reader.read_head)
                if not isinstance(error, self._passed_over):
                    raise

    def _leaf(self, head: Node, path: Path, target: Target | None) -> Step[Any]:
        """Reads the rest of the item that `head` begins."""
        if target is not None:
            return (yield from self._fill(head, path, target))
        if self._goes_to_device(head):
            return (yield from self._to_device(head))
        return self._decoder.item((yield from self._rest(head)), path)

    def _goes_to_device(self, head: Node) -> bool:
        """Whether a tensor can be staged piece by piece."""
        device = self._decoder.device
        if device is None or self._decoder.framework != "torch":
            return False
        if not _lies_flat(head) or is_scalar(head):
            return False
        # Another device might have no kernel for a cast, or no elements to compare.
        is_gpu = library("torch").device(device).type in _device.STREAMED
        return is_gpu or (head.tie is None and self._decoder.dtype_of(head) == head.dtype)

    def _to_device(self, head: Node) -> Step[Any]:
        decoder, by_columns = self._decoder, head.layout == "column-major"
        shape, dtype = head.shape[:: -1 if by_columns else 1], torch_dtype(decoder.dtype_of(head))
        tensor = library("torch").empty(shape, dtype=dtype, device=decoder.device)
        yield from self._read_payload(tensor, head.dtype)
        tensor = _arrays.transposed(tensor) if by_columns else tensor
        if head.tie is None:
            return decoder.dressed(tensor, head.attributes)
        form = head.tie, head.layout, head.shape, dtype
        first, dressed = self._ties.setdefault(form, (tensor, {}))
        if first is not tensor and not same_bits(first, tensor):
            first, dressed = tensor, {}
        dress = head.attributes.get(attr.TYPE), head.attributes.get(attr.REQUIRES_GRAD)
        if dress not in dressed:
            dressed[dress] = decoder.dressed(first, head.attributes)
        return dressed[dress]

    def _rest(self, head: Node) -> Step[Node]:
        node = self._reader.resume(head) or (yield from wait_for(self._reader.read_item))
        assert node, "a stream cannot end inside an item"
        return node

    def _fill(self, head: Node, path: Path, target: Target) -> Step[Target]:
        if isinstance(target, _pages.Pages):
            arrays = _pages.destinations(head, target)
            for array in arrays:
                yield from self._read_payload(array)
            return _pages.received(head, target, *arrays[:2])
        dtype = self._check_fits(head, target)
        twin = self._filling.twin_of(path)
        is_cast_there = twin is None and _device.is_streamed(target)
        if _lies_flat(head) and (head.dtype == dtype or is_cast_there):
            ordered = target if head.layout == "row-major" else _arrays.transposed(target)
            if twin is None:
                yield from self._read_payload(ordered, head.dtype)
            elif not (yield from self._payload_equals(ordered)):
                raise unequal_twins(twin, path)
        else:
            dense = self._dense_like(target, (yield from self._rest(head)))
            if twin is None:
                _arrays.assign(target, dense)
            elif not same_bits(target, dense):
                raise unequal_twins(twin, path)
        self._filling.filled(path)
        return target

    def _check_fits(self, head: Node, target: Array) -> str | None:
        """Refuses an item that does not fit `target`. Gives the type that it is to have."""
        dtype = self._decoder.dtype_of(head) if head.kind == "tensor" else None
        check_matches(head, target, dtype)
        return dtype

    def _dense_like(self, target: Array, node: Node) -> Array:
        """The elements of a tensor that was read whole, in the framework of `target`."""
        build = _arrays.to_numpy if isinstance(target, np.ndarray) else _arrays.to_torch
        data = self._decoder.cast(node, node.take_dense())
        return build(data, self._decoder.dtype_of(node), node.shape)

    def _payload_equals(self, array: Array) -> Step[bool]:
        for piece in _arrays.pieces(array):
            staged, data = _arrays.staging_for(piece)
            yield from wait_for(self._reader.read_payload, data)
            if not same_bits(piece, staged):
                return False
        return True

    def _read_payload(self, array: Array, stored: str | None = None) -> Step[None]:
        """Only for a GPU's tensor may the `stored` type be another than its own."""
        with closing(_arrays.incoming(array, stored)) as buffers:
            for buffer in buffers:
                yield from wait_for(self._reader.read_payload, buffer)


def _lies_flat(head: Node) -> bool:
    """Whether the payload is just the elements, one to an address."""
    return head.layout in ("row-major", "column-major") and head.dtype not in SUB_BYTE


def check_matches(head: Node, target: Array, cast_to: str | None = None) -> None:
    """Refuses an item unless it is a tensor of the type and shape of `target`."""
    dtype, shape = _arrays.describe(target)
    found = f"a {head.kind}"
    if head.kind == "tensor":
        found = f"{shown(cast_to or head.dtype)} {list(head.shape)}"
    if found != f"{dtype} {list(shape)}":
        raise MismatchError(f"expected a tensor of {dtype} {list(shape)}, found {found}")
