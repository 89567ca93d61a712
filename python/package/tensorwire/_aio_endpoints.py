"""Endpoints that never block, each with a coroutine that waits until it can go on."""

import asyncio
import socket
from collections.abc import Callable

from ._endpoints import Endpoint, SocketEndpoint

TURN_BYTES = 1 << 20
"""How much a transfer moves before it lets other tasks run."""


class StreamSource(Endpoint):
    def __init__(self, stream: asyncio.StreamReader) -> None:
        self._stream = stream
        self._wanted = 0
        self._arrived: bytes | None = None

    def readinto(self, view: memoryview) -> int | None:
        arrived, self._arrived, self._wanted = self._arrived, None, len(view)
        if arrived is None:
            return None
        # A read that found nothing is repeated with the same view, so this fits.
        view[: len(arrived)] = arrived
        return len(arrived)

    async def wait(self) -> None:
        self._arrived = await self._stream.read(self._wanted)


class SocketSource(SocketEndpoint):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(_non_blocking(connection))
        self.plain_socket = None
        self._taken = 0

    def readinto(self, view: memoryview) -> int | None:
        if self._taken >= TURN_BYTES:
            return None
        count = self._socket.recv_into(view)
        self._taken += count
        return count

    async def wait(self) -> None:
        loop, self._taken = asyncio.get_running_loop(), 0
        await _ready(self._socket, loop.add_reader, loop.remove_reader)


class StreamSink(Endpoint):
    def __init__(self, stream: asyncio.StreamWriter) -> None:
        self._stream = stream

    def write(self, view: memoryview) -> int:
        self._stream.write(bytes(view))
        return len(view)

    async def drain(self) -> None:
        await self._stream.drain()


class SocketSink(SocketEndpoint):
    """Sends what the socket takes at once, and keeps a copy of the rest."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(_non_blocking(connection))
        self.plain_socket = None
        self._backlog = bytearray()

    def write(self, view: memoryview) -> int:
        self._backlog += view[0 if self._backlog else self._send(view) :]
        return len(view)

    async def drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._backlog:
            await _ready(self._socket, loop.add_writer, loop.remove_writer)
            del self._backlog[: self._send(self._backlog)]

    def _send(self, data: memoryview | bytearray) -> int:
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0


def source_of(source: object) -> StreamSource | SocketSource:
    if isinstance(source, asyncio.StreamReader):
        return StreamSource(source)
    if isinstance(source, socket.socket):
        return SocketSource(source)
    raise TypeError(f"expected a StreamReader or a socket, not {type(source).__name__}")


def sink_of(sink: object) -> StreamSink | SocketSink:
    if isinstance(sink, asyncio.StreamWriter):
        return StreamSink(sink)
    if isinstance(sink, socket.socket):
        return SocketSink(sink)
    raise TypeError(f"expected a StreamWriter or a socket, not {type(sink).__name__}")


def _non_blocking(connection: socket.socket) -> socket.socket:
    if type(connection) is not socket.socket or connection.gettimeout() != 0:
        raise ValueError("asyncio needs a plain socket after setblocking(False), or a stream")
    return connection


async def _ready(
    connection: socket.socket, watch: Callable[..., object], unwatch: Callable[[int], object]
) -> None:
    event, descriptor = asyncio.Event(), connection.fileno()
    watch(descriptor, event.set)
    try:
        await event.wait()
    finally:
        unwatch(descriptor)
