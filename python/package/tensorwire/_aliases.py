"""Targets that share memory. Filling them one after the other must lose nothing that is stored."""

import functools
import zlib
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from . import _arrays
from ._arrays import Array, Bytes
from ._errors import MismatchError, Path, name_of
from ._native import overlapping as overlapping


def ties(identities: Iterable[tuple[Path, Hashable | None]]) -> list[list[Path]]:
    """The names of each distinct tensor. One without an identity is tied to no other."""
    names: dict[Hashable, list[Path]] = {}
    for path, identity in identities:
        names.setdefault(object() if identity is None else identity, []).append(path)
    return list(names.values())


def unequal_twins(first: Path, other: Path) -> MismatchError:
    """The error for a tied target whose names are stored with different contents."""
    return MismatchError(
        f"{name_of(first)} and {name_of(other)} are one tensor in the target, but differ in the "
        "source: untie them, or leave one out"
    )


def same_bits(first: Array, second: Array) -> bool:
    """Whether two arrays of one type and shape are equal, NaNs and signs of zero included."""
    return all(map(np.array_equal, _copies(first), _copies(second)))


def checksum(array: Array) -> int:
    """A CRC of the elements, to show later whether something has written over them."""
    return functools.reduce(lambda crc, data: zlib.crc32(data.data, crc), _copies(array), 0)


def _copies(array: Array) -> Iterator[Bytes]:
    for piece in _arrays.pieces(array):
        staged, data = _arrays.staging_for(piece)
        _arrays.assign(staged, piece)
        yield data
