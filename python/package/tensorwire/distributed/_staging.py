"""Host memory through which the tiles of a collective call pass, where they cannot be lent."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from .. import _arrays, _native
from .._arrays import Array, Bytes
from .._device import Arenas, Pinned, is_streamed
from .._dtypes import name_of_dtype, numpy_dtype, torch_dtype
from . import _core
from ._memory import element_bytes, is_addressable

ROUND_BYTES = 32 << 20
"""What a load or an update stages at a time. Up to four such buffers are in use."""

Run = tuple[int, tuple[slice, ...], int, int, str]
"""A tile's number, a box of it, the start and stop among that box's elements, and a type."""


class Staging:
    """Bytes that arrays are packed into or filled from. A GPU's copies run in the background."""

    def __init__(self, memory: Pinned | Bytes) -> None:
        self._pinned = memory if isinstance(memory, Pinned) else None
        self.data = memory.data if isinstance(memory, Pinned) else memory

    @classmethod
    def of_size(cls, size: int, *, pinned: bool) -> Self:
        """All of one size, where they are pinned, so that PyTorch's pool can reuse them."""
        if pinned and size:
            return cls(Pinned.of_size(max(size, ROUND_BYTES)))
        return cls(np.empty(size, np.uint8))

    def fetch(self, at: int, source: Array, dtype: str) -> int:
        """Packs `source` as `dtype` from `at` on, and gives the end."""
        for piece, start, end in _placed(source, at, dtype):
            if self._pinned and is_streamed(piece):
                self._pinned.fetch(start, piece, torch_dtype(dtype))
            else:
                staged, data = _arrays.staging_for(piece)
                _arrays.assign(staged, piece)
                self.data[start:end] = _cast(data, name_of_dtype(piece.dtype), dtype)
        return at + size_as(source, dtype)

    def store(self, at: int, target: Array, dtype: str) -> int:
        """Fills `target` from elements of `dtype` from `at` on, and gives their end."""
        for piece, start, end in _placed(target, at, dtype):
            if self._pinned and is_streamed(piece):
                self._pinned.store(start, piece, torch_dtype(dtype))
            else:
                staged, data = _arrays.staging_for(piece)
                data[:] = _cast(self.data[start:end], dtype, name_of_dtype(piece.dtype))
                _arrays.assign(piece, staged)
        return at + size_as(target, dtype)

    def wait(self) -> Bytes:
        """The bytes, once all copies are over."""
        return self._pinned.wait() if self._pinned else self.data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.wait()


class Stage:
    """The host's side of an update in rounds. Rust calls these methods; see its trait `Stage`."""

    def __init__(self, sources: Sequence[Array], destinations: Sequence[Array]) -> None:
        self._sources, self._destinations = sources, destinations
        self._is_pinned = any(map(is_streamed, (*sources, *destinations)))
        self._requested: collections.deque[tuple[Staging, int]] = collections.deque()
        self._rooms: collections.deque[Staging] = collections.deque()

    def request(self, runs: Sequence[Run]) -> None:
        size = sum((stop - start) * width(dtype) for *_, start, stop, dtype in runs)
        staging, at = Staging.of_size(size, pinned=self._is_pinned), 0
        self._requested.append((staging, size))
        for view, dtype in _views(self._sources, runs):
            at = staging.fetch(at, view, dtype)

    def lend(self, size: int) -> tuple[Bytes, Bytes]:
        self.settle(leaving=1)
        self._rooms.append(Staging.of_size(size, pinned=self._is_pinned))
        staging, requested = self._requested.popleft()
        return staging.wait()[:requested], self._rooms[-1].data[:size]

    def deliver(self, runs: Sequence[Run]) -> None:
        at = 0
        for view, dtype in _views(self._destinations, runs):
            at = self._rooms[-1].store(at, view, dtype)

    def settle(self, leaving: int = 0) -> None:
        """Waits for the deliveries, but for the last few."""
        while len(self._rooms) > leaving:
            self._rooms[0].wait()
            self._rooms.popleft()


def supplies(tiles: Sequence[Array], arenas: Arenas | None = None) -> Iterator[object]:
    """Each tile as a save takes it: lent, copied to `arenas`, or fetched as it is written."""
    starts, size = {}, 0
    for number, tile in enumerate(tiles):
        if arenas and tile.nbytes and is_streamed(tile):
            starts[number], size = size, size + tile.nbytes + -tile.nbytes % _native.ALIGNMENT
    placed = [(tiles[n], at, name_of_dtype(tiles[n].dtype)) for n, at in starts.items()]
    data = snapshot(arenas, placed, size) if arenas and placed else np.empty(0, np.uint8)
    for number, tile in enumerate(tiles):
        if number in starts:
            yield _core.Frozen(data[starts[number] :][: tile.nbytes])
        elif is_addressable(tile):
            yield element_bytes(tile)
        else:
            yield lambda box, tile=tile: _arrays.payload(part_of(tile, box))


def snapshot(arenas: Arenas, tiles: Sequence[tuple[Array, int, str]], size: int) -> Bytes:
    """Copies of `tiles`, some of which are on a GPU, each at its offset and in its type."""
    device = next(tile.device for tile, *_ in tiles if is_streamed(tile))
    pinned, data = arenas.take(size, device)
    with Staging(pinned) as staging:
        for tile, at, dtype in tiles:
            staging.fetch(at, tile, dtype)
    return data


def size_as(array: Array, dtype: str) -> int:
    """The bytes that the elements of `array` take as `dtype`."""
    return math.prod(array.shape) * width(dtype)


def width(dtype: str) -> int:
    """The bytes of an element."""
    return numpy_dtype(dtype).itemsize


def boxes_between(shape: Sequence[int], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """The boxes that hold elements `start` to `stop` of `shape`, in row-major order."""
    if not shape:
        yield ()
        return
    row, rest = math.prod(shape[1:]), tuple(slice(0, extent) for extent in shape[1:])
    while start < stop:
        first, inside = divmod(start, row)
        if not inside and (rows := (stop - start) // row):
            yield slice(first, first + rows), *rest
            start += rows * row
            continue
        count = min(row - inside, stop - start)
        for box in boxes_between(shape[1:], inside, inside + count):
            yield slice(first, first + 1), *box
        start += count


def _views(tiles: Sequence[Array], runs: Sequence[Run]) -> Iterator[tuple[Array, str]]:
    for number, box, start, stop, dtype in runs:
        view = part_of(tiles[number], box)
        yield from ((part_of(view, it), dtype) for it in boxes_between(view.shape, start, stop))


def part_of(array: Array, box: tuple[slice, ...]) -> Array:
    """A view of a box of `array`."""
    _arrays.check_in_place(array)
    whole: Array = array if isinstance(array, np.ndarray) else array.detach()
    return whole[(*box, ...)]


def _placed(array: Array, at: int, dtype: str) -> Iterator[tuple[Array, int, int]]:
    """The pieces of `array`, each with the bytes that it has if the first has those from `at`."""
    for piece in _arrays.pieces(array) if array.nbytes else ():
        start, at = at, at + size_as(piece, dtype)
        yield piece, start, at


def _cast(data: Bytes, source: str, target: str) -> Any:
    return data if source == target else np.asarray(_native.cast(data, source, target))
