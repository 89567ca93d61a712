"""Lists of numbers that are one value (items.md, "Packed lists")."""

from dataclasses import dataclass
from typing import Any

from .elements import read_dtype
from .errors import Json, require
from .fields import Fields
from .frames import CRITICAL

PACKED_LIST = "packed-list"
# The numbers of the element types that a list may have.
ELEMENT_TYPES = (1, 5, 6, 7, 8, 11, 12, 13, 14, 18)


@dataclass
class Packing:
    kind: str
    dtype: str
    width: int

    def statement(self, data: bytearray) -> Json:
        starts = range(0, len(data), self.width)
        return {self.kind: [self._number(data[at : at + self.width]) for at in starts]}

    def _number(self, element: bytearray) -> Any:
        if self.dtype == "bool":
            return element[0] != 0
        if self.dtype == "float64":
            return {"float": element[::-1].hex()}
        return {"int": str(int.from_bytes(element, "little", signed=self.dtype.startswith("int")))}


def read_packing(flags: int, data: bytes) -> Packing:
    require(flags == CRITICAL and len(data) == 2 and data[0] < 2, "the field is well formed")
    require(data[1] in ELEMENT_TYPES, f"a list can be of element type {data[1]}", "Unsupported")
    dtype = read_dtype(Fields(data[1:]))
    return Packing(("list", "tuple")[data[0]], dtype.name, dtype.bits // 8)
