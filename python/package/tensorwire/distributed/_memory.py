"""Lends the memory of arrays and tensors to one collective call, whatever their strides.

What this process cannot address as it is, because it is on a device, byte-swapped or conjugated,
is staged through the host.
"""

import numpy as np

from .. import _arrays
from .._aliases import overlapping
from .._arrays import Array, Bytes
from .._errors import InvalidError, Path, name_of
from . import _core
from ._fsdp import drop_gathered
from ._layout import Holding


class Loan:
    """The tiles of one call, each as bytes with a last axis that runs over an element."""

    def __init__(self) -> None:
        self._read: list[tuple[Path, Bytes]] = []
        self._written: list[tuple[Path, Bytes]] = []
        self._staged: list[tuple[Path, Array, Array]] = []
        self._changed: list[Array] = []

    def read(self, path: Path, held: Holding) -> list[Bytes]:
        """Adds the tiles of a source."""
        tiles = [_element_bytes(_addressable(array, filled=True)) for array in held.arrays]
        self._read += [(path, tile) for tile in tiles]
        return tiles

    def write(
        self, path: Path, held: Holding, *, wholly: bool = True, kept: list[Array] | None = None
    ) -> list[Bytes]:
        """Adds the tiles of a destination. Unless it is written `wholly`, it keeps its contents.

        What is staged goes through the memory in `kept`, as the last call with that list left it.
        """
        tiles, kept = [], [] if kept is None else kept
        kept += [None] * (len(held.arrays) - len(kept))
        for number, array in enumerate(held.arrays):
            _arrays.check_writable(array, path)
            host = kept[number]
            if host is None or _is_addressable(array):
                host = _addressable(array, filled=not wholly)
            kept[number] = None if host is array else host
            if host is array:
                self._changed.append(array)
            else:
                self._staged.append((path, array, host))
            tiles.append(_element_bytes(host))
        self._changed += [] if held.owner is None else [held.owner]
        self._written += [(path, tile) for tile in tiles]
        return tiles

    def checked(self) -> _core.Loan:
        """The tiles, unless a destination shares memory with a source or another destination."""
        if pair := overlapping([array for _, array, _ in self._staged]):
            raise _shared(*(self._staged[n][0] for n in pair))
        paths = [path for path, _ in self._read + self._written]
        read, written = ([tile for _, tile in side] for side in (self._read, self._written))
        return _core.Loan(read, written, lambda *pair: _shared(*(paths[n] for n in pair)))

    def mark_changed(self) -> None:
        """Tells autograd and FSDP2 that the destinations have been written to."""
        for array in self._changed:
            _arrays.mark_changed(array)
        drop_gathered(self._changed)

    def settle(self) -> None:
        """After the call has succeeded, moves what was staged into the destinations.

        If that is interrupted, another call goes on with it.
        """
        self.mark_changed()
        while self._staged:
            _arrays.assign(*self._staged[-1][1:])
            self._staged.pop()


def scratch(held: Holding) -> Holding:
    """Zeros on the host, in the layout of `held`."""
    staged = [_arrays.staging_for(array) for array in held.arrays]
    for _, data in staged:
        data.fill(0)
    return held._replace(arrays=[array for array, _ in staged], owner=None)


def _shared(first: Path, second: Path) -> InvalidError:
    names = f"{name_of(first)} and {name_of(second)}"
    return InvalidError(f"{names} share memory, and one is written to")


def _is_addressable(array: Array) -> bool:
    if isinstance(array, np.ndarray):
        return bool(array.dtype.isnative)
    return _arrays.on_host(array) and not array.is_conj() and not array.is_neg()


def _addressable(array: Array, *, filled: bool) -> Array:
    if _is_addressable(array):
        return array
    host, _ = _arrays.staging_for(array)
    if filled:
        _arrays.assign(host, array)
    return host


def _element_bytes(array: Array) -> Bytes:
    shape = (*array.shape, array.itemsize)
    if not array.nbytes:
        return np.empty(shape, np.uint8)
    is_numpy = isinstance(array, np.ndarray)
    strides = array.strides if is_numpy else (n * array.itemsize for n in array.stride())
    return _arrays.bytes_over(array, shape, (*strides, 1))
