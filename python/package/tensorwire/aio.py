"""The streaming interface for asyncio, over its streams or over non-blocking sockets.

Each class and function here behaves like the blocking one of the same name.
"""

import asyncio
import contextlib
import functools
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from types import TracebackType
from typing import Any, Literal, Self, TypeVar

from . import _native, _state, _writer
from ._aio_endpoints import TURN_BYTES, sink_of, source_of
from ._decode import Decoder, Framework
from ._device import carried
from ._endpoints import Sink, Source, StorageOptions, checked_timeout, timed_out
from ._errors import Key
from ._limits import Limits
from ._native import Plan
from ._reader import Entry, Head, Inlet, item_of
from ._receive import Step

__all__ = ["Reader", "Writer", "load", "save"]

T = TypeVar("T")


class Reader:
    """Reads one stream, and no byte beyond its end.

    Every read is cancel-safe: the next one goes on where it stopped, and must be given the same
    `into`. So `asyncio.timeout` and `asyncio.wait_for` lose nothing.
    """

    def __init__(
        self,
        source: asyncio.StreamReader | socket.socket,
        *,
        framework: Framework | None = None,
        device: Any = None,
        dtype: Any = None,
        base: object = None,
        limits: Limits | None = None,
        timeout: float | None = None,
    ) -> None:
        self._source, self._timeout = source_of(source), checked_timeout(timeout)
        native = _native.Reader(self._source, limits)
        self._inlet = Inlet(native, Decoder(framework, device, dtype), base)
        self._turn = asyncio.Lock()

    async def metadata(self) -> dict[str, Any]:
        """The stream's metadata, which is read first if need be."""
        return (await self._run(self._inlet.preamble()))[1]

    async def read(self, into: object = None, *, timeout: float | None = None) -> Any:
        """The next item, in the arrays of `into` if given. Raises `EOFError` at the end."""
        return item_of(await self._run(self._inlet.entry(into), timeout))

    async def peek(self, *, timeout: float | None = None) -> Head:
        """The next item's head, by which to choose its `into`. Raises `EOFError` at the end."""
        return await self._run(self._inlet.peek(), timeout)

    async def items(self) -> AsyncIterator[Entry]:
        """Yields `(key, item)` for each item that is left."""
        while entry := await self._run(self._inlet.entry(None)):
            yield entry

    def close(self) -> None:
        """Stops reading. The source stays open."""
        self._inlet.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if entry := await self._run(self._inlet.entry(None)):
            return entry[1]
        raise StopAsyncIteration

    async def _run(self, step: Step[T], timeout: float | None = None) -> T:
        timeout = self._timeout if timeout is None else checked_timeout(timeout)
        async with self._turn:
            while True:
                try:
                    pause = next(step)
                except StopIteration as done:
                    result: T = done.value
                    return result
                if not isinstance(pause, BlockingIOError):
                    raise pause
                await _within(timeout, self._source.wait())


class Writer:
    """Writes one stream. Tasks may share a writer: their items go out one after another.

    A `write` that is cancelled leaves the stream sound. Its item is withdrawn, unless all of it
    had been handed over. So it is too if a `write` times out, or PyTorch shows that its tensor has
    changed meanwhile.
    """

    def __init__(
        self,
        sink: asyncio.StreamWriter | socket.socket,
        metadata: Mapping[str, Any] | None = None,
        *,
        compress: bool | None = None,
        base: object = None,
        timeout: float | None = None,
        _root: str | None = None,
    ) -> None:
        self._sink, self._timeout = sink_of(sink), checked_timeout(timeout)
        self._writer = _writer.Writer(
            self._sink, metadata, compress=compress, base=base, _root=_root
        )
        self._turn = asyncio.Lock()

    async def write(self, item: object, key: Key | None = None) -> None:
        """Writes anything that `save` can, and waits while the reader lags."""
        await self._write(Plan.of_item(item, key))

    async def open_group(
        self, kind: Literal["list", "tuple", "map"] = "list", key: Key | None = None
    ) -> None:
        """Opens a container whose members are written one by one, until `close_group`."""
        await self._call(self._writer.open_group, kind, key)

    async def close_group(self) -> None:
        """Closes the innermost group."""
        await self._call(self._writer.close_group)

    async def flush(self) -> None:
        """Passes on all that has been written, the metadata included."""
        await self._call(self._writer.flush)

    async def ping(self) -> None:
        """Tells the reader that the writer is alive."""
        await self._call(self._writer.ping)

    async def cancel(self) -> None:
        """Withdraws the open group with all that is in it. The stream goes on."""
        await self._call(self._writer.cancel)

    async def abort(self, reason: object = "no reason given") -> None:
        """Ends the stream as a failure. Readers raise `AbortedError`."""
        await self._call(self._writer.abort, reason)

    async def finish(self) -> None:
        """Completes the stream. The sink stays open."""
        await self._call(self._writer.finish)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            await self._call(self._writer.__exit__, None, None, None)
            return
        self._writer.__exit__(kind, error, traceback)
        # A task that is being cancelled must not wait for a reader that has stalled.
        if isinstance(error, Exception) and not isinstance(error, TimeoutError):
            # A socket can have one waiter, so another task's write must end first.
            async with self._turn:
                with contextlib.suppress(OSError):
                    await self._drain()

    async def _write(self, plan: Plan) -> None:
        async with self._turn:
            with contextlib.closing(self._writer._steps(plan, TURN_BYTES)) as steps:
                for _ in steps:
                    await self._drain()
                    await asyncio.sleep(0)
            await self._drain()

    async def _call(self, method: Callable[..., None], *arguments: object) -> None:
        async with self._turn:
            method(*arguments)
            await self._drain()

    async def _drain(self) -> None:
        await _within(self._timeout, self._sink.drain())


async def _within(timeout: float | None, wait: Awaitable[None]) -> None:
    try:
        async with asyncio.timeout(timeout):
            await wait
    except TimeoutError:
        raise timed_out() from None


async def save(
    state: object,
    path: asyncio.StreamWriter | Sink,
    metadata: Mapping[str, Any] | None = None,
    *,
    compress: bool | None = None,
    base: object = None,
    sync: bool = True,
    atomic: bool = True,
    timeout: float | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Saves a whole state to a `StreamWriter` or a socket, or on a thread to a path or file.

    Cancelling it aborts a stream, but does not stop that thread.
    """
    options: dict[str, Any] = {"compress": compress, "base": base, "timeout": timeout}
    if not isinstance(path, asyncio.StreamWriter | socket.socket):
        options |= {"sync": sync, "atomic": atomic, "storage_options": storage_options}
        call = functools.partial(_state.save, state, path, metadata, **options)
        return await asyncio.to_thread(carried(call))
    plan = Plan.of_root(state)
    async with Writer(path, metadata, _root=plan.root, **options) as writer:
        await writer._write(plan)


async def load(
    path: asyncio.StreamReader | Source,
    framework: Framework | None = None,
    *,
    device: Any = None,
    dtype: Any = None,
    base: object = None,
    into: object = None,
    limits: Limits | None = None,
    timeout: float | None = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Loads a whole stream from a `StreamReader` or a socket, or on a thread from a path or file.

    Cancelling it abandons a stream, but does not stop that thread.
    """
    options: dict[str, Any] = {"framework": framework, "device": device, "limits": limits}
    options |= {"dtype": dtype, "base": base, "timeout": timeout}
    if not isinstance(path, asyncio.StreamReader | socket.socket):
        options |= {"into": into, "storage_options": storage_options}
        return await asyncio.to_thread(carried(functools.partial(_state.load, path, **options)))
    reader = Reader(path, **options)
    with contextlib.closing(reader._inlet.state(into)) as step:
        return await reader._run(step)
