"""The arrays of JAX, and of any other library with DLPack. They pass as views of NumPy's."""

import sys
from typing import Any

import numpy as np

from . import _arrays
from . import _attributes as attr
from ._dtypes import library
from ._errors import UnsupportedError


def is_jax(value: object) -> bool:
    """Whether `value` is a JAX array. This never imports JAX."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def is_other_array(value: object) -> bool:
    """Whether `value` is an array that only DLPack tells us about."""
    is_known = isinstance(value, np.ndarray | type) or _arrays.is_torch(value) or is_jax(value)
    return hasattr(value, "__dlpack__") and not is_known


def reduced(item: Any) -> tuple[Any, dict[str, Any]] | None:
    """What is stored for a foreign array, and its attributes. None for anything else."""
    try:
        if is_jax(item):
            jax = sys.modules["jax"]
            if jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key):
                parts = {"data": jax.random.key_data(item), "impl": str(jax.random.key_impl(item))}
                return parts, {attr.TYPE: attr.JAX_KEY}
            return np.asarray(item), {attr.TYPE: attr.JAX}
        return (_through_dlpack(item), {}) if is_other_array(item) else None
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"its elements cannot be read: {error}") from error


def to_jax(array: Any, device: Any = None) -> Any:
    """A JAX array that may share the memory of a NumPy one."""
    jax = library("jax")
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise UnsupportedError(
            f"JAX would narrow {array.dtype}: turn on jax_enable_x64, or pass framework='numpy'"
        )
    return jax.device_put(array, device, may_alias=True)


def join_key(parts: dict[str, Any]) -> Any:
    """The key of a random generator that `reduced` took apart."""
    return library("jax").random.wrap_key_data(parts["data"], impl=parts["impl"])


def _through_dlpack(item: Any) -> Any:
    try:
        return np.from_dlpack(item)
    except (BufferError, RuntimeError):
        # NumPy takes neither bfloat16 and the like, nor a device's memory.
        return library("torch").from_dlpack(item)
