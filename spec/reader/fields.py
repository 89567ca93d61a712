"""Reads the primitives of a descriptor (items.md, "Primitives")."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .errors import StreamError, require
from .frames import CRITICAL

T = TypeVar("T")


def utf8(data: bytes | bytearray) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise StreamError("Invalid", str(error)) from None


class Fields:
    """A cursor over one descriptor."""

    def __init__(self, descriptor: bytes) -> None:
        self.descriptor = descriptor
        self.at = 0

    def finish(self) -> None:
        require(self.at == len(self.descriptor), "the fields fill the descriptor")

    def take(self, count: int) -> bytes:
        self.at += count
        require(self.at <= len(self.descriptor), "a field ends within the descriptor")
        return self.descriptor[self.at - count : self.at]

    def u8(self) -> int:
        return self.take(1)[0]

    def skip(self, byte: int) -> bool:
        """Takes the next byte if it is `byte`."""
        found = self.descriptor.startswith(bytes([byte]), self.at)
        self.at += found
        return found

    def choice(self, what: str, known: Mapping[int, T]) -> T:
        """Reads one of the numbers that later writers may add to."""
        number = self.u8()
        require(number in known, f"{what} {number} is known", "Unsupported")
        return known[number]

    def varint(self, bits: int = 64) -> int:
        number = 0
        for shift in range(0, bits, 7):
            byte = self.u8()
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                require(byte or not shift, "a varint has its shortest form")
                break
        require(byte < 0x80 and number < 1 << bits, f"a varint is below 2^{bits}")
        return number

    def signed(self) -> int:
        number = self.varint()
        return ~(number >> 1) if number & 1 else number >> 1

    def blob(self) -> bytes:
        return self.take(self.varint())

    def string(self) -> str:
        return utf8(self.blob())

    def list_of(self, read: Callable[[], T]) -> list[T]:
        return [read() for _ in range(self.varint())]

    def value(self) -> Any:
        readers: dict[int, Callable[[], Any]] = {
            0: lambda: None,
            1: lambda: False,
            2: lambda: True,
            3: lambda: {"int": str(self.varint(128))},
            4: lambda: {"int": str(-self._magnitude())},
            5: lambda: {"float": self.take(8)[::-1].hex()},
            6: self.string,
            7: lambda: {"bytes": self.blob().hex()},
        }
        return self.choice("value kind", readers)()

    def attributes(self) -> list[list[Any]]:
        pairs = self.list_of(lambda: [self.string(), self.value()])
        require(len({name for name, _ in pairs}) == len(pairs), "no attribute comes twice")
        return pairs

    def extension_fields(self, known: Mapping[str, Callable[[int, bytes], None]]) -> None:
        """Gives the flags and data of each `known` field to its reader, and passes the others."""
        for _ in range(self.varint()):
            flags = self.u8()
            require(flags <= 3, "a field's flags are at most 3")
            name, data = self.string(), self.blob()
            if name in known:
                known[name](flags, data)
            else:
                require(
                    not flags & CRITICAL, f"the critical field {name!r} is known", "Unsupported"
                )

    def _magnitude(self) -> int:
        magnitude = self.varint(128)
        require(magnitude, "a negative integer is not zero")
        return magnitude
