"""Items to Python state.

A recorded type selects from a fixed set of classes, so nothing that a file names is ever imported
or called. One that is unknown, or does not fit its item, is ignored.
"""

import json
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import _arrays, _native, _sparse
from . import _attributes as attr
from ._arrays import Array
from ._dtypes import SUB_BYTE, library, name_of_given, torch_dtype
from ._errors import AmbiguousError, Error, InvalidError, Key, Path, located
from ._foreign import to_jax
from ._native import Node
from ._plain import restored, restored_key

Framework = Literal["numpy", "torch", "jax"]
Members = Sequence[tuple[Key | None, Any]]


@dataclass
class _Tied:
    """The first copy of a tied weight."""

    description: tuple[object, ...]
    data: Any
    array: Array
    attributes: dict[str, Any]
    result: Any


class Decoder:
    """Builds Python objects, and ties the equal copies among those that it has built."""

    def __init__(
        self, framework: Framework | None = None, device: Any = None, dtype: Any = None
    ) -> None:
        if framework not in (None, "numpy", "torch", "jax"):
            raise ValueError(f"framework is 'numpy', 'torch', 'jax' or None, not {framework!r}")
        if device is not None and framework == "numpy":
            raise ValueError("NumPy has no devices: leave out framework or device")
        self.framework = framework if device is None else framework or "torch"
        self.device = device
        self.dtype = None if dtype is None else name_of_given(dtype)
        if self.dtype is not None:
            _native.is_cast("float32", self.dtype)
        self._ties: dict[int, _Tied] = {}

    def fresh(self) -> "Decoder":
        """A decoder with the same options, which holds on to no earlier weight."""
        return Decoder(self.framework, self.device, self.dtype)

    def item(self, node: Node, path: Path) -> Any:
        """The object for a node that was read whole."""
        try:
            if node.kind == "tensor":
                return self._tensor(node)
            if node.kind == "value":
                return restored(self._value(node), node.attributes, self.framework)
            return self.group(node.kind, node.attributes, self.members(node.take_members(), path))
        except Error as error:
            raise located(error, path) from None

    def state(self, kind: str | None, nodes: Sequence[Node]) -> Any:
        """The object for all of a stream's top-level items, which were read whole."""
        return self.root(kind, nodes[0] if nodes else None, self.members(nodes, ()))

    def members(self, nodes: Sequence[Node], parent: Path) -> Members:
        """The key and object of each node."""
        return [
            (key_of(node), self.item(node, child(parent, node, position)))
            for position, node in enumerate(nodes)
        ]

    def group(self, kind: str, attributes: dict[str, Any], members: Members) -> Any:
        """A map, list or tuple of objects that have been built, or what it stands for."""
        return restored(self._container(kind, attributes, members), attributes, self.framework)

    def _container(self, kind: str, attributes: dict[str, Any], members: Members) -> Any:
        type_name = attributes.get(attr.TYPE)
        if kind == "map" and type_name == attr.PARAM_GROUPS:
            return [_listing_parameters(group) for _, group in members]
        if kind == "map":
            classes: dict[Any, Any] = {attr.ORDERED_DICT: OrderedDict, attr.COUNTER: Counter}
            mapping = classes.get(type_name, dict)(dict(members))
            if type_name in classes and attr.METADATA in attributes:
                mapping._metadata = _versions(attributes[attr.METADATA])
            return mapping
        values = [value for _, value in members]
        is_size = type_name == attr.SIZE and all(type(extent) is int for extent in values)
        if is_size and self.framework in (None, "torch"):
            return library("torch").Size(values)
        return values if kind == "list" else tuple(values)

    def root(self, kind: str | None, first: Node | None, members: Members) -> Any:
        """What a stream's top-level items make together. `first` is the head of the first."""
        keyed = all(key is not None for key, _ in members)
        if kind == "single" and len(members) == 1:
            return members[0][1]
        # The format lets a root's kind not fit the items. It then counts as not recorded.
        if kind not in ("list", "tuple"):
            kind = "map" if keyed else "list"
        if kind == "map":
            for key, count in Counter(key for key, _ in members).items():
                if count > 1:
                    raise AmbiguousError(f"the key {key!r} repeats: use Reader to get every item")
        attributes = {
            name.removeprefix(attr.ROOT): value
            for name, value in (first.attributes if first else {}).items()
            if name.startswith(attr.ROOT)
        }
        return self.group(kind, attributes, members)

    def wants_torch(self, attributes: dict[str, Any]) -> bool:
        """Whether a tensor with these attributes goes to PyTorch."""
        if self.framework is not None:
            return self.framework == "torch"
        return attributes.get(attr.TYPE) in (attr.TENSOR, attr.PARAMETER)

    def dtype_of(self, head: Node) -> str:
        """The type that a tensor's elements are to have."""
        is_cast = self.dtype and not is_scalar(head) and _native.is_cast(head.dtype, self.dtype)
        return self.dtype if self.dtype and is_cast else head.dtype

    def cast(self, head: Node, data: Any) -> Any:
        """A tensor's elements, as `dtype_of` it."""
        dtype = self.dtype_of(head)
        return data if dtype == head.dtype else _native.cast(data, head.dtype, dtype)

    def dense(self, data: Any, dtype: str, shape: Sequence[int], torch: bool) -> Array:
        """An array over row-major bytes, or a tensor on the device."""
        if not torch:
            return _arrays.to_numpy(data, dtype, shape)
        return self._placed(_arrays.to_torch(data, dtype, shape))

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

    def _placed(self, tensor: Array) -> Array:
        return tensor if self.device is None else tensor.to(self.device)

    def _value(self, node: Node) -> Any:
        value, type_name = node.value, node.attributes.get(attr.TYPE)
        if isinstance(value, bytes):
            if type_name == attr.INT:
                return int.from_bytes(value, "little", signed=True)
            if type_name == attr.NUMPY_BYTES:
                return np.bytes_(value)
            if type_name == attr.STR:
                try:
                    return value.decode(errors="surrogatepass")
                except UnicodeError as error:
                    raise InvalidError(f"a string is not UTF-8: {error}") from None
        return np.str_(value) if type_name == attr.NUMPY_STR and isinstance(value, str) else value

    def _tensor(self, node: Node) -> Any:
        attributes, layout = node.attributes, node.layout
        type_name, torch = attributes.get(attr.TYPE), self.wants_torch(attributes)
        if is_scalar(node):
            scalar = _arrays.to_numpy(node.take_dense(), node.dtype, ())[()]
            return scalar.item() if type_name == attr.COMPLEX else scalar
        if torch and layout in _sparse.LAYOUTS:
            tensor = _sparse.join_torch(node, attributes.get(attr.COALESCED) is True)
            tensor = tensor.to(torch_dtype(self.dtype_of(node)))
            return self.dressed(self._placed(tensor), attributes)
        is_scipy = type_name in _sparse.SCIPY_TYPES and _sparse.SCIPY_TYPES[type_name] == layout
        if is_scipy and self.framework is None and self.dtype_of(node) == node.dtype:
            return _sparse.join_scipy(node, str(type_name))
        by_columns = layout == "column-major" and node.dtype not in SUB_BYTE
        data = node.take_buffers()[0] if by_columns else node.take_dense()
        return self._over(node, self.cast(node, data), by_columns)

    def _over(self, head: Node, data: Any, by_columns: bool) -> Any:
        """The array or tensor for `head` whose elements are the buffer `data`."""
        attributes, tie = head.attributes, head.tie
        torch = self.wants_torch(attributes)
        description = (dtype := self.dtype_of(head)), head.shape, by_columns, torch
        first = None if tie is None else self._ties.get(tie)
        if first and first.description == description and _same_bytes(first.data, data):
            if _own(first.attributes) == _own(attributes):
                return first.result
            return self.dressed(first.array, attributes)
        array = self.dense(data, dtype, head.shape[:: -1 if by_columns else 1], torch)
        array = _arrays.transposed(array) if by_columns else array
        result = self.dressed(array, attributes)
        if tie is not None:
            self._ties.setdefault(tie, _Tied(description, data, array, attributes, result))
        return result


def is_scalar(head: Node) -> bool:
    """Whether a tensor stands for one of NumPy's or Python's numbers."""
    return not head.shape and head.attributes.get(attr.TYPE) in (attr.NUMPY_SCALAR, attr.COMPLEX)


def key_of(node: Node) -> Any:
    """The key that an item had in Python."""
    return restored_key(node.key, node.attributes)


def child(parent: Path, node: Node, position: int) -> Path:
    """The path of a member. One without a key counts by its position."""
    key = node.key
    return (*parent, position if key is None else key)


def _listing_parameters(group: Any) -> Any:
    is_keyed = isinstance(group, dict) and isinstance(group.get("params"), dict)
    return group | {"params": list(group["params"])} if is_keyed else group


def _own(attributes: dict[str, Any]) -> tuple[object, object]:
    return attributes.get(attr.TYPE), attributes.get(attr.REQUIRES_GRAD)


def _same_bytes(first: Any, second: Any) -> bool:
    ours, theirs = np.frombuffer(first, np.uint8), np.frombuffer(second, np.uint8)
    steps = [slice(start, start + (1 << 18)) for start in range(0, len(ours), 1 << 18)]
    return all(np.array_equal(ours[step], theirs[step]) for step in steps)


def _versions(text: Any) -> OrderedDict[str, Any]:
    try:
        return OrderedDict(json.loads(text))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidError(f"the attribute {attr.METADATA} is not a JSON object: {error}") from None
