"""Saves a run's steps in the background, and finds them again."""

import operator
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from types import TracebackType
from typing import Any, Literal, Self

from .._device import Arenas
from .._endpoints import Owner, StorageOptions, StrPath, local_path, storage
from .._errors import Error, InvalidError
from . import _core
from ._group import Group
from ._load import load
from ._memo import Memo
from ._save import prepared


class Checkpointer:
    """Keeps a run's checkpoints in `root/step-N`, and saves them while the program goes on.

    Once a step is committed, those below it are removed until `keep` are left; nothing else under
    `root` is touched. The other options are as for `save`.

    One save is in flight at a time. Its failure is raised by its future, and once more by the next
    `save`, `load` or `wait`, or by the end of the `with` block, all of which wait for it. A copy of
    this rank's tensors stays in host memory, to be reused. Ctrl-C while the end of the block waits
    gives the save up, and fails the job.
    """

    def __init__(
        self,
        group: Group,
        root: StrPath,
        *,
        keep: int | None = None,
        replicas: Literal["equal", "first"] = "equal",
        compress: bool | None = None,
        sync: bool = True,
        storage_options: StorageOptions = None,
    ) -> None:
        if keep is not None and operator.index(keep) < 1:
            raise InvalidError(f"keep is at least 1, or None for all steps, not {keep}")
        self._group, self._replicas, self._sync = group, replicas, sync
        self._compress = compress
        self._storage_options = dict(storage_options or {})
        with storage(storage_options):
            self._core = _core.Checkpointer(group._core, local_path(root), keep)
        self._memo, self._arenas = Memo(), Arenas()
        self._watcher: threading.Thread | None = None
        # The group keeps this rank in the job until the last save is over.
        weakref.finalize(self, _finish, self._core, group, Owner())

    def steps(self) -> list[int]:
        """The steps that are committed now, in rising order. It waits for no save and no rank."""
        return self._core.steps()

    def latest(self) -> int | None:
        """The last of `steps`, if there is one."""
        return self._core.latest()

    def save(
        self,
        step: int,
        state: object,
        *,
        metadata: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Future[None]:
        """Copies the ranks' states, collectively, and returns: they may change at once.

        The future is done when the step is committed on all ranks. A step that exists is replaced.
        """
        # No other call may close this one's memo.
        group, memo, self._memo = self._group, self._memo, Memo()
        with group._collective(timeout):
            with group._agreeing():
                step = _checked(step)
            try:
                # The save in flight holds the arena that this one is to reuse.
                self._core.wait_together()
                plan = prepared(
                    group,
                    state,
                    metadata,
                    self._replicas,
                    sync=self._sync,
                    compress=self._compress,
                    memo=memo,
                    arenas=self._arenas,
                )
                saving = self._core.save(step, *plan)
            finally:
                self._memo = memo.close()
            future: Future[None] = Future()
            future.set_running_or_notify_cancel()
            arguments = saving, future, self._watcher
            self._watcher = threading.Thread(target=_watch, name="tensorwire-save", args=arguments)
            self._watcher.start()
        return future

    def load(
        self,
        into: object = None,
        *,
        step: int | None = None,
        timeout: float | None = None,
        **options: Any,
    ) -> Any:
        """Loads the latest step, or `step`, collectively. The `options` are those of `load`."""
        with self._group._collective(timeout):
            with self._group._agreeing():
                step = None if step is None else _checked(step)
            options.setdefault("storage_options", self._storage_options)
            return load(self._group, self._core.locate(step), into, **options)

    def wait(self, *, timeout: float | None = None) -> None:
        """Waits for the save in flight, which goes on after a time-out or Ctrl-C."""
        with _core.Deadline(timeout):
            self._core.wait()
        if self._watcher and self._watcher is not threading.current_thread():
            self._watcher.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._group._membership.owner.is_inherited:
            return
        try:
            with self._group._aborting(KeyboardInterrupt):
                self.wait()
        except Error as failure:
            if error is None or isinstance(error, SystemExit):
                raise
            error.add_note(f"The checkpoint that was being saved failed too: {failure}")


def _checked(step: int) -> int:
    if not 0 <= operator.index(step) < 2**64:
        raise InvalidError(f"the step {step} is negative or over 64 bits")
    return operator.index(step)


def _watch(saving: _core.Saving, future: Future[None], earlier: threading.Thread | None) -> None:
    """Futures are done in the order of their saves."""
    if earlier is not None:
        earlier.join()
    try:
        saving.wait()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(None)


def _finish(core: _core.Checkpointer, group: Group, owner: Owner) -> None:
    """A failure that no call has raised is printed, as any exception of a finalizer is."""
    if not owner.is_inherited:
        with group._aborting(KeyboardInterrupt):
            core.wait()
