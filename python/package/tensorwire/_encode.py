"""What is stored for the types that the extension's walk does not know.

That walk, `Plan`, takes dicts, lists, tuples, scalars and dense arrays, and asks about the rest.
"""

import json
import sys
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _foreign, _pages, _sparse
from . import _attributes as attr
from ._arrays import Array
from ._errors import Key, Path, name_of
from ._native import Node, Plan
from ._optimizer import GroupsByParameter, Optimizer
from ._plain import is_unicode, reduced, stored_key
from ._stateful import StateDicts, is_stateful

_MAPS: dict[type, str] = {
    OrderedDict: attr.ORDERED_DICT,
    Counter: attr.COUNTER,
    GroupsByParameter: attr.PARAM_GROUPS,
}


class Stored(NamedTuple):
    """What stands for an item."""

    data: Any
    """Something that the walk knows, or the head of a leaf."""
    attributes: dict[str, Any]
    arrays: Sequence[Array] = ()
    """Those whose elements make the payload of that head."""
    identity: Hashable | None = None
    """Heads that have the same are tied."""


class Reducer:
    """Serves one walk over `state`, which lies at `path`. A subclass may know more leaves."""

    is_merged = False
    """Whether other ranks add to what is planned."""

    def __init__(self, state: object, path: Path = (), ranks: int = 1) -> None:
        self._dicts = StateDicts(state, path, ranks=ranks)

    def __call__(self, item: Any, path: Path) -> Stored:
        if is_stateful(item):
            item = self._dicts.of(item, path)
            item = item.stored(merging=self.is_merged) if isinstance(item, Optimizer) else item
        attributes: dict[str, Any] = {}
        while not (group := _group(item)) and (found := reduced(item)):
            item, attributes = found[0], attributes | found[1]
        data, own, arrays, identity = group or self._leaf(item, path)
        return Stored(data, own | attributes, arrays, identity)

    def _leaf(self, item: Any, path: Path) -> Stored:
        if type(item) in (np.ndarray, np.memmap):
            return Stored(item, {})
        if _arrays.is_torch(item):
            return _tensor(item)
        if _sparse.is_scipy(item):
            head, arrays = _sparse.split_scipy(item)
            flavour = "matrix" if sys.modules["scipy.sparse"].isspmatrix(item) else "array"
            return Stored(head, {attr.TYPE: f"scipy.sparse.{item.format}_{flavour}"}, arrays)
        if type(item) is _pages.Pages:
            head, arrays = _pages.split(item)
            return Stored(head, {}, arrays)
        return _scalar(item)


def member_key(key: Any, group: dict[Any, Any] | None, path: Path) -> tuple[Key, str | None]:
    """As `stored_key`, for a key that must not be taken for another of its `group`."""
    stored, type_name = stored_key(key, path)
    if isinstance(key, float | np.floating) and stored in (group or ()):
        raise TypeError(f"cannot save both {key!r} and {stored!r} in {name_of(path)}")
    return stored, type_name


def pieces(arrays: Iterable[Array], *, kept: bool = False) -> Iterator[Any]:
    """The bytes of a payload that several arrays may make; see `_arrays.payload`."""
    for array in arrays:
        yield from _arrays.payload(array, kept=kept)


def is_placeholder(item: object) -> bool:
    """Whether `item` can be saved, and has no elements that its owner could expect to be filled."""
    try:
        Plan.of_root(item)
    except TypeError:
        return False
    return not _foreign.is_other_array(item)


def checked_key(key: object, parent: Path) -> str | int:
    """A key as the format holds it."""
    return key if type(key) is str and key.isascii() else stored_key(key, parent)[0]


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """Refuses what the format cannot hold as a stream's metadata."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is a mapping, not a {type(metadata).__name__}")
    entries = dict(metadata)
    for name, value in entries.items():
        try:
            Node.scalar(value)
            if not isinstance(name, str) or not is_unicode(name):
                raise TypeError("its name is not a str of valid Unicode")
        except (TypeError, OverflowError, UnicodeError) as error:
            raise TypeError(f"cannot save the metadata {name!r}: {error}") from None
    return entries


def _group(item: Any) -> Stored | None:
    kind = type(item)
    if kind in (dict, list, tuple):
        return Stored(item, {})
    if kind is getattr(sys.modules.get("torch"), "Size", None):
        return Stored(item, {attr.TYPE: attr.SIZE})
    if kind not in _MAPS:
        return None
    attributes = {attr.TYPE: _MAPS[kind]}
    if (versions := getattr(item, "_metadata", None)) is not None:
        attributes[attr.METADATA] = text = json.dumps(versions, separators=(",", ":"))
        if json.loads(text) != versions:
            raise TypeError("its _metadata holds more than JSON can")
    return Stored(dict(item.items()), attributes)


def _tensor(tensor: Any) -> Stored:
    _arrays.check_addressable(tensor)
    if _arrays.is_dense_torch(tensor):
        _arrays.describe(tensor)
        return Stored(tensor, {})
    plain = type(tensor) is sys.modules["torch"].Tensor
    attributes: dict[str, Any] = {attr.TYPE: attr.TENSOR if plain else attr.PARAMETER}
    if tensor.requires_grad:
        attributes[attr.REQUIRES_GRAD] = True
    if tensor.is_sparse and tensor.is_coalesced():
        attributes[attr.COALESCED] = True
    head, arrays = _sparse.split_torch(tensor)
    return Stored(head, attributes, arrays)


def _scalar(value: Any) -> Stored:
    kind = type(value)
    if kind is int and value.bit_length() > 128:
        data = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
        return Stored(data, {attr.TYPE: attr.INT})
    if kind is str and not is_unicode(value):
        return Stored(value.encode(errors="surrogatepass"), {attr.TYPE: attr.STR})
    if value is None or kind in (bool, int, float, str, bytes):
        return Stored(value, {})
    if kind is np.bytes_ or (kind is np.str_ and is_unicode(value)):
        return Stored(Node.scalar(value), {attr.TYPE: f"numpy.{kind.__name__}"})
    if kind is complex or isinstance(value, np.generic):
        type_name = attr.COMPLEX if kind is complex else attr.NUMPY_SCALAR
        return Stored(np.asarray(value), {attr.TYPE: type_name})
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    raise TypeError(f"the type {name} is not supported")
