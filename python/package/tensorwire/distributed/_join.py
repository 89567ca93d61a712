"""Finds the other ranks of a job. PyTorch is imported only if it launched this process."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from .._errors import InvalidError
from .._limits import Limits
from . import _core
from ._group import Job
from ._roll_call import roll_call

_JOIN_TIMEOUT = 300.0
_FOR_EVER = 1e9


def join(
    rank: int | None = None,
    size: int | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
    addresses: Sequence[str] | None = None,
    store: Any = None,
    all_gather: Callable[[bytes], Sequence[bytes]] | None = None,
    job: str | None = None,
    epoch: int | None = None,
    secret: str | bytes | None = None,
    insecure: bool = False,
    listen: str | None = None,
    host: str | None = None,
    timeout: float | None = None,
    join_timeout: float | None = None,
    limits: Limits | None = None,
    max_unread_bytes: int | None = None,
    shared_memory: bool | None = None,
) -> Job:
    """Joins a job, and returns once all its ranks have.

    Without `rank` and `size`, they and every other default come from the environment: from
    PyTorch's process group, `torchrun`, `mpirun` or `srun`, and the `TENSORWIRE_*` variables.

    The ranks meet by one of: a `folder` that all can write to; a list of `addresses`; a
    `torch.distributed` `store`; or `all_gather`, which takes this rank's bytes and returns every
    rank's. Under `torchrun`, or with an initialised process group, the default is PyTorch's store.

    A rank listens on loopback, for this user and root, unless there is a `secret` or `insecure` is
    set. `listen` then gives any `HOST:PORT`, and `host` the name by which others reach it. Ranks of
    another `job` or `epoch` are refused. `timeout` is how many seconds a rank may give no sign of
    life, and `join_timeout` how many it may take to appear.

    `limits` bound each state that this rank receives. If it holds more than `max_unread_bytes`
    (4 GiB) of messages that it has not asked for, the next one fails the job.

    On Linux, up to 16 links to ranks of the same user and network namespace move from TCP to shared
    memory, unless `shared_memory` is false or, without it, `TENSORWIRE_SHARED_MEMORY` is 0. The
    logger `tensorwire.distributed` says at debug level what carries each link, and why.
    """
    if (rank is None) != (size is None):
        raise InvalidError("give both rank and size, or neither")
    ways = sum(way is not None for way in (folder, addresses, store, all_gather))
    if ways > 1:
        raise InvalidError("give only one of folder, addresses, store and all_gather")
    given = {
        "folder": folder,
        "addresses": addresses,
        "job": job,
        "epoch": epoch,
        "secret": secret.encode() if isinstance(secret, str) else secret,
        "insecure": insecure,
        "max_unread_bytes": max_unread_bytes,
        "shared_memory": shared_memory,
        "listen": listen,
        "host": host,
        "timeout": timeout,
        "join_timeout": join_timeout,
        "limits": limits,
    }
    is_directed = any(os.getenv(f"TENSORWIRE_{name}") for name in ("FOLDER", "ADDRESSES"))
    by_torch = rank is None and not ways and not is_directed
    place = None if rank is None or size is None else (rank, size)
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if place is None and c10d and c10d.is_initialized():
        if by_torch:
            store = c10d._get_default_store()
        if by_torch or _is_whole_launch(c10d.get_world_size()):
            place = c10d.get_rank(), c10d.get_world_size()
    given = {name: value for name, value in given.items() if value is not None}
    options = _core.Options(place, rank is None, given)
    if by_torch and place and options.place != place:
        raise InvalidError("a job beyond the process group needs TENSORWIRE_FOLDER, or folder=")
    if join_timeout is None:
        stated = os.getenv("TENSORWIRE_JOIN_TIMEOUT") if rank is None else None
        join_timeout = float(stated or _JOIN_TIMEOUT)
    if by_torch and store is None and os.getenv("RANK") and os.getenv("MASTER_PORT"):
        from torch.distributed.rendezvous import rendezvous

        patience = timedelta(seconds=min(join_timeout, _FOR_EVER))
        store, _, _ = next(rendezvous("env://", timeout=patience))
    if store is not None:
        all_gather = functools.partial(roll_call, store, *options.place, join_timeout)
    return Job(options.join(all_gather))


def _is_whole_launch(size: int) -> bool:
    """Whether a process group of this size knows the ranks better than the environment does.

    A launcher that counts fewer has started pods or machines, which then spawned the ranks. One
    that counts more has started ranks outside the group.
    """
    return not os.getenv("TENSORWIRE_RANK") and (_core.Options.launch_size() or 0) <= size
