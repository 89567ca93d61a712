"""Reads a stream item by item."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

from . import _native
from ._base import Base
from ._decode import Decoder, Framework
from ._dtypes import shown
from ._endpoints import (
    Endpoint,
    Owner,
    Source,
    StorageOptions,
    endpoint_of,
    is_regular_input,
    open_special,
    path_of,
    storage,
)
from ._errors import CancelledError, Key, MisuseError
from ._limits import Limits
from ._receive import Receiver, Step, wait_for
from ._update import Updater

T = TypeVar("T")
Entry = tuple[Key | None, Any]


class Head(NamedTuple):
    """What a stream says of an item before its data."""

    key: Any
    kind: str
    """`tensor`, `value`, `list`, `tuple` or `map`."""
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    pages: int | None = None
    """For `Pages`, how many free ones it takes to read them."""
    page_len: int | None = None


class Inlet:
    """What the blocking reader and the one for asyncio share: all but the waiting."""

    def __init__(self, native: _native.Reader, decoder: Decoder, base: object = None) -> None:
        self._native: _native.Reader | None = native
        self._owner = Owner()
        self._decoder = decoder
        self._base = None if base is None else Base(base)
        self._position = 0
        self._peeked: _native.Node | None = None
        self._paused: tuple[Step[Entry | None], object] | None = None

    def preamble(self) -> Step[tuple[str | None, dict[str, Any]]]:
        return wait_for(self._open().read_preamble)

    def state(self, into: object) -> Step[Any]:
        return self._receiver(self._open(), self._decoder, into).state()

    def skip_all(self) -> Step[None]:
        return wait_for(self._open().skip_all)

    def peek(self) -> Step[Head]:
        native = self._open()
        if self._peeked is None:
            if self._paused or native.depth:
                raise MisuseError("an item has been begun: read it first")
            self._peeked = yield from wait_for(native.read_head)
        if (head := self._peeked) is None:
            raise EOFError("the stream has no more items")
        if head.kind != "tensor":
            return Head(head.own_key, head.kind)
        pages, page_len = head.paging or (None, None)
        return Head(head.own_key, head.kind, shown(head.dtype), head.shape, pages, page_len)

    def entry(self, into: object) -> Step[Entry | None]:
        """The next item. One that an earlier call began goes on where that call stopped."""
        native = self._open()
        if self._paused is None:
            if native.depth and self._peeked is None:
                raise MisuseError("an earlier read failed in the middle of an item")
            receiver = self._receiver(native, self._decoder.fresh(), into)
            self._paused, self._peeked = (receiver.item(self._position, self._peeked), into), None
        step, target = self._paused
        if target is not into:
            raise MisuseError("a read is under way: repeat it with the same `into`")
        while True:
            try:
                pause = next(step)
            except StopIteration as done:
                self._paused, self._position = None, self._position + 1
                entry: Entry | None = done.value
                return entry
            except BaseException as error:
                self._paused = None
                self._position += not isinstance(error, CancelledError)
                raise
            yield pause

    def close(self) -> None:
        self._native = self._paused = self._base = None

    def _receiver(self, native: _native.Reader, decoder: Decoder, into: object) -> Receiver:
        if self._base is None:
            return Receiver(native, decoder, into)
        return Updater(native, decoder, into, self._base)

    def _open(self) -> _native.Reader:
        self._owner.check("reader")
        if self._native is None:
            raise MisuseError("the reader is closed")
        return self._native


def run(step: Step[T]) -> T:
    """Runs a step on a blocking source, where a pause is an error."""
    try:
        pause = next(step)
    except StopIteration as done:
        result: T = done.value
        return result
    step.close()
    raise pause


def item_of(entry: Entry | None) -> Any:
    if entry is None:
        raise EOFError("the stream has no more items")
    return entry[1]


class Reader:
    """Reads one stream from a path, a socket, a pipe or a binary file object.

    Iterating gives each item once it has been verified. The reader takes no byte from beyond the
    stream's end, so another stream, or any other data, may follow on a socket or file object. A
    read that timed out can be repeated.

    `framework`, `device`, `dtype`, `base`, `limits` and `timeout` are as for `load`.
    """

    def __init__(
        self,
        source: Source,
        *,
        framework: Framework | None = None,
        device: Any = None,
        dtype: Any = None,
        base: object = None,
        limits: Limits | None = None,
        timeout: float | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        decoder, path = Decoder(framework, device, dtype), path_of(source)
        self._close_file: Callable[[], None] = lambda: None
        if path is not None and is_regular_input(path):
            # A regular file never waits.
            self._endpoint = Endpoint()
            with storage(storage_options):
                native = _native.Reader.of_file(path, limits)
        else:
            if path is not None:
                source = file = open_special(path, "r", timeout)
                self._close_file = file.close
            self._endpoint = endpoint_of(source, "read", timeout)
            native = _native.Reader(self._endpoint, limits)
        self._inlet = Inlet(native, decoder, base)

    @property
    def metadata(self) -> dict[str, Any]:
        """The stream's metadata, which is read first if need be."""
        return run(self._inlet.preamble())[1]

    def read(self, into: object = None, *, timeout: float | None = None) -> Any:
        """The next item. Raises `EOFError` at the stream's end.

        `into` is as for `load`, in the shape of the item, and may also hold `Pages`.
        `timeout` replaces the reader's for this call.
        """
        if timeout is None:
            return item_of(run(self._inlet.entry(into)))
        with self._endpoint.within(timeout):
            return item_of(run(self._inlet.entry(into)))

    def peek(self, *, timeout: float | None = None) -> Head:
        """The next item's head, by which to choose its `into`. Raises `EOFError` at the end."""
        with self._endpoint.within(timeout):
            return run(self._inlet.peek())

    def items(self) -> Iterator[Entry]:
        """Yields `(key, item)` for each item that is left. An item without a key has None."""
        while entry := run(self._inlet.entry(None)):
            yield entry

    def close(self) -> None:
        """Stops reading. A socket or file object that was passed in stays open."""
        self._inlet.close()
        self._close_file()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if entry := run(self._inlet.entry(None)):
            return entry[1]
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
