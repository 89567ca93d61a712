"""Stand-ins for what a pickle of NumPy's numbers and arrays calls.

NumPy's own would take a type of objects from the file, and so follow addresses that the file gives.
"""

import pickle
import re
from typing import Any

import numpy as np


class _DType:
    def __init__(self, code: object, *_: object) -> None:
        if not isinstance(code, str) or not re.fullmatch(r"[biufc]\d\d?", code):
            raise pickle.UnpicklingError(f"NumPy's type {code!r} is no number")
        self.code, self.is_big_endian = code, False

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.is_big_endian = state[1] == ">"


class _Array:
    """A pickle makes an array before it gives the elements. This is saved through DLPack."""

    def __init__(self, *_: object) -> None:
        self._array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_column_major, data = state
        elements = _elements(dtype, data)
        self._array = elements.reshape(shape, order="F" if is_column_major else "C")

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)


def _scalar(dtype: object, data: bytes) -> Any:
    (number,) = _elements(dtype, data)
    return number


def _elements(dtype: object, data: bytes) -> Any:
    """In this machine's byte order."""
    if type(dtype) is not _DType:
        raise pickle.UnpicklingError("an array's type is not NumPy's")
    return np.frombuffer(data, "<>"[dtype.is_big_endian] + dtype.code).astype(dtype.code)


STAND_INS: list[tuple[Any, str]] = [
    (_DType, "numpy.dtype"),
    (_Array, "numpy.ndarray"),
    (lambda: b"", "builtins.bytes"),  # An empty array's elements.
    *((_Array, f"numpy.{home}.multiarray._reconstruct") for home in ("core", "_core")),
    *((_scalar, f"numpy.{home}.multiarray.scalar") for home in ("core", "_core")),
]
"""Each with the name that it answers to."""
