"""Objects with `state_dict` and `load_state_dict`, which stand for their state."""

import copy
import math
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ._errors import Path, dotted
from ._meta import materialize, unmaterializer
from ._native import MAX_DEPTH
from ._optimizer import Optimizer, is_optimizer
from ._shells import as_container
from ._wrappers import Unwrapped, unwrapper
from ._zero import Partition


def is_stateful(value: object) -> bool:
    """Whether `value` is saved and filled through its state dict."""
    return (
        callable(getattr(value, "state_dict", None))
        and callable(getattr(value, "load_state_dict", None))
        and not isinstance(value, type)
    )


def is_module(value: object) -> bool:
    """Whether `value` is a PyTorch module. This never imports PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def buffer_names(module: Any) -> set[str]:
    """The keys of a module's state dict that are buffers."""
    names = [name for name, _ in module.named_buffers(remove_duplicate=False)]
    return {*map(unwrapper(module), names)} if names else set()


def members_of(value: object, path: Path) -> Iterable[tuple[Any, Any]] | None:
    """The keys and members of a container that lies at `path`, or None for anything else."""
    if (container := as_container(value)) is None:
        return None
    if len(path) > MAX_DEPTH + 1:
        raise ValueError(f"the state nests past {MAX_DEPTH} levels, or contains itself")
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def rebuilt(container: Any, members: dict[Any, Any]) -> Any:
    """A plain container like this one, with other members under the same keys."""
    if type(container) in (OrderedDict, Counter):
        mapping = copy.copy(container)  # It may have a state dict's `_metadata`.
        dict.update(mapping, members)
        return mapping
    if isinstance(as_container(container), Mapping):
        return dict(container) | members if isinstance(container, dict) else members
    return tuple(members.values()) if isinstance(container, tuple) else list(members.values())


def leaves(state: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Whatever is no plain container in `state`, with its path."""
    members = None if is_stateful(state) else members_of(state, path)
    if members is None:
        yield path, state
    for key, member in members or ():
        yield from leaves(member, (*path, key))


def unmaterializer_of(state: object) -> Callable[[], None]:
    """As `unmaterializer`, for the modules of `state`."""
    return unmaterializer(it for _, it in leaves(state) if is_module(it))


class StateDicts:
    """Asks the objects of one state for their state dicts, each once.

    It serves a single call. A kept state dict goes stale: FSDP2 reshards its root only when asked.
    """

    def __init__(
        self,
        state: object,
        path: Path = (),
        *,
        to_fill: bool = False,
        device: Any = None,
        ranks: int = 1,
    ) -> None:
        """If the state is there `to_fill`, its meta modules get memory on `device`.

        If it is saved, that is by so many `ranks` together.
        """
        self._ranks = math.inf if to_fill else ranks
        self.unborn: dict[int, set[str]] = {}
        """For each module, by `id`, the names of the tensors that were meta."""
        self.modules: dict[int, Unwrapped] = {}
        """Each module that has been asked, by `id`."""
        self._undoing: list[Callable[[], None]] = []
        self._to_fill, self._device = to_fill, device
        self._scopes: list[tuple[Path, object]] = [((), state)]
        self._skipped = len(path)
        self._asked: dict[int, tuple[object, Any]] = {}

    def of(self, owner: Any, path: Path) -> Any:
        """The state dict of `owner`, or an `Optimizer` that knows its parameters' names."""
        state = self._ask(owner := Partition.of(owner, self._ranks))
        if is_optimizer(owner, state):
            return Optimizer(owner, state, self._parameter_names())
        if not is_module(owner):
            self._scopes.append((path[self._skipped :], state))
        return state

    def unfolded(self, state: object, path: Path = ()) -> Any:
        """`state` with each object as it would be saved."""
        if is_stateful(state):
            state = self.of(state, path)
            state = state.stored() if isinstance(state, Optimizer) else state
        if (members := members_of(state, path)) is None:
            return state
        own = dict(members)
        found = {key: self.unfolded(member, (*path, key)) for key, member in own.items()}
        return state if all(found[key] is own[key] for key in own) else rebuilt(state, found)

    def unmaterialize(self) -> None:
        """Puts back on the `meta` device what was given memory, which a failure has left empty."""
        while self._undoing:
            self._undoing.pop()()

    def _ask(self, owner: Any) -> Any:
        if id(owner) not in self._asked:
            state = self._ask_module(owner) if is_module(owner) else owner.state_dict()
            self._asked[id(owner)] = owner, state
        return self._asked[id(owner)][1]

    def _ask_module(self, module: Any) -> Any:
        if self._to_fill and (names := materialize(module, self._device, self._undoing)):
            self.unborn[id(module)] = {*map(unwrapper(module), names)}
        self.modules[id(module)] = Unwrapped(module)
        return self.modules[id(module)].state

    def _parameter_names(self) -> dict[str, dict[int, list[str]]]:
        """For each module or bare parameter of the state: its parameters' names there, by `id`."""
        homes: dict[str, dict[int, list[str]]] = {}
        for path, leaf in (it for at, scope in self._scopes for it in leaves(scope, at)):
            if is_module(leaf):
                self._ask(leaf)  # Only now are its parameters those that the optimizer has.
                names = homes[dotted(path)] = {}
                unwrapped = unwrapper(leaf)
                for name, parameter in leaf.named_parameters(remove_duplicate=False):
                    names.setdefault(id(parameter), []).append(unwrapped(name))
            elif isinstance(leaf, sys.modules["torch"].nn.Parameter):
                homes.setdefault("", {}).setdefault(id(leaf), []).append(dotted(path))
        return homes
