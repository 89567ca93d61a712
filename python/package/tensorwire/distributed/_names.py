"""Which sources a target is filled from."""

import bisect
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from .. import _arrays
from .._errors import InvalidError, NotFoundError, Path, dotted, name_of
from ._layout import Holding, Layout

View = slice | tuple[slice, ...]
Origin = str | Mapping[str, View]
"""A source's name, or for a fused target the slice of it that each of several sources fills."""
Names = Mapping[str, Origin] | Callable[[str], Origin]


class Part(NamedTuple):
    """One source of a target, and the slice of the target that it fills."""

    name: str
    view: View = ()


class Origins:
    """The caller's `names`, for a target that has items at `paths`."""

    def __init__(self, names: Names | None, paths: Iterable[Path]) -> None:
        self._names = names if callable(names) else dict(names or {})
        if isinstance(self._names, dict) and self._names:
            known = set(map(dotted, paths))
            if unknown := [name for name in self._names if name not in known]:
                raise NotFoundError(f"names has {unknown[0]!r}, and the destination does not")

    def parts(self, path: Path) -> list[Part]:
        """The sources of the tensor at `path`."""
        name = dotted(path)
        origin = self._names(name) if callable(self._names) else self._names.get(name, name)
        if isinstance(origin, str):
            return [Part(origin)]
        if not isinstance(origin, Mapping) or not all(isinstance(it, str) for it in origin):
            raise TypeError(f"names gives {origin!r} for {name!r}, not a name or a dict of slices")
        return [Part(*entry) for entry in origin.items()] or [Part(name)]

    def name(self, path: Path) -> str:
        """The source of the value or object at `path`."""
        first, *others = self.parts(path) if path else [Part("")]
        if others or first.view != ():
            raise InvalidError(f"{name_of(path)} is no tensor, so it cannot be fused")
        return first.name


def sliced(held: Holding, view: View, path: Path) -> Holding:
    """What `held` has of a slice of its tensor, as a part of a tensor of that slice's shape."""
    if view == ():
        return held
    dtype, shape, boxes = held.layout
    slices = view if isinstance(view, tuple) else (view,)
    if len(slices) > len(shape) or not all(isinstance(it, slice) for it in slices):
        raise InvalidError(f"{view!r} is not a slice of {name_of(path)}, of shape {shape}")
    slices += (slice(None),) * (len(shape) - len(slices))
    picked = [range(extent)[it] for it, extent in zip(slices, shape, strict=True)]
    if any(indices.step < 0 for indices in picked):
        raise InvalidError(f"the slices of {name_of(path)} need positive steps")
    found, arrays = [], []
    for (offset, own), array in zip(boxes, held.arrays, strict=True):
        starts, index = [], []
        for indices, at, extent in zip(picked, offset, own, strict=True):
            first, last = (bisect.bisect_left(indices, edge) for edge in (at, at + extent))
            inside = indices[first:last] or range(at, at)
            starts.append(first)
            index.append(slice(inside.start - at, inside.stop - at, inside.step))
        arrays.append((array.detach() if _arrays.is_torch(array) else array)[tuple(index)])
        found.append((tuple(starts), tuple(arrays[-1].shape)))
    return Holding(Layout(dtype, tuple(map(len, picked)), tuple(found)), arrays, held.owner)
