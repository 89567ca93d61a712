"""Which elements of a whole tensor a rank's arrays hold."""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _arrays
from .._arrays import Array
from .._dtypes import name_of_dtype
from .._errors import InvalidError, MismatchError, Path, UnsupportedError, name_of

Box = tuple[tuple[int, ...], tuple[int, ...]]
"""An offset and a shape."""

_NUMPY = (np.ndarray, np.memmap)


@dataclass(frozen=True, eq=False)
class Tile:
    """Says that an array or tensor is one box of a larger one, of `shape`, starting at `offset`."""

    array: Array
    shape: Sequence[int]
    offset: Sequence[int]


@dataclass(frozen=True, eq=False)
class Tiles:
    """Says that one process holds several `Tile`s of one tensor."""

    tiles: Sequence[Tile]


class Layout(NamedTuple):
    """A whole tensor's type and shape, and the boxes of it that this rank holds."""

    dtype: str
    shape: tuple[int, ...]
    boxes: tuple[Box, ...]


class Seat(NamedTuple):
    """This rank's place in a mesh."""

    extents: tuple[int, ...]
    position: int
    mesh: Hashable = None
    """Tells this process's meshes apart. It means nothing to other processes."""


class Holding(NamedTuple):
    """This rank's part of a tensor."""

    layout: Layout
    arrays: list[Array]
    """One for each box."""
    owner: Any = None
    """The DTensor that they belong to."""
    grid: tuple[Seat, str] | None = None
    """A seat and the placements that give this rank's one box, if some do."""

    @property
    def identity(self) -> Hashable | None:
        """Equal for tied tensors. It is None if this rank holds no element."""
        arrays = tuple(_arrays.identity(array) for array in self.arrays if array.nbytes)
        return (arrays, self.layout) if arrays else None


class Cut(NamedTuple):
    """What one mesh dimension does to an axis: of its `chunks`, this rank has number `own`."""

    chunks: int
    own: int
    split_factor: int = 1
    dim: int = 0


def is_dense(value: object) -> bool:
    """Whether `value` is something that `holding` takes."""
    return isinstance(value, Tile | Tiles | np.ndarray) or _arrays.is_dense_torch(value)


def holding(value: Any, path: Path) -> Holding:
    """What a DTensor, `Tile` or `Tiles`, or a whole array or tensor holds."""
    try:
        if _arrays.is_dtensor(value):
            return _of_dtensor(value)
        if isinstance(value, Tile | Tiles):
            return _of_tiles([value] if isinstance(value, Tile) else list(value.tiles))
        whole = _of_tiles([Tile(_checked(value), value.shape, [0] * value.ndim)])
        return whole._replace(grid=(Seat((), 0), ""))
    except (TypeError, InvalidError, MismatchError, UnsupportedError) as error:
        raise type(error)(f"{name_of(path)}: {error}") from None


def _checked(array: Any) -> Array:
    if _arrays.is_dense_torch(array):
        _arrays.check_addressable(array)
    elif type(array) not in _NUMPY:
        raise TypeError(f"{type(array).__name__} is not a dense array or tensor")
    return array


def _of_tiles(tiles: list[Tile]) -> Holding:
    if not all(isinstance(tile, Tile) for tile in tiles):
        raise TypeError("Tiles takes a list of Tile")
    wholes = {(_arrays.describe(_checked(tile.array))[0], tuple(tile.shape)) for tile in tiles}
    if len(wholes) != 1:
        raise InvalidError(f"tiles must be of one type and whole shape, not of {sorted(wholes)}")
    ((dtype, shape),) = wholes
    boxes = tuple((tuple(tile.offset), tuple(tile.array.shape)) for tile in tiles)
    for offset, own in boxes:
        if not len(shape) == len(offset) == len(own) or any(
            not 0 <= start <= whole - n for start, n, whole in zip(offset, own, shape, strict=True)
        ):
            raise InvalidError(f"a tile of shape {own} at {offset} does not lie in {shape}")
    return Holding(Layout(dtype, shape, boxes), [tile.array for tile in tiles])


def _of_dtensor(tensor: Any) -> Holding:
    mesh, placements, shape = tensor.device_mesh, tensor.placements, tuple(tensor.shape)
    coordinates = mesh.get_coordinate()
    # In some releases, a _StridedShard is equal to a Shard.
    kinds = tuple(map(type, placements))
    part = _part(mesh, coordinates and tuple(coordinates), placements, kinds, shape)
    local = tensor._local_tensor
    if hasattr(local, "trigger_wait"):  # The result of a collective that may be under way.
        local = local.trigger_wait()
    layout = Layout(name_of_dtype(_checked(local).dtype), shape, part.boxes if part else ())
    if part is None:
        return Holding(layout, [], tensor)
    if local.shape != part.shape:
        if local.numel() or math.prod(part.shape):
            raise MismatchError(
                f"the local tensor has the shape {tuple(local.shape)}, "
                f"but {placements} gives this rank {part.shape} of {shape}"
            )
        local = local.new_empty(part.shape)
    arrays = [local] if len(part.boxes) == 1 else [local.detach()[it] for it in part.slices]
    return Holding(layout, arrays, tensor, part.grid)


class _Part(NamedTuple):
    """What a DTensor's placements give this rank."""

    shape: tuple[int, ...]
    boxes: tuple[Box, ...]
    slices: list[tuple[slice, ...]]
    """Where each box lies in the local tensor."""
    grid: tuple[Seat, str] | None


# A model has few shapes, and every update asks for each tensor's again.
@functools.lru_cache(maxsize=1024)
def _part(
    mesh: Any,
    coordinates: tuple[int, ...] | None,
    placements: tuple[Any, ...],
    _kinds: tuple[type, ...],
    shape: tuple[int, ...],
) -> _Part | None:
    cuts = _cuts(mesh, coordinates, placements, len(shape))
    if coordinates is None:
        return None
    axes = [held_runs(*axis) or [range(0)] for axis in zip(shape, cuts, strict=True)]
    boxes = tuple(
        (tuple(run.start for run in box), tuple(map(len, box))) for box in itertools.product(*axes)
    )
    slices = list(itertools.product(*map(_side_by_side, axes)))
    grid = _grid(hash(mesh), tuple(mesh.shape), coordinates, cuts)
    return _Part(tuple(sum(map(len, runs)) for runs in axes), boxes, slices, grid)


def _cuts(
    mesh: Any, coordinates: Sequence[int] | None, placements: Sequence[Any], ndim: int
) -> list[list[Cut]]:
    """For each axis, what the mesh's dimensions do to it."""
    from torch.distributed.tensor.placement_types import Replicate, Shard, _StridedShard

    cuts: list[list[Cut]] = [[] for _ in range(ndim)]
    for dim, placement in enumerate(placements):
        if type(placement) is Replicate:
            continue
        # Exact types: in some releases, a _StridedShard is an instance of Shard.
        if type(placement) not in (Shard, _StridedShard):
            raise UnsupportedError(
                f"the placement {placement!r} is not supported: "
                "redistribute the tensor to Shard or Replicate first"
            )
        own = coordinates[dim] if coordinates else 0
        # PyTorch cuts by coordinate, but scatters and gathers by rank in the dimension's group.
        has_groups = coordinates and getattr(mesh, "_dim_group_names", None)
        if has_groups and mesh.get_local_rank(dim) != own:
            raise UnsupportedError(
                f"the ranks along dimension {dim} of its mesh are not in increasing order, "
                "so PyTorch itself reads the shards in two orders: sort them"
            )
        split_factor = int(getattr(placement, "split_factor", 1))
        cuts[placement.dim].append(Cut(mesh.size(dim), own, split_factor, dim))
    return cuts


def _grid(
    mesh: int,
    extents: tuple[int, ...],
    coordinates: tuple[int, ...],
    cuts: list[list[Cut]],
) -> tuple[Seat, str] | None:
    """The mesh with its dimensions in the order of sharding, where plain placements describe it."""
    dims, placements = list(range(len(extents))), ["replicate"] * len(extents)
    for axis, on_axis in enumerate(cuts):
        for place, cut in zip(on_axis, _in_order_of_sharding(on_axis), strict=True):
            if cut.split_factor != 1:
                return None
            dims[place.dim], placements[place.dim] = cut.dim, f"shard:{axis}"
    position = functools.reduce(lambda at, dim: at * extents[dim] + coordinates[dim], dims, 0)
    return Seat(tuple(extents[dim] for dim in dims), position, (mesh, *dims)), ",".join(placements)


def held_runs(extent: int, cuts: Sequence[Cut]) -> list[range]:
    """The indices that `cuts` leave a rank of an axis, in the order in which it stores them."""
    runs = [range(extent)] if extent else []
    for count, index, split_factor, _ in _in_order_of_sharding(cuts):
        splits = (_chunk(runs, split_factor, split) for split in range(split_factor))
        runs = [run for split in splits for run in _chunk(split, count, index)]
    return runs


def _in_order_of_sharding(cuts: Sequence[Cut]) -> Sequence[Cut]:
    """Plain cuts in the order that the split factors stand for, if they stand for one.

    FSDP chunks what tensor parallelism has left a rank, and writes that as a `_StridedShard` to the
    left of it. With uneven sizes, applying the two from left to right gives other chunks.
    """
    ordered: list[Cut] = []
    for cut in reversed(cuts):
        shards_before = [math.prod(c.chunks for c in ordered[:n]) for n in range(len(ordered) + 1)]
        if cut.split_factor not in shards_before:
            return cuts
        ordered.insert(shards_before.index(cut.split_factor), cut._replace(split_factor=1))
    return ordered


def _chunk(runs: Sequence[range], count: int, index: int) -> list[range]:
    """`torch.chunk` on the indices of `runs` laid end to end."""
    size = -(-sum(map(len, runs)) // count)
    start, stop = index * size, (index + 1) * size
    parts = (
        run[max(start - at.start, 0) : max(stop - at.start, 0)]
        for run, at in zip(runs, _side_by_side(runs), strict=True)
    )
    return [part for part in parts if part]


def _side_by_side(runs: Sequence[range]) -> list[slice]:
    edges = itertools.accumulate(map(len, runs), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(edges)))
