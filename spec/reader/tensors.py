"""Layouts and quantization: what they say, and which buffers they imply (items.md, "Tensors")."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .elements import (
    INTEGERS,
    NARROW_FLOATS,
    WIDE_FLOATS,
    Buffer,
    Dtype,
    array,
    byte_len,
    indices,
    read_dtype,
)
from .errors import Json, require
from .fields import Fields
from .frames import ceil_div


class Layout(NamedTuple):
    statement: Json
    index_buffers: list[Buffer]
    values: list[Buffer]


def read_tensor(fields: Fields, dtype: Dtype, shape: list[int]) -> tuple[Json, list[Buffer]]:
    """Reads what follows a tensor's shape."""
    layout = fields.choice("layout", LAYOUTS)(fields, dtype, shape)
    statement: Json = {"layout": layout.statement}
    parameters: list[Buffer] = []
    if not fields.skip(0):
        statement["quantization"], parameters = quantization(fields, dtype, shape)
    buffers = layout.index_buffers + parameters + layout.values
    byte_len(dtype, shape)
    require(sum(buffer.length for buffer in buffers) < 2**63, "a tensor has fewer than 2^63 bytes")
    return statement, buffers


def contiguous(name: str, _fields: Fields, dtype: Dtype, shape: list[int]) -> Layout:
    return Layout({"name": name}, [], [array(dtype, shape)])


def strided(fields: Fields, dtype: Dtype, shape: list[int]) -> Layout:
    strides, offset, stored = fields.list_of(fields.signed), fields.varint(), fields.varint()
    require(len(strides) == len(shape), "there is one stride for each axis")
    if all(shape):
        spans = [stride * (extent - 1) for stride, extent in zip(strides, shape, strict=True)]
        lowest = offset + sum(span for span in spans if span < 0)
        highest = offset + sum(span for span in spans if span > 0)
        require(lowest >= 0 and highest < stored, "each element is among those stored")
    statement = {"name": "strided", "strides": strides, "offset": offset, "stored": stored}
    return Layout(statement, [], [array(dtype, [stored])])


def coo(fields: Fields, dtype: Dtype, shape: list[int]) -> Layout:
    index, entries, sparse_rank = index_type(fields), fields.varint(), fields.varint()
    require(sparse_rank <= len(shape), "sparse_rank is at most the rank")

    def coordinate(n: int, value: int) -> None:
        require(value < shape[n // entries], "a coordinate is within its axis")

    return Layout(
        {"name": "coo", "index": index.name, "entries": entries, "sparse_rank": sparse_rank},
        [indices(index, [sparse_rank, entries], coordinate)],
        [array(dtype, [entries, *shape[sparse_rank:]])],
    )


def compressed(name: str, axis: int, fields: Fields, dtype: Dtype, shape: list[int]) -> Layout:
    index, entries = index_type(fields), fields.varint()
    require(len(shape) == 2, "the rank is 2")
    lines, previous = shape[axis], 0

    def pointer(n: int, value: int) -> None:
        nonlocal previous
        require(previous <= value <= entries, "pointers neither fall nor pass the entries")
        require(n > 0 or value == 0, "pointers start at 0")
        require(n < lines or value == entries, "pointers end at the number of entries")
        previous = value

    return Layout(
        {"name": name, "index": index.name, "entries": entries},
        [indices(index, [lines + 1], pointer), indices(index, [entries], below(shape[1 - axis]))],
        [array(dtype, [entries])],
    )


def paged(fields: Fields, dtype: Dtype, shape: list[int]) -> Layout:
    index = index_type(fields)
    sizes = {name: fields.varint() for name in ("page_len", "pages", "sequences", "table_len")}
    page_len, pages, sequences, table_len = sizes.values()
    require(shape and page_len, "the rank and page_len are at least 1")
    tokens = used = 0

    def check_sums() -> None:
        require((tokens, used) == (shape[0], table_len), "the sequences add up")

    def length(n: int, value: int) -> None:
        nonlocal tokens, used
        tokens, used = tokens + value, used + ceil_div(value, page_len)
        require(tokens <= shape[0], "a sequence is within the tokens that are left")
        if n == sequences - 1:
            check_sums()

    if not sequences:
        check_sums()
    return Layout(
        {"name": "paged", "index": index.name, **sizes},
        [indices(index, [sequences], length), indices(index, [table_len], below(pages))],
        [array(dtype, [pages, page_len, *shape[1:]])],
    )


def extension(fields: Fields, _dtype: Dtype, _shape: list[int]) -> Layout:
    name, parameters, lengths = fields.string(), fields.blob(), fields.list_of(fields.varint)
    require(name and len(lengths) <= 255, "an extension layout has a name and at most 255 buffers")
    statement = {"name": "extension", "extension": name, "parameters": parameters.hex()}
    return Layout(statement, [], [Buffer(length) for length in lengths])


LAYOUTS: dict[int, Callable[[Fields, Dtype, list[int]], Layout]] = {
    0: partial(contiguous, "row-major"),
    1: partial(contiguous, "column-major"),
    2: strided,
    3: coo,
    4: partial(compressed, "csr", 0),
    5: partial(compressed, "csc", 1),
    6: paged,
    255: extension,
}


def index_type(fields: Fields) -> Dtype:
    dtype = read_dtype(fields)
    require(dtype.name in {"int32", "int64", "uint32", "uint64"}, "indices have an index type")
    return dtype


def below(bound: int) -> Callable[[int, int], None]:
    return lambda _n, value: require(value < bound, f"an index is below {bound}")


class Scheme(NamedTuple):
    name: str
    elements: set[str]
    scales: set[str]
    zero_points: set[str]


SCHEMES = {
    1: Scheme(
        "affine", INTEGERS | NARROW_FLOATS, WIDE_FLOATS | NARROW_FLOATS, INTEGERS | WIDE_FLOATS
    ),
    2: Scheme("nf4", {"uint4"}, WIDE_FLOATS | NARROW_FLOATS, set()),
    3: Scheme("mx", NARROW_FLOATS | {"int2", "int4", "int8"}, {"float8_e8m0fnu"}, set()),
}
GRANULARITIES = {0: ("tensor", []), 1: ("channel", ["axis"]), 2: ("block", ["axis", "len"])}


def quantization(fields: Fields, dtype: Dtype, shape: list[int]) -> tuple[Json, list[Buffer]]:
    scheme = fields.choice("quantization scheme", SCHEMES)
    granularity, names = fields.choice("granularity", GRANULARITIES)
    sizes = {name: fields.varint() for name in names}
    scales = read_dtype(fields)
    zero_points = None if fields.skip(0) else read_dtype(fields)

    require(dtype.name in scheme.elements, "the scheme allows the elements' type")
    require(scales.name in scheme.scales, "the scheme allows the scales' type")
    require(scheme.name != "mx" or granularity == "block", "MX is per block")
    dimensions = list(shape) if granularity == "block" else [1] * len(shape)
    if granularity != "tensor":
        axis, block_len = sizes["axis"], sizes.get("len", 1)
        require(axis < len(shape) and block_len, "axis is below the rank and len at least 1")
        dimensions[axis] = ceil_div(shape[axis], block_len)

    statement = {"scheme": scheme.name, "granularity": granularity, **sizes, "scales": scales.name}
    buffers = [array(scales, dimensions)]
    if zero_points:
        require(zero_points.name in scheme.zero_points, "the scheme allows the zero points' type")
        statement["zero_points"] = zero_points.name
        buffers.append(array(zero_points, dimensions))
    return statement, buffers
