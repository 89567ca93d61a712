"""Ordinary types, as the plain data that is stored for them, and back.

A recorded type selects from the fixed tables here, so nothing that a file names is ever imported or
called. A class of the caller's own is not recorded at all: see `_shells`.
"""

import argparse
import enum
import math
import os
import pathlib
import sys
import types
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _arrays, _foreign, _quantized
from . import _attributes as attr
from ._dtypes import library
from ._errors import Key, Path, name_of
from ._shells import as_container

Attributes = dict[str, Any]

_PATHS = {
    "pathlib.Path": pathlib.Path,
    "pathlib.PurePosixPath": pathlib.PurePosixPath,
    "pathlib.PureWindowsPath": pathlib.PureWindowsPath,
}
_NAMESPACES = {argparse.Namespace: "argparse.Namespace", types.SimpleNamespace: "SimpleNamespace"}
_MOST_COLLISIONS = 64
"""Building a set takes quadratic time in the members that share a hash."""


def reduced(item: Any) -> tuple[Any, Attributes] | None:
    """What is stored in place of `item`, and the attributes that bring it back. None if itself."""
    kind, torch = type(item), sys.modules.get("torch")
    if kind is np.ndarray or _arrays.is_torch(item):
        is_quantized = _quantized.is_quantized(item)
        return (_quantized.split(item), {attr.TYPE: attr.QUANTIZED}) if is_quantized else None
    if isinstance(item, enum.Enum):
        return item.value, {}
    if kind in (set, frozenset):
        return _in_order(item), {attr.TYPE: kind.__name__}
    if kind is deque:
        bound = {} if item.maxlen is None else {attr.MAXLEN: item.maxlen}
        return list(item), {attr.TYPE: "collections.deque", **bound}
    if kind is range:
        return (item.start, item.stop, item.step), {attr.TYPE: "range"}
    if kind is bytearray:
        return bytes(item), {attr.TYPE: "bytearray"}
    if kind in _NAMESPACES:
        return vars(item), {attr.TYPE: _NAMESPACES[kind]}
    if isinstance(item, pathlib.PurePath):
        name = next(name for name, path in _PATHS.items() if isinstance(item, path))
        return str(item) if is_unicode(str(item)) else os.fsencode(item), {attr.TYPE: name}
    if isinstance(item, np.dtype):
        return _described(item), {attr.TYPE: "numpy.dtype"}
    if isinstance(item, type) and issubclass(item, np.generic) and np.dtype(item).type is item:
        return _described(np.dtype(item)), {attr.TYPE: "numpy.dtype.type"}
    if torch and kind in (torch.dtype, torch.device):
        return str(item).removeprefix("torch."), {attr.TYPE: f"torch.{kind.__name__}"}
    if (container := as_container(item)) is not None and not isinstance(item, list | deque):
        return (tuple(item) if isinstance(item, tuple) else dict(container)), {}
    return _foreign.reduced(item)


def restored(data: Any, attributes: Attributes, framework: str | None) -> Any:
    """The object that `data` stands for, or `data` if its type is unknown or does not fit it."""
    name = attributes.get(attr.TYPE)
    if not isinstance(name, str) or name not in _BUILDERS:
        return data
    kinds, build = _BUILDERS[name]
    home = name.partition(".")[0]
    if not isinstance(data, kinds) or (home in ("torch", "jax") and framework not in (None, home)):
        return data
    try:
        return build(data, attributes)
    except (TypeError, ValueError, LookupError, OverflowError, RuntimeError, SyntaxError):
        return data


def stored_key(key: Any, parent: Path) -> tuple[Key, str | None]:
    """A key as the format holds it, and the type that it had, if another."""
    kind = type(key)
    if (kind is str and is_unicode(key)) or (kind is int and -(2**63) <= key < 2**63):
        return key, None
    if isinstance(key, enum.Enum):
        return stored_key(key.value, parent)
    name = f"numpy.{kind.__name__}" if isinstance(key, np.generic) else kind.__name__
    if _KEYS.get(name) is kind:
        if isinstance(key, float | np.floating):
            if not math.isnan(key):
                return repr(float(key)), name
        elif isinstance(key, str) or key < 2**63:
            return stored_key(str(key) if isinstance(key, str) else int(key), parent)[0], name
    raise TypeError(
        f"cannot save the key {key!r} in {name_of(parent)}: "
        "a key is a str of valid Unicode, an integer of 64 bits or a float other than NaN"
    )


def restored_key(key: Key | None, attributes: Attributes) -> Any:
    """The key that an item had in Python."""
    name = attributes.get(attr.KEY)
    if key is None or not isinstance(name, str) or name not in _KEYS:
        return key
    try:
        restored = _KEYS[name](key)
        return restored if stored_key(restored, ())[0] == key else key
    except (TypeError, ValueError, OverflowError):
        return key


def is_unicode(text: str) -> bool:
    """False for lone surrogates, which a path that is not UTF-8 decodes to."""
    return text.isascii() or text.encode(errors="ignore").decode() == text


def _in_order(members: set[Any] | frozenset[Any]) -> list[Any]:
    """A set's own order differs from process to process, and replicas must be equal."""
    if any(hasattr(member, "__dlpack__") for member in members):
        raise TypeError("a set gives its tensors no order to load them by")
    kinds = {*map(type, members)}
    return sorted(members, key=None if kinds <= {int, bool} or kinds == {str} else _spelling)


def _spelling(member: object) -> str:
    if isinstance(member, frozenset):
        return str(sorted(map(_spelling, member)))
    return str([*map(_spelling, member)]) if isinstance(member, tuple) else repr(member)


def _described(dtype: np.dtype[Any]) -> Any:
    """The types of ml_dtypes all have one code, and are told apart by name."""
    is_named = dtype.type.__module__ == "ml_dtypes"
    description = dtype.name if is_named else dtype.descr if dtype.names else dtype.str
    if not _fits(description, dtype):
        raise TypeError(f"the NumPy type {dtype} is not supported")
    return description


def _fits(description: Any, dtype: np.dtype[Any]) -> bool:
    try:
        return bool(np.lib.format.descr_to_dtype(description) == dtype)
    except (TypeError, ValueError):
        return False


def _set(members: list[Any]) -> set[Any]:
    if max(Counter(map(hash, members)).values(), default=0) > _MOST_COLLISIONS:
        raise ValueError("too many members share a hash")
    return set(members)


def _torch_dtype(name: str) -> Any:
    # `getattr` would import a submodule of that name.
    dtype = vars(torch := library("torch"))[name]
    return dtype if isinstance(dtype, torch.dtype) else name


def _plainly(build: Callable[[Any], object]) -> Callable[[Any, Attributes], object]:
    return lambda data, _: build(data)


def _path(kind: type) -> Callable[[Any, Attributes], object]:
    return lambda text, _: kind(os.fsdecode(text))


_KEYS: dict[str, Any] = {"bool": bool, "float": float} | {
    f"numpy.{kind.__name__}": kind for kind in (np.dtype(code).type for code in "?bBhHiIlLqQefdU")
}
_BUILDERS: dict[str, tuple[Any, Callable[[Any, Attributes], object]]] = {
    "set": (list, _plainly(_set)),
    "frozenset": (list, _plainly(lambda members: frozenset(_set(members)))),
    "collections.deque": (list, lambda data, attributes: deque(data, attributes.get(attr.MAXLEN))),
    "range": (tuple, _plainly(lambda bounds: range(*bounds))),
    "bytearray": (bytes, _plainly(bytearray)),
    "argparse.Namespace": (dict, _plainly(lambda data: argparse.Namespace(**data))),
    "SimpleNamespace": (dict, _plainly(lambda data: types.SimpleNamespace(**data))),
    **{name: (str | bytes, _path(kind)) for name, kind in _PATHS.items()},
    "numpy.dtype": (str | list, _plainly(np.lib.format.descr_to_dtype)),
    "numpy.dtype.type": (str, _plainly(lambda name: np.dtype(name).type)),
    "torch.dtype": (str, _plainly(_torch_dtype)),
    "torch.device": (str, _plainly(lambda name: library("torch").device(name))),
    attr.QUANTIZED: (dict, _plainly(_quantized.join)),
    attr.JAX_KEY: (dict, _plainly(_foreign.join_key)),
}
