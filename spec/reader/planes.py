"""Compressed blocks (codings.md, "Planes")."""

from .errors import require
from .fields import Fields
from .frames import ceil_div

RAW, PLANES = 0, 1
TILE_BYTES = 1 << 16
MAX_STEPS = 32
END_RAW, END_RUNS, FIELD, ONE, THREE = range(5)


def decompress(stored: bytes, length: int) -> bytes:
    """The `length` logical bytes of a compressed block."""
    require(len(stored) <= length + 1, "a compressed block is at most a byte longer")
    fields = Fields(stored)
    method = fields.u8()
    require(method in (RAW, PLANES), "the method is one of compression")
    logical = fields.take(length) if method == RAW else read_planes(fields, length)
    fields.finish()
    return logical


def read_planes(fields: Fields, length: int) -> bytes:
    width, skip = fields.u8(), fields.u8()
    require(width in (0, 1, 2, 4, 8), "a word has 1, 2, 4 or 8 bytes, or two nibbles")
    require(skip <= (7 if width > 1 else 0), "skip suits the width")
    word_bytes = width or 1
    body, logical = length - length % word_bytes, bytearray()
    for start in range(0, body, TILE_BYTES):
        count = min(TILE_BYTES, body - start) // word_bytes
        planes = [read_plane(fields, count) for _ in range(width or 2)]
        for values in zip(*planes, strict=True):
            logical += word(values, skip) if width else nibbles(*values)
    return bytes(logical) + fields.take(length - body)


def word(values: tuple[int, ...], skip: int) -> bytes:
    if not skip:
        return bytes(values)
    *lower, a, b = values
    kept = 0xFF >> skip
    return bytes([*lower, a & kept | b << (8 - skip) & 0xFF, a & ~kept | b >> skip])


def nibbles(low: int, high: int) -> bytes:
    require(low < 16 and high < 16, "a nibble is below 16")
    return bytes([low + 16 * high])


def read_plane(fields: Fields, count: int, steps_left: int = MAX_STEPS) -> list[int]:
    """The `count` values that a chain gives from its next link on."""
    tag = fields.u8()
    if tag == END_RAW:
        return list(fields.take(count))
    if tag == END_RUNS:
        return read_runs(fields, count)
    require(tag in (FIELD, ONE, THREE) and steps_left, "a chain is up to 32 steps, and an end")
    if tag == FIELD:
        mask = fields.u8()
        places = [place for place in range(8) if mask >> place & 1]
        require(len(places) in (1, 2, 4), "a field has 1, 2 or 4 bits")
        dealt = [
            sum((code >> n & 1) << place for n, place in enumerate(places))
            for code in read_codes(fields, count, len(places))
        ]
        rest = read_plane(fields, count, steps_left - 1)
        return [a ^ b for a, b in zip(rest, dealt, strict=True)]
    symbols = fields.take(1 if tag == ONE else 3)
    passed = int.from_bytes(fields.take(2), "little")
    codes = read_codes(fields, count, 1 if tag == ONE else 2)
    require(codes.count(0) == passed, "a step passes on as many values as it says")
    later = iter(read_plane(fields, passed, steps_left - 1))
    return [symbols[code - 1] if code else next(later) for code in codes]


def read_runs(fields: Fields, count: int) -> list[int]:
    values: list[int] = []
    while len(values) < count:
        value, length = fields.u8(), 1 + fields.varint()
        require(len(values) + length <= count, "runs come to exactly the plane's length")
        values += [value] * length
    return values


def read_codes(fields: Fields, count: int, bits: int) -> list[int]:
    data = fields.take(ceil_div(count * bits, 8))
    codes = [byte >> shift & (1 << bits) - 1 for shift in range(0, 8, bits) for byte in data]
    require(not any(codes[count:]), "bits that belong to no code are zero")
    return codes[:count]
