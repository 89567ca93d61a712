"""The trainers' end of live weights."""

import contextlib
import os
import weakref
from collections import defaultdict
from types import TracebackType
from typing import Any, NamedTuple, Self

from .._aliases import ties
from .._arrays import Array
from .._device import Arenas, is_streamed
from .._dtypes import name_of_given
from .._errors import Error, Path, dotted
from .._limits import Limits
from .._state import dumps
from .._stateful import StateDicts, buffer_names, is_module, leaves, members_of
from .._targets import ABSENT, is_extra_state
from . import _core
from ._group import Group, fatal_exception, is_failure
from ._memory import Loan
from ._meshes import own_boxes, spread
from ._offers import merged
from ._sides import Side, check_as_planned, check_ties, check_version, holdings, is_moved
from ._staging import snapshot

_LINGER = 10.0


class Publication(NamedTuple):
    """What one version has cost one rank of a `Publisher` so far."""

    version: int
    bytes: int
    """The coded bytes that have gone to all subscribers together."""
    bytes_saved: int
    """How many more the bare elements would have been."""
    publish_seconds: float
    coding_seconds: float
    """What other threads have spent on deltas and compression."""


class Publisher:
    """Serves versions of `state` to any `Subscriber`s. Every trainer rank makes one, collectively.

    `state` is a module, or holds modules, DTensors, `Tile`s, and whole arrays or tensors. Its other
    values go along with each version. A tied weight is kept once, and a module's buffer is the
    lowest rank's. With `dtype`, floats of 16 bits or more are cast to it, as PyTorch would.

    Rank 0 listens on `listen`, a `HOST:PORT`; other ranks that are given the same pick a port of
    their own. `host` is the name by which subscribers reach this rank. These, `secret`, `insecure`,
    `limits`, `shared_memory` and `timeout`, the seconds that a subscriber may be silent, default to
    the job's.

    Whatever subscribers do, a rank holds at most three snapshots of its own tiles, and coded blocks
    of the size of a fourth. Each subscriber, up to `max_subscribers` (1,024), adds two threads, its
    request and one batch of 4 MiB. Up to 16 on this machine add 4 MiB of shared memory.
    """

    def __init__(
        self,
        group: Group,
        state: object,
        *,
        listen: str | None = None,
        dtype: Any = None,
        host: str | None = None,
        secret: str | bytes | None = None,
        insecure: bool | None = None,
        timeout: float | None = None,
        limits: Limits | None = None,
        max_subscribers: int | None = None,
        shared_memory: bool | None = None,
    ) -> None:
        self._group, self._state, self._arenas = group, state, Arenas()
        with group._collective(None):
            with group._agreeing():
                tensors, _ = _split(state)
            aliases = _aliases(group, tensors)
            found = ties((path, held.identity) for path, held in tensors.items())
            self._ties = [[tie[0], *(it for it in tie if it in aliases)] for tie in found]
            self._layouts = {path: held.layout for path, held in tensors.items()}
            (arrays,) = spread(group, list(tensors.items()))
            with group._agreeing():
                buffers, declared = _buffers(state), {}
                for (path, held), array in zip(tensors.items(), arrays, strict=True):
                    if path in buffers and held.owner is None:
                        array = own_boxes(held.layout, min(array.ranks))
                    if group.rank in array.ranks or not held.arrays:
                        declared[path] = _core.Sharded(dotted(path), held.layout.dtype, array, [])
                twins = [(aliases[it], declared.pop(it)) for it in aliases if it in declared]
                given = {
                    "listen": listen,
                    "dtype": None if dtype is None else name_of_given(dtype),
                    "host": host,
                    "secret": secret.encode() if isinstance(secret, str) else secret,
                    "insecure": insecure,
                    "shared_memory": shared_memory,
                    "timeout": timeout,
                    "limits": limits,
                    "max_subscribers": max_subscribers,
                }
                options = _core.LiveOptions(twins, given)
            self._read = list(declared)
            self._core = _core.Publisher(group._core, list(declared.values()), options)
        weakref.finalize(self, _finalize, self._core, os.getpid()).atexit = True

    @property
    def address(self) -> str:
        """The `HOST:PORT` to give to subscribers. It is the same on every rank."""
        return self._core.address

    @property
    def subscribers(self) -> int:
        """How many subscribers have a link to this rank. All have one to rank 0."""
        return self._core.subscribers

    @property
    def reports(self) -> list[Publication]:
        """What each of the last 64 versions has cost this rank so far, oldest first."""
        return [Publication(*figures) for figures in self._core.reports()]

    def publish(
        self, version: int | None = None, state: object = None, *, timeout: float | None = None
    ) -> int:
        """Copies this rank's tiles as the next version, collectively, and returns its number.

        It waits for no subscriber, and the weights may change as soon as it returns. `version` must
        be above the last, and defaults to the last plus 1. Another `state` must have the names,
        types and layouts of the first.
        """
        with self._group._collective(timeout):
            with self._group._agreeing():
                check_version(version)
                tensors, values = _split(self._state if state is None else state)
                check_as_planned(self._layouts, tensors)
                check_ties(self._ties, tensors)
                arrays = [array for path in self._read for array in tensors[path].arrays]
                loan, is_packed = Loan(), any(it.nbytes and is_streamed(it) for it in arrays)
                for path in () if is_packed else self._read:
                    loan.read(path, tensors[path])
                tiles, note = loan.checked(), None if values is ABSENT else dumps(values)
            if is_packed:
                return self._core.publish_packed(version, lambda: self._packed(arrays), note)
            return self._core.publish(version, tiles, note)

    def _packed(self, arrays: list[Array]) -> _core.Frozen:
        places = self._core.places()
        tiles = [(it, at, dtype) for it, (at, _, dtype) in zip(arrays, places, strict=True)]
        return _core.Frozen(snapshot(self._arenas, tiles, places[-1][1]))

    def close(self, timeout: float = _LINGER) -> None:
        """Tells the subscribers that no version will follow, and frees the snapshots.

        Those that are connected have up to `timeout` seconds to fetch the last. The end of a `with`
        block does this too, but after an exception it only hangs up, so they wait for a restart.
        """
        self._arenas = Arenas()
        self._core.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if is_failure(error):
            self._arenas = Arenas()
            self._core.abort()
        else:
            self.close()


def _split(state: object) -> tuple[Side, Any]:
    """The tensors of `state`, and the rest of it or `ABSENT`."""
    tensors: list[tuple[Path, Any]] = []
    values = ABSENT if state is None else _rest(StateDicts(state).unfolded(state), (), tensors)
    if not tensors and values is not ABSENT and members_of(values, ()) is None:
        raise TypeError(f"cannot publish {type(state).__name__}: give a module or a container")
    return holdings(tensors), values


def _rest(item: Any, path: Path, tensors: list[tuple[Path, Any]]) -> Any:
    """`item` without its tensors, which are added to `tensors`."""
    if is_moved(item) and not (path and is_extra_state(path[-1], item)):
        tensors.append((path, item))
        return ABSENT
    count, members = len(tensors), members_of(item, path) or ()
    found = {key: _rest(member, (*path, key), tensors) for key, member in members}
    if len(tensors) == count:
        return item
    return {key: it for key, it in found.items() if it is not ABSENT} or ABSENT


def _aliases(group: Group, tensors: Side) -> dict[Path, str]:
    """Collective: the first name of each tensor that is tied to an earlier wherever it is held."""
    found = ties((path, held.identity) for path, held in tensors.items())
    rows = [(dotted(it), dotted(tie[0])) for tie in found for it in tie if tensors[it].identity]
    firsts: dict[str, set[str]] = defaultdict(set)
    for name, first in merged(group, rows):
        firsts[name].add(first)
    agreed = {name: first for name, (first, *others) in firsts.items() if not others}
    aliases = {name: it for name, it in agreed.items() if it != name and agreed.get(it) == it}
    return {path: aliases[dotted(path)] for path in tensors if dotted(path) in aliases}


def _buffers(state: object) -> set[Path]:
    modules = ((path, leaf) for path, leaf in leaves(state) if is_module(leaf))
    return {(*path, name) for path, module in modules for name in buffer_names(module)}


def _finalize(core: _core.Publisher, pid: int) -> None:
    if os.getpid() == pid and fatal_exception() is None:
        with contextlib.suppress(Error):
            core.close(_LINGER)
