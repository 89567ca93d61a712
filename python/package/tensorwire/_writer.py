"""Writes a stream item by item."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Generator, Iterator, Mapping
from types import TracebackType
from typing import Any, Literal, NamedTuple, Self

from . import _native
from ._base import Base
from ._encode import checked_key, checked_metadata
from ._endpoints import (
    Endpoint,
    Owner,
    Sink,
    StorageOptions,
    endpoint_of,
    is_regular,
    open_special,
    path_of,
    storage,
)
from ._errors import Error, Key, MisuseError
from ._native import Plan

BATCH_BYTES = 8 << 20
"""How much is written for one release of the GIL, and so between two checks for Ctrl-C."""


class UnfinishedWarning(ResourceWarning):
    """A writer was dropped before `finish`. Unlike an unclosed file, that loses what it wrote."""


if not sys.warnoptions:
    warnings.filterwarnings("default", category=UnfinishedWarning)


class Settings(NamedTuple):
    """What a stream's preamble says."""

    root: str | None
    metadata: dict[str, Any]
    compress: bool | None
    delta: bool


class Writer:
    """Writes one stream to a path, a socket, a pipe or a binary file object.

    Only `finish` completes the stream. A `with` block calls it, or `abort` on an exception. A file
    appears under its path, whole, at `finish`; any other sink has each item when `write` returns.
    Threads may share a writer, as one that pings does: their calls take turns.

    `metadata` maps names to None, bools, numbers, strings or bytes. For a path, `sync=False` does
    not wait for the disk, and `atomic=False` writes in place, which needs no rename and lets others
    follow the file. `timeout` bounds each wait for a socket or pipe, in seconds.

    `compress` is on by default only for a bucket. With `base`, an earlier state, the stream is a
    delta: a tensor that `base` has at the same path is stored as its changes, and the rest
    compressed. `storage_options` are as for `load`.
    """

    def __init__(
        self,
        sink: Sink | Endpoint,
        metadata: Mapping[str, Any] | None = None,
        *,
        compress: bool | None = None,
        base: object = None,
        sync: bool = True,
        atomic: bool = True,
        timeout: float | None = None,
        storage_options: StorageOptions = None,
        _root: str | None = None,
    ) -> None:
        settings = Settings(_root, checked_metadata(metadata), compress, base is not None)
        path, self._base = path_of(sink), None if base is None else Base(base)
        self._native: _native.Writer | None
        self._owner, self._turn = Owner(), threading.RLock()
        self._eager = True
        with contextlib.ExitStack() as owned:
            if path is not None and (not os.path.exists(path) or is_regular(path)):
                with storage(storage_options):
                    self._native = _native.Writer.of_file(path, settings, sync, atomic)
                self._eager = not atomic
            else:
                if path is not None:
                    sink = owned.enter_context(open_special(path, "w", timeout))
                self._native = _native.Writer(endpoint_of(sink, "write", timeout), settings)
            owned.callback(self._native.close)
            self._owned = owned.pop_all()

    def write(self, item: object, key: Key | None = None) -> None:
        """Writes anything that `save` can, as one item or as the next member of an open group.

        An object that cannot be saved is refused before any of it is written. If writing fails
        later, as when PyTorch shows that a tensor has changed meanwhile, the whole top-level item
        is cancelled.
        """
        self._write(Plan.of_item(item, key))

    def open_group(
        self, kind: Literal["list", "tuple", "map"] = "list", key: Key | None = None
    ) -> None:
        """Opens a container whose members are written one by one, until `close_group`."""
        head = _native.Node.group(kind, None)
        head.key = None if key is None else checked_key(key, ())
        self._write(Plan.of_head(head))

    def close_group(self) -> None:
        """Closes the innermost group."""
        with self._using() as native:
            native.close_group()
            if self._eager:
                native.flush()

    def flush(self) -> None:
        """Passes on all that has been written, the metadata included."""
        with self._using() as native:
            native.flush()

    def ping(self) -> None:
        """Tells the reader that the writer is alive, which restarts the reader's time-out."""
        with self._using() as native:
            native.ping()

    def cancel(self) -> None:
        """Withdraws the open group with all that is in it. The stream goes on."""
        with self._using() as native:
            native.cancel()

    def abort(self, reason: object = "no reason given") -> None:
        """Ends the stream as a failure. Readers raise `AbortedError`; a path is left alone."""
        with self._ending() as native:
            native.abort(str(reason).encode(errors="backslashreplace").decode())

    def finish(self) -> None:
        """Completes the stream. A socket or file object that was passed in stays open."""
        with self._ending() as native:
            native.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._native is None:
            return
        if kind is None:
            self.finish()
        else:
            # The sink may be what failed, and the first error is the one to report.
            with contextlib.suppress(Exception):
                self.abort(f"{kind.__name__}: {error}")

    def __del__(self) -> None:
        # There is no such attribute if `__init__` raised.
        if getattr(self, "_native", None) and not self._owner.is_inherited:
            self._owned.close()
            message = "a tensorwire.Writer was dropped before finish(), so its stream is lost"
            warnings.warn(message, UnfinishedWarning, stacklevel=2)

    def _write(self, plan: Plan) -> None:
        for _ in self._steps(plan, BATCH_BYTES):
            pass

    def _steps(self, plan: Plan, size: int) -> Generator[None, None, None]:
        """Writes a plan, and yields between batches. If it is not run to its end, it cancels."""
        # This is `_using`, which would cost a small item as much as writing it does.
        self._owner.check("writer")
        with self._turn:
            native = self._open()
            native.begin(plan, self._base)
            try:
                while not native.advance(size, self._eager):
                    yield
            except BaseException:
                with contextlib.suppress(Error, OSError):
                    native.cancel()
                raise

    @contextlib.contextmanager
    def _ending(self) -> Iterator[_native.Writer]:
        with self._using() as native, self._owned:
            self._native = self._base = None
            yield native

    @contextlib.contextmanager
    def _using(self) -> Iterator[_native.Writer]:
        self._owner.check("writer")
        with self._turn:
            yield self._open()

    def _open(self) -> _native.Writer:
        if self._native is None:
            raise MisuseError("the stream has been finished or aborted")
        return self._native
