"""Saves nested state as a sharded checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .. import _arrays, _encode
from .. import _attributes as attr
from .._device import Arenas
from .._dtypes import SUB_BYTE, name_of_dtype
from .._encode import Stored
from .._endpoints import StorageOptions, StrPath, local_path, storage
from .._errors import Error, InvalidError, Path
from .._native import Node, Plan
from .._shells import as_container
from .._stateful import buffer_names, is_module, is_stateful
from .._versions import Versions
from . import _core
from ._errors import Report, report
from ._group import Group, parts_of
from ._layout import Holding, Tile, Tiles, holding, is_dense
from ._memo import Known, Memo
from ._meshes import spread
from ._staging import supplies


@dataclass(frozen=True, eq=False)
class PerRank:
    """Marks state that differs by rank, such as a generator's or a data loader's."""

    state: object = None


def save(
    group: Group,
    state: object,
    folder: StrPath,
    *,
    metadata: Mapping[str, Any] | None = None,
    replicas: Literal["equal", "first"] = "equal",
    compress: bool | None = None,
    sync: bool = True,
    timeout: float | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Saves the ranks' states, collectively, as one checkpoint in a shared folder or a bucket.

    `state` holds whatever `tensorwire.save` takes, modules and optimizers included, and DTensors,
    `Tile`s and `PerRank`s. The ranks' states are merged by path, so each need list only what it has
    a part of. What several hold is stored once. It must be equal, unless it is a module's buffer or
    `replicas` is `"first"`: then the lowest rank's is taken.

    The folder's previous checkpoint stays whole until the new one is complete, and if PyTorch shows
    that a tensor changed meanwhile. With `sync=False` the save does not wait for the disk.
    Tensors are compressed if `compress` says so, and by default in a bucket.
    """
    with group._collective(timeout):
        with group._agreeing():
            folder, settings = local_path(folder), storage(storage_options)
        plan = prepared(group, state, metadata, replicas, sync=sync, compress=compress)
        with settings:
            _core.save(group._core, folder, *plan)


def prepared(
    group: Group,
    state: object,
    metadata: Mapping[str, Any] | None,
    replicas: str,
    *,
    sync: bool,
    compress: bool | None,
    memo: Memo | None = None,
    arenas: Arenas | None = None,
) -> tuple[_core.Manner, list[tuple[object, bool]], Callable[[], Report | None]]:
    """Collective: how to save, what, and a check that no tensor has changed since.

    With `arenas`, what is on a GPU is copied at once, and else as it is written.
    """
    with group._agreeing():
        if as_container(state) is None and not is_stateful(state):
            raise TypeError(f"a checkpoint is a container, not {type(state).__name__}")
        if replicas not in ("equal", "first"):
            raise InvalidError(f"replicas is 'equal' or 'first', not {replicas!r}")
        reducer = _Reducer(state, memo, group.size)
        plan = Plan.of_root(state, reducer)
        manner = _core.Manner(
            str(plan.root),
            _encode.checked_metadata(metadata),
            bool(sync),
            None if compress is None else bool(compress),
        )
        versions = Versions(reducer.watched)
    (arrays,) = spread(group, reducer.tiled)
    with group._agreeing():
        layouts, steps = iter(arrays), []
        tiles = supplies([tile for _, held in reducer.tiled for tile in held.arrays], arenas)
        for path, head, contents in plan.steps():
            is_first = replicas == "first" or path in reducer.buffers
            match contents:
                case [Known() as known] if known.tile is not None:
                    step: object = head, next(layouts), [known.tile]
                case [Holding() as held] | [Known(held=held)]:
                    step = head, next(layouts), [next(tiles) for _ in held.arrays]
                case [PerRank([(_, pieces), *others])]:
                    step = True, [(head, pieces), *others]
                case _ if head.count is not None:
                    step = head
                case _:
                    step = False, [(head, list(_encode.pieces(contents, kept=True)))]
            steps.append((step, is_first))

    def check() -> Report | None:
        try:
            versions.check()
        except Error as error:
            return report(error)
        return None

    return manner, steps, check


def is_tiled(value: Any) -> bool:
    """Whether `value` is stored in boxes. Packed elements cannot be, so they are stored whole."""
    if isinstance(value, Tile | Tiles) or _arrays.is_dtensor(value):
        return True
    return is_dense(value) and name_of_dtype(value.dtype) not in SUB_BYTE


class _Reducer(_encode.Reducer):
    """Plans a `Holding` in place of a tensor's payload, and a `PerRank`'s parts in place of its."""

    is_merged = True

    def __init__(self, state: object, memo: Memo | None, ranks: int) -> None:
        super().__init__(state, ranks=ranks)
        self._memo = memo
        self.tiled: list[tuple[Path, Holding]] = []
        self.watched: list[tuple[Path, object]] = []
        self.buffers: set[Path] = set()
        """Where the modules have their buffers."""

    def __call__(self, item: Any, path: Path) -> Stored:
        if self._memo is None or (signature := self._memo.signature(item)) is None:
            if is_module(item):
                self.buffers.update((*path, name) for name in buffer_names(item))
            return super().__call__(item, path)
        if known := self._memo.recall(path, signature, item):
            self.tiled.append((path, known.held))
            self.watched.append((path, item))
            return Stored(known.head, {}, [known], known.identity)
        stored = super().__call__(item, path)
        if self.tiled and self.tiled[-1][0] == path:
            self._memo.note(path, signature, stored.data, self.tiled[-1][1])
        return stored

    def _leaf(self, item: Any, path: Path) -> Stored:
        self.watched.append((path, item))
        if isinstance(item, PerRank):
            parts = parts_of(item.state)
            return Stored(parts[0][0], {}, [PerRank(parts)])
        if not is_tiled(item):
            return super()._leaf(item, path)
        held = holding(item, path)
        head = Node.tensor(held.layout.dtype, held.layout.shape)
        if held.arrays and held.arrays[0] is item:
            ((_, alone, _),) = Plan.of_item(super()._leaf(item, path).data).steps()
            head.attributes = alone.attributes
        elif held.owner is not None or _arrays.is_torch(held.arrays[0]):
            head.attributes = {attr.TYPE: attr.TENSOR}
            self.watched += [(path, array) for array in held.arrays]
        self.tiled.append((path, held))
        return Stored(head, {}, [held], held.identity)
