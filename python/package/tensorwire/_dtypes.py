"""Element types: the format's names, and what NumPy and PyTorch call them."""

import functools
import importlib
from typing import Any

import ml_dtypes
import numpy as np

from ._errors import UnsupportedError

_IN_NUMPY = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
_IN_ML_DTYPES = (
    *("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz"),
    *("float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
)

FLOAT4 = "float4_e2m1fn"
"""The one sub-byte type that PyTorch has: it keeps pairs packed, along the last axis."""

SUB_BYTE = frozenset(
    ["bit", "int2", "int4", "uint2", "uint4", "float6_e2m3fn", "float6_e3m2fn", FLOAT4]
)
"""The types that are stored packed, and that NumPy holds one to a byte."""

NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(getattr(ml_dtypes, name, name))
    for name in (*_IN_NUMPY, *_IN_ML_DTYPES, *(SUB_BYTE - {"bit"}))
}
_NUMPY_NAMES = {dtype: name for name, dtype in NUMPY_DTYPES.items()}


def library(name: str) -> Any:
    """Imports the optional package that an item is to be loaded with."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        hint = "install it, or pass framework='numpy'"
        raise UnsupportedError(f"loading this needs {name}: {hint}") from error


@functools.cache
def torch_dtypes() -> dict[str, Any]:
    """PyTorch's types, by the format's names."""
    torch = library("torch")
    names = {name: name for name in (*_IN_NUMPY, *_IN_ML_DTYPES)} | {FLOAT4: FLOAT4 + "_x2"}
    return {name: getattr(torch, alias) for name, alias in names.items() if hasattr(torch, alias)}


@functools.cache
def _torch_names() -> dict[Any, str]:
    return {dtype: name for name, dtype in torch_dtypes().items()}


def name_of_dtype(dtype: Any) -> str:
    """The format's name for a NumPy type of either byte order, or for a PyTorch type."""
    if isinstance(dtype, np.dtype):
        name = _NUMPY_NAMES.get(dtype if dtype.isnative else dtype.newbyteorder())
    else:
        name = _torch_names().get(dtype)
    if name is None:
        raise TypeError(f"the format has no element type for {dtype}")
    return name


def name_of_given(dtype: Any) -> str:
    """The format's name for a caller's `dtype`: that name, or a type of any framework."""
    if isinstance(dtype, str):
        return dtype
    return name_of_dtype(dtype if type(dtype).__module__ == "torch" else np.dtype(dtype))


def shown(name: str) -> str:
    """The type that the elements have once they are loaded."""
    return "bool" if name == "bit" else name


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy's type for one of the format's."""
    if shown(name) not in NUMPY_DTYPES:
        raise UnsupportedError(f"NumPy has no element type {name!r}")
    return NUMPY_DTYPES[shown(name)]


def torch_dtype(name: str) -> Any:
    """PyTorch's type for one of the format's."""
    if shown(name) not in torch_dtypes():
        raise UnsupportedError(f"PyTorch has no element type {name!r}")
    return torch_dtypes()[shown(name)]
