"""Dense NumPy arrays and PyTorch tensors, to and from the format's bytes.

Contiguous host memory is shared. All else, whether strided, byte-swapped, conjugated or on a
device, is staged through the host a piece at a time. A tensor's storage can be resized or freed
whenever Python code runs, so it is checked before each use.
"""

import sys
import threading
from collections.abc import Generator, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _device, _native
from ._dtypes import FLOAT4, SUB_BYTE, name_of_dtype, numpy_dtype, torch_dtype
from ._errors import MisuseError, Path, name_of
from ._native import Lease, fits_storage
from ._native import identity as identity
from ._native import to_numpy as to_numpy
from ._native import to_torch as to_torch
from ._pin import Pin

Array = Any
"""A `numpy.ndarray` or a strided `torch.Tensor`. PyTorch is optional, so it cannot be named."""
Bytes = NDArray[np.uint8]

STAGING_BYTES = 4 << 20

if sys.byteorder != "little":
    raise ImportError("tensorwire's Python package needs a little-endian machine")


def is_torch(value: object) -> bool:
    """Whether `value` is a PyTorch tensor. This never imports PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_dense_torch(value: Any) -> bool:
    """Whether `value` is a strided PyTorch tensor."""
    return is_torch(value) and value.layout == sys.modules["torch"].strided


def is_dtensor(value: object) -> bool:
    """Whether `value` is a DTensor. This never imports PyTorch."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def check_addressable(tensor: Array) -> None:
    """Refuses a PyTorch tensor whose elements are not simply in its storage."""
    import torch

    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise TypeError(f"{type(tensor).__name__} is a subclass of Tensor that is not supported")
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.is_mkldnn:
        flags = ("meta", "nested", "quantized", "mkldnn")
        kind = next(flag for flag in flags if getattr(tensor, f"is_{flag}"))
        raise TypeError(f"a {kind} tensor is not supported")
    if tensor.layout is torch.strided and not fits_storage(tensor):
        raise TypeError("the tensor's storage has been freed or shrunk")


def check_in_place(array: Array) -> None:
    """Refuses a tensor whose storage has been freed or shrunk since it was first checked."""
    if not isinstance(array, np.ndarray) and not is_dtensor(array) and not fits_storage(array):
        raise MisuseError("a tensor's storage was resized or freed while it was in use")


def check_writable(array: Array, path: Path) -> None:
    """Refuses an array that cannot be read into."""
    if _native.is_fillable(array):
        return
    try:
        if not isinstance(array, np.ndarray):
            check_addressable(array)
        elif not array.flags.writeable:
            raise TypeError("the array is read-only")
        describe(array)
        if not _native.lies_apart(array):
            raise TypeError("its strides make elements overlap")
    except TypeError as error:
        raise TypeError(f"cannot read into {name_of(path)}: {error}") from None


def mark_changed(array: Array) -> None:
    """As `count_write` for any array, unless the memory has gone meanwhile."""
    check_in_place(array)
    if not isinstance(array, np.ndarray):
        count_write(array)


def count_write(tensor: Array) -> None:
    """Tells autograd of a write that goes past PyTorch."""
    if not tensor.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def describe(array: Array) -> tuple[str, tuple[int, ...]]:
    """The element type and shape that `array` has in the format."""
    dtype, shape = name_of_dtype(array.dtype), tuple(array.shape)
    if dtype == FLOAT4 and not isinstance(array, np.ndarray):
        if not shape:
            raise TypeError("a float4_e2m1fn_x2 tensor needs an axis to hold its pairs")
        shape = (*shape[:-1], 2 * shape[-1])
    return dtype, shape


def transposed(array: Array) -> Array:
    """A view with the axes reversed: what is column-major in one is row-major in the other."""
    if isinstance(array, np.ndarray):
        return array.T
    check_in_place(array)
    return array.detach().permute(tuple(reversed(range(array.ndim))))


def shared_bytes(array: Array) -> Bytes | Lease | None:
    """The array's own memory, if that is its elements in row-major order on the host."""
    if isinstance(array, np.ndarray):
        if array.flags.c_contiguous and array.dtype.isnative:
            return np.asarray(array).reshape(-1).view(np.uint8)
        return None
    if array.numel() == 0:
        return np.empty(0, np.uint8)
    if not on_host(array) or not array.is_contiguous() or array.is_conj() or array.is_neg():
        return None
    return Lease(array.untyped_storage(), array.storage_offset() * array.itemsize, array.nbytes)


def bytes_over(array: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Bytes:
    """A view of host memory from the first element of `array` on, which keeps that memory alive."""
    owner: object
    if isinstance(array, np.ndarray):
        owner, data = array, (array.ctypes.data, not array.flags.writeable)
    else:
        # Tensor.numpy() would forbid resizing the storage for good, which FSDP needs to do.
        owner, data = Pin(array), (array.data_ptr(), False)
        check_in_place(array)
    interface = {"shape": shape, "strides": strides, "typestr": "|u1", "data": data, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def on_host(tensor: Array) -> bool:
    """Whether this process can address a PyTorch tensor's memory."""
    return bool(tensor.is_cpu)


def payload(array: Array, *, kept: bool = False) -> Iterator[Bytes | Lease]:
    """The format's bytes for the elements of `array` in row-major order, in pieces.

    Pieces that are all to be `kept` take no pinned memory, which would never be given back.
    """
    if isinstance(array, np.ndarray) and (dtype := name_of_dtype(array.dtype)) in SUB_BYTE:
        unpacked = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        yield np.asarray(_native.pack(dtype, unpacked))
    elif (shared := shared_bytes(array)) is not None:
        yield shared
    elif _device.is_streamed(array) and not kept:
        yield from _device.outgoing(pieces(array))
    else:
        for piece in pieces(array):
            staged, data = staging_for(piece)
            assign(staged, piece)
            yield data


def incoming(array: Array, dtype: str | None = None) -> Generator[Bytes | Lease, None, None]:
    """Buffers to fill in turn with the row-major elements of `array`, which has them at the end.

    For a GPU's tensor they may be of another `dtype`, and are cast there.
    """
    if array.nbytes and _device.is_streamed(array):
        mark_changed(array)
        yield from _device.incoming(pieces(array), dtype and torch_dtype(dtype))
        return
    shared = shared_bytes(array)
    if shared is None:
        for piece in pieces(array):
            staged, data = staging_for(piece)
            yield data
            assign(piece, staged)
        return
    mark_changed(array)
    if not isinstance(shared, Lease) or threading.active_count() == 1:
        yield shared
        return
    # Another thread could free the storage while a read has released the GIL.
    data = np.empty(min(len(shared), STAGING_BYTES), np.uint8)
    for start in range(0, len(shared), len(data)):
        part = shared[start : start + len(data)]
        yield data[: len(part)]
        part.fill(data[: len(part)])


def pieces(array: Array) -> Iterator[Array]:
    """Views that cover `array` in row-major order, none larger than the staging size."""
    if not isinstance(array, np.ndarray):
        array = array.detach()
    if array.nbytes <= STAGING_BYTES:
        yield array
        return
    rows = STAGING_BYTES // (array.nbytes // len(array))
    for start in range(0, len(array), rows or 1):
        check_in_place(array)
        yield from [array[start : start + rows]] if rows else pieces(array[start])


def staging_for(piece: Array) -> tuple[Array, Bytes]:
    """New contiguous host memory for the elements of `piece`: as an array, and as bytes."""
    data = np.empty(piece.nbytes, np.uint8)
    if isinstance(piece, np.ndarray):
        return data.view(numpy_dtype(name_of_dtype(piece.dtype))).reshape(piece.shape), data
    return to_torch(data, *describe(piece)), data


def assign(target: Array, source: Array) -> None:
    """Copies `source` into `target`, which is of the same framework, type and shape."""
    if isinstance(target, np.ndarray):
        target[...] = source
        return
    import torch

    _pins = [Pin(tensor) for tensor in (target, source) if tensor.is_cpu]
    check_in_place(target)
    check_in_place(source)
    target, source = target.detach(), source.detach()
    if name_of_dtype(target.dtype) == FLOAT4:  # PyTorch has few kernels for this type.
        target, source = target.view(torch.uint8), source.view(torch.uint8)
    with torch.inference_mode(target.is_inference()):
        target.copy_(source)
