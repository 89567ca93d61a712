"""A PyTorch optimizer's state, keyed by the names of its parameters.

Indices say nothing once the order of the parameters changes, or each pipeline stage has its own.
They serve only for a parameter that no module of the same state has.
"""

import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from . import _arrays
from ._dtypes import torch_dtype
from ._errors import Key, MismatchError, Path, check_names, name_of
from ._text_keys import respelled
from ._zero import Partition

Spec = tuple[str, Sequence[int]]
"""A stored tensor's type and shape."""

_MEMBERSHIP = ("params", "param_names")


class GroupsByParameter(dict[Key, Any]):
    """Parameter groups in a form that merges across ranks, and that loads as their list again.

    Each group is under the name of its first parameter, and its `params` are the keys of a dict.
    """


def is_optimizer(owner: object, state: Any) -> bool:
    """Whether `owner` is an optimizer whose state dict has PyTorch's usual form."""
    torch = sys.modules.get("torch")
    if (
        torch is None
        or not isinstance(owner, torch.optim.Optimizer | Partition)
        or not _is_state(state)
    ):
        return False
    return _sizes(state["param_groups"]) == _sizes(owner.param_groups)


class Optimizer:
    """An optimizer, its state dict of the moment, and the names that its parameters go by."""

    def __init__(
        self, owner: Any, state: dict[str, Any], homes: Mapping[str, Mapping[int, list[str]]]
    ) -> None:
        self._owner, self._own = owner, state
        indices, parameters = _members(state["param_groups"]), _members(owner.param_groups)
        self._parameters: dict[Key, Any] = dict(zip(indices, parameters, strict=True))
        self._names = _names(self._parameters, homes)

    @property
    def is_distributed(self) -> bool:
        """Whether some parameter is a DTensor."""
        return any(map(_arrays.is_dtensor, self._parameters.values()))

    def stored(self, *, merging: bool = False) -> dict[str, Any]:
        """What is saved. With `merging`, other ranks may add parameters of their own to it."""
        if not any(self._names.values()):
            return self._own
        keys = {index: (*names, index)[0] for index, names in self._names.items()}
        state = {keys.get(index, index): it for index, it in self._own["state"].items()}
        groups: Any = [
            _settings(group) | {"params": [keys[index] for index in group["params"]]}
            for group in self._own["param_groups"]
        ]
        if merging:
            groups = GroupsByParameter(
                (group["params"][0], group | {"params": dict.fromkeys(group["params"])})
                for group in groups
                if group["params"]
            )
        return self._own | {"state": state, "param_groups": groups}

    def unpaired(self, groups: Any, path: Path) -> list[Key]:
        """The names of the parameters that are not in the stored `groups`."""
        pairs = self._pair(groups, path)
        return [(*names, index)[0] for index, names in self._names.items() if index not in pairs]

    def outline(
        self, groups: Any, stored: Mapping[Key, Mapping[Key, Spec | None] | None], path: Path
    ) -> dict[str, Any]:
        """A target for this optimizer's part of the `stored` state, with None for each value."""
        indices = {key: n for n, key in self._pair(groups, path).items() if self._holds(n)}
        others, stored = set(_members(groups)) - indices.keys(), respelled(stored, _members(groups))
        state: dict[Key, Any] = {key: None for key in stored if key not in others}
        for key, index in indices.items():
            if specs := stored.get(key):
                state[key] = {
                    name: spec and self._tensor(index, name, spec) for name, spec in specs.items()
                }
        return dict.fromkeys(self._own) | {"state": state}

    def accepted(self, stored: Any, path: Path, *, wholly: bool) -> dict[str, Any]:
        """A stored state as this optimizer takes it. If `wholly`, the names must match."""
        if not _is_state(stored):
            raise MismatchError(f"{name_of(path)} is not stored as an optimizer's state")
        pairs = self._pair(stored["param_groups"], path)
        groups = {key: group for group in stored["param_groups"] for key in group["params"]}
        if wholly:
            taken = set(pairs.values())
            unused = [key for key in groups if key not in taken]
            check_names((*path, "state"), self.unpaired(stored["param_groups"], path), unused)
        own, entries = self._own["state"], respelled(stored["state"], groups)
        state = {key: it for key, it in entries.items() if key not in groups}
        for index in self._parameters:
            if index in pairs and pairs[index] in entries:
                state[index] = entries[pairs[index]]
            elif index not in pairs and index in own:
                state[index] = own[index]
        merged = []
        for group in self._own["param_groups"]:
            found = {id(it := groups[pairs[n]]): it for n in group["params"] if n in pairs}
            first, *others = [_settings(it) for it in found.values()] or [{}]
            if any(other != first for other in others):
                raise MismatchError(
                    f"a group of {name_of(path)} has parameters that were saved with other settings"
                )
            merged.append(group | first)
        return {**stored, "state": state, "param_groups": merged}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Gives the optimizer what `accepted` has returned."""
        laid_out = {index: self._laid_out(index, it) for index, it in state["state"].items()}
        self._owner.load_state_dict(state | {"state": laid_out})
        # PyTorch casts state to its parameter's type, which would round what was kept wider.
        for index, entries in laid_out.items():
            live = self._owner.state.get(self._parameters.get(index), {})
            for name, found in live.items():
                given = entries.get(name)
                are_tensors = _arrays.is_torch(given) and _arrays.is_torch(found)
                if are_tensors and name != "step" and found.dtype != given.dtype:
                    live[name] = given.to(found.device)

    def _holds(self, index: Key) -> bool:
        return not isinstance(self._owner, Partition) or self._owner.holds(self._parameters[index])

    def _pair(self, groups: Any, path: Path) -> dict[Key, Key]:
        """For each parameter's index, its key in the stored `groups`, if it is there."""
        if not _are_groups(groups):
            raise MismatchError(f"{name_of(path)} is not stored as an optimizer's state")
        keys = _members(groups)
        if not any(self._names.values()) or not any(isinstance(key, str) for key in keys):
            by_label, labelled = _labelled(groups), _labelled(self._own["param_groups"])
            if labelled.keys() == by_label.keys() and len(labelled) == len(self._parameters):
                return {index: by_label[label] for label, index in labelled.items()}
            found, expected = _sizes(groups), _sizes(self._own["param_groups"])
            if [*filter(None, found)] != [*filter(None, expected)]:
                raise MismatchError(
                    f"{name_of(path)} has groups of {expected} parameters, and {found} are stored"
                )
            return dict(zip(self._parameters, keys, strict=True))
        known = set(keys)
        pairs: dict[Key, Key] = {}
        for index, names in self._names.items():
            if found_as := [it for it in (names or [index]) if it in known]:
                pairs[index] = found_as[0]
        if len(set(pairs.values())) < len(pairs):
            raise MismatchError(f"several parameters of {name_of(path)} have one stored name")
        return pairs

    def _tensor(self, index: Key, name: Key, spec: Spec) -> Any:
        """Memory for one stored tensor: what the optimizer has, or new and in the right layout."""
        torch, parameter = sys.modules["torch"], self._parameters[index].detach()
        dtype, shape = torch_dtype(spec[0]), tuple(spec[1])
        own = self._own["state"].get(index, {}).get(name)
        if _arrays.is_torch(own) and (own.dtype, own.shape) == (dtype, shape):
            return own
        if shape == parameter.shape and name != "step":
            return torch.zeros_like(parameter, dtype=dtype)
        if shape and _arrays.is_dtensor(parameter):
            return _factor_of(parameter, shape, dtype)
        return torch.zeros(shape, dtype=dtype, device="cpu")

    def _laid_out(self, index: Key, entries: Any) -> Any:
        """Fused optimizers walk a parameter and its state in step, so their strides must agree."""
        if index not in self._parameters or not isinstance(entries, dict):
            return entries
        torch, parameter = sys.modules["torch"], self._parameters[index].detach()

        def like(entry: Any) -> Any:
            is_alike = _arrays.is_dense_torch(entry) and entry.shape == parameter.shape
            if not is_alike or _arrays.is_dtensor(entry) or entry.stride() == parameter.stride():
                return entry
            return torch.empty_like(parameter, dtype=entry.dtype).copy_(entry)

        return {name: like(entry) for name, entry in entries.items()}


def _names(
    parameters: Mapping[Key, Any], homes: Mapping[str, Mapping[int, list[str]]]
) -> dict[Key, list[Key]]:
    """Each parameter's names, the one that it is saved under first.

    That is its name in the module that has them all, or else has that module's path before it.
    """
    named = {id(it) for it in parameters.values() if any(id(it) in home for home in homes.values())}
    sole = next((home for home in homes.values() if named <= home.keys()), {})
    names: dict[Key, list[Key]] = {}
    for index, parameter in parameters.items():
        places = [(at, name) for at, home in homes.items() for name in home.get(id(parameter), ())]
        full = [f"{at}.{name}" if at else name for at, name in places]
        names[index] = [*sole.get(id(parameter), ()), *full, *(name for _, name in places)]
    return names


def _factor_of(parameter: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """A DTensor that is cut as `parameter` is wherever it is as long, as Adafactor's rows are."""
    from torch.distributed.tensor import Replicate, zeros

    def follows(placement: Any) -> bool:
        axis = getattr(placement, "dim", None)
        return axis is None or (
            len(shape) == parameter.ndim and shape[axis] == parameter.size(axis)
        )

    placements = [it if follows(it) else Replicate() for it in parameter.placements]
    return zeros(shape, dtype=dtype, device_mesh=parameter.device_mesh, placements=placements)


def _is_state(state: object) -> bool:
    if not isinstance(state, dict):
        return False
    return isinstance(state.get("state"), dict) and _are_groups(state.get("param_groups"))


def _are_groups(groups: object) -> bool:
    def is_group(group: object) -> bool:
        keys = group.get("params") if isinstance(group, dict) else None
        return isinstance(keys, list) and all(type(key) in (str, int) for key in keys)

    return isinstance(groups, list) and all(map(is_group, groups))


def _members(groups: Sequence[Mapping[str, Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(group["params"] for group in groups))


def _labelled(groups: Sequence[Mapping[str, Any]]) -> dict[str, Key]:
    """The parameters of an optimizer that was made from `named_parameters()`, by those names."""
    pairs = (zip(it.get("param_names") or (), it["params"], strict=False) for it in groups)
    return dict(itertools.chain.from_iterable(pairs))


def _sizes(groups: Sequence[Mapping[str, Any]]) -> list[int]:
    return [len(group["params"]) for group in groups]


def _settings(group: Mapping[str, Any]) -> dict[str, Any]:
    return {name: it for name, it in group.items() if name not in _MEMBERSHIP}
