"""Reading against a base, which writes to its targets all or nothing.

Deltas are kept as they came, and checked against the base. Only when the whole stream has been
verified is anything written, and each write notes how to take itself back.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _native, _pages
from ._aliases import same_bits, unequal_twins
from ._arrays import Array, Bytes
from ._base import Base
from ._decode import Decoder
from ._dtypes import SUB_BYTE, name_of_dtype
from ._errors import CancelledError, Path
from ._native import Node
from ._receive import Receiver, Step, Target, wait_for


@dataclass
class _Change:
    """What one target is to become."""

    target: Array
    new: Callable[[], Array]
    """Gives the new elements."""
    delta: _native.Delta | None = None
    """If the target is its own base, the delta to apply in place."""
    ordered: Array = None
    """The target with its axes in the delta's order."""

    def make(self, undo: contextlib.ExitStack) -> None:
        if not self.target.nbytes:
            return
        if self.delta is None:
            undo.callback(_arrays.assign, self.target, _staged(self.target)[0])
            _arrays.assign(self.target, self.new())
        else:
            undo.callback(_in_place, self.ordered, self.delta.revert)
            _in_place(self.ordered, self.delta.apply)


class Updater(Receiver):
    """Reads items whose tensors may be deltas, and changes `into` only if all of them are sound."""

    _has_base = True

    def __init__(self, reader: _native.Reader, decoder: Decoder, into: object, base: Base) -> None:
        super().__init__(reader, decoder, into)
        self._source, self._base, self._by_heads = reader, base, True
        self._passed_over = () if self._filling.has_targets else (CancelledError,)
        self._path: Path = ()
        self._changes: dict[Path, _Change] = {}

    def _leaf(self, head: Node, path: Path, target: Target | None) -> Step[Any]:
        self._path = path
        return super()._leaf(head, path, target)

    def _goes_to_device(self, head: Node) -> bool:
        return not self._source.at_delta and super()._goes_to_device(head)

    def _rest(self, head: Node) -> Step[Node]:
        if not self._source.at_delta:
            return (yield from super()._rest(head))
        base = self._base.of(self._path, head)
        return (yield from wait_for(self._source.read_delta, head)).result(_payload(base))

    def _fill(self, head: Node, path: Path, target: Target) -> Step[Target]:
        if isinstance(target, _pages.Pages):
            return (yield from super()._fill(head, path, target))
        self._check_fits(head, target)
        change = yield from self._change(head, path, target)
        if (twin := self._filling.twin_of(path)) is None:
            self._changes[path] = change
            self._filling.filled(path)
            return target
        first = self._changes[twin]
        is_same = change.delta is not None and change.delta == first.delta
        if not is_same and not same_bits(first.new(), change.new()):
            raise unequal_twins(twin, path)
        return target

    def _change(self, head: Node, path: Path, target: Array) -> Step[_Change]:
        ordered = _arrays.transposed(target) if head.layout == "column-major" else target
        # Applying a delta would spoil the base of another target that shares some of its bytes.
        if self._source.at_delta and head.dtype not in SUB_BYTE and not self._filling.overlaps:
            base = self._base.of(path, head)
            if _arrays.identity(base) == _arrays.identity(ordered):
                delta = yield from wait_for(self._source.read_delta, head)
                delta.check(_payload(base))

                def new() -> Array:
                    return self._dense_like(target, delta.result(_payload(base)))

                return _Change(target, new, delta, ordered)
        dense = self._dense_like(target, (yield from self._rest(head)))
        return _Change(target, lambda: dense)

    def _finish(self, state: Any) -> Any:
        return self._filling.finish(state, self._write)

    def _write(self, undo: contextlib.ExitStack) -> None:
        for path, change in self._changes.items():
            change.make(undo)
            self._filling.filled(path)


def _payload(array: Array) -> Any:
    """All the format's bytes for `array` in one buffer, which stays valid without the GIL."""
    if isinstance(array, np.ndarray) and name_of_dtype(array.dtype) in SUB_BYTE:
        return next(_arrays.payload(array))
    return _staged(array)[1] if (own := _own_bytes(array)) is None else own


def _in_place(array: Array, change: Callable[[Bytes], None]) -> None:
    if (own := _own_bytes(array)) is not None:
        _arrays.mark_changed(array)
        change(own)
        return
    staged, data = _staged(array)
    change(data)
    _arrays.assign(array, staged)


def _own_bytes(array: Array) -> Bytes | None:
    if isinstance(shared := _arrays.shared_bytes(array), _native.Lease):
        return _arrays.bytes_over(array, (array.nbytes,), (1,))
    return shared


def _staged(array: Array) -> tuple[Array, Bytes]:
    staged, data = _arrays.staging_for(array)
    _arrays.assign(staged, array)
    return staged, data
