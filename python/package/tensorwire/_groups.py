"""Views of the dicts, lists and tuples in an open file, which read members only on request."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._errors import Key
from ._native import Entry


class _Group:
    def __init__(self, members: dict[Key, Entry], look_up: Callable[[Entry], Any]) -> None:
        self._members, self._look_up = members, look_up

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} members>"


class StoredMap(_Group, Mapping[Key, Any]):
    """A dict in an open file. `File.read` gives the dict itself."""

    def __getitem__(self, key: Key) -> Any:
        return self._look_up(self._members[key])

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __iter__(self) -> Iterator[Key]:
        return iter(self._members)


class StoredList(_Group, Sequence[Any]):
    """A list or tuple in an open file. `File.read` gives the list or tuple itself."""

    def __getitem__(self, index: Any) -> Any:
        picked = range(len(self))[index]
        if isinstance(picked, range):
            return [self[position] for position in picked]
        return self._look_up(self._members[picked])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple | StoredList) and list(self) == list(other)
