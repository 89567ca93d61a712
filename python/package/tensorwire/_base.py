"""The earlier state that a delta is made from, or applied to."""

import functools
import os
from collections.abc import Iterator
from typing import Any

from . import _arrays
from ._arrays import Array
from ._dtypes import shown
from ._errors import MismatchError, Path
from ._native import Node, Plan
from ._wrappers import loosely_unwrapped

_DENSE = "row-major", "column-major"


class Base:
    """The dense tensors of a state, under the paths that they would have if it were saved."""

    def __init__(self, state: object) -> None:
        if isinstance(state, str | bytes | os.PathLike):
            raise TypeError("a base is a state, not a file: load that first")
        try:
            plan = Plan.of_root(state)
        except TypeError as error:
            raise TypeError(f"cannot use the base: {error}") from None
        self._tensors = {
            path: (head, arrays[0]) for path, head, arrays in plan.steps() if head.layout in _DENSE
        }
        if plan.root == "single" and self._tensors:
            # `load` knows a lone tensor as the root, and a stream as its first item.
            self._tensors[()] = self._tensors[0,]

    def like(self, path: Path, head: Node) -> Array | None:
        """The array to make a delta from for `head`, if one has its type, shape and layout."""
        own, array = self._find(path)
        return array if own and own.takes_delta_to(head) else None

    def of(self, path: Path, head: Node) -> Array:
        """The array that the delta for `head` applies to, with its axes in their stored order."""
        own, array = self._find(path)
        if own is None or head.layout not in _DENSE or _kind(own) != _kind(head):
            found = "no dense tensor" if own is None else _kind(own)
            raise MismatchError(f"the delta is for {_kind(head)}, and the base has {found} there")
        return array if own.layout == head.layout else _arrays.transposed(array)

    def _find(self, path: Path) -> tuple[Node | None, Array]:
        """A wrapped module's own state dict serves for it, and the other way round."""
        return self._tensors.get(path) or self._unwrapped.get(_unwrapped(path)) or (None, None)

    @functools.cached_property
    def _unwrapped(self) -> dict[Path, tuple[Node, Array]]:
        return {_unwrapped(path): it for path, it in self._tensors.items()}


def in_step(old: Array, new: Array, size: int) -> Iterator[tuple[Any, Any]]:
    """The payloads of two arrays of one type and shape, cut alike into at most `size` bytes."""
    old_pieces = _arrays.payload(old)
    spare: Any = b""
    for data in _arrays.payload(new):
        while len(data):
            spare = spare if len(spare) else next(old_pieces)
            cut = min(len(spare), len(data), size)
            yield spare[:cut], data[:cut]
            spare, data = spare[cut:], data[cut:]


def _unwrapped(path: Path) -> Path:
    return tuple(loosely_unwrapped(key) if isinstance(key, str) else key for key in path)


def _kind(head: Node) -> str:
    return f"{shown(head.dtype)} {list(head.shape)}"
