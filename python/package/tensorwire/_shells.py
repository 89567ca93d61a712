"""Classes of the caller's own around plain data: dataclasses, named tuples, enums and mappings.

Only the data is stored. An instance in `into` shows which class to put it in again.
"""

import argparse
import copy
import dataclasses
import enum
import sys
import types
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from . import _foreign
from ._errors import MismatchError, Path, check_names, name_of

_BARE = {dict, list, tuple, OrderedDict, Counter}


def as_container(item: Any) -> Any:
    """The members of `item` as a mapping or a sequence, or None if it is no container."""
    if isinstance(item, Mapping | list | tuple | deque):
        return item
    if isinstance(item, argparse.Namespace | types.SimpleNamespace):
        return vars(item)
    if _is_record(item):
        names = (field.name for field in dataclasses.fields(item))
        return {name: getattr(item, name) for name in names if hasattr(item, name)}
    return None


def is_shell(item: object) -> bool:
    """Whether what is read for `item` has to be put in its class again."""
    if type(item) in _BARE:
        return False
    return isinstance(item, enum.Enum) or _foreign.is_jax(item) or as_container(item) is not None


def refilled(shell: Any, data: Any, path: Path) -> tuple[Any, Callable[[], None] | None]:
    """`data` in the class of `shell`. If that is `shell` itself, the step that fills it."""
    try:
        if isinstance(shell, enum.Enum):
            return type(shell)(data), None
        if _foreign.is_jax(shell):
            return _like_jax(shell, data), None
        own, members = as_container(shell), as_container(data)
        if members is None or isinstance(members, Mapping) != isinstance(own, Mapping):
            raise TypeError(f"a {type(data).__name__} is stored")
        if _is_record(shell) and not isinstance(shell, Mapping):
            return _record(shell, members, path)
        return _container(shell, members), None
    except MismatchError:
        raise
    except (TypeError, ValueError) as error:
        kind = type(shell).__name__
        raise MismatchError(f"cannot make a {kind} for {name_of(path)}: {error}") from None


def _is_record(item: object) -> bool:
    """Our own dataclasses are marks, such as `Tile`, and hold no state as such."""
    is_ours = type(item).__module__.partition(".")[0] == "tensorwire"
    return dataclasses.is_dataclass(item) and not isinstance(item, type) and not is_ours


def _record(shell: Any, members: Any, path: Path) -> tuple[Any, Callable[[], None] | None]:
    known = {field.name for field in dataclasses.fields(shell)}
    check_names(path, (), [name for name in members if name not in known])
    is_frozen = shell.__dataclass_params__.frozen
    record = copy.copy(shell) if is_frozen else shell

    def fill() -> None:
        for name, member in members.items():
            object.__setattr__(record, name, member)

    return record, fill


def _container(shell: Any, members: Any) -> Any:
    if isinstance(shell, deque):
        return deque(members, shell.maxlen)
    if isinstance(shell, MutableMapping):
        members, mapping = dict(members), copy.copy(shell)
        for key in [key for key in mapping if key not in members]:
            del mapping[key]
        for key, member in members.items():
            mapping[key] = member
        return mapping
    if isinstance(shell, argparse.Namespace | types.SimpleNamespace):
        return type(shell)(**members)
    return type(shell)(*members) if hasattr(shell, "_fields") else type(shell)(members)


def _like_jax(shell: Any, data: Any) -> Any:
    """JAX's arrays cannot be written to, so a new one takes the place of the old."""
    found = str(getattr(data, "dtype", None)), getattr(data, "shape", None)
    if found != (expected := (str(shell.dtype), shell.shape)):
        raise ValueError(f"its type and shape are {expected}, and {found} are stored")
    return sys.modules["jax"].device_put(data, shell.sharding)
