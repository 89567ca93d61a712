"""Reading as resumable steps, shared by the blocking reader and the one for asyncio.

A step is a generator. Whenever the source has nothing to give, it yields the exception that says
so; its driver raises that or awaits more input, and may run it again later.
"""

from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import numpy as np

from . import _arrays, _native, _pages
from ._arrays import Array
from ._decode import Decoder, child, is_scalar
from ._dtypes import SUB_BYTE, library, shown, torch_dtype
from ._errors import Error, Key, MismatchError, Path, TimedOutError, located
from ._native import Node

T = TypeVar("T")
Step = Generator[BaseException, None, T]
Target = Array | _pages.Pages


def wait_for(call: Callable[..., T], *arguments: object) -> Step[T]:
    """Repeats a call of the native reader until it has the input that it needs."""
    while True:
        try:
            return call(*arguments)
        except (BlockingIOError, TimedOutError, KeyboardInterrupt) as pause:
            yield pause


class Receiver:
    """Reads items, into the arrays and tensors of `into` where it has one at their path."""

    def __init__(self, reader: _native.Reader, decoder: Decoder, into: object) -> None:
        self._reader = reader
        self._decoder = decoder
        self._targets = dict(_targets(into, ()))
        # Whole items pass cancelled ones over, and leave all partial work in the native reader.
        self._by_heads = bool(self._targets) or decoder.device is not None

    def item(self, position: int) -> Step[tuple[Key | None, Any] | None]:
        """The key and object of the next top-level item, or None at the stream's end."""
        node = yield from self._next()
        if node is None:
            return None
        path = child((), node, position)
        self._targets = {(*path, *below): target for below, target in self._targets.items()}
        result = yield from self._top_level(node, path)
        self._check_all_filled()
        return node.key, result

    def state(self) -> Step[Any]:
        """What the whole stream holds."""
        kind, _ = yield from wait_for(self._reader.read_preamble)
        first = None
        members: list[tuple[Key | None, Any]] = []
        while node := (yield from self._next()):
            first = first or node
            path = () if kind == "single" else child((), node, len(members))
            members.append((node.key, (yield from self._top_level(node, path))))
        self._check_all_filled()
        return self._decoder.root(kind, first, members)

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
        try:
            if path in self._targets:
                return (yield from self._fill(head, self._targets.pop(path)))
            if head.kind in ("map", "list", "tuple"):
                members: list[tuple[Key | None, Any]] = []
                while len(members) != head.count and (member := (yield from self._next())):
                    result = yield from self._follow(member, child(path, member, len(members)))
                    members.append((member.key, result))
                return self._decoder.group(head.kind, head.attributes, members)
            if self._goes_to_device(head):
                dtype, device = torch_dtype(head.dtype), self._decoder.device
                tensor = library("torch").empty(head.shape, dtype=dtype, device=device)
                yield from self._read_payload(tensor)
                return self._decoder.dressed(tensor, head.attributes)
            return self._decoder.item((yield from self._rest(head)), path)
        except Error as error:
            raise located(error, path) from None

    def _goes_to_device(self, head: Node) -> bool:
        """Whether a tensor can be staged piece by piece. A tied one is compared on the host."""
        plain = head.layout == "row-major" and head.dtype not in SUB_BYTE and not is_scalar(head)
        return self._decoder.device is not None and plain and head.tie is None

    def _rest(self, head: Node) -> Step[Node]:
        node = self._reader.resume(head) or (yield from wait_for(self._reader.read_item))
        assert node, "a stream cannot end inside an item"
        return node

    def _fill(self, head: Node, target: Target) -> Step[Target]:
        if isinstance(target, _pages.Pages):
            arrays = _pages.destinations(head, target)
            for array in arrays:
                yield from self._read_payload(array)
            return _pages.received(target, *arrays[:2])
        check_matches(head, target)
        if head.layout in ("row-major", "column-major") and head.dtype not in SUB_BYTE:
            by_rows = head.layout == "row-major"
            yield from self._read_payload(target if by_rows else _arrays.transposed(target))
        else:
            build = _arrays.to_numpy if isinstance(target, np.ndarray) else _arrays.to_torch
            data = (yield from self._rest(head)).take_dense()
            _arrays.assign(target, build(data, head.dtype, head.shape))
        return target

    def _read_payload(self, array: Array) -> Step[None]:
        if (shared := _arrays.shared_bytes(array)) is not None:
            _arrays.mark_changed(array)
            yield from wait_for(self._reader.read_payload, shared)
            return
        for piece in _arrays.pieces(array):
            staged, data = _arrays.staging_for(piece)
            yield from wait_for(self._reader.read_payload, data)
            _arrays.assign(piece, staged)

    def _check_all_filled(self) -> None:
        for path in self._targets:
            raise located(MismatchError("the stream has no tensor for this target"), path)


def check_matches(head: Node, target: Array) -> None:
    """Refuses an item unless it is a tensor of the type and shape of `target`."""
    dtype, shape = _arrays.describe(target)
    found = f"{shown(head.dtype)} {list(head.shape)}" if head.kind == "tensor" else f"a {head.kind}"
    if found != f"{dtype} {list(shape)}":
        raise MismatchError(f"expected a tensor of {dtype} {list(shape)}, found {found}")


def _targets(into: Any, path: Path) -> Iterator[tuple[Path, Target]]:
    """The arrays, dense tensors and pools in a state. All else in it is read anew."""
    if len(path) > _native.MAX_DEPTH + 1:
        raise ValueError(f"into nests past {_native.MAX_DEPTH} levels, or contains itself")
    if isinstance(into, dict | list | tuple):
        for key, member in into.items() if isinstance(into, dict) else enumerate(into):
            yield from _targets(member, (*path, key))
    elif isinstance(into, _pages.Pages):
        _arrays.check_writable(into.pool, path)
        yield path, into
    elif isinstance(into, np.ndarray) or _arrays.is_dense_torch(into):
        _arrays.check_writable(into, path)
        yield path, into
    elif not path and into is not None:
        raise TypeError(f"cannot read into a {type(into).__name__}: pass arrays or a state dict")
