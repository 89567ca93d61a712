"""Fills tiles from stored tensors: at once where they can be lent, and else in bounded rounds."""

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from .. import _native
from .._arrays import Array, Bytes
from .._device import is_streamed
from .._errors import Path
from ..mesh import DistArray
from . import _core, _staging
from ._layout import Holding, Layout
from ._memory import Loan, is_addressable
from ._meshes import own_boxes
from ._staging import Staging, boxes_between, part_of, size_as, width

Wanted = list[tuple[Path, str, DistArray, int]]
"""Each stored tensor's path, type and layout, and how many of a loan's tiles are of it."""


class Fill(NamedTuple):
    """A target, and the stored tensor that it is filled from."""

    path: Path
    held: Holding
    source: Path
    dtype: str
    """The stored type."""
    array: DistArray


class Fills:
    """One rank's reads. Making it checks the targets, and touches none."""

    def __init__(self, fills: Sequence[Fill], rank: int) -> None:
        self._loan, self._rounds = Loan(), list[list[Fill]]()
        self._wanted: Wanted = []
        room = -1
        for fill in fills:
            path, held, source, dtype, array = fill
            if dtype == held.layout.dtype and all(map(is_addressable, held.arrays)):
                self._wanted.append((source, dtype, array, len(self._loan.write(path, held))))
                continue
            if dtype != held.layout.dtype:
                _native.cast(b"", dtype, held.layout.dtype)  # Refuses what cannot be cast.
            self._loan.write_later(path, held)
            for part in _parts(fill, rank):
                if room < _size(part):
                    self._rounds.append([])
                    room = _staging.ROUND_BYTES
                self._rounds[-1].append(part)
                room -= _size(part)
        self._tiles = self._loan.checked()

    @property
    def rounds(self) -> int:
        """How many this rank needs, after the reads that go straight into place."""
        return len(self._rounds)

    def run(
        self,
        load: Callable[[Wanted, _core.Loan], None],
        rounds: int,
        agreeing: Callable[[], AbstractContextManager[object]],
    ) -> None:
        """Calls `load` once, and again for each of `rounds`, which other ranks may need more of."""
        behind: collections.deque[Staging] = collections.deque()
        try:
            load(self._wanted, self._tiles)
            for parts in self._rounds + [[]] * (rounds - self.rounds):
                if len(behind) == 2:
                    behind.popleft().wait()
                arrays = [(array, part.dtype) for part in parts for array in part.held.arrays]
                is_pinned = any(is_streamed(array) for array, _ in arrays)
                behind.append(Staging.of_size(sum(map(_size, parts)), pinned=is_pinned))
                wanted = [(it.source, it.dtype, it.array, len(it.held.arrays)) for it in parts]
                load(wanted, _side_by_side(arrays, behind[-1].data))
                with agreeing():
                    at = 0
                    for array, dtype in arrays:
                        at = behind[-1].store(at, array, dtype)
        finally:
            for staging in behind:
                staging.wait()
            self._loan.mark_changed()


def _side_by_side(arrays: Sequence[tuple[Array, str]], data: Bytes) -> _core.Loan:
    tiles = []
    for array, dtype in arrays:
        tile, data = np.split(data, [size_as(array, dtype)])
        tiles.append(tile.reshape(*array.shape, width(dtype)))
    return _core.Loan([], tiles, AssertionError)


def _parts(fill: Fill, rank: int) -> Iterator[Fill]:
    """`fill` itself, which keeps its grid, or boxes of it that each fit a round."""
    if _size(fill) <= _staging.ROUND_BYTES:
        yield fill
        return
    (dtype, shape, boxes), step = fill.held.layout, _staging.ROUND_BYTES // width(fill.dtype)
    for (offset, own), array in zip(boxes, fill.held.arrays, strict=True):
        # Whole rows, where one fits, make one box of a round.
        count, row = math.prod(own), math.prod(own[1:])
        span = step - step % row if 0 < row <= step else step
        for start in range(0, count, span):
            for box in boxes_between(own, start, min(start + span, count)):
                view = part_of(array, box)
                at = tuple(first + axis.start for first, axis in zip(offset, box, strict=True))
                layout = Layout(dtype, shape, ((at, tuple(view.shape)),))
                yield fill._replace(held=Holding(layout, [view]), array=own_boxes(layout, rank))


def _size(fill: Fill) -> int:
    return sum(math.prod(own) for _, own in fill.held.layout.boxes) * width(fill.dtype)
