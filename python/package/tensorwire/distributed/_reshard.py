"""Fills one set of distributed tensors from another."""

import operator
from collections.abc import Mapping

from .._errors import InvalidError, MismatchError, NotFoundError, Path, name_of
from . import _core
from ._group import Group
from ._layout import Holding, Layout, holding, is_dense, leaves
from ._memory import Loan, untied

Names = Mapping[str, str | Mapping[str, slice | tuple[slice, ...]]]
_Side = list[tuple[Path, Holding]]


class Reshard:
    """An agreed plan for filling the ranks' `destination` states from their `source` states.

    Planning is collective. Each rank gives what it holds, what it wants, both or neither, as nested
    dicts, lists and tuples of DTensors, `Tile`s, and whole arrays or tensors. A tensor's name is
    its path joined with dots.

    A destination is filled from the source of the same name, unless `names` has an entry for it:
    another name, or a dict that gives a slice of the whole destination for each of several sources.
    A tied destination is filled once, under its first name. Sources that no rank wants are ignored.
    """

    def __init__(
        self,
        group: Group,
        source: object = None,
        destination: object = None,
        *,
        names: Names | None = None,
    ) -> None:
        self._group, self._source, self._destination = group, source, destination
        self._version: int | None = None
        with group._agreeing():
            self._names = dict(names or {})
            known = {_name(path) for path, _ in leaves(destination)}
            if unknown := [name for name in self._names if name not in known]:
                raise NotFoundError(f"names has {unknown[0]!r}, and the destination does not")
            sides = _sources(source), _destinations(destination)
            self._planned = [[(path, held.layout) for path, held in side] for side in sides]
            sources = [self._declare(*entry, {}) for entry in sides[0]]
            destinations = [self._declare(*entry, self._names) for entry in sides[1]]
        self._core = _core.Reshard(group._core, sources, destinations)

    @property
    def version(self) -> int | None:
        """The version of the last update that this rank applied."""
        return self._version

    def update(
        self,
        source: object = None,
        destination: object = None,
        *,
        version: int | None = None,
        in_place: bool = False,
    ) -> int:
        """Fills the destinations collectively, and returns the version.

        `source` and `destination` default to the states that the plan was made with. Others must
        have the same names, types and layouts.

        What arrives is staged, and applied only once every rank has verified all its parts, so an
        error leaves the destinations unchanged. With `in_place=True` it goes straight into them,
        and an error's `dirty` names those that were written to.

        Ranks that give a `version` must give the same one, above the last; the others learn it. If
        none does, it is the last plus 1, starting at 1.
        """
        loan, read, written = Loan(), [], []
        with self._group._agreeing():
            if version is not None and not 0 <= operator.index(version) < 2**64:
                raise InvalidError(f"the version {version} is negative or over 64 bits")
            sources = _sources(self._source if source is None else source)
            destinations = _destinations(self._destination if destination is None else destination)
            for path, held in _as_planned(self._planned[0], sources):
                read += loan.read(path, held)
            for path, held in _as_planned(self._planned[1], destinations):
                is_fused = isinstance(self._names.get(_name(path)), Mapping)
                written += loan.write(path, held, wholly=not is_fused)
            loan.check_apart()
        applied = self._core.update(version, bool(in_place), read, written)
        loan.settle()
        self._version = applied
        return applied

    def _declare(self, path: Path, held: Holding, names: Names) -> _core.Sharded:
        origin = names.get(_name(path), {})
        views = [(origin, ())] if isinstance(origin, str) else list(origin.items())
        return _core.Sharded(self._group.rank, _name(path), *held.layout, views)


def reshard(
    group: Group,
    source: object = None,
    destination: object = None,
    *,
    names: Names | None = None,
    in_place: bool = False,
) -> None:
    """Plans a `Reshard`, and updates once."""
    Reshard(group, source, destination, names=names).update(in_place=in_place)


def _name(path: Path) -> str:
    return ".".join(map(str, path))


def _sources(state: object) -> _Side:
    return [(path, holding(leaf, path)) for path, leaf in leaves(state) if is_dense(leaf)]


def _destinations(state: object) -> _Side:
    return untied((path, holding(leaf, path)) for path, leaf in leaves(state) if leaf is not None)


def _as_planned(planned: list[tuple[Path, Layout]], side: _Side) -> _Side:
    """The tensors of `side` in the order of the plan, which they must fit."""
    found, expected = dict(side), dict(planned)
    for path in found | expected:
        layouts = found[path].layout if path in found else None, expected.get(path)
        if layouts[0] != layouts[1]:
            now, then = (layout or "absent or tied" for layout in layouts)
            raise MismatchError(f"{name_of(path)} is {now}, but was {then} in the plan")
    return [(path, found[path]) for path in expected]
