"""How much a reader takes on before it refuses."""

from dataclasses import dataclass
from numbers import Integral


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what a reader accepts. Past one it raises `OverLimitError`, which names it."""

    max_item_bytes: int = 64 << 30
    """The largest top-level item or dense form. By default, all that fits in a file passes."""
    max_descriptor_bytes: int = 16 << 20
    """The most bytes of key, attributes and shape in an item, or of metadata in a stream."""
    max_depth: int = 64
    """How deeply containers may nest. The format allows no more than 64."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not isinstance(limit, Integral):
                raise TypeError(f"{name} is an int, not {limit!r}")
            if not 0 <= int(limit) < 2**64:
                raise ValueError(f"{name} is from 0 to 2**64 - 1, not {limit}")
