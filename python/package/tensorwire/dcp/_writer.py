"""Runs the steps of a save over PyTorch's collectives."""

import argparse
import contextlib
import dataclasses
import io
import os
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from .. import _attributes as attr
from .. import _encode
from .._aliases import ties
from .._endpoints import StorageOptions, StrPath, local_path, storage
from .._errors import Error, MismatchError, Path, UnsupportedError
from .._native import Node, Plan
from .._shells import as_container, is_shell
from .._state import dumps, loads
from .._versions import Versions
from ..distributed import _core
from ..distributed._group import parts_of
from ..distributed._layout import holding
from ..distributed._staging import supplies
from ._outline import Outline, Tensor, Value, outline_of, walk

BYTES_IO = "io.BytesIO"
"""The recorded type of bytes that were given as a file."""


class _Orders(NamedTuple):
    """What the coordinator tells one rank."""

    save: int
    place: tuple[int, int]
    outline: Outline


class Placed:
    """What a writer and a reader share: a folder, which `checkpoint_id` may give or replace."""

    def __init__(self, folder: StrPath | None, storage_options: StorageOptions) -> None:
        self._storage_options = dict(storage_options or {})
        self._place = None if folder is None else local_path(folder)

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        """Takes the `checkpoint_id` of a call, if it has one."""
        if checkpoint_id:
            self._place = local_path(checkpoint_id)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        """Whether it can name a checkpoint."""
        try:
            return bool(local_path(checkpoint_id))
        except (Error, TypeError):
            return False

    def _folder(self) -> str:
        if self._place is None:
            raise ValueError("give the checkpoint's folder, here or as checkpoint_id")
        return self._place


class Writer(Placed, StorageWriter):
    """A `storage_writer` for `save` and `async_save`.

    The folder's previous checkpoint stays whole until the new one is complete. Items other than
    tensors must be what `tensorwire.load` gives back as it was, so no dataclass or enum.
    The options are as for `tensorwire.distributed.save`.
    """

    def __init__(
        self,
        target: StrPath | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        compress: bool | None = None,
        sync: bool = True,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__(target, storage_options)
        self._metadata, self._sync = _encode.checked_metadata(metadata), bool(sync)
        self._compress = None if compress is None else bool(compress)
        self._begun: tuple[_core.PendingSave, Outline] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """`async_save` may send this to another process, where a failed save means nothing."""
        return vars(self) | {"_begun": None}

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        """Refuses to write without collectives, since each rank would replace the others' work."""
        c10d = torch.distributed
        is_alone = not c10d.is_initialized() or c10d.get_world_size() == 1
        if not (kwargs.get("use_collectives", True) or is_alone):
            raise UnsupportedError("use_collectives=False cannot commit one whole checkpoint")

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        """The planner's plan says all that is needed."""
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        """On the coordinator, begins the save."""
        plans = _uncached(plans)
        outline = outline_of(plans)
        with storage(self._storage_options):
            save = _core.PendingSave(self._folder(), self._manner())
        self._begun = save, outline
        return [
            dataclasses.replace(plan, storage_data=_Orders(save.id, (rank, len(plans)), outline))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        """Writes this rank's file, and gives its seal and this rank's values for the manifest."""
        save, place, outline = plan.storage_data
        values: dict[str, Any] = {}
        tensors: dict[str, dict[tuple[int, ...], torch.Tensor]] = {}
        for item in plan.items:
            if item.tensor_data is None:
                values[item.index.fqn] = _value(item, planner)
            elif all(item.tensor_data.chunk.sizes):
                own = tensors.setdefault(item.index.fqn, {})
                own[tuple(item.tensor_data.chunk.offsets)] = _tensor(item, planner)
        versions = Versions(((name,), it) for name, own in tensors.items() for it in own.values())
        steps = _steps(outline, values, {}, (place[0], tensors))
        with storage(self._storage_options):
            seal = _core.write_shard(self._folder(), save, place, self._manner(), steps)
        versions.check()
        files = [name for name, value in values.items() if isinstance(value, io.BytesIO)]
        told = dumps(values | {name: values[name].getvalue() for name in files})
        tied = _ties(planner) if place[0] == 0 else {}
        size = sum(it.nbytes for own in tensors.values() for it in own.values())
        done: Future[list[WriteResult]] = Future()
        done.set_result([WriteResult(MetadataIndex(""), size, (save, seal, told, files, tied))])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        """On the coordinator, commits."""
        begun, self._begun = self._begun, None
        values: dict[str, Any] = {}
        tied: dict[str, int] = {}
        seals = []
        for (result,) in results:
            save, seal, told, files, own_ties = result.storage_data
            if begun is None or save != begun[0].id:
                raise MismatchError("a later save has taken this writer over: give each its own")
            values |= loads(told)
            values |= {name: io.BytesIO(values[name]) for name in files}
            seals.append(seal)
            tied |= own_ties
        assert begun is not None
        begun[0].commit(_steps(begun[1], values, tied), seals)

    def _manner(self) -> _core.Manner:
        return _core.Manner("map", self._metadata, self._sync, self._compress)


def _uncached(plans: list[SavePlan]) -> list[SavePlan]:
    """A planner that caches gives blanks for plans that stand, but each save has new orders."""
    if all(plan.usable for plan in plans):
        return plans
    cached = list(SavePlanner._cached_global_plan.values())
    if len(cached) != 1 or len(cached[0]) != len(plans):
        raise UnsupportedError("enable_plan_caching works with only one class of planner")
    return cached[0]


def _value(item: WriteItem, planner: SavePlanner) -> Any:
    """The object that the planner has just pickled, in this process."""
    data = planner.resolve_data(item)
    try:
        assert isinstance(data, io.BytesIO)
        value = torch.load(io.BytesIO(data.getvalue()), weights_only=False)
    except Exception as error:
        message = f"cannot save {item.index.fqn!r}: the planner's bytes are not from torch.save"
        raise TypeError(message) from error
    _refuse_classes(value, item.index.fqn)
    return value


def _refuse_classes(value: Any, name: str) -> None:
    """PyTorch blanks such a target before a reader sees it, so it would load as plain data."""
    if is_shell(value) and not isinstance(value, argparse.Namespace | deque | torch.Size):
        kind = type(value).__name__
        raise TypeError(f"cannot save {name!r}: a {kind} would load as plain data, so give that")
    members = as_container(value) or ()
    for member in members.values() if isinstance(members, Mapping) else members:
        _refuse_classes(member, name)


def _tensor(item: WriteItem, planner: SavePlanner) -> torch.Tensor:
    tensor, data = planner.resolve_data(item), item.tensor_data
    assert data is not None
    planned = data.properties.dtype, data.chunk.sizes
    if not isinstance(tensor, torch.Tensor) or (tensor.dtype, tensor.shape) != planned:
        raise MismatchError(
            f"the planner gave {item.index.fqn!r} another type or shape than planned"
        )
    return tensor.detach()


def _ties(planner: SavePlanner) -> dict[str, int]:
    """A number for each set of names of one tensor. No plan shows that, but most planners do."""
    identities = []
    for name, item in getattr(planner, "state_dict", {}).items():
        with contextlib.suppress(Error, TypeError):
            identities.append(((name,), holding(item, (name,)).identity))
    shared = [paths for paths in ties(identities) if len(paths) > 1]
    return {str(name): number for number, paths in enumerate(shared) for (name,) in paths}


def _steps(
    outline: Outline,
    values: Mapping[str, Any],
    tied: Mapping[str, int],
    tiles: tuple[int, Mapping[str, Mapping[tuple[int, ...], torch.Tensor]]] | None = None,
) -> list[tuple[object, bool]]:
    """All ranks' items, with the `values` that are known here, and one rank's `tiles`."""
    steps: list[tuple[object, bool]] = []
    for path, item in walk(outline):
        if isinstance(item, Value):
            parts = _parts(values.get(item.name), path)
            head = parts[0][0]
            step: object = path, item.rank, parts
        elif isinstance(item, Tensor):
            head, array, own = Node.tensor(item.dtype, item.shape), item.array(), list[object]()
            head.attributes = {attr.TYPE: attr.TENSOR}
            if item.name in tied:
                head.tie = tied[item.name]
            if tiles and item.name in tiles[1]:
                for box in array.tiles(tiles[0]):
                    tensor = tiles[1][item.name][tuple(axis.start for axis in box)]
                    own += supplies(holding(tensor, path).arrays)
            step = head, array, own
        else:
            head = step = item
        if isinstance(path[-1], str):
            head.key = path[-1]
        steps.append((step, isinstance(item, Value)))
    return steps


def _parts(value: Any, path: Path) -> list[tuple[Node, list[object]]]:
    if isinstance(value, io.BytesIO):
        parts = parts_of(value.getvalue())
        parts[0][0].attributes = {attr.TYPE: BYTES_IO}
        return parts
    steps = Plan.of_item(value, None, path).steps()
    return [(head, list(_encode.pieces(arrays, kept=True))) for _, head, arrays in steps]
