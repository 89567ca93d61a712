"""A `ZeroRedundancyOptimizer` as an ordinary one that has state for only this rank's parameters.

Its own state dict is a copy from the last time that the ranks gathered theirs. The optimizer inside
it will not do either: each step overwrites that one's learning rate with the outer one's.
"""

import sys
from typing import Any


class Partition:
    """All the parameters and settings, and this rank's state."""

    def __init__(self, owner: Any) -> None:
        self._inner, self.param_groups = owner.optim, owner.param_groups
        self._indices, self._inner_indices = _numbered(owner), _numbered(owner.optim)

    @classmethod
    def of(cls, owner: Any, ranks: float) -> Any:
        """That of `owner`, if it is such an optimizer and has at most `ranks`; else `owner`."""
        module = sys.modules.get("torch.distributed.optim")
        if module is None or not isinstance(owner, module.ZeroRedundancyOptimizer):
            return owner
        is_usual = isinstance(getattr(owner, "optim", None), sys.modules["torch"].optim.Optimizer)
        return cls(owner) if is_usual and ranks >= owner.world_size else owner

    @property
    def state(self) -> Any:
        """By parameter."""
        return self._inner.state

    def holds(self, parameter: Any) -> bool:
        """Whether this rank is the one that steps `parameter`."""
        return parameter in self._inner_indices

    def state_dict(self) -> dict[str, Any]:
        state = {self._indices[parameter]: it for parameter, it in self.state.items()}
        groups = [_with_indices(it, it, self._indices) for it in self.param_groups]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        own = {self._indices[parameter]: n for parameter, n in self._inner_indices.items()}
        state = {own[index]: it for index, it in stored["state"].items() if index in own}
        pairs = zip(stored["param_groups"], self._inner.param_groups, strict=True)
        groups = [_with_indices(*pair, self._inner_indices) for pair in pairs]
        self._inner.load_state_dict({"state": state, "param_groups": groups})
        for group, found in zip(self.param_groups, stored["param_groups"], strict=True):
            group.update(found | {"params": group["params"]})


def _numbered(optimizer: Any) -> dict[Any, int]:
    parameters = (it for group in optimizer.param_groups for it in group["params"])
    return {parameter: index for index, parameter in enumerate(parameters)}


def _with_indices(settings: dict[str, Any], group: dict[str, Any], indices: Any) -> dict[str, Any]:
    return settings | {"params": [indices[parameter] for parameter in group["params"]]}
