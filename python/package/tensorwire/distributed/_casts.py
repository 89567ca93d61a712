"""Targets that are loaded in the stored type first, and then cast."""

from collections.abc import Sequence

import numpy as np

from .. import _arrays, _native
from .._aliases import overlapping
from .._dtypes import numpy_dtype
from .._errors import InvalidError, Path, name_of
from ._layout import Holding


def stand_in(held: Holding, dtype: str) -> Holding:
    """Host memory for the elements of `held` as `dtype`."""
    _native.cast(b"", dtype, held.layout.dtype)
    arrays = [np.empty(array.shape, numpy_dtype(dtype)) for array in held.arrays]
    return held._replace(layout=held.layout._replace(dtype=dtype), arrays=arrays, owner=None)


def check_apart(targets: Sequence[tuple[Path, Holding]]) -> None:
    """Refuses targets that cannot be written to, or that share memory."""
    arrays = [(path, array) for path, held in targets for array in held.arrays]
    for path, array in arrays:
        _arrays.check_writable(array, path)
    if pair := overlapping([array for _, array in arrays]):
        first, second = (name_of(arrays[n][0]) for n in pair)
        raise InvalidError(f"{first} and {second} share memory, and one is written to")


def assign_cast(held: Holding, stored: Holding) -> None:
    """Fills `held` from its `stand_in`, a piece at a time."""
    source, dtype = stored.layout.dtype, held.layout.dtype
    for target, found in zip(held.arrays, stored.arrays, strict=True):
        build = _arrays.to_numpy if isinstance(target, np.ndarray) else _arrays.to_torch
        left = found.reshape(-1)
        for piece in _arrays.pieces(target):
            elements, left = np.split(left, [piece.nbytes // piece.itemsize])
            data = _native.cast(elements.view(np.uint8), source, dtype)
            _arrays.assign(piece, build(data, dtype, piece.shape))
    if held.owner is not None:
        _arrays.mark_changed(held.owner)
