"""Chosen pages of a KV cache, which travel without being gathered into a copy."""

import operator
from collections.abc import Iterable, Iterator

import numpy as np

from ._arrays import Array, check_addressable, describe, is_dense_torch
from ._dtypes import SUB_BYTE
from ._errors import MismatchError, MisuseError
from ._native import Node


class Pages:
    """Sequences of tokens that lie in some pages of a pool.

    `pool` is an array or tensor of `[pages, page_len, ...]`. `ids` is the block table: each
    sequence's pages in turn, which sequences may share. `lengths` has each sequence's length in
    tokens; by default there is one, which fills its pages.

    Written as an item, or as part of one, only the listed pages are sent, each once. Given as
    `into`, `ids` lists free pages, which are filled in order; the result is a new `Pages` whose
    `ids` and `lengths` describe what arrived in that pool.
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
        self.pool = pool
        self.ids = _integers(ids)
        self.lengths = [len(self.ids) * shape[1]] if lengths is None else _integers(lengths)
        if outside := [page for page in self.ids if not 0 <= page < shape[0]]:
            raise MisuseError(f"page {outside[0]} is out of bounds for a pool of {shape[0]}")
        needed = sum(-(-length // shape[1]) for length in self.lengths)
        if needed != len(self.ids) or min(self.lengths, default=0) < 0:
            raise MisuseError(f"the lengths need {needed} pages, but {len(self.ids)} are listed")

    def __repr__(self) -> str:
        return f"Pages(pool of {tuple(self.pool.shape)}, ids={self.ids}, lengths={self.lengths})"


def _integers(values: Iterable[int]) -> list[int]:
    # Iterating a device's tensor would fetch its elements one by one.
    return list(map(operator.index, values.tolist() if hasattr(values, "tolist") else values))


def split(pages: Pages) -> tuple[Node, list[Array]]:
    """The head of a paged tensor, and the arrays that make its payload."""
    dtype, (_, page_len, *token_shape) = describe(pages.pool)
    stored = {page: number for number, page in enumerate(dict.fromkeys(pages.ids))}
    counts = [page_len, len(stored), len(pages.lengths), len(pages.ids)]
    head = Node.tensor(dtype, [sum(pages.lengths), *token_shape], "paged", "int64", counts)
    indices = pages.lengths, [stored[page] for page in pages.ids]
    return head, [*(np.array(part, np.int64) for part in indices), *_runs(pages.pool, stored)]


def destinations(head: Node, free: Pages) -> list[Array]:
    """Where the payload of a paged tensor goes: its lengths, its block table, then its pages."""
    if head.kind != "tensor" or head.layout != "paged":
        raise MismatchError("expected pages that are not quantized")
    index_type, (page_len, count, sequences, table_len) = head.indexing
    dtype, (_, *page_shape) = describe(free.pool)
    found = head.dtype, [page_len, *head.shape[1:]]
    if found != (dtype, page_shape):
        raise MismatchError(f"expected pages of {dtype} {page_shape}, found {found[0]} {found[1]}")
    if len(set(free.ids[:count])) < count:
        raise MismatchError(f"{count} pages arrive, but fewer distinct ones are listed as free")
    indices = np.empty(sequences, index_type), np.empty(table_len, index_type)
    return [*indices, *_runs(free.pool, free.ids[:count])]


def received(free: Pages, lengths: Array, table: Array) -> Pages:
    """What has arrived in the first two `destinations`, by the ids of the receiving pool."""
    return Pages(free.pool, [free.ids[number] for number in table], lengths)


def _runs(pool: Array, ids: Iterable[int]) -> Iterator[Array]:
    """Views of the listed pages, with neighbours joined."""
    start = stop = 0
    for page in ids:
        if page != stop:
            yield pool[start:stop]
            start = page
        stop = page + 1
    yield pool[start:stop]
