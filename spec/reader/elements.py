"""Element types, shapes and the buffers that hold arrays of them (items.md, "Tensors")."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod

from .errors import Json, require
from .fields import Fields
from .frames import ceil_div


@dataclass(frozen=True)
class Dtype:
    number: int
    name: str
    bits: int

    def statement(self) -> str | Json:
        return {"name": self.name, "bits": self.bits} if self.number == 255 else self.name


WIDTHS = {
    "bool": 8, "bit": 1,
    "int2": 2, "int4": 4, "int8": 8, "int16": 16, "int32": 32, "int64": 64,
    "uint2": 2, "uint4": 4, "uint8": 8, "uint16": 16, "uint32": 32, "uint64": 64,
    "float16": 16, "bfloat16": 16, "float32": 32, "float64": 64,
    "complex64": 64, "complex128": 128,
    "float8_e4m3fn": 8, "float8_e4m3fnuz": 8, "float8_e5m2": 8, "float8_e5m2fnuz": 8,
    "float8_e8m0fnu": 8, "float6_e2m3fn": 6, "float6_e3m2fn": 6, "float4_e2m1fn": 4,
}  # fmt: skip
DTYPES = {n: Dtype(n, name, bits) for n, (name, bits) in enumerate(WIDTHS.items(), start=1)}
INTEGERS = {DTYPES[n].name for n in range(3, 15)}
WIDE_FLOATS = {DTYPES[n].name for n in range(15, 19)}
NARROW_FLOATS = {DTYPES[n].name for n in range(21, 29)}


def read_dtype(fields: Fields) -> Dtype:
    if not fields.skip(255):
        return fields.choice("element type", DTYPES)
    name, bits = fields.string(), fields.varint(32)
    require(name and name not in WIDTHS, "an extension type has a name of its own")
    require(0 < bits < 8 or (bits and bits % 8 == 0), "a width is 1 to 7, or whole bytes")
    return Dtype(255, name, bits)


def read_shape(fields: Fields) -> list[int]:
    shape = fields.list_of(fields.varint)
    require(len(shape) <= 64, "a shape has at most 64 extents")
    return shape


def byte_len(dtype: Dtype, dimensions: Sequence[int]) -> int:
    require(prod(filter(None, dimensions)) < 2**63, "an array has fewer than 2^63 elements")
    length = ceil_div(prod(dimensions) * dtype.bits, 8)
    require(length < 2**63, "an array has fewer than 2^63 bytes")
    return length


@dataclass
class Buffer:
    """A buffer that is due, and what has come of it."""

    length: int
    # Called after each block with the buffer and where that block starts in it.
    check: Callable[["Buffer", int], object] = lambda buffer, start: None
    data: bytearray = field(default_factory=bytearray)

    @property
    def left(self) -> int:
        return self.length - len(self.data)

    def add(self, block: bytes) -> None:
        self.data += block
        self.check(self, len(self.data) - len(block))


def array(dtype: Dtype, dimensions: Sequence[int]) -> Buffer:
    used = prod(dimensions) * dtype.bits % 8

    def check(buffer: Buffer, _start: int) -> None:
        if used and not buffer.left:
            require(not buffer.data[-1] >> used, "the bits after the last element are zero")

    return Buffer(byte_len(dtype, dimensions), check)


def indices(dtype: Dtype, dimensions: Sequence[int], rule: Callable[[int, int], None]) -> Buffer:
    """An index buffer. `rule` sees the number and the value of each index, in order."""
    width, signed = dtype.bits // 8, dtype.name.startswith("int")

    def check(buffer: Buffer, start: int) -> None:
        for at in range(start, len(buffer.data), width):
            index = int.from_bytes(buffer.data[at : at + width], "little", signed=signed)
            require(index >= 0, "no index is negative")
            rule(at // width, index)

    return Buffer(byte_len(dtype, dimensions), check)
