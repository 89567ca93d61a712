"""Gives memory to a module that was made on the `meta` device, so that it can be filled."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _arrays


def materialize(module: Any, device: Any, undo: list[Callable[[], None]]) -> set[str]:
    """Gives each meta tensor of `module` memory, and returns the names of those that await values.

    The tensors stay the same objects, so ties hold, and so does an optimizer that has them. A
    buffer that is never saved gets its value from its module, as when that was made. The step that
    puts them all back is added to `undo`.
    """
    parts = module.named_modules(remove_duplicate=False)
    tensors = [
        (f"{prefix}.{key}".lstrip("."), part, key, tensor)
        for prefix, part in parts
        for key, tensor in (part._parameters | part._buffers).items()
        if tensor is not None and tensor.is_meta
    ]
    unsaved = [it for it in tensors if it[2] in it[1]._non_persistent_buffers_set]
    moved = [tensor for *_, tensor in tensors]
    undo.append(functools.partial(_move, moved, "meta"))
    _move(moved, device)
    versions = [tensor._version for *_, tensor in unsaved]
    for (name, part, key, tensor), version in zip(unsaved, versions, strict=True):
        ways = _initializers(module, part)
        while part._buffers[key] is tensor and tensor._version == version:
            if initialize := next(ways, None):
                with sys.modules["torch"].no_grad():
                    initialize()
                continue
            raise TypeError(
                f"the buffer {name!r} is on the meta device and is never saved: "
                "give it a value first, or its module a reset_parameters()"
            )
    return {name for name, *_ in tensors}


def unmaterializer(modules: Iterable[Any]) -> Callable[[], None]:
    """A step that puts back on the `meta` device what `modules` have there now.

    After a failed load, empty memory would pass for weights, with a second load too.
    """
    held = (it for module in modules for it in (*module.parameters(), *module.buffers()))
    return functools.partial(_move, [tensor for tensor in held if tensor.is_meta], "meta")


def _move(tensors: list[Any], device: Any) -> None:
    for tensor in {id(it): it for it in tensors}.values():
        sys.modules["torch"].utils.swap_tensors(tensor, _empty_like(tensor, device))


def _empty_like(tensor: Any, device: Any) -> Any:
    torch = sys.modules["torch"]
    if _arrays.is_dtensor(tensor) and device != "meta":
        device = tensor.device_mesh.device_type
    elif device is None:
        device = "cpu" if torch.get_default_device().type == "meta" else torch.get_default_device()
    empty = torch.empty_like(tensor.detach(), device=device)
    if isinstance(tensor, torch.nn.Parameter):
        empty = torch.nn.Parameter(empty, tensor.requires_grad)
    empty.__dict__.update({key: it for key, it in vars(tensor).items() if key not in vars(empty)})
    return empty


def _initializers(root: Any, part: Any) -> Iterator[Callable[[], object]]:
    """PyTorch's convention, then Hugging Face's: the first may be inherited, and miss a buffer."""
    if hasattr(part, "reset_parameters"):
        yield part.reset_parameters
    models = (it for it in root.modules() if hasattr(it, "_init_weights"))
    for innermost in [it for it in models if part in it.modules()][-1:]:
        yield functools.partial(innermost._init_weights, part)
