"""Writes a stream item by item."""

import contextlib
import io
import os
import threading
from collections.abc import Generator, Iterator, Mapping
from types import TracebackType
from typing import Any, Literal, Self

from . import _native
from ._encode import Plan, batches, checked_key, checked_metadata, plan_item
from ._endpoints import Endpoint, Sink, endpoint_of, is_regular, path_of
from ._errors import Error, Key, MisuseError

BATCH_BYTES = 16 << 20
"""How much is written for one release of the GIL, and so between two checks for Ctrl-C."""


class Writer:
    """Writes one stream to a path, a socket, a pipe or a binary file object.

    Only `finish` completes the stream. A `with` block calls it, or `abort` on an exception. A file
    appears under its path, whole, at `finish`; any other sink has each item when `write` returns.
    Threads may share a writer, as one that pings does: their calls take turns.

    `metadata` maps names to None, bools, numbers, strings or bytes. For a path, `sync=False` does
    not wait for the disk, and `atomic=False` writes in place so that others can follow the file.
    """

    def __init__(
        self,
        sink: Sink | Endpoint,
        metadata: Mapping[str, Any] | None = None,
        *,
        sync: bool = True,
        atomic: bool = True,
        _root: str | None = None,
    ) -> None:
        entries, path = checked_metadata(metadata), path_of(sink)
        self._native: _native.Writer | None
        self._owned = contextlib.ExitStack()
        self._eager = True
        self._turn = threading.RLock()
        if path is not None and (not os.path.exists(path) or is_regular(path)):
            self._native = _native.Writer.of_file(path, _root, entries, sync, atomic)
            self._eager = not atomic
        else:
            if path is not None:
                sink = self._owned.enter_context(io.FileIO(path, "w"))
            self._native = _native.Writer(endpoint_of(sink, "write"), _root, entries)

    def write(self, item: object, key: Key | None = None) -> None:
        """Writes anything that `save` can, as one item or as the next member of an open group.

        An object that cannot be saved is refused before any of it is written. If writing fails
        later, the whole top-level item is cancelled.
        """
        self._write(plan_item(item, key))

    def open_group(
        self, kind: Literal["list", "tuple", "map"] = "list", key: Key | None = None
    ) -> None:
        """Opens a container whose members are written one by one, until `close_group`."""
        head = _native.Node.group(kind, None)
        head.key = None if key is None else checked_key(key, ())
        self._write([(head, [])])

    def close_group(self) -> None:
        """Closes the innermost group."""
        with self._using() as native:
            native.close_group()
            native.write([], self._eager)

    def flush(self) -> None:
        """Passes on all that has been written, the metadata included."""
        with self._using() as native:
            native.write([], True)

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

    def _write(self, plan: Plan) -> None:
        for _ in self._steps(plan, BATCH_BYTES):
            pass

    def _steps(self, plan: Plan, size: int) -> Generator[None, None, None]:
        """Writes a plan, and yields between batches. If it is not run to its end, it cancels."""
        with self._using() as native:
            try:
                for batch, last in batches(plan, size):
                    native.write(batch, last and self._eager)
                    if not last:
                        yield
            except BaseException:
                with contextlib.suppress(Error, OSError):
                    native.cancel()
                raise

    @contextlib.contextmanager
    def _ending(self) -> Iterator[_native.Writer]:
        with self._using() as native, self._owned:
            self._native = None
            yield native

    @contextlib.contextmanager
    def _using(self) -> Iterator[_native.Writer]:
        with self._turn:
            if self._native is None:
                raise MisuseError("the stream has been finished or aborted")
            yield self._native
