"""Which elements of a whole tensor a rank's array holds.

Each rank describes only its own, from its coordinates in the `DeviceMesh`. So the mesh's ranks
need have nothing to do with the job's, and ranks need not know each other's layouts.
"""

import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _arrays
from .._arrays import Array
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


class Layout(NamedTuple):
    """A whole tensor's type and shape, and the boxes of it that this rank holds."""

    dtype: str
    shape: tuple[int, ...]
    boxes: tuple[Box, ...]


class Holding(NamedTuple):
    """This rank's part of a tensor."""

    layout: Layout
    local: Array
    slices: list[tuple[slice, ...]]
    """Where each box lies in `local`."""


class Cut(NamedTuple):
    """What one mesh dimension does to an axis: of its `chunks`, this rank has number `own`."""

    chunks: int
    own: int
    split_factor: int = 1


def leaves(state: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Whatever is no dict, list or tuple in `state`, with its path."""
    if isinstance(state, Mapping | list | tuple):
        for key, member in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from leaves(member, (*path, key))
    else:
        yield path, state


def is_dtensor(value: object) -> bool:
    """Whether `value` is a DTensor. This never imports PyTorch."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def is_dense(value: object) -> bool:
    """Whether `value` is something that `holding` takes."""
    return type(value) in (Tile, *_NUMPY) or _arrays.is_dense_torch(value)


def holding(value: Any, path: Path) -> Holding:
    """What a DTensor, a `Tile`, or a whole array or tensor holds."""
    try:
        if is_dtensor(value):
            return _of_dtensor(value)
        if not isinstance(value, Tile):
            value = Tile(_checked(value), value.shape, [0] * value.ndim)
        return _of_tile(value)
    except (TypeError, InvalidError, MismatchError, UnsupportedError) as error:
        raise type(error)(f"{name_of(path)}: {error}") from None


def _checked(array: Any) -> Array:
    if _arrays.is_dense_torch(array):
        _arrays.check_addressable(array)
    elif type(array) not in _NUMPY:
        raise TypeError(f"{type(array).__name__} is not a dense array or tensor")
    return array


def _of_tile(tile: Tile) -> Holding:
    array, shape = _checked(tile.array), tuple(tile.shape)
    box = tuple(tile.offset), tuple(array.shape)
    if not len(shape) == len(box[0]) == array.ndim or any(
        not 0 <= start <= whole - own for start, own, whole in zip(*box, shape, strict=True)
    ):
        raise InvalidError(f"a tile of shape {box[1]} at {box[0]} does not lie in {shape}")
    return Holding(Layout(_arrays.describe(array)[0], shape, (box,)), array, [()])


def _of_dtensor(tensor: Any) -> Holding:
    from torch.distributed.tensor.placement_types import Replicate, Shard, _StridedShard

    mesh, shape, local = tensor.device_mesh, tuple(tensor.shape), tensor._local_tensor
    coordinates = mesh.get_coordinate()
    cuts: list[list[Cut]] = [[] for _ in shape]
    for dim, placement in enumerate(tensor.placements):
        # Exact types: in some releases, a _StridedShard is an instance of Shard.
        if type(placement) in (Shard, _StridedShard):
            split_factor = int(getattr(placement, "split_factor", 1))
            index = coordinates[dim] if coordinates else 0
            cuts[placement.dim].append(Cut(mesh.size(dim), index, split_factor))
        elif type(placement) is not Replicate:
            raise UnsupportedError(
                f"the placement {placement!r} is not supported: "
                "redistribute the tensor to Shard or Replicate first"
            )
    if hasattr(local, "trigger_wait"):  # The result of a collective that may be under way.
        local = local.trigger_wait()
    dtype = _arrays.describe(_checked(local))[0]
    if coordinates is None:
        return Holding(Layout(dtype, shape, ()), local, [])
    axes = [held_runs(extent, on_axis) for extent, on_axis in zip(shape, cuts, strict=True)]
    expected = tuple(sum(map(len, runs)) for runs in axes)
    if tuple(local.shape) != expected and (local.numel() or math.prod(expected)):
        raise MismatchError(
            f"the local tensor has the shape {tuple(local.shape)}, "
            f"but {tensor.placements} gives this rank {expected} of {shape}"
        )
    boxes = tuple(
        (tuple(run.start for run in box), tuple(map(len, box))) for box in itertools.product(*axes)
    )
    slices = list(itertools.product(*map(_side_by_side, axes)))
    return Holding(Layout(dtype, shape, boxes), local, slices)


def held_runs(extent: int, cuts: Sequence[Cut]) -> list[range]:
    """The indices that `cuts` leave a rank of an axis, in the order in which it stores them."""
    runs = [range(extent)] if extent else []
    for count, index, split_factor in _in_order_of_sharding(cuts):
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
        ordered.insert(shards_before.index(cut.split_factor), Cut(cut.chunks, cut.own))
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
