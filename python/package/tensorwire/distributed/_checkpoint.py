"""Sharded checkpoints of nested state."""

import copy
import os
from dataclasses import dataclass
from typing import Any

from .. import _arrays, _encode
from .. import _attributes as attr
from .._arrays import Array
from .._decode import Decoder, Framework
from .._dtypes import SUB_BYTE, name_of_dtype
from .._errors import MismatchError, Path, name_of
from .._native import Node
from . import _core
from ._group import Group, parts_of
from ._layout import Holding, Tile, holding, is_dense, is_dtensor, leaves
from ._memory import Loan, untied


@dataclass(frozen=True, eq=False)
class PerRank:
    """Marks state that differs by rank, such as a generator's or a data loader's."""

    state: object = None


def save(group: Group, state: object, folder: str | os.PathLike[str], *, sync: bool = True) -> None:
    """Saves the ranks' states, collectively, as one checkpoint in a folder that all of them see.

    `state` is a dict, list or tuple of whatever `tensorwire.save` takes, and of DTensors, `Tile`s
    and `PerRank`s. The ranks' states are merged by path, so each need list only what it has a part
    of. What several hold must be equal, and is stored once.

    The folder's previous checkpoint stays whole until the new one is complete. With `sync=False`
    that does not wait for the disk.
    """
    with group._agreeing():
        if not isinstance(state, dict | list | tuple):
            raise TypeError(f"a checkpoint is a dict, list or tuple, not {type(state).__name__}")
        folder = os.fspath(folder)
        root, plan = _encode.plan_root(state, _Planner)
        steps = [_step(head, contents) for head, contents in plan]
    _core.save(group._core, folder, root, steps, bool(sync))


def load(
    group: Group,
    folder: str | os.PathLike[str],
    into: object = None,
    *,
    framework: Framework | None = None,
) -> Any:
    """Loads, collectively, what each rank's `into` names, and returns a state of that shape.

    Its DTensors, `Tile`s, arrays and tensors are filled in place, on any mesh, and must match in
    type and whole shape. A dict loads only the keys that it has. Anything else, such as a number,
    `None`, an empty dict below the root, or a list without tensors, gives what is stored at its
    path, whole. So without `into`, every rank reads everything.

    `PerRank()` gives this rank's own state, and needs as many ranks as saved it; `None` in its
    place gives every saved rank's, by rank. `framework` is as in `tensorwire.load`.
    """
    with group._agreeing():
        folder, decoder = os.fspath(folder), Decoder(framework)
    checkpoint, loan = _core.Checkpoint(group._core, folder), Loan()

    def restored(wanted: Any, path: Path) -> Any:
        if _is_tiled(wanted):
            return wanted
        if isinstance(wanted, dict) and (wanted or not path):
            result = copy.copy(wanted)
            for key, member in wanted.items():
                result[key] = restored(member, (*path, _encode.checked_key(key, path)))
            return result
        if isinstance(wanted, list | tuple) and any(_is_marked(it) for _, it in leaves(wanted)):
            members = [restored(member, (*path, n)) for n, member in enumerate(wanted)]
            return members if isinstance(wanted, list) else tuple(members)
        if not path:
            return decoder.state(checkpoint.root, checkpoint.read_all())
        if isinstance(wanted, PerRank):
            _check_per_rank(checkpoint, path, group.size)
            path = (*path, group.rank)
        return decoder.item(checkpoint.read(path), path)

    with group._agreeing():
        state, targets = restored(into, ()), []
        tiled = ((path, holding(leaf, path)) for path, leaf in leaves(into) if _is_tiled(leaf))
        for path, held in untied(tiled):
            targets.append((path, *held.layout, loan.write(path, held)))
        loan.check_apart()
    checkpoint.load(group._core, targets)
    loan.settle()
    return state


class _Planner(_encode.Planner):
    """Plans a `Holding` in place of a tensor's payload, and a `PerRank`'s parts in place of its."""

    def add(self, item: Any, key: Any, path: Path) -> None:
        self._path = path
        super().add(item, key, path)

    def _leaf(self, item: Any) -> tuple[Node, list[Array]]:
        if isinstance(item, PerRank):
            parts = parts_of(item.state)
            return parts[0][0], [PerRank(parts)]
        if not _is_tiled(item):
            return super()._leaf(item)
        held = holding(item, self._path)
        head = Node.tensor(held.layout.dtype, held.layout.shape)
        if held.local is item:
            head.attributes = super()._leaf(item)[0].attributes
        elif _arrays.is_torch(held.local):
            head.attributes = {attr.TYPE: attr.TENSOR}
        if held.local.nbytes:
            self._tie(head, (_arrays.identity(held.local), held.layout))
        return head, [held]


def _step(head: Node, contents: list[Any]) -> object:
    match contents:
        case [Holding() as held]:
            return head, held.layout.boxes, Loan().read((), held)
        case [PerRank(parts)]:
            return True, parts
        case _ if head.count is not None:
            return head
        case _:
            pieces = [piece for array in contents for piece in _arrays.payload(array)]
            return False, [(head, pieces)]


def _is_tiled(value: Any) -> bool:
    """Whether `value` is stored in boxes. Packed elements cannot be, so they are stored whole."""
    if isinstance(value, Tile) or is_dtensor(value):
        return True
    return is_dense(value) and name_of_dtype(value.dtype) not in SUB_BYTE


def _is_marked(value: object) -> bool:
    return _is_tiled(value) or isinstance(value, PerRank)


def _check_per_rank(checkpoint: _core.Checkpoint, path: Path, size: int) -> None:
    if not checkpoint.is_per_rank(path):
        raise MismatchError(f"{name_of(path)} was not saved as PerRank")
    if checkpoint.ranks != size:
        raise MismatchError(
            f"{name_of(path)} was saved by {checkpoint.ranks} ranks, not {size}: "
            "put None in its place to load every rank's"
        )
