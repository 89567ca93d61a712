"""Keeps a tensor's memory allocated for a call that has its address and has released the GIL."""

import sys
import weakref
from typing import Any


class Pin:
    """While it lives, a storage's `resize_` leaves the old allocation to it rather than free it.

    PyTorch has no such hold, and FSDP frees storages as a matter of course. A storage has only one
    Python object, so the method can be shadowed there. The resize itself goes ahead as usual.
    Take the tensor's address only once it is pinned.
    """

    def __init__(self, tensor: Any) -> None:
        self._storage = storage = tensor.untyped_storage()
        self._resize = vars(storage).setdefault("resize_", _Resize(storage))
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
        if self.pins and storage.resizable() and storage.nbytes():
            torch = sys.modules["torch"]
            whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            # A lazy clone shares the allocation, and copies nothing.
            clone = torch._lazy_clone(whole)
            for kept in list(self.pins.values()):
                kept.append(clone)
        return type(storage).resize_(storage, size)
