"""Deltas of one block (codings.md, "Deltas")."""

from bisect import bisect_right
from zlib import crc32

from .errors import require
from .fields import Fields
from .planes import decompress

UNCHANGED, SPARSE, DENSE, REPLACED = METHODS = range(2, 6)
SEGMENT_WORDS = 1 << 17


class Bits:
    """A cursor over bits, each byte's lowest first."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def bits(self, count: int) -> int:
        start, self.at = self.at, self.at + count
        require(self.at <= 8 * len(self.data), "a number ends within the block")
        around = int.from_bytes(self.data[start // 8 : self.at // 8 + 1], "little")
        return around >> start % 8 & (1 << count) - 1

    def zeros(self) -> int:
        count = 0
        while not self.bits(1):
            count += 1
        return count

    def rice(self, k: int) -> int:
        return (self.zeros() << k) + self.bits(k)

    def golomb(self, k: int) -> int:
        width = self.zeros() + k
        require(width <= 63, "a number has at most 63 bits")
        return (1 << width) + self.bits(width) - (1 << k)

    def ascending(self, count: int, bound: int) -> list[int]:
        """The specification's `list(count)`, whose numbers must be below `bound`."""
        require(count <= bound, "a list fits below its bound")
        numbers: list[int] = []
        if count:
            gap, k = (self.rice, self.golomb)[self.bits(1)], self.bits(4)
            for _ in range(count):
                numbers.append((numbers[-1] + 1 if numbers else 0) + gap(k))
            require(numbers[-1] < bound, "a list fits below its bound")
        return numbers

    def finish(self) -> None:
        left = 8 * len(self.data) - self.at
        require(left < 8 and not self.bits(left), "only zeros follow, to the end of a byte")


def apply(stored: bytes, base: bytes) -> bytes:
    """The result of a delta."""
    require(len(stored) <= len(base) + 10, "a delta is at most 10 bytes longer")
    fields = Fields(stored)
    method = fields.u8()
    require(method in METHODS, "the method is one of deltas")
    crcs = [fields.take(4) for _ in range(1 if method == UNCHANGED else 2)]
    require(checksum(base) == crcs[0], "the base is the delta's", "Mismatch")
    if method == UNCHANGED:
        fields.finish()
        return base
    if method == REPLACED:
        result = decompress(stored[fields.at :], len(base))
    else:
        width = fields.u8()
        require(width in (1, 2, 4, 8) and len(base) % width == 0, "the words fill the block")
        read = read_dense if method == DENSE else read_sparse
        words = read(stored[fields.at :], words_of(base, width), width)
        result = b"".join((word % 256**width).to_bytes(width, "little") for word in words)
    require(checksum(result) == crcs[1], "the result is the delta's", "Damaged")
    return result


def checksum(data: bytes) -> bytes:
    return crc32(data).to_bytes(4, "little")


def words_of(data: bytes, width: int) -> list[int]:
    return [int.from_bytes(data[at : at + width], "little") for at in range(0, len(data), width)]


def read_dense(body: bytes, base: list[int], width: int) -> list[int]:
    steps = words_of(decompress(body, width * len(base)), width)
    return [word + (~(z >> 1) if z & 1 else z >> 1) for word, z in zip(base, steps, strict=True)]


def read_sparse(body: bytes, base: list[int], width: int) -> list[int]:
    skip, exponent_bits = Fields(body).take(2)
    shift = 8 * width - skip - exponent_bits
    require(skip <= 7 and exponent_bits <= 8 and shift >= 0, "the exponent lies in the word")
    bits, result = Bits(body[2:]), []
    for start in range(0, len(base), SEGMENT_WORDS):
        words = base[start : start + SEGMENT_WORDS]
        exponents = [word >> shift & (1 << exponent_bits) - 1 for word in words]
        for place, change in read_segment(bits, exponents, exponent_bits, 8 * width):
            words[place] += change
        result += words
    bits.finish()
    return result


def read_segment(
    bits: Bits, exponents: list[int], exponent_bits: int, word_bits: int
) -> list[tuple[int, int]]:
    """The place of each word that changes, and what is added to it."""
    unit_log2 = bits.bits(6)
    require(unit_log2 < word_bits, "the unit lies in the word")
    bounds = [bits.bits(exponent_bits) for _ in range(bits.bits(3))]
    require(bounds == sorted(set(bounds) - {0}), "bounds ascend from above 0")
    classes: list[list[int]] = [[] for _ in range(len(bounds) + 1)]
    for place, exponent in enumerate(exponents):
        classes[bisect_right(bounds, exponent)].append(place)
    changed = [[own[rank] for rank in bits.ascending(bits.golomb(6), len(own))] for own in classes]

    changes = []
    for places in filter(None, changed):
        signs, units = [bits.bits(1) for _ in places], [1] * len(places)
        if leaps := bits.ascending(bits.golomb(0), len(places)):
            pivot = bits.bits(9)
            for leap in leaps:
                units[leap] = 2 + bits.golomb(min(max(pivot - exponents[places[leap]], 0), 63))
        require(max(units) << unit_log2 <= 1 << word_bits - 1, "a change is at most half the range")
        for place, sign, count in zip(places, signs, units, strict=True):
            changes.append((place, (-count if sign else count) << unit_log2))
    return changes
