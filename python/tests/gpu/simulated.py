"""An accelerator for PyTorch, whose streams put all work off until something depends on it.

That is the latest that a GPU may run it, so a missing wait shows as wrong values. It has only the
kernels that copy and view. As on most ranks, a new thread's current device is another one.
Importing this registers the device, for the rest of the process.
"""

import contextlib
import ctypes
import threading
import weakref
from collections import deque

import numpy as np
import torch
from torch.utils import backend_registration

NAME = "sim"
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_OTHER = 1
_allocations = {}
"""By address: the memory, and the streams that an allocator would wait for before reusing it."""
_lock = threading.RLock()


class Stream:
    def __init__(self, device=None):
        self._work, self._queued, self._done = deque(), 0, 0

    @property
    def device(self):
        return torch.device(NAME, 0)

    def queue(self, step):
        with _lock:
            self._work.append(step)
            self._queued += 1

    def run_to(self, count):
        with _lock:
            while self._done < count:
                self._done += 1
                self._work.popleft()()

    def synchronize(self):
        self.run_to(self._queued)

    def record_event(self):
        return Event(self, self._queued)

    def wait_stream(self, other):
        self.queue(other.record_event().synchronize)


class Event:
    def __init__(self, stream, count):
        self.synchronize = lambda: stream.run_to(count)


class Runtime(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to CUDA. It counts the memory that is pinned."""

    Stream = Stream

    def __init__(self):
        self._default, self._threads = Stream(), threading.local()
        self.pinned, self.peak, self.registrations = {}, 0, 0
        self.contexts = set()
        """The devices on which a call has made a context, if they had none."""

    def current_device(self):
        return getattr(self._threads, "device", _OTHER)

    @contextlib.contextmanager
    def device(self, device):
        outer, self._threads.device = self.current_device(), getattr(device, "index", device)
        try:
            yield
        finally:
            self._threads.device = outer

    def default_stream(self, device=None):
        return self._default

    def current_stream(self, device=None):
        return getattr(self._threads, "stream", self._default)

    @contextlib.contextmanager
    def stream(self, stream):
        outer, self._threads.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._threads.stream = outer
            self.contexts.add(self.current_device())

    def cudart(self):
        return self

    def cudaHostRegister(self, address, size, flags):
        self.contexts.add(self.current_device())
        self.registrations += 1
        self.pin(address, size)
        return 0

    def cudaHostUnregister(self, address):
        self.contexts.add(self.current_device())
        del self.pinned[address]

    def pin(self, address, size):
        self.pinned[address] = size
        self.peak = max(self.peak, sum(self.pinned.copy().values()))

    def is_pinned(self, tensor):
        start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
        return any(at <= start and end <= at + size for at, size in self.pinned.copy().items())


def _on_host(tensor):
    """The same memory, as a tensor that the CPU's kernels take."""
    if tensor.is_cpu:
        return tensor
    storage = tensor.untyped_storage()
    raw = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    twin = _empty(0, dtype=tensor.dtype)
    twin.set_(raw, tensor.storage_offset(), tensor.shape, tensor.stride())
    twin = twin.conj() if tensor.is_conj() else twin
    return twin._neg_view() if tensor.is_neg() else twin


def _empty_strided(shape, strides, dtype=None, **options):
    like = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    size = like.untyped_storage().nbytes()
    memory = ctypes.create_string_buffer(b"\xa5" * size, size + 1)
    _allocations[ctypes.addressof(memory)] = memory, {runtime.current_stream()}
    device = torch.device(NAME, 0)
    storage = torch._C._construct_storage_from_data_pointer(ctypes.addressof(memory), device, size)
    tensor = torch._C._acc.create_empty_tensor((0,), like.dtype)
    torch.ops.aten.set_.source_Storage_storage_offset.redispatch(
        _CPU, tensor, storage, 0, shape, strides
    )
    return tensor


def _empty_contiguous(shape, dtype=None, **options):
    return _empty_strided(shape, _empty(shape, device="meta").stride(), dtype)


def _copy_from(source, target, non_blocking=False):
    stream, twins = runtime.current_stream(), (_on_host(target), _on_host(source))
    hosts = [tensor for tensor in (source, target) if tensor.is_cpu]

    def copy():
        with torch.inference_mode():
            twins[0].copy_(twins[1])

    stream.queue(copy)
    if hosts and not non_blocking:
        stream.synchronize()
        return target
    for tensor in (source, target):
        assert tensor.is_cpu or stream in _users(tensor), "its memory could be reused too early"
    if hosts:
        assert runtime.is_pinned(hosts[0]), "a copy that is to run beside needs pinned memory"
        assert source.dtype == target.dtype, "this cast would not be on the device"
    return target


def _users(tensor):
    return _allocations[tensor.untyped_storage().data_ptr()][1]


def _record_stream(tensor, stream):
    # PyTorch's dispatcher takes only its own streams, and may refuse the tensor.
    torch.ops.aten.record_stream(tensor, torch.Stream(device="cpu"))
    _users(tensor).add(stream)


def _empty_or_pinned(*shape, pin_memory=False, **options):
    if not pin_memory:
        return _empty(*shape, **options)
    memory = np.full(shape, 0x5A, np.uint8)
    runtime.pin(memory.ctypes.data, memory.nbytes)
    weakref.finalize(memory, runtime.pinned.pop, memory.ctypes.data)
    return torch.from_numpy(memory)


runtime = Runtime()
backend_registration._setup_privateuseone_for_python_backend(NAME, runtime)
_empty, torch.empty = torch.empty, _empty_or_pinned
_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("empty.memory_format", _empty_contiguous, "PrivateUse1")
_kernels.impl("empty_strided", _empty_strided, "PrivateUse1")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
for _lazy in ("Conjugate", "Negative"):
    _kernels.impl("_copy_from", torch.library.fallthrough_kernel, _lazy)
for _name in ("as_strided", "view", "view_as_real", "_reshape_alias"):
    _view = getattr(torch.ops.aten, _name).default
    _kernels.impl(_name, lambda *args, op=_view: op.redispatch(_CPU, *args), "PrivateUse1")
_kernels.impl("record_stream", lambda tensor, stream: None, "PrivateUse1")
torch.Tensor.record_stream = _record_stream
