"""The names of a module's state, without what its wrappers add to them.

So a model has one set of names, whether it is compiled, data-parallel or plain. They are those of
PyTorch's `get_model_state_dict`, and those that `from_pretrained` looks for.
"""

import copy
import re
import sys
from collections.abc import Callable
from typing import Any

_PRIVATE = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
_ANY = re.compile(rf"{_PRIVATE.pattern}|(?<![^.])module\.")


def unwrapper(module: Any) -> Callable[[str], str]:
    """Takes a name in `module` to the one that it would have with no wrappers."""
    nn = sys.modules["torch"].nn
    # Any module may have a child called `module`, so the type tells.
    prefixes = [
        _PRIVATE.sub("", f"{name}.".lstrip("."))
        for name, part in module.named_modules(remove_duplicate=False)
        if isinstance(part, nn.DataParallel | nn.parallel.DistributedDataParallel)
    ]

    def unwrapped(name: str) -> str:
        name = _PRIVATE.sub("", name)
        for prefix in reversed(prefixes):
            if name.startswith(f"{prefix}module."):
                name = prefix + name.removeprefix(f"{prefix}module.")
        return name

    return unwrapped


def loosely_unwrapped(name: str) -> str:
    """`name` without all that a wrapper may have added, where there is no module to ask."""
    return _ANY.sub("", name)


class Unwrapped:
    """A module's state dict of the moment, under its plain names."""

    def __init__(self, module: Any) -> None:
        self._module, self._own = module, module.state_dict()
        self.state = self._own
        self.names: dict[str, str] = {}
        """The plain name for each of the module's own, if any differs."""
        is_named = isinstance(self._own, dict) and {*map(type, self._own)} == {str}
        if not is_named or not _is_suspect(".".join(self._own)):
            return
        unwrapped = unwrapper(module)
        names = {name: unwrapped(name) for name in self._own}
        if len({*names.values()}) < len(names) or names.keys() == {*names.values()}:
            return
        self.names, self.state = names, copy.copy(self._own)
        self.state.clear()
        self.state.update((names[name], it) for name, it in self._own.items())
        if metadata := getattr(self._own, "_metadata", None):
            # A wrapper comes before what it wraps, which so has the last word.
            renamed = ((unwrapped(f"{name}.")[:-1], it) for name, it in metadata.items())
            self.state._metadata = type(metadata)(renamed)

    def load(self, state: dict[str, Any]) -> None:
        """Gives the module a state that has all its plain names."""
        if self.names:
            plain, state = state, copy.copy(self._own)
            state.update((own, plain[name]) for own, name in self.names.items())
        load, torch = self._module.load_state_dict, sys.modules["torch"]
        # An engine may have made its model in inference mode, and nothing else can write to that.
        if any(isinstance(it, torch.Tensor) and it.is_inference() for it in self._own.values()):
            load = torch.inference_mode()(load)
        load(state)


def _is_suspect(names: str) -> bool:
    """A quick test that passes over most models."""
    return "module." in names or "_orig_mod." in names
