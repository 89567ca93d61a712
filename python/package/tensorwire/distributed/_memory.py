"""Lends the memory of arrays and tensors to one collective call, whatever their strides.

What this process cannot address as it is, because it is on a device, byte-swapped or conjugated,
is staged through the host.
"""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .. import _arrays
from .._arrays import Array, Bytes
from .._errors import InvalidError, Path, name_of
from ._layout import Holding


class Loan:
    """The tiles of one call, each as bytes with a last axis that runs over an element."""

    def __init__(self) -> None:
        self._lent: list[tuple[Path, Bytes, bool]] = []
        self._written: list[tuple[Array, Array]] = []

    def read(self, path: Path, held: Holding) -> list[Bytes]:
        """The tiles of a source."""
        return self._tiles(path, held, _addressable(held.local, filled=True), False)

    def write(self, path: Path, held: Holding, *, wholly: bool = True) -> list[Bytes]:
        """The tiles of a destination. Unless it is written `wholly`, it keeps its contents."""
        _arrays.check_writable(held.local, path)
        host = _addressable(held.local, filled=not wholly)
        self._written.append((held.local, host))
        return self._tiles(path, held, host, True)

    def check_apart(self) -> None:
        """Refuses a destination that shares memory with a source or with another destination."""
        lent = sorted(((byte_bounds(it[1]), it) for it in self._lent), key=lambda it: it[0])
        reaching: list[tuple[int, tuple[Path, Bytes, bool]]] = []
        for (start, stop), (path, view, written) in lent:
            reaching = [(end, earlier) for end, earlier in reaching if end > start]
            for _, (other_path, other, other_written) in reaching:
                # Views of a fused destination may interleave; a source is lent as its whole span.
                if written != other_written or (written and np.shares_memory(view, other)):
                    names = f"{name_of(other_path)} and {name_of(path)}"
                    raise InvalidError(f"{names} share memory, and one is written to")
            reaching.append((stop, (path, view, written)))

    def settle(self) -> None:
        """After the call has succeeded, moves what was staged into the destinations."""
        for array, host in self._written:
            if host is not array:
                _arrays.assign(array, host)
            _arrays.mark_changed(array)

    def _tiles(self, path: Path, held: Holding, host: Array, written: bool) -> list[Bytes]:
        view = _element_bytes(host)
        if view.size:
            self._lent.append((path, view, written))
        return [view[index] for index in held.slices]


def untied(holdings: Iterable[tuple[Path, Holding]]) -> list[tuple[Path, Holding]]:
    """Leaves out every name but the first of a tied weight."""
    firsts: dict[Hashable, tuple[Path, Holding]] = {}
    for path, held in holdings:
        key = (_arrays.identity(held.local), held.layout) if held.local.nbytes else id(path)
        firsts.setdefault(key, (path, held))
    return list(firsts.values())


def _addressable(array: Array, *, filled: bool) -> Array:
    if isinstance(array, np.ndarray):
        if array.dtype.isnative:
            return array
    elif _arrays.on_host(array) and not array.is_conj() and not array.is_neg():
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
