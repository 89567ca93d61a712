"""Gives sockets, pipes and file objects the one shape that the native module reads and writes."""

import contextlib
import errno
import io
import os
import selectors
import socket
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from . import _native
from ._errors import MisuseError, TimedOutError

T = TypeVar("T")
StrPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
StorageOptions = Mapping[str, object] | None

_BUFFERED = io.BufferedReader, io.BufferedWriter, io.BufferedRandom
_BUSY_BYTES = 32 << 10
_SCRATCH_BYTES = 512 << 10
_spare_scratch: list[bytearray] = []


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class _Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


Source = StrPath | socket.socket | _Readable
Sink = StrPath | socket.socket | _Writable


class Owner:
    """The process that made an object. A forked child shares its files, but not its threads."""

    def __init__(self) -> None:
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        return self._process != os.getpid()

    def check(self, what: str) -> None:
        """Raises in a forked child. Call it before taking a lock, which the child may find held."""
        if self.is_inherited:
            raise MisuseError(
                f"this {what} belongs to process {self._process}: a forked child must make its own"
            )


class Endpoint:
    """A source or sink.

    The views that it is given are of memory that no Python object owns. So it must keep no slice of
    one, even in a variable that a traceback could hold, and show one only to compiled code.
    """

    plain_socket: socket.socket | None = None
    """A socket whose descriptor may be used instead of the methods below."""
    fills = True
    """Whether to call `readinto` rather than `read`."""
    timeout: float | None = None
    """How long to wait for progress. Without it, a socket's own time-out applies."""

    def readinto(self, view: memoryview) -> int | None:
        """Reads some bytes: 0 at the end of the input, None if they are not there yet."""
        raise io.UnsupportedOperation("not readable")

    def read(self, size: int) -> bytes | None:
        """As `readinto`, for a source that must not see the destination."""
        raise io.UnsupportedOperation("not readable")

    def write(self, view: memoryview) -> int | None:
        """Writes some bytes: None if there is no room yet."""
        raise io.UnsupportedOperation("not writable")

    def flush(self) -> None:
        """Passes on what was written."""

    def set_timeout(self, timeout: float | None) -> None:
        self.timeout = checked_timeout(timeout)

    @contextlib.contextmanager
    def within(self, timeout: float | None) -> Iterator[None]:
        """Gives the calls of a block another time-out, unless that is None."""
        usual = self.timeout
        if timeout is not None:
            self.set_timeout(timeout)
        try:
            yield
        finally:
            self.timeout = usual


class SocketEndpoint(Endpoint):
    def __init__(self, connection: socket.socket) -> None:
        if connection.type != socket.SOCK_STREAM:
            raise ValueError(f"a stream needs a SOCK_STREAM socket, not {connection.type!r}")
        self._socket = connection
        # A subclass, such as SSLSocket, has more to do than its descriptor does.
        self.fills = type(connection) is socket.socket
        self.plain_socket = connection if self.fills else None

    def readinto(self, view: memoryview) -> int | None:
        return self._timed(self._socket.recv_into, view)

    def read(self, size: int) -> bytes | None:
        return self._timed(self._socket.recv, size)

    def write(self, view: memoryview) -> int | None:
        if self.fills:
            return self._timed(self._socket.send, view)
        return _write_copy(lambda data: self._timed(self._socket.send, data), view)

    def _timed(self, call: Callable[[Any], T], argument: object) -> T:
        if self.timeout is None:
            return call(argument)
        own = self._socket.gettimeout()
        self._socket.settimeout(self.timeout)
        try:
            return call(argument)
        finally:
            self._socket.settimeout(own)


class _PlainFile(Endpoint):
    """A file whose methods are all compiled, down to its descriptor or its memory."""

    def __init__(self, file: Any) -> None:
        self._file = file
        # They are looked up now, while they are known to be the class's own.
        self._readinto, self._write = file.readinto, file.write
        self._was_busy = isinstance(file, io.BytesIO)

    def readinto(self, view: memoryview) -> int | None:
        self._widen_for(view)
        return self._timed(lambda: self._readinto(view), selectors.EVENT_READ)

    def write(self, view: memoryview) -> int | None:
        self._widen_for(view)
        return self._timed(lambda: self._write(view), selectors.EVENT_WRITE)

    def flush(self) -> None:
        self._timed(lambda: self._file.flush() or 0, selectors.EVENT_WRITE)

    def _widen_for(self, view: memoryview) -> None:
        """A larger pipe is twice as fast. An idle one is left alone, since they share a quota."""
        if not self._was_busy and len(view) >= _BUSY_BYTES:
            self._was_busy = True
            _native.widen_pipe(self._file.fileno())

    def _timed(self, call: Callable[[], int | None], event: int) -> int | None:
        if self.timeout is None or isinstance(self._file, io.BytesIO):
            return call()
        descriptor = self._file.fileno()
        blocking = os.get_blocking(descriptor)
        os.set_blocking(descriptor, False)
        try:
            while True:
                try:
                    count = call()
                except BlockingIOError as full:
                    count = getattr(full, "characters_written", 0) or None
                if count is not None:
                    return count
                _wait(descriptor, event, self.timeout)
        finally:
            os.set_blocking(descriptor, blocking)


class _OtherFile(Endpoint):
    """Any other object with `read` or `write`. It may keep what it is given, so it gets copies."""

    fills = False

    def __init__(self, file: Any) -> None:
        self._file = file
        self._is_io = isinstance(file, io.RawIOBase | io.BufferedIOBase)

    def read(self, size: int) -> bytes | None:
        try:
            if not self._is_io:
                data = self._file.read(size)
                return None if data is None else memoryview(data).tobytes()
            with _scratch(size) as scratch:
                count = self._file.readinto(scratch[:])
                if count is not None and not 0 <= count <= len(scratch):
                    raise ValueError(f"a file claims {count} of {len(scratch)} bytes")
                return None if count is None else bytes(scratch[:count])
        except EOFError:
            # gzip, bz2 and lzma raise it at a cut, and callers would take it for a sound end.
            return b""

    def write(self, view: memoryview) -> int | None:
        if not self._is_io:
            written = self._file.write(bytes(view))
            return written if type(written) is int else len(view)
        if not isinstance(self._file, (*_BUFFERED, io.BufferedRWPair)):
            return _write_copy(self._file.write, view)
        with _scratch(len(view)) as scratch:
            scratch[:] = view[: len(scratch)]
            count: int | None = self._file.write(scratch)
            return count

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()

    def set_timeout(self, timeout: float | None) -> None:
        if checked_timeout(timeout) is not None:
            raise MisuseError(
                f"a timeout cannot interrupt a {type(self._file).__name__}: "
                "set one on the socket or pipe beneath it"
            )


def _write_copy(write: Callable[[memoryview], int | None], view: memoryview) -> int | None:
    """Writes from one copy, however little each call takes."""
    data, done = memoryview(bytes(view)), 0
    while done < len(data):
        count = write(data[done:])
        if not count or count < 0:
            return done or count
        done += count
    return done


@contextlib.contextmanager
def _scratch(size: int) -> Iterator[memoryview]:
    """Up to `size` bytes that are never freed.

    A buffered file shows its raw file views that own nothing, and that file may keep them.
    """
    try:
        memory = _spare_scratch.pop()
    except IndexError:
        memory = bytearray(_SCRATCH_BYTES)
    try:
        yield memoryview(memory)[:size]
    finally:
        _spare_scratch.append(memory)


def _is_plain(file: Any) -> bool:
    if type(file) not in (io.FileIO, io.BytesIO, *_BUFFERED):
        return False
    if vars(file).keys() & {"readinto", "write"}:
        return False
    return type(file) not in _BUFFERED or (type(file.raw) is io.FileIO and _is_plain(file.raw))


def endpoint_of(target: object, method: str, timeout: float | None = None) -> Endpoint:
    """Wraps a socket, or a file object that has `method`."""
    if isinstance(target, Endpoint):
        return target
    endpoint: Endpoint
    if isinstance(target, socket.socket):
        endpoint = SocketEndpoint(target)
    elif isinstance(target, io.TextIOBase):
        raise TypeError("the file is in text mode: open it with 'b', or use its .buffer")
    elif hasattr(target, method):
        endpoint = _PlainFile(target) if _is_plain(target) else _OtherFile(target)
    else:
        raise TypeError(f"expected a path, a socket or a binary file, not {type(target).__name__}")
    endpoint.set_timeout(timeout)
    return endpoint


def checked_timeout(timeout: float | None) -> float | None:
    """Seconds that every way to wait can take: 0 would mean another thing, and weeks overflow."""
    if timeout is not None and not timeout >= 0:
        raise MisuseError(f"a timeout is a number of seconds, not {timeout!r}")
    return None if timeout is None or timeout > 2e6 else max(float(timeout), 1e-3)


def timed_out() -> TimedOutError:
    return TimedOutError("timed out: the other end made no progress")


def _wait(descriptor: int, event: int, timeout: float) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, event)
        if not selector.select(timeout):
            raise timed_out()


def open_special(path: str, mode: str, timeout: float | None) -> io.FileIO:
    """Opens what is not a regular file. A FIFO waits for its other end."""
    timeout = checked_timeout(timeout)
    if timeout is None or not stat.S_ISFIFO(os.stat(path).st_mode):
        return io.FileIO(path, mode)
    deadline = time.monotonic() + timeout
    while True:
        try:
            file = io.FileIO(path, mode, opener=lambda _, how: os.open(path, how | os.O_NONBLOCK))
            break
        except OSError as error:
            # There is no reader yet, and no way to wait for one but to try again.
            if error.errno != errno.ENXIO:
                raise
        if time.monotonic() > deadline:
            raise timed_out()
        time.sleep(0.005)
    with contextlib.ExitStack() as failing:
        failing.enter_context(file)
        os.set_blocking(file.fileno(), True)
        if file.readable():
            # Until a writer has come, a read would find the end.
            _wait(file.fileno(), selectors.EVENT_READ, timeout)
        failing.pop_all()
    return file


def path_of(target: object) -> str | None:
    """The path that `target` is, if it is one."""
    if isinstance(target, bytes) and b"\0" in target:
        raise TypeError("bytes are taken as a path: use loads() for a stream that is in memory")
    return local_path(target) if isinstance(target, str | bytes | os.PathLike) else None


def local_path(path: StrPath) -> str:
    """A user's path or URL as text. `file://` gives its path, and an unknown scheme is refused."""
    local = _native.local_path(text := os.fsdecode(path))
    return text if local is None else local


def is_url(path: str) -> bool:
    return _native.local_path(path) is None


def storage(options: StorageOptions) -> _native.Storage:
    """A `with` block in which `options` apply to the URLs that this thread opens."""
    texts = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in (options or {}).items()
        if value is not None
    }
    return _native.Storage(texts)


def is_regular(path: str) -> bool:
    """Whether `path` is an ordinary file or a URL. Python opens any other, which can block."""
    return is_url(path) or stat.S_ISREG(os.stat(path).st_mode)


def is_regular_input(path: str) -> bool:
    """As `is_regular`, but refuses a folder, and says what does read one."""
    if os.path.isdir(local_path(path)):
        reason = "Is a directory, which tensorwire.load and tensorwire.open read"
        raise OSError(errno.EISDIR, reason, path)
    return is_regular(path)
