"""Groups of ranks, their messages, and the job that they belong to."""

import contextlib
import os
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from .. import _arrays
from .._decode import Decoder, Framework
from .._encode import plan_item
from .._errors import Error, InvalidError
from .._native import Node
from .._state import dumps, loads
from . import _core
from ._errors import report


class Group:
    """Some ranks of a job, counted from 0, with messages and collective calls of their own.

    Every member must make the same collective calls in the same order. Different groups can be
    used from different threads at once.
    """

    def __init__(self, core: _core.Group, membership: "_Membership") -> None:
        self._core, self._membership = core, membership

    @property
    def rank(self) -> int:
        """This process's rank in the group."""
        return self._core.rank

    @property
    def size(self) -> int:
        """The number of members."""
        return self._core.size

    def subgroup(self, ranks: Sequence[int]) -> "Group | None":
        """The group of these ranks, in this order, or `None` on any other. It takes no talking."""
        core = self._core.subgroup(ranks)
        return None if core is None else Group(core, self._membership)

    def duplicate(self, name: str) -> "Group":
        """The same ranks as a separate group, such as for a thread that saves checkpoints."""
        return Group(self._core.duplicate(name), self._membership)

    def send(self, state: object, to: int, tag: int = 0) -> None:
        """Sends whatever `tensorwire.save` takes, without waiting for the matching `receive`.

        States with the same tag arrive in order.
        """
        self._core.send(to, tag, parts_of(state))

    def receive(
        self, sender: int, tag: int = 0, *, framework: Framework | None = None, device: Any = None
    ) -> Any:
        """Waits for the next state with this tag from `sender`. The options are those of `load`."""
        return Decoder(framework, device).item(self._core.receive(sender, tag), ())

    def barrier(self) -> None:
        """Returns once every member has called it."""
        self._core.barrier()

    def broadcast(self, state: object, root: int = 0) -> Any:
        """Gives every member a copy of the small `state` of `root`. Others' are ignored."""
        with self._agreeing():
            data = dumps(state) if self.rank == root else b""
        return loads(self._core.broadcast(root, data))

    def all_gather(self, state: object) -> list[Any]:
        """Gives every member each one's small `state`, in rank order."""
        with self._agreeing():
            data = dumps(state)
        return [loads(theirs) for theirs in self._core.all_gather(data)]

    def exchange(self, states: Mapping[int, object]) -> dict[int, Any]:
        """A sparse exchange: takes states by receiver, and returns those for this rank by sender.

        It is collective, but no rank need know who has something for it.
        """
        with self._agreeing():
            if outsiders := [to for to in states if to not in range(self.size)]:
                raise InvalidError(f"rank {outsiders[0]!r} is not among the {self.size} ranks")
            letters = {to: parts_of(state) for to, state in states.items()}
        notices = self._core.all_to_all([b"!" * (to in letters) for to in range(self.size)])
        own = self.duplicate("tensorwire.exchange")
        with self._aborting():
            for to, parts in letters.items():
                own._core.send(to, 0, parts)
            return {sender: own.receive(sender) for sender, has in enumerate(notices) if has}

    @contextlib.contextmanager
    def _collective(self, timeout: float | None) -> Iterator[None]:
        """Makes the steps in the block one call, which may wait `timeout` seconds in all.

        Every member gets an `Error` alike. Any other exception, such as Ctrl-C between two steps,
        would leave this rank out of step with the others, so it fails the job.
        """
        with _core.Deadline(timeout):
            try:
                yield
            except Error:
                raise
            except BaseException as error:
                self._membership.core.abort(report(error).message)
                raise

    @contextlib.contextmanager
    def _agreeing(self) -> Iterator[None]:
        """Collective. If the block raises on any rank, all get an error, and the job goes on."""
        with self._aborting():
            try:
                yield
                failure = None
            except Exception as error:
                failure = error
        try:
            self._core.agree(None if failure is None else report(failure))
        except Error as error:
            raise error from failure

    @contextlib.contextmanager
    def _aborting(self, on: type[BaseException] = BaseException) -> Iterator[None]:
        """Fails the job if the block raises, since other ranks would be left waiting."""
        try:
            yield
        except on as error:
            self._membership.core.abort(report(error).message)
            raise


class Job(Group):
    """This process as one rank of a job, and the group of all ranks. `join` makes it.

    The end of a `with` block leaves the job, as does the end of the process. An exception there
    aborts it.
    """

    def __init__(self, core: _core.Job) -> None:
        super().__init__(core.world(), _Membership(core))

    @property
    def bytes_sent(self) -> int:
        """What this rank has put on its links since it joined, frames and pings included."""
        return self._membership.core.traffic()[0]

    @property
    def bytes_received(self) -> int:
        """What this rank has taken from its links since it joined."""
        return self._membership.core.traffic()[1]

    def abort(self, reason: str) -> None:
        """Fails the job: on every rank, calls that wait and all later ones raise `AbortedError`."""
        self._membership.core.abort(reason)

    def leave(self) -> None:
        """Sends what is queued and closes this rank's links. Raises if the job had failed."""
        self._membership.core.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.leave()
        else:
            _close(self._membership.core, error)


class _Membership:
    """Keeps this rank in the job for as long as any of its groups is in use."""

    def __init__(self, core: _core.Job) -> None:
        self.core = core
        weakref.finalize(self, _finalize, core, os.getpid()).atexit = True


def _finalize(core: _core.Job, pid: int) -> None:
    # A forked child shares the links, but is no rank.
    if os.getpid() == pid:
        interactive = hasattr(sys, "ps1")
        _close(core, None if interactive else getattr(sys, "last_value", None))


def _close(core: _core.Job, error: BaseException | None) -> None:
    if error is not None:
        core.abort(report(error).message)
    with contextlib.suppress(Error):
        core.leave()


def parts_of(state: object) -> list[tuple[Node, list[_arrays.Bytes]]]:
    """The heads of `state` in wire order, each with the pieces of its payload."""
    return [
        (head, [piece for array in arrays for piece in _arrays.payload(array)])
        for head, arrays in plan_item(state)
    ]
