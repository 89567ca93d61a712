"""What a checkpoint holds, and how much of that the ranks' targets take."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from .. import _attributes as attr
from .._errors import AmbiguousError, Key, MismatchError, Path, dotted, names_of
from .._native import Node, is_scalar, is_unsharded
from .._optimizer import Spec
from . import _core
from ._group import Group

Stored = _core.Checkpoint | _core.Unsharded

_ENTERED, _TAKEN = b"e", b"t"
_ROOT_TENSORS, _ROOT_ALL = b"tensors", b"all"


def open_together(group: Group, source: str) -> Stored:
    """Collective: opens a checkpoint, or a file or folder of another format."""
    with group._agreeing():
        other = _core.Unsharded(source) if is_unsharded(source) else None
    return other or _core.Checkpoint(group._core, source)


class Listed(NamedTuple):
    """One item, as the manifest has it."""

    number: int
    head: Node
    is_closed: bool
    """Whether its members, if it has any, are not listed."""
    owners: list[int] | None
    """For per-rank state, the ranks that saved some."""

    @property
    def is_tensor(self) -> bool:
        """Whether it is an array or tensor, as NumPy's numbers are not."""
        return self.head.kind == "tensor" and not is_scalar(self.head)


class Contents:
    """The items of a checkpoint by path, and this rank's claims on them."""

    def __init__(self, checkpoint: Stored) -> None:
        self.items = {it[0]: Listed(n, *it[1:]) for n, it in enumerate(checkpoint.listing())}
        self.saved_by = checkpoint.ranks if isinstance(checkpoint, _core.Checkpoint) else 1
        self._members: dict[Path, list[Key]] = defaultdict(list)
        for path in self.items:
            self._members[path[:-1]].append(path[-1])
        self._claims: set[bytes] = set()

    def find(self, name: str, path: Path) -> Path | None:
        """The item called `name`, for the target at `path`."""
        if name == dotted(path):
            holder = self._holder(path)
            if not path or path in self.items or (holder and self.items[holder].is_closed):
                return path
        found = self._by_name.get(name, [])
        if len(found) > 1:
            raise AmbiguousError(f"{len(found)} items are called {name!r}")
        return found[0] if found else None

    def specs(self, path: Path) -> dict[Key, dict[Key, Spec | None] | None]:
        """The outline of the optimizer's state at `path`, with None for all but tensors."""

        def spec(item: Listed) -> Spec | None:
            is_torch = item.head.attributes.get(attr.TYPE) in (attr.TENSOR, attr.PARAMETER)
            is_plain = item.is_tensor and is_torch and not item.is_closed
            return (item.head.dtype, item.head.shape) if is_plain else None

        def entries(at: Path) -> dict[Key, Spec | None] | None:
            if self.items[at].head.kind != "map":
                return None
            return {name: spec(self.items[(*at, name)]) for name in self._members[at]}

        return {key: entries((*path, key)) for key in self._members[path]}

    def take(self, path: Path, *, as_tensor: bool = False) -> None:
        """Claims the item at `path`, with all that is below it."""
        if not path:
            self._claims.add(_TAKEN)
        elif holder := self._holder(path):
            self._claims.add(_TAKEN + b"%d" % self.items[holder].number)
            self.enter(holder[:-1])
            if as_tensor and len(path) == 1:
                self._claims.add(_ROOT_TENSORS)

    def enter(self, path: Path, *, is_object: bool = False) -> None:
        """Claims the container at `path`, whose members must then all be claimed by some rank."""
        if is_object and not path:
            self._claims.add(_ROOT_ALL)
        for depth in range(1, len(path) + 1):
            if item := self.items.get(path[:depth]):
                self._claims.add(_ENTERED + b"%d" % item.number)

    def check_claimed(self, group: Group, *, strict: bool) -> None:
        """Collective. If any rank is `strict`, refuses to leave stored items behind."""
        claims = set(group._core.distinct([*self._claims, *[b"strict"] * strict]))
        if b"strict" not in claims or _TAKEN in claims:
            return
        if left := list(self._left((), claims, group)):
            error = MismatchError(
                f"no rank has a target for {names_of(left)}: "
                "add one, or pass strict=False to leave that behind"
            )
            error.path = left[0]
            raise error

    def unasked(self, missing: list[Path], group: Group) -> list[Path]:
        """What this rank leaves behind where it looked for the `missing` items."""
        for path in missing:
            self.enter(path[:-1])
        holders = {self._holder(path[:-1]) or () for path in missing}
        left = self._left((), self._claims | {_ROOT_ALL}, group)
        return [path for path in left if path[:-1] in holders]

    def _left(self, parent: Path, claims: set[bytes], group: Group) -> Iterable[Path]:
        for path in ((*parent, key) for key in self._members[parent]):
            item = self.items[path]
            if _TAKEN + b"%d" % item.number in claims:
                continue
            if _ENTERED + b"%d" % item.number in claims:
                yield from self._left(path, claims, group)
            elif item.owners is not None and self.saved_by != group.size:
                continue  # It is the state of other ranks than these.
            elif parent or _ROOT_ALL in claims or (_ROOT_TENSORS in claims and item.is_tensor):
                yield path

    def _holder(self, path: Path) -> Path | None:
        """The deepest listed item on the way to `path`."""
        prefixes = (path[:depth] for depth in range(len(path), 0, -1))
        return next((prefix for prefix in prefixes if prefix in self.items), None)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        paths: dict[str, list[Path]] = {"": [()]}
        for path in self.items:
            paths.setdefault(dotted(path), []).append(path)
        return paths
