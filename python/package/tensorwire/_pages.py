"""Chosen pages of a KV cache, which travel without being gathered into a copy."""

import operator
from collections.abc import Iterable

import numpy as np

from ._arrays import Array, check_addressable, describe, is_dense_torch
from ._dtypes import SUB_BYTE
from ._errors import InvalidError, MisuseError
from ._native import Node, Pool


class Pages:
    """Sequences of tokens that lie in some pages of a pool.

    `pool` is an array or tensor of `[pages, page_len, ...]`. `ids` is the block table: each
    sequence's pages in turn, which sequences may share. `lengths` has each sequence's length in
    tokens; by default there is one, which fills its pages.

    Written as an item, or as part of one, only the listed pages are sent, each once, with zeros
    past the end of a sequence. Given as `into`, `ids` lists free pages, which are filled in order;
    the result is a new `Pages` whose `ids` and `lengths` describe what arrived in that pool.
    """

    def __init__(self, pool: Array, ids: Iterable[int], lengths: Iterable[int] | None = None):
        if is_dense_torch(pool):
            check_addressable(pool)
        elif not isinstance(pool, np.ndarray):
            raise TypeError(f"{type(pool).__name__} is not a dense array or tensor")
        dtype, shape = describe(pool)
        if len(shape) < 2 or shape[1] == 0:
            raise MisuseError(f"a pool has the shape [pages, page_len, ...], not {shape}")
        if dtype in SUB_BYTE and isinstance(pool, np.ndarray):
            raise MisuseError(f"NumPy holds {dtype} unpacked, so it cannot be a pool")
        if shape[1] != pool.shape[1]:
            raise MisuseError(f"a pool of {dtype} needs an axis after page_len to hold its pairs")
        self.pool = pool
        self.ids = _integers(ids)
        self.lengths = [len(self.ids) * shape[1]] if lengths is None else _integers(lengths)
        try:
            Pool(dtype, shape).select(self.ids, self.lengths)
        except OverflowError:
            raise MisuseError("a page id or a length is negative, or out of bounds") from None
        except InvalidError as error:
            raise MisuseError(str(error)) from None

    def __repr__(self) -> str:
        return f"Pages(pool of {tuple(self.pool.shape)}, ids={self.ids}, lengths={self.lengths})"


def _integers(values: Iterable[int]) -> list[int]:
    # Iterating a device's tensor would fetch its elements one by one.
    return list(map(operator.index, values.tolist() if hasattr(values, "tolist") else values))


def split(pages: Pages) -> tuple[Node, list[Array]]:
    """The head of a paged tensor, and the arrays that make its payload."""
    pool = pages.pool
    head, indices, runs = Pool(*describe(pool)).select(pages.ids, pages.lengths)
    arrays: list[Array] = [np.asarray(buffer) for buffer in indices]
    page_len = pool.shape[1]
    zeros = np.zeros((page_len, pool[:1, :1].nbytes), np.uint8)
    for start, stop, tokens in runs:
        if tokens == page_len:
            arrays.append(pool[start:stop])
        else:
            arrays += [pool[start, :tokens], zeros[tokens:]]
    return head, arrays


def destinations(head: Node, free: Pages) -> list[Array]:
    """Where the payload of a paged tensor goes: its lengths, its block table, then its pages."""
    sizes, runs = Pool(*describe(free.pool)).allot(head, free.ids)
    indices = [np.empty(size, np.uint8) for size in sizes]
    return [*indices, *(free.pool[start:stop] for start, stop, _ in runs)]


def received(head: Node, free: Pages, lengths: Array, table: Array) -> Pages:
    """What has arrived in the first two `destinations`, by the ids of the receiving pool."""
    return Pages(free.pool, *Pool(*describe(free.pool)).table(head, free.ids, lengths, table))
