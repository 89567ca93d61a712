"""What the sources of a reshard have besides tensors: values, and the outlines of optimizers.

Tensors go by the plan. These are small and may differ from one update to the next, so the ranks
that want some ask by name when they plan, and every update brings the answers to all.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from .. import _arrays
from .._errors import Key, MismatchError, Path, dotted
from .._optimizer import Spec
from .._state import dumps, loads
from .._stateful import members_of
from .._targets import ABSENT
from ._group import Group
from ._layout import holding


def merged(group: Group, rows: Iterable[Iterable[object]]) -> list[list[Any]]:
    """Collective: the distinct rows of all ranks, in one order."""
    texts = [json.dumps(list(row)).encode() for row in rows]
    return [json.loads(text) for text in group._core.distinct(texts)]


def offer(source: object, values: set[str], optimizers: set[str]) -> list[bytes]:
    """This rank's answers, from an unfolded `source`, to the names that were asked for."""
    found: list[tuple[str, str, Any]] = []
    for path, item in _walk(source, ()) if values or optimizers else ():
        name = dotted(path)
        if name in values:
            found.append(("value", name, dumps(item)))
        if name in optimizers and isinstance(item, dict) and isinstance(item.get("state"), dict):
            found += _of_optimizer(path, item)
    return [dumps(found)] if found else []


class Offers:
    """All ranks' answers."""

    def __init__(self, answers: Iterable[bytes]) -> None:
        self.specs: dict[str, dict[Key, Any]] = defaultdict(dict)
        """For each optimizer, the outline of its state."""
        self._values: dict[str, bytes] = {}
        stages: dict[str, dict[bytes, None]] = defaultdict(dict)
        for kind, name, data in (row for answer in answers for row in loads(answer)):
            if kind == "groups":
                stages[name][data] = None
            elif kind == "specs":
                self.specs[name] |= data
            elif self._values.setdefault(name, data) != data:
                raise _differing(name)
        for name, lists in stages.items():
            self._values[name] = dumps([group for data in lists for group in loads(data)])

    def get(self, name: str) -> Any:
        """A new copy of the value called `name`, or `ABSENT`."""
        return loads(self._values[name]) if name in self._values else ABSENT


def value_in(states: Iterable[object], name: str) -> Any:
    """The value called `name` in those of the ranks' `states` that have one, or `ABSENT`."""
    found = [it for state in states for path, it in _walk(state, ()) if dotted(path) == name]
    if len({dumps(it) for it in found}) > 1:
        raise _differing(name)
    return found[0] if found else ABSENT


def _differing(name: str) -> MismatchError:
    return MismatchError(f"the sources of {name!r} differ from rank to rank")


def _walk(state: object, path: Path) -> Iterator[tuple[Path, Any]]:
    yield path, state
    for key, member in members_of(state, path) or ():
        yield from _walk(member, (*path, key))


def _of_optimizer(path: Path, state: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    specs: dict[Key, dict[Key, Spec | None] | None] = {}
    for key, item in state.items():
        if key == "param_groups":
            yield "groups", dotted((*path, key)), dumps(item)
        elif key != "state":
            yield "value", dotted((*path, key)), dumps(item)
    for key, entries in state["state"].items():
        below = (*path, "state", key)
        if not isinstance(entries, dict) or not entries:
            specs[key] = None
            yield "value", dotted(below), dumps(entries)
            continue
        outline = specs[key] = dict.fromkeys(entries)
        for name, entry in entries.items():
            if _arrays.is_dense_torch(entry):
                outline[name] = holding(entry, (*below, name)).layout[:2]
            else:
                yield "value", dotted((*below, name)), dumps(entry)
    yield "specs", dotted(path), specs
