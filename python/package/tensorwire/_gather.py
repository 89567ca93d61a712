"""Fills targets from a local file by random access, so that threads can share the reading."""

import threading
from typing import Any

from . import _arrays, _native
from ._arrays import Array
from ._decode import Decoder
from ._formats import InOrder
from ._native import Node
from ._receive import Receiver, Step

WAVE_BYTES = 32 << 20
"""How much is read at once, and so between two checks for Ctrl-C."""


class Waves(InOrder):
    """A reader whose payloads can wait until there are enough for all threads."""

    def __init__(self, filler: _native.Filler) -> None:
        super().__init__(filler.archive)
        self._filler, self._position = filler, 0
        self._waiting: list[tuple[_native.Entry, int, Any]] = []
        self._room = WAVE_BYTES

    def read_head(self) -> Node | None:
        self._position = 0
        return super().read_head()

    def read_payload(self, buffer: Any) -> None:
        self.read_later(buffer)
        self.settle()

    def read_later(self, buffer: Any) -> None:
        """As `read_payload`, but `buffer` may not have its bytes before `settle`."""
        while len(buffer):
            part, buffer = buffer[: self._room], buffer[self._room :]
            self._waiting.append((self._entry, self._position, part))
            self._position += len(part)
            self._room -= len(part)
            if not self._room:
                self.settle()

    def settle(self) -> None:
        """Fills and verifies every buffer that waits."""
        waiting, self._waiting, self._room = self._waiting, [], WAVE_BYTES
        self._filler.fill(waiting, threading.active_count() == 1)


class _Settling(Decoder):
    """Builds no object before its members are filled, since it may copy them."""

    _waves: Waves

    @classmethod
    def like(cls, decoder: Decoder, waves: Waves) -> Decoder:
        settling = cls(decoder.framework, decoder.device, decoder.dtype)
        settling._waves = waves
        return settling

    def as_stored(self) -> Decoder:
        return self.like(super().as_stored(), self._waves)

    def _restored(self, data: Any, attributes: dict[str, Any]) -> Any:
        self._waves.settle()
        return super()._restored(data, attributes)


class Gatherer(Receiver):
    """Lets a target wait if it is read into directly, and nothing is about to look at it."""

    def __init__(self, filler: _native.Filler, decoder: Decoder, into: object) -> None:
        self._waves = Waves(filler)
        super().__init__(self._waves, _Settling.like(decoder, self._waves), into)

    def _read_payload(self, array: Array, stored: str | None = None) -> Step[None]:
        if self._filling.overlaps or (shared := _arrays.shared_bytes(array)) is None:
            yield from super()._read_payload(array, stored)
        else:
            _arrays.mark_changed(array)
            self._waves.read_later(shared)

    def _dense_like(self, target: Array, node: Node) -> Array:
        # A tied target is compared with the result.
        self._waves.settle()
        return super()._dense_like(target, node)

    def _finish(self, state: Any) -> Any:
        self._waves.settle()
        return super()._finish(state)
