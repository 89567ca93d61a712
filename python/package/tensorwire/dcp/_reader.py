"""Shows a checkpoint to PyTorch's planner as the flat items that it expects, and fills them."""

import dataclasses
import functools
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import (
    STORAGE_TYPES,
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from .. import _arrays
from .. import _attributes as attr
from .._decode import Decoder
from .._dtypes import torch_dtype
from .._endpoints import StorageOptions, StrPath, storage
from .._errors import AmbiguousError, MismatchError, Path, ReplacedError, dotted
from .._native import Node, is_scalar
from ..distributed import _core
from ..distributed._fills import Fill, Fills
from ..distributed._layout import Holding, Layout, holding
from ..distributed._meshes import own_boxes
from ._writer import BYTES_IO, Placed


@dataclasses.dataclass(frozen=True)
class _Stored:
    """An item that has not been read. It has a `tensor` head if its boxes can be."""

    path: Path
    tensor: Node | None = None


class Reader(Placed, StorageReader):
    """A `storage_reader` for `load`, for what `Writer` or `tensorwire.distributed.save` wrote.

    Each rank reads and verifies the blocks that it needs. Nothing that is stored is ever unpickled.
    """

    def __init__(
        self, source: StrPath | None = None, *, storage_options: StorageOptions = None
    ) -> None:
        super().__init__(source, storage_options)
        self._checkpoint: _core.Checkpoint | None = None
        self._items: dict[str, Any] = {}

    def read_metadata(self) -> Metadata:
        """Opens the checkpoint. Each tensor shows as one chunk, however it is stored."""
        self._checkpoint = self._open()
        self._items, paths, described = {}, {}, {}
        for path, item in _flatten(_Nesting(self._checkpoint).members(()), ()):
            if (name := dotted(path)) in paths:
                raise AmbiguousError(f"several items are called {name!r}")
            self._items[name], paths[name], described[name] = item, path, _described(item)
        return Metadata(described, planner_data=paths)

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        """`read_metadata` has done all that is needed."""

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        """Tells the coordinator which save this rank has opened."""
        return dataclasses.replace(plan, storage_data=(self._checkpoint or self._open()).id)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        """Refuses to fill the ranks from different saves."""
        if len({plan.storage_data for plan in plans}) > 1:
            raise MismatchError("the ranks have opened different checkpoints: was one being saved?")
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        """Reads straight into the planner's tensors, where they are of the stored type."""
        # A reader that is kept must not keep the files open: removing them would free no room.
        checkpoint, self._checkpoint = self._checkpoint or self._open(), None
        if plan.storage_data not in (None, checkpoint.id):
            raise ReplacedError("the checkpoint has been replaced since the load was planned")
        fills, landings, seen = [], [], set()
        for request in (it for it in plan.items if it.type == LoadItemType.TENSOR):
            item = self._items[request.storage_index.fqn]
            head, target = item.tensor, planner.resolve_tensor(request).detach()
            if target.shape != request.lengths:
                raise MismatchError(f"the planner's {request.dest_index.fqn!r} has another shape")
            landing, dtype, identity = target, torch_dtype(head.dtype), _arrays.identity(target)
            are_floats = all(
                it.is_floating_point and it.itemsize > 1 for it in (dtype, target.dtype)
            )
            # A tied weight comes once for each name, and PyTorch casts between any two types.
            if identity in seen or not (target.dtype == dtype or are_floats):
                landing = torch.empty(target.shape, dtype=dtype, device="cpu")
            seen.add(identity)
            landings.append((request, target, landing))
            if target.numel():
                box = tuple(request.storage_offsets), tuple(target.shape)
                layout = Layout(holding(landing, item.path).layout.dtype, head.shape, (box,))
                held = Holding(layout, [landing])
                fills.append(Fill(item.path, held, item.path, head.dtype, own_boxes(layout, 0)))
        reads = Fills(fills, 0)
        reads.run(functools.partial(checkpoint.load, None), reads.rounds, nullcontext)
        for request, target, landing in landings:
            if landing is not target:
                target.copy_(landing)
            planner.commit_tensor(request, target)
        for request in (it for it in plan.items if it.type == LoadItemType.BYTE_IO):
            value = self._items[request.storage_index.fqn]
            if isinstance(value, _Stored):
                value = _read(checkpoint, value.path)
            torch.save(value, fresh := io.BytesIO())
            fresh.seek(0)
            planner.load_bytes(request, fresh)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _open(self) -> _core.Checkpoint:
        with storage(self._storage_options):
            return _core.Checkpoint(None, self._folder())


class _Nesting:
    """Builds a checkpoint's state, with a `_Stored` for all that the manifest alone lacks."""

    def __init__(self, checkpoint: _core.Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._items = {path: (head, is_closed) for path, head, is_closed, _ in checkpoint.listing()}
        self._members: dict[Path, list[Path]] = defaultdict(list)
        self._unread: set[Path] = set()
        for path, (head, is_closed) in self._items.items():
            self._members[path[:-1]].append(path)
            if is_closed or head.kind == "tensor":
                self._unread.update(path[:depth] for depth in range(len(path) + 1))

    def members(self, path: Path) -> dict[Any, Any]:
        """What the container at `path` holds, by key."""
        return {member[-1]: self._item(member) for member in self._members[path]}

    def _item(self, path: Path) -> Any:
        head, is_closed = self._items[path]
        if path not in self._unread or head.attributes.get(attr.TYPE) == attr.PARAM_GROUPS:
            return _read(self._checkpoint, path)
        if head.kind == "tensor" and not (is_closed or is_scalar(head)):
            return _Stored(path, head)
        if is_closed or head.kind not in ("map", "list"):
            return _Stored(path)
        if head.kind == "list":
            found = [*self.members(path).values()]
            return _Stored(path) if _is_terminal(found) else found
        return self.members(path)


def _read(checkpoint: _core.Checkpoint, path: Path) -> Any:
    node = checkpoint.read(path)
    is_file = node.attributes.get(attr.TYPE) == BYTES_IO
    value = Decoder().item(node, path)
    return io.BytesIO(value) if is_file and isinstance(value, bytes) else value


def _flatten(state: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """The leaves of a state as PyTorch's planners find them."""
    if isinstance(state, Mapping):
        for key, member in state.items():
            yield from _flatten(member, (*path, str(key)))
    elif _is_terminal(state):
        yield path, state
    else:
        for position, member in enumerate(state):
            yield from _flatten(member, (*path, position))


def _is_terminal(state: Any) -> bool:
    """Whether PyTorch takes it for one item, as it does a list without tensors or dicts."""
    if not isinstance(state, list):
        return not isinstance(state, Mapping)
    return all(_is_terminal(it) and not (isinstance(it, _Stored) and it.tensor) for it in state)


def _described(item: Any) -> STORAGE_TYPES:
    if not isinstance(item, _Stored) or item.tensor is None:
        return BytesStorageMetadata()
    size = torch.Size(item.tensor.shape)
    whole = ChunkStorageMetadata(torch.Size([0] * len(size)), size)
    return TensorStorageMetadata(TensorProperties(torch_dtype(item.tensor.dtype)), size, [whole])
