"""The one exception, whose kinds are those of frames.md, "Errors"."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Json = dict[str, Any]


class StreamError(Exception):
    """A broken rule. Code that does not know where it stands leaves the offset to `located`."""

    def __init__(self, kind: str, reason: str, offset: int | None = None) -> None:
        self.kind, self.reason, self.offset = kind, reason, offset

    def __str__(self) -> str:
        return f"{self.kind} at offset {self.offset}: {self.reason}"

    def statement(self) -> Json:
        return {"kind": self.kind, "offset": self.offset}


def require(holds: object, rule: str, kind: str = "Invalid") -> None:
    if not holds:
        raise StreamError(kind, f"expected that {rule}")


@contextmanager
def located(offset: int) -> Iterator[None]:
    """Gives `offset` to any error that does not have one yet."""
    try:
        yield
    except StreamError as error:
        if error.offset is None:
            error.offset = offset
        raise
