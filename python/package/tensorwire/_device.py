"""Copies between a GPU and pinned host memory, on a side stream.

Each copy waits for what the caller's stream has queued by then, and the host waits for the copies
before a call returns. So to the caller it is an ordinary blocking copy, while the next piece
travels as this one is checksummed and written.
"""

import collections
import contextlib
import functools
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._dtypes import library
from ._errors import MisuseError
from ._native import fits_storage

T = TypeVar("T")
Tensor = Any
Bytes = NDArray[np.uint8]

STREAMED = {"cuda"}
"""The kinds of device that are copied this way. Others get PyTorch's blocking copies."""
_IN_FLIGHT = 4
_PORTABLE = 1
"""The flag of `cudaHostRegister` that pins memory for every device."""


def is_streamed(array: Any) -> bool:
    """Whether `array` is a tensor that `Pinned` can copy."""
    return not isinstance(array, np.ndarray) and not array.is_cpu and array.device.type in STREAMED


class Pinned:
    """Pinned bytes, and the copies to or from them that are under way."""

    def __init__(self, host: Tensor) -> None:
        self._host = host
        self.data: Bytes = host.numpy()
        self._last: dict[Any, Any] = {}
        """For each device, an event that follows the copies."""

    @classmethod
    def of_size(cls, size: int) -> Self:
        """From PyTorch's pool, which reuses a buffer once its copies are over."""
        torch = library("torch")
        return cls(torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True))

    def fetch(self, at: int, source: Tensor, dtype: Any = None) -> None:
        """Starts to copy the elements of `source` to the bytes from `at`, cast to `dtype`."""
        with self._beside(source):
            source, packed = _with_packed(source, dtype)
            if packed is not source:
                packed.copy_(source)
            self._host[at : at + packed.nbytes].copy_(_bytes_of(packed), non_blocking=True)

    def store(self, at: int, target: Tensor, dtype: Any = None) -> None:
        """Starts to fill `target` from the bytes from `at`, which are elements of `dtype`."""
        with self._beside(target):
            target, packed = _with_packed(target, dtype)
            _bytes_of(packed).copy_(self._host[at : at + packed.nbytes], non_blocking=True)
            if packed is not target:
                target.copy_(packed)

    def wait(self) -> Bytes:
        """The bytes, once the copies are over."""
        for event in self._last.values():
            event.synchronize()
        return self.data

    @contextlib.contextmanager
    def _beside(self, tensor: Tensor) -> Iterator[None]:
        torch, device = library("torch"), tensor.device
        runtime, side = torch.get_device_module(device), _side_stream(device)
        side.wait_stream(runtime.current_stream(device))
        # Another thread may free the tensor, as FSDP does: before the copy is queued, or has run.
        if not fits_storage(tensor):
            raise MisuseError("a tensor's storage was resized or freed while it was in use")
        _as_stored(tensor).record_stream(side)
        try:
            with _on(runtime, side), torch.inference_mode():
                yield
        finally:
            self._last[device] = side.record_event()


class Arenas:
    """Pinned memory for whole snapshots, each reused once nothing refers to its bytes.

    PyTorch's pool would round one up to a power of two, and never give it back.
    """

    def __init__(self) -> None:
        self._lent: list[tuple[Bytes, weakref.ref[Bytes]]] = []

    def take(self, size: int, device: Any) -> tuple[Pinned, Bytes]:
        """An arena of `size` bytes, and the view of them that keeps it from being reused."""
        free = [arena for arena, view in self._lent if view() is None and len(arena) >= size]
        self._lent = [(arena, view) for arena, view in self._lent if view() is not None]
        arena = free[0] if free else _registered(size, device)
        # NumPy would have a slice of a plain view refer to the arena, and not to that view.
        view = np.frombuffer(arena[:size].data, np.uint8)
        self._lent.append((arena, weakref.ref(view)))
        return Pinned(library("torch").from_numpy(arena[:size])), view


def outgoing(pieces: Iterable[Tensor]) -> Iterator[Bytes]:
    """The bytes of each piece, while the next few are on their way."""
    ahead: collections.deque[Pinned] = collections.deque()
    for piece in pieces:
        ahead.append(Pinned.of_size(piece.nbytes))
        ahead[-1].fetch(0, piece)
        if len(ahead) == _IN_FLIGHT:
            yield ahead.popleft().wait()
    while ahead:
        yield ahead.popleft().wait()


def incoming(pieces: Iterable[Tensor], dtype: Any = None) -> Iterator[Bytes]:
    """A buffer to fill with elements of `dtype` for each piece, while the last few travel."""
    behind: collections.deque[Pinned] = collections.deque()
    try:
        for piece in pieces:
            if len(behind) == _IN_FLIGHT:
                behind.popleft().wait()
            behind.append(Pinned.of_size(piece.numel() * (dtype or piece.dtype).itemsize))
            yield behind[-1].data
            behind[-1].store(0, piece, dtype)
    finally:
        for pinned in behind:
            pinned.wait()


def carried(call: Callable[[], T]) -> Callable[[], T]:
    """`call` for another thread, with the device and the streams that are current on this one."""
    contexts: list[contextlib.AbstractContextManager[object]] = []
    for kind in STREAMED:
        runtime = getattr(sys.modules.get("torch"), kind, None)
        if runtime and runtime.is_initialized():
            streams = map(runtime.current_stream, range(runtime.device_count()))
            own = [it for it in streams if it != runtime.default_stream(it.device)]
            contexts += [_on(runtime, stream) for stream in own]
            contexts.append(runtime.device(runtime.current_device()))

    def run() -> T:
        with contextlib.ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context)
            return call()

    return run


@contextlib.contextmanager
def _on(runtime: Any, stream: Any) -> Iterator[None]:
    # By itself, `stream` would end by making a context on the device that was current.
    with runtime.device(stream.device), runtime.stream(stream):
        yield


@functools.cache
def _side_stream(device: Any) -> Any:
    return library("torch").get_device_module(device).Stream(device)


def _as_stored(tensor: Tensor) -> Tensor:
    """The same memory with no lazy conjugation or negation, at which `record_stream` fails."""
    tensor = tensor.conj() if tensor.is_conj() else tensor
    return tensor._neg_view() if tensor.is_neg() else tensor


def _with_packed(tensor: Tensor, dtype: Any) -> tuple[Tensor, Tensor]:
    """`tensor`, and memory on its device for its elements as `dtype`: itself, if that will do."""
    torch = library("torch")
    if dtype in (None, tensor.dtype):
        if tensor.itemsize == 1 and not tensor.is_neg():  # Some such types have no copy kernel.
            tensor = tensor.view(torch.uint8)
        if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
            return tensor, tensor
        dtype = tensor.dtype
    return tensor, torch.empty(tensor.shape, dtype=dtype, device=tensor.device)


def _bytes_of(packed: Tensor) -> Tensor:
    return packed.as_strided((packed.numel(),), (1,)).view(library("torch").uint8)


def _registered(size: int, device: Any) -> Bytes:
    # Shared pages are not copied by a fork, as pinned private ones are at once.
    pages = mmap.mmap(-1, size)
    arena = np.frombuffer(pages, np.uint8)
    address = arena.ctypes.data
    with _cudart(device) as cudart:
        if code := int(cudart.cudaHostRegister(address, size, _PORTABLE)):
            raise MemoryError(f"cannot pin {size} bytes for a snapshot: CUDA error {code}")
    weakref.finalize(arena, _unregister, device, address, pages, os.getpid()).atexit = False
    return arena


def _unregister(device: Any, address: int, pages: mmap.mmap, owner: int) -> None:
    """It holds the `pages`, since CUDA would take new memory at their address for pinned."""
    if os.getpid() == owner:
        with _cudart(device) as cudart:
            cudart.cudaHostUnregister(address)


@contextlib.contextmanager
def _cudart(device: Any) -> Iterator[Any]:
    """Its calls make a context on the current device, which for a new thread is the first GPU."""
    runtime = library("torch").get_device_module(device)
    with runtime.device(device):
        yield runtime.cudart()
