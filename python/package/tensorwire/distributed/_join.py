"""Finds the other ranks of a job. PyTorch is imported only if it launched this process."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from .._errors import InvalidError, TimedOutError
from .._limits import Limits
from . import _core
from ._group import Job

_JOIN_TIMEOUT = 300.0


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
    listen: str | None = None,
    host: str | None = None,
    timeout: float | None = None,
    join_timeout: float | None = None,
    limits: Limits | None = None,
) -> Job:
    """Joins a job, and returns once all its ranks have.

    Without `rank` and `size`, they and every other default come from the environment: from
    `torchrun`, `mpirun` or `srun`, and the `TENSORWIRE_*` variables.

    The ranks meet by one of: a `folder` that all can write to; a list of `addresses`; a
    `torch.distributed` `store`; or `all_gather`, which takes this rank's bytes and returns every
    rank's. Under `torchrun`, or with an initialised process group, the default is PyTorch's store.

    A rank listens on loopback unless `listen` gives a `HOST:PORT`, which needs a `secret`; `host`
    is the name by which others reach it. Ranks of another `job` or `epoch` are refused. `timeout`
    is how many seconds a rank may give no sign of life, and `join_timeout` how many it may take to
    appear. `limits` bound the states that this rank receives.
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
        "listen": listen,
        "host": host,
        "timeout": timeout,
        "join_timeout": join_timeout,
        "limits": limits,
    }
    place = None if rank is None or size is None else (rank, size)
    is_directed = any(os.getenv(f"TENSORWIRE_{name}") for name in ("FOLDER", "ADDRESSES"))
    by_torch = place is None and not ways and not is_directed
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if by_torch and c10d and c10d.is_initialized():
        store = c10d._get_default_store()
        if not os.getenv("RANK"):
            place = c10d.get_rank(), c10d.get_world_size()
    options = _core.Options(place, {name: it for name, it in given.items() if it is not None})
    if join_timeout is None:
        join_timeout = float(os.getenv("TENSORWIRE_JOIN_TIMEOUT") or _JOIN_TIMEOUT)
    if by_torch and store is None and os.getenv("RANK") and os.getenv("MASTER_PORT"):
        from torch.distributed.rendezvous import rendezvous

        store, _, _ = next(rendezvous("env://", timeout=timedelta(seconds=join_timeout)))
    if store is not None:
        all_gather = _through(store, *options.place, join_timeout)
    return Job(options.join(all_gather))


def _through(store: Any, rank: int, size: int, timeout: float) -> Callable[[bytes], list[bytes]]:
    """An all-gather through one of PyTorch's stores, which outlive a restart of the ranks."""
    run = os.getenv("TORCHELASTIC_RUN_ID", "")
    # Each machine counts only the restarts that its own ranks caused.
    if os.getenv("LOCAL_WORLD_SIZE") == os.getenv("WORLD_SIZE"):
        run += "/" + os.getenv("TORCHELASTIC_RESTART_COUNT", "")

    def all_gather(card: bytes) -> list[bytes]:
        attempt = store.add(f"tensorwire/{run}/attempts/{rank}", 1)
        keys = [f"tensorwire/{run}/{attempt}/{peer}" for peer in range(size)]
        store.set(keys[rank], card)
        deadline, pause = time.monotonic() + timeout, 0.001
        # The store's own wait would not let Ctrl-C through, nor say who is missing.
        while not store.check(keys):
            if time.monotonic() > deadline:
                for absent in (peer for peer, key in enumerate(keys) if not store.check([key])):
                    error = TimedOutError(f"rank {absent}: has not joined within {timeout:g} s")
                    error.rank = absent
                    raise error
            time.sleep(pause := min(2 * pause, 0.1))
        return list(store.multi_get(keys))

    return all_gather
