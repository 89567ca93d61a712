"""The state of `into` while a stream fills it, in whatever order the stream has its items."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from . import _arrays
from ._aliases import checksum, overlapping, ties
from ._errors import MismatchError, Path, name_of, names_of
from ._pages import Pages
from ._shells import as_container, is_shell, refilled
from ._stateful import is_stateful
from ._targets import Targets, put


class Filling:
    """Hands out each target once, and at the end checks that all have what is stored for them."""

    def __init__(self, into: object, device: Any) -> None:
        self.root: Path = ()
        """Where in the stream `into` belongs."""
        self._is_idle = into is None
        self._targets = targets = Targets(into, _is_tensor, device=device)
        self.undoing = targets.undoing
        is_state = (
            into is None or is_shell(into) or as_container(into) is not None or self.has_targets
        )
        if not is_state:
            raise TypeError(f"cannot read into a {type(into).__name__}: pass arrays or a state")
        with self.undoing():
            views = _writable_views(targets)
        self._waiting = dict(targets.tensors)
        groups = ties(views.items())
        self._ties = {path: names for names in groups if len(names) > 1 for path in names}
        self._first: dict[Path, Path] = {}
        """For each tie, by its first name, the name that it was filled under."""
        # Views that overlap are sound if the stream agrees with itself there, which the end shows.
        is_at_risk = len(groups) > 1 and overlapping([views[names[0]] for names in groups])
        self._checksums: dict[Path, int] | None = {} if is_at_risk else None

    @property
    def has_targets(self) -> bool:
        """Whether there is anything to fill."""
        return bool(self._targets.tensors or self._targets.objects)

    @property
    def overlaps(self) -> bool:
        """Whether some targets share memory without being tied."""
        return self._checksums is not None

    def is_object(self, path: Path) -> bool:
        """Whether the item at `path` is an object's state."""
        return path[len(self.root) :] in self._targets.objects

    def take(self, path: Path) -> Any:
        """The array or pages to fill with the item at `path`, or None."""
        return self._waiting.pop(self._own(path), None)

    def twin_of(self, path: Path) -> Path | None:
        """The other name under which the target at `path` has been filled already."""
        names = self._ties and self._ties.get(self._own(path))
        return self._first.get(names[0]) if names else None

    def filled(self, path: Path) -> None:
        """Notes that the array at `path` has what is stored there."""
        if not self._ties and self._checksums is None:
            return
        own = self._own(path)
        if names := self._ties.get(own):
            self._first.setdefault(names[0], path)
        if self._checksums is not None:
            self._checksums[own] = checksum(self._targets.tensors[own])

    def finish(self, state: Any, write: Callable[[ExitStack], None] | None = None) -> Any:
        """Gives the objects their part of the `state` that was read, and puts them in its place.

        `write` fills the tensors once `state` has been accepted, and notes how to undo that. Then
        any failure leaves all the targets as they were.
        """
        if self._is_idle and write is None:
            return state
        missing: list[Path] = []
        for path, target in self._waiting.items():
            if self.twin_of((*self.root, *path)) is None:
                missing.append((*self.root, *path))
            state = put(state, path, target)
        if missing:
            error = MismatchError(f"the stream has no tensor for {names_of(missing)}")
            error.path = missing[0]
            raise error
        state, hand_over = self._targets.accept(state, wholly=True)
        if write is None:
            self._check_overlaps()
            hand_over()
            return state
        with ExitStack() as objects, ExitStack() as tensors:
            restore = self._restorers()
            write(tensors)
            self._check_overlaps()
            for step in restore:
                objects.callback(_if_possible, step)
            hand_over()
            objects.pop_all()
            tensors.pop_all()
        return state

    def _own(self, path: Path) -> Path:
        """Where `into` has the target for the item at `path`."""
        own = path[len(self.root) :]
        return self._targets.unwrapped.get(own, own)

    def _check_overlaps(self) -> None:
        for path, expected in (self._checksums or {}).items():
            if checksum(self._targets.tensors[path]) != expected:
                name = name_of((*self.root, *path))
                raise MismatchError(
                    f"{name} overlaps another target, and the stream has other values for that one"
                )

    def _restorers(self) -> list[Callable[[], object]]:
        """Steps that give the objects and records the state that they have now."""
        steps: list[Callable[[], object]] = []
        for path, wrapper in self._targets._wrappers:
            if is_stateful(wrapper):
                now = copy.copy(wrapper.state_dict())
                steps.append(functools.partial(wrapper.load_state_dict, now))
            elif dataclasses.is_dataclass(wrapper) and (
                fill := refilled(wrapper, as_container(wrapper), path)[1]
            ):
                steps.append(fill)
        return steps


def _writable_views(targets: Targets) -> dict[Path, Any]:
    """Refuses targets that a stream cannot fill. Gives the identity of each that has memory."""
    for path, optimizer in targets.optimizers.items():
        if optimizer.is_distributed:
            raise TypeError(f"{name_of(path)} has DTensors: use tensorwire.distributed.load")
    views = {}
    for path, target in targets.tensors.items():
        _arrays.check_writable(target.pool if isinstance(target, Pages) else target, path)
        if not isinstance(target, Pages) and target.nbytes:
            views[path] = _arrays.identity(target)
    return views


def _if_possible(step: Callable[[], object]) -> None:
    """The error that is being undone is the one to report."""
    with suppress(Exception):
        step()


def _is_tensor(value: object) -> bool:
    return isinstance(value, (np.ndarray, Pages)) or _arrays.is_dense_torch(value)
