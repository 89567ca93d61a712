"""The formats that are no stream, and files that are no path, for `load` and `open`."""

import io
import threading
from typing import Any

from . import _native
from ._endpoints import Owner
from ._native import Node


class Seekable:
    """A binary file object that is read at any offset, from any thread."""

    def __init__(self, file: Any) -> None:
        if isinstance(file, io.TextIOBase):
            raise TypeError("the file is in text mode: open it with 'b', or use its .buffer")
        if not hasattr(file, "read") or not hasattr(file, "seek"):
            raise TypeError(f"expected a path or a seekable file, not {type(file).__name__}")
        self._file, self._turn, self._owner = file, threading.Lock(), Owner()

    def byte_len(self) -> int:
        with self._turn:
            self._file.seek(0, io.SEEK_END)
            return int(self._file.tell())

    def read_at(self, offset: int, size: int) -> Any:
        # A forked child would share the position with its parent.
        self._owner.check("file object")
        with self._turn:
            self._file.seek(offset)
            return self._file.read(min(size, 64 << 20))


class InOrder:
    """An archive with the methods of a native reader, so that one piece of code fills targets.

    It holds one tensor at a time.
    """

    depth = 0

    def __init__(self, archive: _native.Archive) -> None:
        self._archive, self._entries = archive, archive.entries()
        self._next = 0
        self._depths: list[int] = []
        """Those of the open groups that have no count."""
        self._payload: memoryview | None = None

    def read_preamble(self) -> tuple[str | None, dict[str, Any]]:
        return self._archive.preamble

    def read_head(self) -> Node | None:
        """The next head. A group without a count ends with None, as does the whole."""
        at_end = self._next == len(self._entries)
        if self._depths and (at_end or self._entries[self._next].depth <= self._depths[-1]):
            self._depths.pop()
            return None
        if at_end:
            return None
        self._entry, self._payload = self._entries[self._next], None
        self._next += 1
        head = self._entry.head
        if head.kind == "tensor":
            self._skip_members()
        elif head.kind != "value" and head.count is None:
            self._depths.append(self._entry.depth)
        return head

    def resume(self, head: Node) -> Node:
        if head.kind not in ("tensor", "value") and head.count is None:
            self._depths.pop()
        self._skip_members()
        return self._archive.read(self._entry)

    def read_item(self) -> Node | None:
        return (head := self.read_head()) and self.resume(head)

    def read_payload(self, buffer: Any) -> None:
        if self._payload is None:
            self._payload = memoryview(self._archive.read(self._entry).take_buffers()[0])
        target = memoryview(buffer)
        target[:], self._payload = self._payload[: len(target)], self._payload[len(target) :]

    def _skip_members(self) -> None:
        entries, depth = self._entries, self._entry.depth
        while self._next < len(entries) and entries[self._next].depth > depth:
            self._next += 1
