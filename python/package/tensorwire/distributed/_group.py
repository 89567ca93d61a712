"""Groups of ranks, their messages, and the job that they belong to."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from .. import _arrays
from .._decode import Decoder, Framework
from .._encode import pieces
from .._endpoints import Owner
from .._errors import Error, InvalidError
from .._native import Lease, Node, Plan
from .._state import dumps, loads
from .._versions import Versions
from . import _core
from ._errors import LeftError, report


class Group:
    """Some ranks of a job, counted from 0, with messages and collective calls of their own.

    Every member must make the same collective calls in the same order. Different groups can be
    used from different threads at once.

    A call that waits for other ranks for over `timeout` seconds raises `TimedOutError`
    with the `rank` that is late. Except in `receive`, that fails the job, as Ctrl-C does.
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

    def send(
        self,
        state: object,
        to: int,
        tag: int = 0,
        *,
        compress: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Sends whatever `tensorwire.save` takes, without waiting for the matching `receive`.

        States with the same tag arrive in order. It returns once the link has taken the bytes.
        `compress` pays on a link that is slower than a core compresses; the receiver need not know.
        """
        with _core.Deadline(timeout):
            self._core.with_compression(bool(compress)).send(to, tag, parts_of(state))

    def receive(
        self,
        sender: int | None,
        tag: int = 0,
        *,
        into: object = None,
        framework: Framework | None = None,
        device: Any = None,
        timeout: float | None = None,
    ) -> Any:
        """Waits for the next state with this tag from `sender`. The options are those of `load`.

        A `sender` of None takes the state that came first from anyone, and the result is then a
        pair of its sender and the state. After a time-out or Ctrl-C in the wait, it can be tried
        again.
        """
        decoder = Decoder(framework, device)
        with _core.Deadline(timeout):
            # A signal that comes during the wait is raised here, before the message is taken.
            found = self._core.probe(sender, tag)
            with self._aborting(KeyboardInterrupt):
                if into is None:
                    state = decoder.item(self._core.receive(found, tag), ())
                else:
                    stream = self._core.receive_stream(found, tag)
                    state = loads(stream, framework, device=device, into=into)
                return (found, state) if sender is None else state

    def barrier(self, *, timeout: float | None = None) -> None:
        """Returns once every member has called it."""
        with self._collective(timeout):
            self._core.barrier()

    def broadcast(self, state: object, root: int = 0, *, timeout: float | None = None) -> Any:
        """Gives every member a copy of the small `state` of `root`. Others' are ignored."""
        with self._collective(timeout):
            with self._agreeing():
                root = self._member(root)
                data = dumps(state) if self.rank == root else b""
            data = self._core.broadcast(root, data)
        return loads(data)

    def all_gather(self, state: object, *, timeout: float | None = None) -> list[Any]:
        """Gives every member each one's small `state`, in rank order."""
        with self._collective(timeout):
            with self._agreeing():
                data = dumps(state)
            gathered = self._core.all_gather(data)
        return [loads(theirs) for theirs in gathered]

    def exchange(
        self, states: Mapping[int, object], *, compress: bool = False, timeout: float | None = None
    ) -> dict[int, Any]:
        """A sparse exchange: takes states by receiver, and returns those for this rank by sender.

        It is collective, but no rank need know who has something for it.
        """
        with self._collective(timeout):
            with self._agreeing():
                letters = [(self._member(to), parts_of(state)) for to, state in states.items()]
            arrived = self._core.with_compression(bool(compress)).exchange(letters)
            with self._aborting():
                return {sender: Decoder().item(node, ()) for sender, node in arrived}

    def _member(self, rank: int) -> int:
        if rank not in range(self.size):
            raise InvalidError(f"rank {rank!r} is not among the {self.size} ranks")
        return int(rank)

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
    aborts it, unless it is a `LeftError`. A forked child is no rank, and its calls raise.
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

    @property
    def shared_memory_links(self) -> int:
        """To how many ranks this one has a link in shared memory. Links open when first needed."""
        return self._membership.core.traffic()[2]

    def abort(self, reason: str) -> None:
        """Fails the job: on every rank, calls that wait and all later ones raise `AbortedError`."""
        self._membership.owner.check("job")
        self._membership.core.abort(reason)

    def leave(self, *, timeout: float | None = None) -> None:
        """Sends what is queued and closes this rank's links. Raises if the job had failed."""
        self._membership.owner.check("job")
        with _core.Deadline(timeout):
            self._membership.core.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._membership.owner.is_inherited:
            return
        if is_failure(error):
            _close(self._membership.core, error)
        else:
            self.leave()


class _Membership:
    """Keeps this rank in the job for as long as any of its groups is in use."""

    def __init__(self, core: _core.Job) -> None:
        self.core, self.owner = core, Owner()
        weakref.finalize(self, _finalize, core, self.owner).atexit = True


def _finalize(core: _core.Job, owner: Owner) -> None:
    if not owner.is_inherited:
        _close(core, fatal_exception())


def is_failure(error: BaseException | None) -> bool:
    """Whether a `with` block that ends in `error` has failed."""
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


def fatal_exception() -> BaseException | None:
    """The exception that this process is dying of."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _close(core: _core.Job, error: BaseException | None) -> None:
    # To stop because another rank has finished is no reason to fail those that have not.
    if error is not None and not isinstance(error, LeftError):
        core.abort(report(error).message)
    with contextlib.suppress(Error):
        core.leave()


def parts_of(state: object) -> list[tuple[Node, list[object]]]:
    """The heads of `state` in wire order, each with the pieces of its payload.

    Nothing pins a PyTorch storage, so tensors are copied if another thread could free one.
    """
    plan, has_company = Plan.of_item(state).steps(), threading.active_count() > 1
    versions = Versions(((), array) for _, _, arrays in plan for array in arrays)

    def secured(piece: _arrays.Bytes | Lease) -> object:
        return _core.copy_of(piece) if has_company and isinstance(piece, Lease) else piece

    parts = [
        (head, [secured(piece) for piece in pieces(arrays, kept=True)]) for _, head, arrays in plan
    ]
    versions.check()
    return parts
