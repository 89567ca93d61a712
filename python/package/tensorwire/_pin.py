"""Keeps a tensor's memory allocated for a call that has its address and has released the GIL."""

import weakref
from typing import Any


class Pin:
    """While it lives, a storage's `resize_` leaves the old allocation to it rather than free it.

    PyTorch has no such hold, and FSDP frees storages as a matter of course. A storage has only one
    Python object, so the method can be shadowed there. The resize goes ahead, unless PyTorch is
    too old to hand an allocation over. Take the tensor's address only once it is pinned.
    """

    def __init__(self, tensor: Any) -> None:
        self._storage = storage = tensor.untyped_storage()
        own = vars(storage)
        self._resize = own.get("resize_") or own.setdefault("resize_", _Resize(storage))
        self._resize.pins[id(self)] = []

    def __del__(self) -> None:
        del self._resize.pins[id(self)]


class _Resize:
    """Stands in for one storage's `resize_`, and without pins does just the same."""

    def __init__(self, storage: Any) -> None:
        self._storage = weakref.ref(storage)
        self.pins: dict[int, list[object]] = {}
        """The allocations that each pin keeps."""

    def __call__(self, size: int) -> Any:
        storage: Any = self._storage()
        if not (self.pins and storage.resizable() and storage.nbytes()):
            return type(storage).resize_(storage, size)
        if not hasattr(storage, "_swap_data_ptr_"):
            raise RuntimeError("cannot resize a storage while tensorwire is using it")
        old, new, shared = type(storage)(), type(storage)(size), min(size, storage.nbytes())
        new[:shared].copy_(storage[:shared])
        # PyTorch swaps allocations of different sizes only if one is empty.
        storage._swap_data_ptr_(old)
        storage._swap_data_ptr_(new)
        for kept in list(self.pins.values()):
            kept.append(old)
        return storage
