"""Sparse tensors of PyTorch and SciPy, to and from the COO, CSR and CSC layouts."""

import sys
import warnings
from typing import Any

import numpy as np

from ._arrays import Array, to_numpy, to_torch
from ._dtypes import FLOAT4, SUB_BYTE, library, name_of_dtype
from ._errors import UnsupportedError
from ._native import Node

LAYOUTS = ("coo", "csr", "csc")
SCIPY_TYPES = {
    f"scipy.sparse.{layout}_{kind}": layout for layout in LAYOUTS for kind in ("array", "matrix")
}


def is_scipy(value: object) -> bool:
    """Whether `value` is one of SciPy's sparse containers. This never imports SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def split_scipy(matrix: Any) -> tuple[Node, list[Array]]:
    """The head of a SciPy matrix, and the arrays that make its payload."""
    if matrix.format == "coo":
        index_type = np.result_type(*matrix.coords)
        indices = [axis.astype(index_type, copy=False) for axis in matrix.coords]
        return _split(matrix, "coo", indices, matrix.data, matrix.ndim)
    if matrix.format not in LAYOUTS or matrix.ndim != 2:
        kind = f"{matrix.ndim}-D {type(matrix).__name__}"
        raise TypeError(f"the format has no layout for a {kind}: use .tocoo()")
    indices = [matrix.indptr, matrix.indices[: matrix.nnz].astype(matrix.indptr.dtype, copy=False)]
    return _split(matrix, matrix.format, indices, matrix.data[: matrix.nnz])


def split_torch(tensor: Any) -> tuple[Node, list[Array]]:
    """The head of a sparse PyTorch tensor, and the tensors that make its payload."""
    tensor, layout = tensor.detach(), str(tensor.layout).removeprefix("torch.sparse_")
    if layout == "coo":
        return _split(tensor, layout, [tensor._indices()], tensor._values(), tensor.sparse_dim())
    if layout not in LAYOUTS or tensor.ndim != 2:
        kind = f"{tensor.ndim}-D {tensor.layout} tensor"
        raise TypeError(f"the format has no layout for a {kind}: use .to_sparse_coo()")
    if layout == "csr":
        indices = [tensor.crow_indices(), tensor.col_indices()]
    else:
        indices = [tensor.ccol_indices(), tensor.row_indices()]
    return _split(tensor, layout, indices, tensor.values())


def _split(
    whole: Any, layout: str, indices: list[Array], values: Array, *sparse_rank: int
) -> tuple[Node, list[Array]]:
    dtype, index_type = name_of_dtype(values.dtype), name_of_dtype(indices[0].dtype)
    if dtype in SUB_BYTE:
        raise TypeError(f"a sparse tensor of {dtype} is not supported")
    head = Node.tensor(dtype, whole.shape, layout, index_type, [len(values), *sparse_rank])
    return head, [*indices, values]


def join_scipy(node: Node, type_name: str) -> Any:
    """The SciPy container of this name, over the node's buffers."""
    container = getattr(library("scipy.sparse"), type_name.rpartition(".")[2])
    *indices, values = _parts(node)
    arguments = (values, tuple(indices[0])) if node.layout == "coo" else (values, *indices[::-1])
    try:
        return container(arguments, shape=node.shape)
    except (TypeError, ValueError) as error:
        raise UnsupportedError(f"SciPy cannot hold this tensor: {error}") from None


def join_torch(node: Node, coalesced: bool) -> Any:
    """A sparse PyTorch tensor over the node's buffers."""
    torch = library("torch")
    if node.dtype == FLOAT4:
        raise UnsupportedError(f"PyTorch has no sparse tensors of {FLOAT4}")
    *indices, values = _parts(node, to_torch)
    indices = [part if part.dtype.is_signed else part.long() for part in indices]
    # The codec has checked that every index is in bounds.
    options: dict[str, Any] = {"size": node.shape, "device": "cpu", "check_invariants": False}
    if node.layout == "coo":
        return torch.sparse_coo_tensor(indices[0].long(), values, is_coalesced=coalesced, **options)
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls these layouts a beta.
        layout = getattr(torch, f"sparse_{node.layout}")
        return torch.sparse_compressed_tensor(
            indices[0], indices[1], values, layout=layout, **options
        )


def _parts(node: Node, build: Any = to_numpy) -> list[Array]:
    index_type, (entries, *sparse_rank) = node.indexing
    *indices, values = node.take_buffers()
    if node.layout == "coo":
        shapes: list[tuple[int, ...]] = [(sparse_rank[0], entries)]
        value_shape = (entries, *node.shape[sparse_rank[0] :])
    else:
        shapes = [(node.shape[node.layout == "csc"] + 1,), (entries,)]
        value_shape = (entries,)
    parts = [build(data, index_type, shape) for data, shape in zip(indices, shapes, strict=True)]
    return [*parts, build(values, node.dtype, value_shape)]
