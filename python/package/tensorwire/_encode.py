"""Python state to heads and payloads.

The whole state is checked and planned before a byte is written, and no array is read until then.
"""

import itertools
import json
import sys
from collections import Counter, OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from . import _arrays, _foreign, _pages, _sparse
from . import _attributes as attr
from ._arrays import Array
from ._errors import OverLimitError, Path, located, name_of
from ._native import MAX_DEPTH, Node
from ._optimizer import GroupsByParameter, Optimizer
from ._plain import is_unicode, reduced, stored_key
from ._stateful import StateDicts, is_stateful

Plan = list[tuple[Node, list[Array]]]
"""Heads in wire order, each with the arrays whose elements make its payload."""

_GROUPS: dict[type, tuple[str, str | None]] = {
    dict: ("map", None),
    list: ("list", None),
    tuple: ("tuple", None),
    OrderedDict: ("map", attr.ORDERED_DICT),
    Counter: ("map", attr.COUNTER),
    GroupsByParameter: ("map", attr.PARAM_GROUPS),
}
_PLAIN = {*_GROUPS, np.ndarray, type(None), bool, int, float, str}
_LONGEST_UNPACKED = 1024
"""A longer list or tuple of numbers of one type is one value, and not an item for each number."""
_tie_numbers = itertools.count()


def plan_item(item: object, key: object = None) -> Plan:
    """Plans one item."""
    path = () if key is None else (checked_key(key, ()),)
    planner = Planner(item, path, MAX_DEPTH)
    planner.add(item, key, path)
    return planner.plan


def plan_root(state: object, planner: "Planner | None" = None) -> tuple[str, Plan]:
    """The root's kind, and a plan with its members as top-level items."""
    planner = planner or Planner(state)
    planner.add(state, None, ())
    (root, _), *members = planner.plan
    if root.kind in ("tensor", "value") or (root.attributes and not members):
        return "single", planner.plan
    if root.attributes:
        inherited = {attr.ROOT + name: value for name, value in root.attributes.items()}
        members[0][0].attributes |= inherited
    return root.kind, members


def is_placeholder(item: object) -> bool:
    """Whether `item` can be saved, and has no elements that its owner could expect to be filled."""
    try:
        Planner(item).add(item, None, ())
    except TypeError:
        return False
    return not _foreign.is_other_array(item)


def checked_key(key: object, parent: Path) -> str | int:
    """A key as the format holds it."""
    return stored_key(key, parent)[0]


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """Refuses what the format cannot hold as a stream's metadata."""
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata is a mapping, not a {type(metadata).__name__}")
    entries = dict(metadata or {})
    for name, value in entries.items():
        try:
            Node.scalar(value)
            if not isinstance(name, str) or not is_unicode(name):
                raise TypeError("its name is not a str of valid Unicode")
        except (TypeError, OverflowError, UnicodeError) as error:
            raise TypeError(f"cannot save the metadata {name!r}: {error}") from None
    return entries


class Planner:
    """Walks a state. A subclass may know more kinds of leaf."""

    is_merged = False
    """Whether other ranks add to what is planned."""

    # A root is not written itself, so by default it takes no level.
    def __init__(self, state: object, path: Path = (), max_depth: int = MAX_DEPTH + 1) -> None:
        self.plan: Plan = []
        self._max_depth, self._dicts = max_depth, StateDicts(state, path)
        self._open: dict[int, Path] = {}
        self._seen: dict[Hashable, Node] = {}

    def add(self, item: Any, key: Any, path: Path) -> None:
        """Plans `item`. Its `key` is the caller's, and `path` ends with the one that is stored."""
        data, attributes = item, None
        try:
            if type(item) not in _PLAIN:
                data, attributes = self._reduced(item, path)
            packed = _packed(data)
            group = None if packed else _group(data)
            head, arrays = (node, []) if (node := packed or group) else self._leaf(data)
        except TypeError as error:
            raise TypeError(f"cannot save {name_of(path)}: {error}") from None
        if attributes:
            head.attributes |= attributes
        if key is not None:
            head.key = path[-1]
            if key is not path[-1] and (key_type := stored_key(key, ())[1]):
                head.attributes |= {attr.KEY: key_type}
        self.plan.append((head, arrays))
        if group:
            self._add_members(data, id(item), path)

    def _reduced(self, item: Any, path: Path) -> tuple[Any, dict[str, Any]]:
        if is_stateful(item):
            item = self._state_of(item, path)
        attributes: dict[str, Any] = {}
        while _group_kind(item) is None and (found := reduced(item)):
            item, attributes = found[0], attributes | found[1]
        return item, attributes

    def _state_of(self, owner: Any, path: Path) -> Any:
        state = self._dicts.of(owner, path)
        return state.stored(merging=self.is_merged) if isinstance(state, Optimizer) else state

    def _add_members(self, group: Any, identity: int, path: Path) -> None:
        if identity in self._open:
            outer = name_of(self._open[identity])
            raise ValueError(f"cannot save {name_of(path)}: it is {outer}, so it contains itself")
        if len(self._open) == self._max_depth:
            message = f"containers nest past the limit of {MAX_DEPTH} levels of depth"
            raise located(OverLimitError(message), path)
        self._open[identity] = path
        if isinstance(group, dict):
            for key, member in group.items():
                stored = checked_key(key, path)
                if stored is not key and isinstance(key, float | np.floating) and stored in group:
                    raise TypeError(f"cannot save both {key!r} and {stored!r} in {name_of(path)}")
                self.add(member, key, (*path, stored))
        else:
            for position, member in enumerate(group):
                self.add(member, None, (*path, position))
        del self._open[identity]

    def _leaf(self, item: Any) -> tuple[Node, list[Array]]:
        kind = type(item)
        if kind is np.ndarray or kind is np.memmap:
            return self._dense(item)
        if _arrays.is_torch(item):
            return self._torch(item)
        if _sparse.is_scipy(item):
            head, arrays = _sparse.split_scipy(item)
            flavour = "matrix" if sys.modules["scipy.sparse"].isspmatrix(item) else "array"
            return _typed(head, f"scipy.sparse.{item.format}_{flavour}"), arrays
        if kind is _pages.Pages:
            return _pages.split(item)
        return _scalar(item)

    def _torch(self, tensor: Any) -> tuple[Node, list[Array]]:
        _arrays.check_addressable(tensor)
        plain = type(tensor) is sys.modules["torch"].Tensor
        attributes: dict[str, Any] = {attr.TYPE: attr.TENSOR if plain else attr.PARAMETER}
        if tensor.requires_grad:
            attributes[attr.REQUIRES_GRAD] = True
        if tensor.is_sparse and tensor.is_coalesced():
            attributes[attr.COALESCED] = True
        dense = _arrays.is_dense_torch(tensor)
        head, arrays = self._dense(tensor) if dense else _sparse.split_torch(tensor)
        head.attributes = attributes
        return head, arrays

    def _dense(self, array: Array) -> tuple[Node, list[Array]]:
        dtype, shape = _arrays.describe(array)
        by_columns = _arrays.is_column_major(array)
        head = Node.tensor(dtype, shape, "column-major" if by_columns else "row-major")
        if 0 not in shape:
            self._tie(head, _arrays.identity(array))
        return head, [_arrays.transposed(array) if by_columns else array]

    def _tie(self, head: Node, identity: Hashable) -> None:
        first = self._seen.setdefault(identity, head)
        if first is not head:
            head.tie = first.tie = next(_tie_numbers) if first.tie is None else first.tie


def _packed(item: Any) -> Node | None:
    is_long = type(item) in (list, tuple) and len(item) > _LONGEST_UNPACKED
    return Node.numbers(item) if is_long else None


def _group_kind(item: Any) -> tuple[str, str | None] | None:
    is_size = type(item) is getattr(sys.modules.get("torch"), "Size", None)
    return ("tuple", attr.SIZE) if is_size else _GROUPS.get(type(item))


def _group(item: Any) -> Node | None:
    if (found := _group_kind(item)) is None:
        return None
    kind, type_name = found
    head = Node.group(kind, len(item))
    if type_name:
        _typed(head, type_name)
    if (versions := getattr(item, "_metadata", None)) is not None:
        text = json.dumps(versions, separators=(",", ":"))
        if json.loads(text) != versions:
            raise TypeError("its _metadata holds more than JSON can")
        head.attributes |= {attr.METADATA: text}
    return head


def _scalar(value: Any) -> tuple[Node, list[Array]]:
    kind = type(value)
    if kind is int and value.bit_length() > 128:
        data = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
        return _typed(Node.scalar(data), attr.INT), []
    if kind is str and not is_unicode(value):
        return _typed(Node.scalar(value.encode(errors="surrogatepass")), attr.STR), []
    if value is None or kind in (bool, int, float, str, bytes):
        return Node.scalar(value), []
    if kind is np.bytes_ or (kind is np.str_ and is_unicode(value)):
        return _typed(Node.scalar(value), f"numpy.{kind.__name__}"), []
    if kind is complex or isinstance(value, np.generic):
        array = np.asarray(value)
        head = Node.tensor(*_arrays.describe(array))
        return _typed(head, attr.COMPLEX if kind is complex else attr.NUMPY_SCALAR), [array]
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    raise TypeError(f"the type {name} is not supported")


def _typed(head: Node, type_name: str) -> Node:
    head.attributes = {attr.TYPE: type_name}
    return head
