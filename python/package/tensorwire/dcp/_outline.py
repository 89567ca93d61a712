"""The items of all ranks' plans as one nested outline, from which every rank plans alike."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch.distributed.checkpoint.planner import SavePlan

from .._dtypes import SUB_BYTE, name_of_dtype
from .._errors import Key, MismatchError, Path, name_of
from .._native import Node
from ..distributed._layout import Box
from ..mesh import DistArray, MeshShape

_Grid = tuple[tuple[int, ...], tuple[int, ...]]
"""The number of chunks along each axis, and the rank that writes each, in row-major order."""


class Value(NamedTuple):
    """Anything but a tensor. Only the rank that writes it knows what it is."""

    name: str
    rank: int


class Tensor(NamedTuple):
    """A tensor, and which ranks write it: on a grid, or else as boxes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    grid: _Grid | None
    boxes: dict[int, list[Box]]

    def array(self) -> DistArray:
        """The layout."""
        if self.grid is None:
            regions = {rank: list(map(region, boxes)) for rank, boxes in self.boxes.items()}
            return DistArray.from_boxes(self.shape, regions)
        placements = ["replicate", *(f"shard:{axis}" for axis in range(len(self.shape)))]
        return DistArray(self.shape, _mesh(self.grid), ",".join(placements))


Outline = dict[Key, "Outline | Value | Tensor"]
"""A map if its keys are text, and a list if they are numbers."""


def outline_of(plans: Sequence[SavePlan]) -> Outline:
    """Merges plans from which the planner has removed all replicas."""
    paths: dict[str, Path] = {}
    leaves: dict[str, Value | Tensor] = {}
    boxes: dict[str, dict[int, list[Box]]] = defaultdict(dict)
    for rank, plan in enumerate(plans):
        if isinstance(plan.planner_data, Mapping):
            paths |= {name: it for name, it in plan.planner_data.items() if type(it) is tuple}
        for item in plan.items:
            name, data = item.index.fqn, item.tensor_data
            paths.setdefault(name, (name,))
            if data is None:
                leaves[name] = Value(name, rank)
                continue
            tensor = Tensor(name, _type(name, data.properties.dtype), tuple(data.size), None, {})
            if leaves.setdefault(name, tensor) != tensor:
                raise MismatchError(f"the ranks disagree on the type or shape of {name!r}")
            if all(data.chunk.sizes):
                box = tuple(data.chunk.offsets), tuple(data.chunk.sizes)
                boxes[name].setdefault(rank, []).append(box)
    outline: Outline = {}
    grids: dict[_Grid, _Grid] = {}
    for name, path in paths.items():
        if isinstance(leaf := leaves.get(name), Tensor):
            # Tensors share their grid's object, so that it is pickled once.
            grid = _grid(leaf.shape, boxes[name])
            shared = grid and grids.setdefault(grid, grid)
            leaf = leaf._replace(grid=shared, boxes={} if grid else boxes[name])
        if leaf is not None:
            _insert(outline, path, leaf)
    return outline


def walk(outline: Outline, parent: Path = ()) -> Iterator[tuple[Path, Node | Value | Tensor]]:
    """Every item in wire order, with a head for each group."""
    for key in _keys(outline):
        # PyTorch's flattening drops empty dicts, which leaves gaps in lists.
        member, path = outline.get(key, {}), (*parent, key)
        if isinstance(member, dict):
            keys = _keys(member)
            yield path, Node.group("list" if isinstance(keys, range) else "map", len(keys))
            yield from walk(member, path)
        else:
            yield path, member


def region(box: Box) -> tuple[slice, ...]:
    """A box as slices."""
    return tuple(slice(start, start + length) for start, length in zip(*box, strict=True))


def _keys(outline: Outline) -> Sequence[Key]:
    numbers = [key for key in outline if isinstance(key, int)]
    return range(max(numbers) + 1) if numbers else list(outline)


def _insert(outline: Any, path: Path, leaf: Value | Tensor) -> None:
    for depth, key in enumerate(path, 1):
        is_alike = isinstance(outline, dict) and type(next(iter(outline), key)) is type(key)
        if not is_alike or (depth == len(path) and key in outline):
            raise MismatchError(f"the ranks disagree on what {name_of(path)} is, or is in")
        outline = outline.setdefault(key, leaf if depth == len(path) else {})


def _type(name: str, dtype: Any) -> str:
    try:
        if (found := name_of_dtype(dtype)) not in SUB_BYTE:
            return found
    except TypeError:
        pass
    raise TypeError(f"cannot save {name!r}: tensors of {dtype} cannot be sharded")


def _grid(shape: tuple[int, ...], boxes: Mapping[int, list[Box]]) -> _Grid | None:
    """The grid that gives each rank just its box, if there is one."""
    cells = sorted((box, rank) for rank, own in boxes.items() for box in own)
    if not cells or len(cells) != len(boxes):
        return None
    extents = tuple(len({box[0][axis] for box, _ in cells}) for axis in range(len(shape)))
    expected: list[Box] = [((), ())]
    for length, chunks in zip(shape, extents, strict=True):
        step = -(-length // chunks)
        cuts = [(start, min(step, length - start)) for start in range(0, chunks * step, step)]
        expected = [((*at, start), (*size, n)) for at, size in expected for start, n in cuts]
        if len(expected) > len(cells):
            return None
    if expected != [box for box, _ in cells]:
        return None
    return extents, tuple(rank for _, rank in cells)


@functools.lru_cache(maxsize=64)
def _mesh(grid: _Grid) -> MeshShape:
    return MeshShape({str(dim): n for dim, n in enumerate((1, *grid[0]))}, list(grid[1]))
