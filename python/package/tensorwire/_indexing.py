"""Turns NumPy's basic indexing into the ascending ranges that a file can be read by."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Selection:
    """What an index picks from an array."""

    ranges: list[range] = field(default_factory=list)
    """The indices along each of the array's axes, ascending."""
    reversed_axes: list[int] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)
    """The result's shape, which differs from the ranges' lengths only by axes of one element."""
    is_element: bool = False
    """Whether NumPy would give a scalar."""


def select(index: Any, shape: Sequence[int]) -> Selection:
    """Resolves integers, slices, `...` and `None` against a shape."""
    parts = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, part in enumerate(parts) if part is Ellipsis]
    indexed = sum(part is not None for part in parts) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if indexed > len(shape):
        raise IndexError(f"{indexed} indices are too many for the shape {tuple(shape)}")
    gap = ellipses[0] if ellipses else len(parts)
    parts[gap : gap + 1] = [slice(None)] * (len(shape) - indexed)

    selection = Selection()
    for part in parts:
        axis = len(selection.ranges)
        if part is None:
            selection.shape.append(1)
        elif isinstance(part, slice):
            picked = range(shape[axis])[part]
            if picked.step < 0 and len(picked) > 1:
                selection.reversed_axes.append(axis)
            selection.ranges.append(_ascending(picked))
            selection.shape.append(len(picked))
        else:
            position = _position(part, axis, shape[axis])
            selection.ranges.append(range(position, position + 1))
    selection.is_element = not selection.shape and not ellipses
    return selection


def _ascending(picked: range) -> range:
    if not picked:
        return range(0)
    first, last = sorted((picked[0], picked[-1]))
    return range(first, last + 1, abs(picked.step) if first < last else 1)


def _position(part: Any, axis: int, extent: int) -> int:
    if isinstance(part, bool | np.bool_) or not hasattr(part, "__index__") or np.ndim(part):
        kind = type(part).__name__
        raise IndexError(f"a stored tensor takes integers, slices, ... and None, not a {kind}")
    position = operator.index(part)
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {extent}")
    return position % extent
