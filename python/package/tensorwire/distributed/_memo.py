"""What one save has worked out about its tensors, for the next to reuse.

Finding a DTensor's box takes as long as copying a megabyte, and nearly always gives the same.
"""

import sys
from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .. import _arrays
from .._arrays import Bytes
from .._device import is_streamed
from .._errors import Path
from .._native import Node
from .._pin import Pin
from ._layout import Holding
from ._memory import element_bytes


class Known(NamedTuple):
    """The plan for a tensor. It holds no memory, so the tensor may be freed between saves."""

    signature: tuple[object, ...]
    head: Node
    held: Holding
    identity: Hashable | None
    tile: Bytes | None
    """A bare address, good only while a pinned tensor has the `signature`. A GPU's has none."""


class Memo:
    """One save's tensors, by path. It pins them until it is closed."""

    def __init__(self, last: dict[Path, Known] | None = None) -> None:
        self._last = last or {}
        self._known: dict[Path, Known] = {}
        self._pins: list[Pin] = []

    def close(self) -> "Memo":
        """Ends a save, and gives the memo for the next."""
        self._pins.clear()
        return Memo(self._known)

    def signature(self, item: Any) -> tuple[object, ...] | None:
        """All that the plan for a PyTorch tensor depends on. Other items have none."""
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(item, torch.Tensor):
            return None
        local, spec = (item._local_tensor, item._spec) if _arrays.is_dtensor(item) else (item, None)
        is_plain = type(local) in (torch.Tensor, torch.nn.Parameter)
        if not is_plain or local.layout is not torch.strided or local.is_conj() or local.is_neg():
            return None
        if local.is_cpu:
            self._pins.append(Pin(local))
        elif not is_streamed(local):
            return None
        memory = local.data_ptr(), local.storage_offset(), local.untyped_storage().nbytes()
        form = local.device, local.dtype, local.shape, local.stride()
        return type(item), item.requires_grad, spec, memory, form

    def recall(self, path: Path, signature: tuple[object, ...], item: Any) -> Known | None:
        """The last save's plan for `path`, if it still holds."""
        known = self._last.get(path)
        if known is None or known.signature != signature:
            return None
        self._known[path] = known
        if known.tile is not None:
            return known
        local = item._local_tensor if _arrays.is_dtensor(item) else item
        return known._replace(held=known.held._replace(arrays=[local]))

    def note(self, path: Path, signature: tuple[object, ...], head: Node, held: Holding) -> None:
        """Keeps the plan for a tensor that is one box."""
        if len(held.arrays) == 1 and held.arrays[0].numel():
            bare = None
            if not is_streamed(array := held.arrays[0]):
                interface = element_bytes(array).__array_interface__
                bare = np.asarray(SimpleNamespace(__array_interface__=interface))
            outline = held._replace(arrays=[], owner=None)
            self._known[path] = Known(signature, head, outline, held.identity, bare)
