"""What a caller's `into` asks for. One rule serves streams, checkpoints and resharding.

A tensor is filled in place. An object is filled through its state dict. Anything else that could be
saved is a blank, which stands for whatever is stored at its path; the rest is refused.
"""

import functools
from collections.abc import Callable, Container, Mapping
from typing import Any

from . import _arrays, _encode
from ._errors import MismatchError, Path, check_names, name_of
from ._optimizer import Optimizer
from ._stateful import StateDicts, is_module, is_stateful, leaves, members_of, rebuilt

ABSENT: Any = object()
"""What `at` finds where there is nothing."""
_SCALARS = {type(None), bool, int, float, str, bytes}


class Targets:
    """The tensors, blanks and objects of a state, by path.

    `is_tensor` picks the leaves that the caller fills. The paths in `whole` are blanks, whatever
    they hold by now.
    """

    def __init__(
        self, into: object, is_tensor: Callable[[Any], bool], whole: Container[Path] = ()
    ) -> None:
        self.tensors: dict[Path, Any] = {}
        self.blanks: dict[Path, Any] = {}
        self.objects: dict[Path, Any] = {}
        """Each before those that its state dict holds."""
        self.optimizers: dict[Path, Optimizer] = {}
        """Each is a blank until it is given an `outline`, since it may have no state yet."""
        self._is_tensor, self._whole, self._dicts = is_tensor, whole, StateDicts(into)
        self._anchors = 0
        """Tensors and objects so far. A container with neither can be one blank."""
        self.state = self._unfold(into, (), False)
        """`into` in new containers, with a state dict in place of each object."""

    def outline(self, path: Path, target: object) -> None:
        """Says what the optimizer at `path` is to be filled through."""
        del self.blanks[path]
        for below, leaf in leaves(target, path):
            (self.blanks if leaf is None else self.tensors)[below] = leaf
        self.state = put(self.state, path, target)

    def is_owned(self, path: Path) -> bool:
        """Whether `path` lies in an object's state."""
        return any(path[:depth] in self.objects for depth in range(len(path) + 1))

    def accept(self, state: Any, *, wholly: bool) -> Callable[[], Any]:
        """Checks what was read for each object, and returns the step that hands it over.

        That step returns `state` with the objects in their places, and can be repeated. Unless
        `wholly`, an optimizer may have other parameters than are stored, or be left out.
        """
        calls = []
        for path, owner in reversed(self.objects.items()):
            found = at(state, path)
            if is_module(owner):
                found = self._for_module(path, found)
            if found is ABSENT:
                check_names(path[:-1], path[-1:], ())
            if optimizer := self.optimizers.get(path):
                if found is not None or wholly:
                    calls.append((optimizer, optimizer.accepted(found, path, wholly=wholly)))
            else:
                calls.append((owner, found))
            state = put(state, path, owner)

        def hand_over() -> Any:
            for owner, found in calls:
                owner.load_state_dict(found)
            return state

        return hand_over

    def _for_module(self, path: Path, found: Any) -> Any:
        own = at(self.state, path)
        found = {} if found is ABSENT else found
        if not isinstance(found, dict):
            raise MismatchError(f"{name_of(path)} is a module, and no state dict is stored for it")
        missing = [key for key in own if key not in found and (*path, key) not in self.tensors]
        check_names(path, missing, [key for key in found if key not in own])
        return rebuilt(own, found)

    def _unfold(self, item: Any, path: Path, is_owned: bool) -> Any:
        if not is_stateful(item):
            return self._unfold_data(item, path, is_owned)
        self.objects[path] = item
        state = self._dicts.of(item, path)
        if isinstance(state, Optimizer):
            self.optimizers[path], state = state, None
        state = self._unfold_data(state, path, True, is_module(item))
        self._anchors += 1
        return state

    def _unfold_data(self, item: Any, path: Path, is_owned: bool, of_module: bool = False) -> Any:
        if path in self._whole or (type(item) in (list, tuple) and {*map(type, item)} <= _SCALARS):
            self.blanks[path] = item
            return item
        if self._is_tensor(item):
            self.tensors[path] = item
            self._anchors += 1
            return item
        if (members := members_of(item, path)) is None:
            if not is_owned and not _encode.is_leaf(item):
                kind = type(item).__name__
                raise TypeError(
                    f"cannot read into {name_of(path)}: {kind} is no tensor, container or value, "
                    "and has no state_dict"
                )
            self.blanks[path] = item
            return item
        anchors, blanks, found = self._anchors, len(self.blanks), {}
        for key, member in members:
            below = (*path, _encode.checked_key(key, path))
            if of_module and _is_extra_state(key, member):
                self.blanks[below] = found[key] = member
            else:
                found[key] = self._unfold(member, below, is_owned)
        # An object may have fewer values now than it had when it was saved. A plain dict selects.
        selects = isinstance(item, Mapping) and not is_owned and (bool(found) or not path)
        if self._anchors == anchors and not selects and not of_module:
            for _ in range(len(self.blanks) - blanks):
                self.blanks.popitem()
            self.blanks[path] = item
        return rebuilt(item, found)


def at(state: Any, path: Path) -> Any:
    """The member of `state` at `path`, or `ABSENT`."""
    return functools.reduce(_member, path, state)


def put(state: Any, path: Path, value: object) -> Any:
    """`state` with `value` at `path`, if there is room for it. Only tuples are made anew."""
    if not path:
        return value
    key, member = path[0], _member(state, path[0])
    if member is ABSENT and (len(path) > 1 or not isinstance(state, dict)):
        return state
    if (changed := put(member, path[1:], value)) is member:
        return state
    if isinstance(state, tuple):
        return tuple(changed if n == key else it for n, it in enumerate(state))
    state[key] = changed
    return state


def _member(state: Any, key: Any) -> Any:
    if isinstance(state, Mapping):
        return state.get(key, ABSENT)
    is_inside = isinstance(state, list | tuple) and type(key) is int and 0 <= key < len(state)
    return state[key] if is_inside else ABSENT


def _is_extra_state(key: object, member: object) -> bool:
    """A module's extra state may be a tensor of any length, so it is read anew."""
    is_named_so = isinstance(key, str) and key.rpartition(".")[2] == "_extra_state"
    return is_named_so and not _arrays.is_dtensor(member)
