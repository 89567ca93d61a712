"""Notices the steps that optimizers take on other threads.

Fused optimizers, and those that work on lists of DTensors, write without bumping a version counter.
"""

import functools
import itertools
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple


class _Step(NamedTuple):
    thread: int
    ended: int | None
    """The `_clock` at its end, if it has ended."""


_clock = itertools.count()
_last_steps: weakref.WeakKeyDictionary[Any, _Step] = weakref.WeakKeyDictionary()


def watch() -> int:
    """Gives the moment for `written_since`. A program with one thread gets no hook."""
    if threading.active_count() > 1:
        _hook_optimizers()
    return next(_clock)


def written_since(moment: int) -> set[int]:
    """The `storage_of` each tensor that another thread's step has been writing to since then."""
    storages: set[int] = set()
    for reference in _last_steps.keyrefs():
        if (optimizer := reference()) is not None:
            thread, ended = _last_steps[optimizer]
            if thread != threading.get_ident() and (ended is None or ended > moment):
                storages.update(map(storage_of, _written_by(optimizer)))
    return storages - {0}


def storage_of(tensor: Any) -> int:
    """A number that a tensor shares with its views, or 0 if it has no plain storage."""
    local = getattr(tensor, "_local_tensor", tensor)
    return int(local.untyped_storage()._cdata) if sys.modules["torch"]._C._has_storage(local) else 0


@functools.cache
def _hook_optimizers() -> None:
    """For good: taking a hook away would break a step that is going through the hooks."""
    from torch.optim.optimizer import (
        register_optimizer_step_post_hook,
        register_optimizer_step_pre_hook,
    )

    def note(optimizer: Any, *_: object, has_ended: bool) -> None:
        _last_steps[optimizer] = _Step(threading.get_ident(), next(_clock) if has_ended else None)

    # Unlike the public form, this does not import the compiler before a step needs it.
    hook = sys.modules["torch"]._disable_dynamo(note)
    register_optimizer_step_post_hook(functools.partial(hook, has_ended=True))
    register_optimizer_step_pre_hook(functools.partial(hook, has_ended=False))


def _written_by(optimizer: Any) -> Iterator[Any]:
    """The step may still be adding to the state, so that is copied before it is walked."""
    for group in optimizer.param_groups:
        yield from (it for it in group["params"] if it.requires_grad)
    for entries in list(optimizer.state.values()):
        found = list(entries.values()) if isinstance(entries, dict) else [entries]
        yield from filter(sys.modules["torch"].is_tensor, found)
