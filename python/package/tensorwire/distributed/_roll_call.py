"""An all-gather through one of PyTorch's stores, whose keys outlive a restart of the ranks.

No count of attempts can tell old keys from new, since a rank may die before it counts. So rank 0
calls the roll with a random token, each rank answers with that token and one of its own, and rank 0
publishes the answers. A rank believes only a roster that has its own token.
"""

import os
import time
from collections.abc import Iterator
from typing import Any

from .._errors import TimedOutError

_TOKEN_BYTES = 16
_CALL = "tensorwire/call"


def roll_call(store: Any, rank: int, size: int, timeout: float, card: bytes) -> list[bytes]:
    """Every rank's `card`, in rank order."""
    entry, call = os.urandom(_TOKEN_BYTES) + card, b""
    if rank == 0:
        store.set(_CALL, os.urandom(_TOKEN_BYTES))
    for _ in _polls(timeout):
        # A roster is there before any later call, so this order of reads misses none.
        latest = _get(store, _CALL)
        entries = _split(_get(store, _roster(call))) if call else []
        if len(entries) == size and entries[rank] == entry:
            return [theirs[_TOKEN_BYTES:] for theirs in entries]
        if latest != call:
            call = latest
            store.set(_answer(rank), call + entry)
        if rank == 0 and all(entries := _entries(store, size, call)):
            store.set(_roster(call), b"\n".join(theirs.hex().encode() for theirs in entries))
            return [theirs[_TOKEN_BYTES:] for theirs in entries]
    silent = (peer for peer in range(size) if not _get(store, _answer(peer)).startswith(call))
    absent = next(silent, 0)
    error = TimedOutError(f"rank {absent}: has not joined within {timeout:g} s")
    error.rank = absent
    raise error


def _entries(store: Any, size: int, call: bytes) -> list[bytes]:
    """What the ranks have answered to `call`. At least one is empty until all have."""
    keys = [_answer(peer) for peer in range(size)]
    answers = store.multi_get(keys) if store.check(keys) else [b""]
    return [answer[len(call) :] if answer.startswith(call) else b"" for answer in answers]


def _polls(timeout: float) -> Iterator[None]:
    """The store's own wait would not let Ctrl-C through."""
    deadline, pause = time.monotonic() + timeout, 0.001
    yield
    while time.monotonic() < deadline:
        time.sleep(pause := min(2 * pause, 0.1))
        yield


def _get(store: Any, key: str) -> bytes:
    return bytes(store.get(key)) if store.check([key]) else b""


def _split(roster: bytes) -> list[bytes]:
    return [bytes.fromhex(line.decode()) for line in roster.split()]


def _answer(rank: int) -> str:
    return f"tensorwire/answer/{rank}"


def _roster(call: bytes) -> str:
    return f"tensorwire/roster/{call.hex()}"
