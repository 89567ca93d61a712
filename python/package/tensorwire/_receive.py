"""Reading as resumable steps, shared by the blocking reader and the one for asyncio.

A step is a generator. Whenever the source has nothing to give, it yields the exception that says
so; its driver raises that or awaits more input, and may run it again later.
"""

from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from . import _arrays, _native, _pages
from ._aliases import same_bits, unequal_twins
from ._arrays import Array
from ._decode import Decoder, child, is_scalar, key_of
from ._dtypes import SUB_BYTE, library, shown, torch_dtype
from ._errors import Error, Key, MismatchError, Path, TimedOutError, located
from ._filling import Filling
from ._formats import InOrder
from ._native import Node

T = TypeVar("T")
Step = Generator[BaseException, None, T]
Target = Array | _pages.Pages
_NO_TARGETS = Filling(None, None)
"""Shared, since making one would cost a small message more than reading it does."""


def wait_for(call: Callable[..., T], *arguments: object) -> Step[T]:
    """Repeats a call of the native reader until it has the input that it needs."""
    while True:
        try:
            return call(*arguments)
        except (BlockingIOError, TimedOutError, KeyboardInterrupt) as pause:
            yield pause


class Receiver:
    """Reads items, into what `into` has at their paths."""

    def __init__(self, reader: _native.Reader | InOrder, decoder: Decoder, into: object) -> None:
        self._reader, self._decoder = reader, decoder
        self._filling = _NO_TARGETS if into is None else Filling(into, decoder.device)
        # Whole items pass cancelled ones over, and leave all partial work in the native reader.
        self._by_heads = self._filling.has_targets or decoder.device is not None
        self._passed_over: tuple[type[Error], ...] = ()
        """The errors that end an item and not the call."""

    def item(self, position: int, head: Node | None) -> Step[tuple[Key | None, Any] | None]:
        """The key and object of the next top-level item, or None at the stream's end.

        `head` is that item's, if it has been read already.
        """
        self._by_heads |= head is not None
        while node := head or (yield from self._next()):
            head, path = None, child((), node, position)
            self._filling.root = path
            with suppress(*self._passed_over):
                return key_of(node), self._finish((yield from self._top_level(node, path)))
        return None

    def state(self) -> Step[Any]:
        """What the whole stream holds."""
        kind, _ = yield from wait_for(self._reader.read_preamble)
        first = None
        members: list[tuple[Key | None, Any]] = []
        if self._filling.is_object(()):
            self._decoder = Decoder(dtype=self._decoder.dtype)
        while node := (yield from self._next()):
            path = () if kind == "single" else child((), node, len(members))
            with suppress(*self._passed_over):
                members.append((key_of(node), (yield from self._top_level(node, path))))
                first = first or node
        return self._finish(self._decoder.root(kind, first, members))

    def _finish(self, state: Any) -> Any:
        return self._filling.finish(state)

    def _next(self) -> Step[Node | None]:
        return wait_for(self._reader.read_head if self._by_heads else self._reader.read_item)

    def _top_level(self, node: Node, path: Path) -> Step[Any]:
        if not self._by_heads:
            return self._decoder.item(node, path)
        try:
            return (yield from self._follow(node, path))
        except Error:
            # Leave the reader at the next item. If the stream is at fault, this says so again.
            while self._reader.depth:
                yield from wait_for(self._reader.read_head)
            raise

    def _follow(self, head: Node, path: Path) -> Step[Any]:
        """Reads the rest of the item that `head` begins."""
        decoder = self._decoder
        try:
            if self._filling.is_object(path):
                # An object gets its state back as it gave it, in whatever framework.
                self._decoder = Decoder(dtype=self._decoder.dtype)
            if (target := self._filling.take(path)) is not None:
                return (yield from self._fill(head, path, target))
            if head.kind in ("map", "list", "tuple"):
                members: list[tuple[Key | None, Any]] = []
                while len(members) != head.count and (member := (yield from self._next())):
                    result = yield from self._follow(member, child(path, member, len(members)))
                    members.append((key_of(member), result))
                return self._decoder.group(head.kind, head.attributes, members)
            if self._goes_to_device(head):
                dtype, device = torch_dtype(head.dtype), self._decoder.device
                tensor = library("torch").empty(head.shape, dtype=dtype, device=device)
                yield from self._read_payload(tensor)
                return self._decoder.dressed(tensor, head.attributes)
            return self._decoder.item((yield from self._rest(head)), path)
        except Error as error:
            raise located(error, path) from None
        finally:
            self._decoder = decoder

    def _goes_to_device(self, head: Node) -> bool:
        """Whether a tensor can be staged piece by piece. A tied one is compared on the host."""
        plain = head.layout == "row-major" and head.dtype not in SUB_BYTE and not is_scalar(head)
        is_torch = self._decoder.device is not None and self._decoder.framework == "torch"
        return (
            is_torch and plain and head.tie is None and self._decoder.dtype_of(head) == head.dtype
        )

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
        if head.layout in ("row-major", "column-major") and head.dtype == dtype not in SUB_BYTE:
            ordered = target if head.layout == "row-major" else _arrays.transposed(target)
            if twin is None:
                yield from self._read_payload(ordered)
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

    def _read_payload(self, array: Array) -> Step[None]:
        for buffer in _arrays.incoming(array):
            yield from wait_for(self._reader.read_payload, buffer)


def check_matches(head: Node, target: Array, cast_to: str | None = None) -> None:
    """Refuses an item unless it is a tensor of the type and shape of `target`."""
    dtype, shape = _arrays.describe(target)
    found = f"a {head.kind}"
    if head.kind == "tensor":
        found = f"{shown(cast_to or head.dtype)} {list(head.shape)}"
    if found != f"{dtype} {list(shape)}":
        raise MismatchError(f"expected a tensor of {dtype} {list(shape)}, found {found}")
