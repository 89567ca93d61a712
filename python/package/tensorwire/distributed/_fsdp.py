"""Keeps FSDP2 from running on weights that it gathered before their shards were filled."""

import sys
from collections.abc import Iterable
from typing import Any

from .._arrays import is_dtensor


def drop_gathered(tensors: Iterable[Any]) -> None:
    """Reshards each module that holds a gathered copy of one of `tensors`.

    A module does that itself when it is asked for its state dict, but a caller may have kept one.
    """
    if (fsdp := sys.modules.get("torch.distributed.fsdp")) is None:
        return
    modules = sys.modules["torch.distributed._composable_state"]._module_state_mapping
    groups = [
        group
        for module in list(modules)
        if isinstance(module, fsdp.FSDPModule)
        for group in _groups(module._get_fsdp_state())
        if not group.is_sharded
    ]
    written = {_storage(it) for it in tensors if is_dtensor(it)} if groups else ()
    for group in groups:
        if any(_storage(it.sharded_param) in written for it in group.fsdp_params):
            group.reshard()


def _groups(state: Any) -> list[Any]:
    """Earlier releases have at most one."""
    return list(
        getattr(state, "_fsdp_param_groups", None) or filter(None, [state._fsdp_param_group])
    )


def _storage(tensor: Any) -> int:
    return int(tensor._local_tensor.untyped_storage()._cdata)
