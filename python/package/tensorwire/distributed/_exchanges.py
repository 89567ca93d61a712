"""Exchanges that are planned once and run many times."""

import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _arrays
from .._arrays import Array, Bytes
from .._decode import Decoder
from .._dtypes import name_of_dtype
from .._errors import InvalidError, MismatchError
from ..mesh import Cart, DistGraph, Graph, Halo
from . import _core
from ._group import Group, parts_of
from ._layout import holding
from ._memory import Loan


class Message(NamedTuple):
    """One message of a `SparseExchange`."""

    peer: int
    """The rank that it goes to or comes from."""
    data: Bytes
    """Its bytes, as a view of one of the exchange's buffers."""


class SparseExchange:
    """An agreed table of messages, where each rank states only what it sends, and their buffers.

    Planning is collective. `sends` has a receiver and a length in bytes for each message. They are
    packed without gaps into buffers of at most `max_alloc_size` bytes, and never split.
    """

    sends: list[Message]
    """What this rank sends, in the order given. Fill them before each `run`."""
    receives: list[Message]
    """What this rank receives, by sender and then in the sender's order."""

    def __init__(
        self,
        group: Group,
        sends: Sequence[tuple[int, int]],
        *,
        max_alloc_size: int = 1 << 30,
        timeout: float | None = None,
    ) -> None:
        self._group = group
        with group._collective(timeout):
            with group._agreeing():
                sends = [(group._member(to), _size(length)) for to, length in sends]
                max_alloc_size = _size(max_alloc_size)
            self._core = _core.SparseExchange(group._core, sends, max_alloc_size)
            with group._agreeing():
                self._send_buffers, self.sends = _allocate(*self._core.sends)
                self._receive_buffers, self.receives = _allocate(*self._core.receives)

    def run(self, *, timeout: float | None = None) -> list[Message]:
        """Exchanges collectively, and returns `receives`, which the next run overwrites.

        Any error fails the job or comes before a byte has moved.
        """
        with self._group._collective(timeout):
            self._core.run(self._send_buffers, self._receive_buffers)
        return self.receives


class NeighborExchange:
    """An agreed exchange of states along the edges of a topology.

    Planning is collective; in a run, a rank waits only for its neighbours.
    """

    sources: list[int | None]
    """The rank that fills each receive slot, or `None` past an edge that does not wrap."""
    destinations: list[int | None]
    """The rank that each send slot goes to, or `None` past an edge that does not wrap."""

    def __init__(
        self, group: Group, topology: Cart | Graph | DistGraph, *, timeout: float | None = None
    ) -> None:
        with group._collective(timeout):
            self._group, self._core = group, _core.NeighborExchange(group._core, topology)
        self.sources, self.destinations = self._core.sources, self._core.destinations

    def run(self, states: Sequence[object], *, timeout: float | None = None) -> list[Any]:
        """Sends a state for each destination, and returns one for each source, or `None`.

        Any error fails the job.
        """
        with _core.Deadline(timeout), self._group._aborting():
            nodes = self._core.run([parts_of(state) for state in states])
            return [None if node is None else Decoder().item(node, ()) for node in nodes]


class HaloExchange:
    """An agreed filling of the ghost cells of tiles with this NumPy or PyTorch `dtype`.

    Planning is collective; in a run, a rank waits only for its neighbours.
    """

    def __init__(
        self, group: Group, halo: Halo, dtype: Any, *, timeout: float | None = None
    ) -> None:
        with group._collective(timeout):
            with group._agreeing():
                is_torch = type(dtype).__module__ == "torch"
                self._dtype = name_of_dtype(dtype if is_torch else np.dtype(dtype))
            self._group, self._halo = group, halo
            self._core = _core.HaloExchange(group._core, halo, self._dtype)

    def run(self, tile: Array, *, timeout: float | None = None) -> None:
        """Fills the ghost cells of this rank's padded tile.

        Any error fails the job, and leaves the ghost cells unspecified.
        """
        loan = Loan()
        with _core.Deadline(timeout), self._group._aborting():
            held = holding(tile, ())
            found = _arrays.describe(tile)
            if found != (expected := (self._dtype, self._halo.padded_shape(self._group.rank))):
                raise MismatchError(f"the tile is {found}, not {expected}")
            self._core.run(*loan.write((), held, wholly=False))
            loan.settle()


def _size(count: int) -> int:
    if not 0 <= operator.index(count) <= sys.maxsize:
        raise InvalidError(f"{count} is not a number of bytes")
    return count


def _allocate(sizes: list[int], rows: list[list[int]]) -> tuple[list[Bytes], list[Message]]:
    buffers = [np.zeros(size, np.uint8) for size in sizes]
    return buffers, [Message(peer, buffers[n][start:stop]) for peer, n, start, stop in rows]
