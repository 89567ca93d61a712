"""What a caller's `into` asks for. One rule serves streams, checkpoints and resharding.

A tensor is filled in place. An object is filled through its state dict. Anything else that could be
saved is a blank, which stands for whatever is stored at its path; the rest is refused.
"""

import contextlib
import functools
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

from . import _arrays, _encode, _text_keys
from . import _attributes as attr
from ._errors import Key, MismatchError, Path, check_names, name_of
from ._optimizer import Optimizer
from ._plain import restored_key
from ._quantized import is_quantized
from ._shells import as_container, is_shell, refilled
from ._stateful import StateDicts, is_stateful, leaves, members_of, rebuilt

ABSENT: Any = object()
"""What `at` finds where there is nothing."""
_SCALARS = {type(None), bool, int, float, str, bytes}


class Targets:
    """The tensors, blanks and objects of a state, by path.

    `is_tensor` picks the leaves that the caller fills. The paths in `whole` are blanks, whatever
    they hold by now. A module on the `meta` device gets memory on `device`.
    """

    def __init__(
        self,
        into: object,
        is_tensor: Callable[[Any], bool],
        whole: Container[Path] = (),
        *,
        device: Any = None,
    ) -> None:
        self.tensors: dict[Path, Any] = {}
        self.blanks: dict[Path, Any] = {}
        self.objects: dict[Path, Any] = {}
        self.optimizers: dict[Path, Optimizer] = {}
        """Each is a blank until it is given an `outline`, since it may have no state yet."""
        self.unwrapped: dict[Path, Path] = {}
        """For the path at which a wrapped module's own state dict has a target, the plain one."""
        self._is_tensor, self._whole = is_tensor, whole
        self._dicts = StateDicts(into, to_fill=True, device=device)
        self._wrappers: list[tuple[Path, Any]] = []
        """The objects and shells, each before those that it holds."""
        self._anchors = 0
        """Tensors and objects so far. A container with neither can be one blank."""
        with self.undoing():
            self.state = self._unfold(into, (), False)
            """`into` in new containers, with a state dict in place of each object."""

    @contextlib.contextmanager
    def undoing(self, failure: type[BaseException] = BaseException) -> Iterator[None]:
        """If the block fails, the modules that were on the `meta` device are so again."""
        try:
            yield
        except failure:
            self._dicts.unmaterialize()
            raise

    def outline(self, path: Path, target: object) -> None:
        """Says what the optimizer at `path` is to be filled through."""
        del self.blanks[path]
        for below, leaf in leaves(target, path):
            (self.blanks if leaf is None else self.tensors)[below] = leaf
        self.state = put(self.state, path, target)

    def is_owned(self, path: Path) -> bool:
        """Whether `path` lies in an object's state."""
        return any(path[:depth] in self.objects for depth in range(len(path) + 1))

    def is_unborn(self, path: Path) -> bool:
        """Whether the tensor at `path` was meta, so that it has no value to keep."""
        return bool(path) and path[-1] in self._dicts.unborn.get(
            id(self.objects.get(path[:-1])), ()
        )

    def accept(self, state: Any, *, wholly: bool) -> tuple[Any, Callable[[], None]]:
        """Checks what was read. Returns it with the objects in place, and a step that fills them.

        That step can be repeated. Unless `wholly`, an optimizer may have other parameters than are
        stored, or be left out.
        """
        steps: list[Callable[[], object]] = []
        for path, own in self.blanks.items() if self.objects else ():
            if isinstance(own, dict | list) and self.is_owned(path):
                state = put(state, path, _text_keys.like(at(state, path), own))
        for path, wrapper in reversed(self._wrappers):
            found = at(state, path)
            if self.objects.get(path, ABSENT) is not wrapper:
                if found is not ABSENT:
                    wrapper, step = refilled(wrapper, found, path)
                    state = put(state, path, wrapper)
                    steps += [step] if step else []
                continue
            load = wrapper.load_state_dict
            if module := self._dicts.modules.get(id(wrapper)):
                found, load = self._for_module(path, found, module.names), module.load
            if found is ABSENT:
                check_names(path[:-1], path[-1:], ())
            if (optimizer := self.optimizers.get(path)) is None:
                steps.append(functools.partial(load, found))
            elif found is not None or wholly:
                found = optimizer.accepted(found, path, wholly=wholly)
                steps.append(functools.partial(optimizer.load_state_dict, found))
            state = put(state, path, wrapper)

        def hand_over() -> None:
            for step in steps:
                step()

        return state, hand_over

    def _for_module(self, path: Path, found: Any, plain: dict[str, str]) -> Any:
        own = at(self.state, path)
        found = {} if found is ABSENT else found
        if not isinstance(found, dict):
            raise MismatchError(f"{name_of(path)} is a module, and no state dict is stored for it")
        if plain:
            found = {key if key in own else plain.get(key, key): it for key, it in found.items()}
        missing = [key for key in own if key not in found and (*path, key) not in self.tensors]
        check_names(path, missing, [key for key in found if key not in own])
        return rebuilt(own, found)

    def _unfold(self, item: Any, path: Path, is_owned: bool) -> Any:
        if not is_stateful(item):
            return self._unfold_data(item, path, is_owned)
        self.objects[path] = item
        self._wrappers.append((path, item))
        state = self._dicts.of(item, path)
        if isinstance(state, Optimizer):
            self.optimizers[path], state = state, None
        if module := self._dicts.modules.get(id(item)):
            names = module.names.items()
            self.unwrapped |= {(*path, own): (*path, it) for own, it in names if own not in state}
        state = self._unfold_data(state, path, True, module is not None)
        self._anchors += 1
        return state

    def _unfold_data(self, item: Any, path: Path, is_owned: bool, of_module: bool = False) -> Any:
        if self._is_tensor(item) and not is_quantized(item) and path not in self._whole:
            self.tensors[path] = item
            self._anchors += 1
            return item
        if is_shell(item) and not of_module:
            self._wrappers.append((path, item))
        is_flat = {*map(type, item if type(item) in (list, tuple) else [item])} <= _SCALARS
        if is_flat or (members := members_of(item, path)) is None:
            if not is_flat and not is_owned and not _encode.is_placeholder(item):
                kind = type(item).__name__
                raise TypeError(
                    f"cannot read into {name_of(path)}: {kind} cannot be filled in place, "
                    "and has no state_dict"
                )
            self.blanks[path] = item
            return item
        anchors, counts, found = self._anchors, (len(self.blanks), len(self.tensors)), {}
        for key, member in members:
            below = (*path, _encode.checked_key(key, path))
            if of_module and is_extra_state(key, member):
                self.blanks[below] = found[key] = member
            else:
                found[key] = self._unfold(member, below, is_owned)
        # An object may have fewer values now than it had when it was saved. A plain dict selects.
        selects = isinstance(item, Mapping) and not is_owned and (bool(found) or not path)
        if path in self._whole or not (self._anchors > anchors or selects or of_module):
            for table, count in zip((self.blanks, self.tensors), counts, strict=True):
                while len(table) > count:
                    table.popitem()
            self.blanks[path] = item
        return rebuilt(item, found)


def at(state: Any, path: Path) -> Any:
    """The member of `state` at `path`, or `ABSENT`."""
    return functools.reduce(_member, path, state)


def put(state: Any, path: Path, value: object) -> Any:
    """`state` with `value` at `path`, if there is room for it. Only tuples are made anew."""
    if not path:
        return value
    member, container = _member(state, path[0]), as_container(state)
    if member is ABSENT and (len(path) > 1 or not isinstance(container, dict)):
        return state
    if (changed := put(member, path[1:], value)) is member:
        return state
    if isinstance(state, tuple):
        return tuple(changed if n == path[0] else it for n, it in enumerate(state))
    container[_own_key(container, path[0])] = changed
    return state


def _member(state: Any, key: Any) -> Any:
    container = as_container(state)
    if isinstance(container, Mapping):
        return container.get(_own_key(container, key), ABSENT)
    is_inside = container is not None and type(key) is int and 0 <= key < len(container)
    return container[key] if is_inside else ABSENT


def _own_key(container: Any, key: Key) -> Any:
    """A path has a float key as the text that is stored for it."""
    if isinstance(key, str) and key not in container:
        number = restored_key(key, {attr.KEY: "float"})
        return number if number in container else key
    return key


def is_extra_state(key: object, member: object) -> bool:
    """A module's extra state may be a tensor of any length, so it is read anew."""
    is_named_so = isinstance(key, str) and key.rpartition(".")[2] == "_extra_state"
    return is_named_so and not _arrays.is_dtensor(member)
