"""Lends the memory of arrays and tensors to one collective call, whatever their strides.

What this process cannot address as it is, because it is on a device, byte-swapped or conjugated,
is copied to the host whole, unless the caller stages it in rounds.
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
        self._staged: list[tuple[Array, Array]] = []
        self._changed: list[Array] = []
        self._sources: list[tuple[Path, Array]] = []
        self._destinations: list[tuple[Path, Array]] = []

    def read(self, path: Path, held: Holding) -> list[Bytes]:
        """Adds the tiles of a source."""
        self.read_later(path, held)
        tiles = [element_bytes(_addressable(array, filled=True)) for array in held.arrays]
        self._read += [(path, tile) for tile in tiles]
        return tiles

    def write(
        self, path: Path, held: Holding, *, wholly: bool = True, kept: list[Array] | None = None
    ) -> list[Bytes]:
        """Adds the tiles of a destination. Unless it is written `wholly`, it keeps its contents.

        What is staged goes through the memory in `kept`, as the last call with that list left it.
        """
        self.write_later(path, held)
        tiles, kept = [], [] if kept is None else kept
        kept += [None] * (len(held.arrays) - len(kept))
        for number, array in enumerate(held.arrays):
            host = kept[number]
            if host is None or is_addressable(array):
                host = _addressable(array, filled=not wholly)
            kept[number] = None if host is array else host
            if host is not array:
                self._staged.append((array, host))
            tiles.append(element_bytes(host))
        self._written += [(path, tile) for tile in tiles]
        return tiles

    def read_later(self, path: Path, held: Holding) -> None:
        """Adds a source that the caller will copy from by itself, to be checked with the rest."""
        self._sources += [(path, array) for array in held.arrays]

    def write_later(self, path: Path, held: Holding) -> None:
        """As `read_later`, for a destination."""
        for array in held.arrays:
            _arrays.check_writable(array, path)
        self._destinations += [(path, array) for array in held.arrays]
        self._changed += held.arrays if held.owner is None else [*held.arrays, held.owner]

    def checked(self) -> _core.Loan:
        """The tiles, unless a destination shares memory with a source or another destination."""
        given, lent = self._sources + self._destinations, self._read + self._written
        arrays = [array for _, array in given]
        # Rust checks what it is lent, which is not all where some of it is a copy or comes later.
        is_all_lent = len(lent) == len(given) and all(map(is_addressable, arrays))
        if not is_all_lent and (pair := overlapping(arrays, only_read=len(self._sources))):
            raise _shared(*(given[n][0] for n in pair))
        read, written = ([tile for _, tile in side] for side in (self._read, self._written))
        return _core.Loan(read, written, lambda *pair: _shared(*(lent[n][0] for n in pair)))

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
            _arrays.assign(*self._staged[-1])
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


def is_addressable(array: Array) -> bool:
    """Whether Rust can be lent the memory of `array`."""
    if isinstance(array, np.ndarray):
        return bool(array.dtype.isnative)
    return _arrays.on_host(array) and not array.is_conj() and not array.is_neg()


def _addressable(array: Array, *, filled: bool) -> Array:
    if is_addressable(array):
        return array
    host, _ = _arrays.staging_for(array)
    if filled:
        _arrays.assign(host, array)
    return host


def element_bytes(array: Array) -> Bytes:
    """The memory of an addressable array, as a tile."""
    shape = (*array.shape, array.itemsize)
    if not array.nbytes:
        return np.empty(shape, np.uint8)
    is_numpy = isinstance(array, np.ndarray)
    strides = array.strides if is_numpy else (n * array.itemsize for n in array.stride())
    return _arrays.bytes_over(array, shape, (*strides, 1))
