"""Gives sockets, pipes and file objects the one shape that the native module reads and writes."""

import errno
import io
import os
import socket
import stat
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from . import _native

T = TypeVar("T")
StrPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class _Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


Source = StrPath | socket.socket | _Readable
Sink = StrPath | socket.socket | _Writable


class Endpoint:
    """A source or sink. The views that it is given are good only during the call."""

    plain_socket: socket.socket | None = None
    """A socket whose descriptor may be used instead of the methods below."""

    def readinto(self, view: memoryview) -> int | None:
        """Reads some bytes: 0 at the end of the input, None if they are not there yet."""
        raise io.UnsupportedOperation("not readable")

    def write(self, view: memoryview) -> int | None:
        """Writes some bytes: None if there is no room yet."""
        raise io.UnsupportedOperation("not writable")

    def flush(self) -> None:
        """Passes on what was written."""


class SocketEndpoint(Endpoint):
    def __init__(self, connection: socket.socket) -> None:
        if connection.type != socket.SOCK_STREAM:
            raise ValueError(f"a stream needs a SOCK_STREAM socket, not {connection.type!r}")
        self._socket = connection
        # A subclass, such as SSLSocket, has more to do than its descriptor does.
        self.plain_socket = connection if type(connection) is socket.socket else None

    def readinto(self, view: memoryview) -> int | None:
        return self._socket.recv_into(view)

    def write(self, view: memoryview) -> int | None:
        return self._socket.send(view)


class _IoEndpoint(Endpoint):
    """A file of the `io` module, which promises not to keep a view."""

    def __init__(self, file: io.RawIOBase | io.BufferedIOBase) -> None:
        self._file = file

    def readinto(self, view: memoryview) -> int | None:
        return _or_end(self._file.readinto, view, 0)

    def write(self, view: memoryview) -> int | None:
        return self._file.write(view)

    def flush(self) -> None:
        self._file.flush()


class _DuckEndpoint(Endpoint):
    """Any other object with `read` or `write`. It may keep what it is given, so it gets copies."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readinto(self, view: memoryview) -> int | None:
        data = _or_end(self._file.read, len(view), b"")
        if data is None:
            return None
        view[: len(data)] = data
        return len(data)

    def write(self, view: memoryview) -> int | None:
        written = self._file.write(bytes(view))
        return written if type(written) is int else len(view)

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()


def _or_end(read: Callable[[Any], T], argument: object, end: T) -> T:
    """gzip, bz2 and lzma raise `EOFError` at a cut, which callers would take for a sound end."""
    try:
        return read(argument)
    except EOFError:
        return end


def endpoint_of(target: object, method: str) -> Endpoint:
    """Wraps a socket, or a file object that has `method`."""
    if isinstance(target, Endpoint):
        return target
    if isinstance(target, socket.socket):
        return SocketEndpoint(target)
    if isinstance(target, io.TextIOBase):
        raise TypeError("the file is in text mode: open it with 'b', or use its .buffer")
    if isinstance(target, io.RawIOBase | io.BufferedIOBase):
        return _IoEndpoint(target)
    if hasattr(target, method):
        return _DuckEndpoint(target)
    raise TypeError(f"expected a path, a socket or a binary file, not {type(target).__name__}")


def path_of(target: object) -> str | None:
    """The path that `target` is, if it is one."""
    if isinstance(target, bytes) and b"\0" in target:
        raise TypeError("bytes are taken as a path: use loads() for a stream that is in memory")
    return local_path(target) if isinstance(target, str | bytes | os.PathLike) else None


def local_path(path: StrPath) -> str:
    """A user's path as text. A URL raises `UnsupportedError`."""
    _native.refuse_url(text := os.fsdecode(path))
    return text


def is_regular(path: str) -> bool:
    """Whether `path` is an ordinary file. Python must open any other, since that can block."""
    return stat.S_ISREG(os.stat(path).st_mode)


def is_regular_input(path: str) -> bool:
    """As `is_regular`, but refuses a folder, and says what does read one."""
    if os.path.isdir(path):
        reason = "Is a directory; see tensorwire.distributed.load and `tensorwire convert`"
        raise OSError(errno.EISDIR, reason, path)
    return is_regular(path)
