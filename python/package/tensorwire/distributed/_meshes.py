"""Turns what each rank holds into layouts over the whole group, as grids wherever they can be.

A `DeviceMesh` counts the ranks of a process group, which need have nothing to do with ours: a job
may span several. So each rank says only where it sits, and the ranks that hold the same tensors in
the same way find each other. That costs a rank a few bytes for each mesh, however many tensors.
"""

import functools
import hashlib
import math
import struct
from collections import defaultdict
from collections.abc import Sequence

from ..mesh import DistArray, MeshShape
from ._group import Group
from ._layout import Holding, Layout, Seat

Side = Sequence[tuple[object, Holding]]
"""Tensors, each under a label whose `repr` is the same on every rank."""

_CARD = struct.Struct("<16sQ")


def spread(group: Group, *sides: Side) -> list[list[DistArray]]:
    """The layout of each tensor of each side, collectively."""
    tensors: dict[tuple[int, Seat], list[str]] = defaultdict(list)
    for number, side in enumerate(sides):
        for label, held in side:
            if held.grid:
                seat, placements = held.grid
                tensors[number, seat].append(repr((label, held.layout[:2], placements)))
    digests = {
        (number, seat): hashlib.sha256(repr((number, seat.extents, sorted(it))).encode()).digest()
        for (number, seat), it in tensors.items()
    }
    cards = b"".join(_CARD.pack(digest, seat.position) for (_, seat), digest in digests.items())
    sitters: dict[bytes, list[tuple[int, int]]] = {digest[:16]: [] for digest in digests.values()}
    for rank, theirs in enumerate(group._core.all_gather(cards)):
        for digest, position in _CARD.iter_unpack(theirs):
            if digest in sitters:
                sitters[digest].append((position, rank))
    meshes = {key: _mesh(key[1].extents, sitters[digest[:16]]) for key, digest in digests.items()}

    @functools.cache
    def on_grid(number: int, shape: tuple[int, ...], seat: Seat, cuts: str) -> DistArray | None:
        if (mesh := meshes[number, seat]) is None:
            return None
        return DistArray(shape, mesh, f"replicate,{cuts}".rstrip(","))

    def array(number: int, held: Holding) -> DistArray:
        found = held.grid and on_grid(number, held.layout.shape, *held.grid)
        return found or own_boxes(held.layout, group.rank)

    return [[array(number, held) for _, held in side] for number, side in enumerate(sides)]


def own_boxes(layout: Layout, rank: int) -> DistArray:
    """A layout that lists only what `rank` holds."""
    regions = [tuple(slice(a, a + n) for a, n in zip(*box, strict=True)) for box in layout.boxes]
    return DistArray.from_boxes(layout.shape, {rank: regions} if regions else {})


def _mesh(extents: tuple[int, ...], sitters: list[tuple[int, int]]) -> MeshShape | None:
    """The mesh, with a first dimension for its copies, if every seat is taken equally often."""
    seats = math.prod(extents)
    copies, sitters = len(sitters) // seats, sorted(sitters)
    if [position for position, _ in sitters] != [at for at in range(seats) for _ in range(copies)]:
        return None
    ranks = [rank for copy in range(copies) for _, rank in sitters[copy::copies]]
    if len(set(ranks)) < len(ranks):
        return None
    return MeshShape({str(dim): extent for dim, extent in enumerate((copies, *extents))}, ranks)
