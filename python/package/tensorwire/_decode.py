"""The objects for the types that the extension's walk does not build.

A recorded type selects from a fixed set of classes, so nothing that a file names is ever imported
or called. One that is unknown, or does not fit its item, is ignored.
"""

import json
from collections import Counter, OrderedDict
from typing import Any, Literal

import numpy as np

from . import _arrays, _native, _sparse
from . import _attributes as attr
from ._arrays import Array
from ._dtypes import library, torch_dtype
from ._errors import InvalidError
from ._foreign import to_jax
from ._native import Node, is_scalar
from ._plain import restored

Framework = Literal["numpy", "torch", "jax"]

_MAPS: dict[Any, Any] = {attr.ORDERED_DICT: OrderedDict, attr.COUNTER: Counter}


class Decoder(_native.Decoder):
    """Builds Python objects, and ties the equal copies among those that it has built."""

    __slots__ = ()

    def fresh(self) -> "Decoder":
        """A decoder with the same options, which holds on to no earlier weight."""
        return Decoder(self.framework, self.device, self.dtype)

    def as_stored(self) -> "Decoder":
        """One for an object, which gets its state back as it gave it, in whatever framework."""
        return Decoder(dtype=self.dtype)

    def dressed(self, array: Array, attributes: dict[str, Any]) -> Any:
        """Makes an array JAX's, or a tensor the parameter or leaf of autograd that it was."""
        if isinstance(array, np.ndarray):
            was_jax = self.framework is None and attributes.get(attr.TYPE) == attr.JAX
            return to_jax(array, self.device) if was_jax or self.framework == "jax" else array
        differentiable = array.is_floating_point() or array.is_complex()
        requires_grad = differentiable and attributes.get(attr.REQUIRES_GRAD) is True
        if attributes.get(attr.TYPE) == attr.PARAMETER:
            return library("torch").nn.Parameter(array, requires_grad)
        return array.detach().requires_grad_() if requires_grad else array

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.framework, self.device, self.dtype)

    def _restored(self, data: Any, attributes: dict[str, Any]) -> Any:
        """What a plain value or container with a recorded type stands for."""
        match data, attributes[attr.TYPE]:
            case dict(), attr.PARAM_GROUPS:
                return [_listing_parameters(group) for group in data.values()]
            case dict(), type_name if type_name in _MAPS:
                mapping = _MAPS[type_name](data)
                if attr.METADATA in attributes:
                    mapping._metadata = _versions(attributes[attr.METADATA])
                return mapping
            case list() | tuple(), attr.SIZE if self.framework in (None, "torch"):
                is_size = all(type(extent) is int for extent in data)
                return library("torch").Size(data) if is_size else data
            case bytes(), attr.INT:
                return int.from_bytes(data, "little", signed=True)
            case bytes(), attr.STR:
                return _text(data)
            case bytes(), attr.NUMPY_BYTES:
                return np.bytes_(data)
            case str(), attr.NUMPY_STR:
                return np.str_(data)
        return restored(data, attributes, self.framework)

    def _rare_tensor(self, node: Node) -> Any:
        """The object for a number or a sparse tensor, or None if that is to be made dense."""
        attributes = node.attributes
        type_name, dtype = attributes.get(attr.TYPE), self.dtype_of(node)
        if is_scalar(node):
            scalar = _arrays.to_numpy(node.take_dense(), dtype, ())[()]
            return scalar.item() if type_name == attr.COMPLEX else scalar
        if self.wants_torch(node):
            tensor = _sparse.join_torch(node, attributes.get(attr.COALESCED) is True)
            return self.dressed(tensor.to(self.device, torch_dtype(dtype)), attributes)
        is_scipy = _sparse.SCIPY_TYPES.get(str(type_name)) == node.layout
        if is_scipy and self.framework is None and dtype == node.dtype:
            return _sparse.join_scipy(node, str(type_name))
        return None


def _listing_parameters(group: Any) -> Any:
    is_keyed = isinstance(group, dict) and isinstance(group.get("params"), dict)
    return group | {"params": list(group["params"])} if is_keyed else group


def _text(data: bytes) -> str:
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeError as error:
        raise InvalidError(f"a string is not UTF-8: {error}") from None


def _versions(text: Any) -> OrderedDict[str, Any]:
    try:
        return OrderedDict(json.loads(text))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidError(f"the attribute {attr.METADATA} is not a JSON object: {error}") from None
