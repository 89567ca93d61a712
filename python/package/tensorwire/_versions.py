"""Notices tensors that change while they are saved, by their counters or an optimizer's step."""

import sys
from collections.abc import Iterable
from typing import Any

from . import _steps
from ._errors import MisuseError, Path, located


class Versions:
    """The version counters of some tensors, as they stood before any was read.

    A tensor shares its counter with its views and with what `detach` or `state_dict` gave. A
    DTensor's is apart from that of its local tensor, so both count. Other leaves are ignored.
    """

    def __init__(self, leaves: Iterable[tuple[Path, Any]]) -> None:
        self._seen: list[tuple[Path, Any, int]] = []
        if (torch := sys.modules.get("torch")) is None:
            return
        for path, leaf in leaves:
            while isinstance(leaf, torch.Tensor) and not leaf.is_inference():
                self._seen.append((path, leaf, leaf._version))
                leaf = getattr(leaf, "_local_tensor", None)
        self._moment = _steps.watch() if self._seen else 0

    def check(self) -> None:
        """Raises if one has been written to since."""
        stepped = _steps.written_since(self._moment) if self._seen else ()
        for path, tensor, version in self._seen:
            if tensor._version != version or (stepped and _steps.storage_of(tensor) in stepped):
                message = "a tensor changed while it was being saved: save a copy, or wait"
                raise located(MisuseError(message), path)
