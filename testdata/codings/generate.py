"""Assembles the block vectors from spec/codings.md, with every choice of the writer spelled out."""

import json
import random
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

Link = int | list[int] | str
Code = Callable[[int, int], str]
Word = tuple[int, int, int]

CASES: dict[str, dict[str, int | str]] = {}
H = bytes.fromhex


def spell(data: bytes) -> str:
    pieces, end = [], 0
    for match in re.finditer(rb"(.{1,8}?)\1{15,}", data, re.DOTALL):
        repeats = len(match[0]) // len(match[1])
        pieces += [data[end : match.start()].hex(), f"{match[1].hex()}*{repeats}"]
        end = match.end()
    return " ".join(piece for piece in [*pieces, data[end:].hex()] if piece)


def case(name: str, stored: bytes, length: int, base: bytes | None, **outcome: str) -> None:
    assert name not in CASES
    given = {} if base is None else {"base": spell(base)}
    CASES[name] = {"stored": spell(stored), "len": length, **given, **outcome}


def valid(name: str, stored: bytes, logical: bytes, base: bytes | None = None) -> None:
    case(name, stored, len(logical), base, logical=spell(logical))


def invalid(name: str, stored: bytes, against: int | bytes, reason: str) -> None:
    """`against` is a logical length, or a base."""
    base, length = (None, against) if isinstance(against, int) else (against, len(against))
    is_kind = reason in ("Mismatch", "Damaged")
    outcome = {"error": reason} if is_kind else {"error": "Invalid", "reason": reason}
    case(name, stored, length, base, **outcome)


def pack(words: Iterable[int], width: int) -> bytes:
    return b"".join((word % 256**width).to_bytes(width, "little") for word in words)


def runs(values: list[int]) -> bytes:
    out = bytearray([1])
    for run in re.finditer(rb"(.)\1*", bytes(values), re.DOTALL):
        out += run[1]
        more = len(run[0]) - 1
        while more >= 128:
            out.append(more % 128 + 128)
            more //= 128
        out.append(more)
    return bytes(out)


def plane(values: list[int], link: Link, *chain: Link) -> bytes:
    """A link is a field's mask, a list of symbols, "raw" or "runs"."""
    if isinstance(link, str):
        return runs(values) if link == "runs" else bytes([0, *values])
    if isinstance(link, int):
        places = [place for place in range(8) if link >> place & 1]
        codes = [sum((value >> at & 1) << to for to, at in enumerate(places)) for value in values]
        rest, bits, head = [value & ~link for value in values], len(places), bytes([2, link])
    else:
        codes = [link.index(value) + 1 if value in link else 0 for value in values]
        rest, bits = [value for value in values if value not in link], len(link).bit_length()
        head = bytes([2 + bits, *link]) + pack([len(rest)], 2)
    packed = bytearray(-(-len(values) * bits // 8))
    for at, code in enumerate(codes):
        packed[at % len(packed)] |= code << bits * (at // len(packed))
    return head + packed + plane(rest, *chain)


def planes(data: bytes, width: int, skip: int, *chains: Sequence[Link]) -> bytes:
    size = max(width, 1)
    out, end = bytes([1, width, skip]), len(data) // size * size
    for start in range(0, end, 65536):
        tile = data[start : min(start + 65536, end)]
        cut = [list(tile[at::size]) for at in range(size)]
        if width == 0:
            cut = [[byte % 16 for byte in tile], [byte // 16 for byte in tile]]
        elif skip:
            tops, kept = (
                [low + 256 * high for low, high in zip(*cut[-2:], strict=True)],
                255 >> skip,
            )
            cut[-2] = [top >> 8 & ~kept | top & kept for top in tops]
            cut[-1] = [top >> 8 - skip & 255 for top in tops]
        out += b"".join(plane(values, *chain) for values, chain in zip(cut, chains, strict=True))
    return out + data[end:]


# Strings of "0" and "1", in the order in which they are read.


def bits(value: int, count: int) -> str:
    return "".join(str(value >> at & 1) for at in range(count))


def rice(value: int, order: int) -> str:
    return "0" * (value >> order) + "1" + bits(value, order)


def golomb(value: int, order: int) -> str:
    count = (value + (1 << order)).bit_length() - 1
    return "0" * (count - order) + "1" + bits(value + 2**order, count)


def listed(numbers: list[int], code: Code = rice, order: int = 2) -> str:
    gaps = [number - before - 1 for before, number in zip([-1, *numbers], numbers, strict=False)]
    head = bits(code is golomb, 1) + bits(order, 4) if numbers else ""
    return head + "".join(code(gap, order) for gap in gaps)


def delta(method: int, base: bytes, result: bytes, body: bytes) -> bytes:
    return bytes([method]) + pack([zlib.crc32(base), zlib.crc32(result)], 4) + body


def sparse(word: Word, string: str) -> bytes:
    return bytes([*word, *(int(string[at : at + 8][::-1], 2) for at in range(0, len(string), 8))])


def changes(
    name: str,
    word: Word,
    base: list[int],
    steps: dict[int, int],
    *,
    bounds: Sequence[int] = (),
    unit_log2: int = 0,
    pivot: int = 0,
    code: Code = rice,
    order: int = 2,
) -> None:
    """A valid sparse delta. `steps` maps a word's place to the signed units that it moves."""
    width, skip, exponent_bits = word
    exponents = [old >> 8 * width - skip - exponent_bits & 2**exponent_bits - 1 for old in base]
    string = ""
    for start in range(0, len(base), 131072):
        classes: list[list[int]] = [[] for _ in range(len(bounds) + 1)]
        for place in range(start, min(start + 131072, len(base))):
            classes[sum(bound <= exponents[place] for bound in bounds)].append(place)
        string += bits(unit_log2, 6) + bits(len(bounds), 3)
        string += "".join(bits(bound, exponent_bits) for bound in bounds)
        sizes = ""
        for members in classes:
            ranks = [rank for rank, place in enumerate(members) if place in steps]
            string += golomb(len(ranks), 6) + listed(ranks, code, order)
            places = [members[rank] for rank in ranks]
            leaps = [at for at, place in enumerate(places) if abs(steps[place]) > 1]
            if places:
                sizes += "".join(bits(steps[place] < 0, 1) for place in places)
                sizes += golomb(len(leaps), 0) + listed(leaps, order=0)
            if leaps:
                sizes += bits(pivot, 9)
            for place in (places[at] for at in leaps):
                sizes += golomb(abs(steps[place]) - 2, min(max(pivot - exponents[place], 0), 63))
        string += sizes
    new = [old + (steps.get(place, 0) << unit_log2) for place, old in enumerate(base)]
    before, after = pack(base, width), pack(new, width)
    valid(name, delta(3, before, after, sparse(word, string)), after, before)


def weights(rng: random.Random, count: int) -> list[int]:
    """bfloat16 bits, with each lower exponent half as likely."""
    exponents = (120 + rng.getrandbits(6).bit_length() for _ in range(count))
    return [rng.getrandbits(1) << 15 | e << 7 | rng.getrandbits(7) for e in exponents]


def valid_compressed(rng: random.Random) -> None:
    valid("raw", H("00 010203"), H("010203"))
    valid("raw_empty", H("00"), b"")
    example = pack([0x3F80, 0xBF80, 0x4000, 0x3F80, 0x3F00, 0x3F80, 0xBF80, 0x3E80, 0x3F80] * 2, 2)
    chains: Sequence[list[Link]] = [0x80, "runs"], [[0x7F, 0x80, 0x7E], "raw"]
    valid("example_planes", planes(example, 2, 1, *chains), example)
    for count in (131, 256, 333):
        data = pack(weights(rng, count), 2)
        chain: list[Link] = [[126], [125, 124, 123], [122], "raw"]
        valid(f"bfloat16_{count}_words", planes(data, 2, 1, ["raw"], chain), data)
    data = pack([word << 16 & 0x7FFF0000 for word in weights(rng, 70)], 4) + H("abcdef")
    chains = ["runs"], ["runs"], [0x0F, 0x30, 0x40, "runs"], [[126, 125, 124], "raw"]
    valid("float32_with_fields_and_a_tail", planes(data, 4, 1, *chains), data)
    for skip in (0, 4, 7):
        data = pack([word << 48 for word in weights(rng, 41)], 8)
        valid(f"skip_{skip}", planes(data, 8, skip, *[["runs"]] * 6, ["raw"], ["raw"]), data)
    data = bytes(rng.getrandbits(8) & 0xA5 | 0x10 for _ in range(75))
    valid("field_of_scattered_bits", planes(data, 1, 0, [0xA5, "runs"]), data)
    valid("field_is_xored", H("01 0100 0201 0f00 01030f"), H("0203" * 4 + "0303" * 4))
    data = bytes(rng.getrandbits(8) & 0x31 for _ in range(99))
    valid("nibbles", planes(data, 0, 0, [1, "runs"], [[0, 1, 2], "runs"]), data)
    data = bytes(60) + H("07") + bytes(3)
    valid("steps_of_no_values", planes(data, 1, 0, [[0], [7], [1, 2, 3], 0x80, "runs"]), data)
    valid("step_that_names_nothing", planes(data, 1, 0, [[9], "runs"]), data)
    valid("repeated_symbols", H("01 0100 04 050505 0000 7979797979 00"), H("05") * 20)
    valid(
        "most_steps", H("01 0100 03070000") + H("ff") * 16 + H("0201") * 31 + H("00"), H("07") * 128
    )
    data = H("01") + H("02") * 128 + H("03") * 129 + H("04") * 16385
    valid("runs_of_each_length", planes(data, 1, 0, ["runs"]), data)
    valid("as_long_as_raw", H("01 0100 010704"), H("07") * 5)
    data = H("803f") * 32767 + H("0040 80bf") + H("003f") * 32768 + H("803e 55")
    valid("three_tiles", planes(data, 2, 1, ["runs"], [[127], "runs"]), data)
    data = H("21") * 65535 + H("4365")
    valid("two_tiles_of_nibbles", planes(data, 0, 0, ["runs"], ["runs"]), data)


def invalid_compressed() -> None:
    cut, early = "its planes have no valid width and skip", "it ends early"
    for name, stored, reason in [
        ("nothing", "", early),
        ("unknown_method", "06", "its method is unknown"),
        ("delta_without_a_base", "02 00000000", "it is a delta, which needs a base"),
        ("raw_too_short", "00" + "07" * 99, early),
        ("raw_too_long", "00" + "07" * 101, "it is longer than raw"),
        ("planes_longer_than_raw", "01 0100 00" + "07" * 100, "it is longer than raw"),
        ("width_3", "01 0300" + "010720" * 3 + "07", cut),
        ("skip_8", "01 0208" + "010731" * 2, cut),
        ("skip_in_one_byte", "01 0101 010763", cut),
        ("skip_in_nibbles", "01 0001" + "010763" * 2, cut),
        ("nibble_of_16", "01 0000 010763 011063", "a nibble is over 15"),
        ("missing_plane", "01 0200 010731", early),
        ("missing_tail", "01 0800" + "01070b" * 8 + "070707", early),
        ("byte_after_planes", "01 0100 010763 00", "bytes follow its end"),
        ("unknown_tag", "01 0100 05", "a plane has an unknown tag"),
        ("runs_too_short", "01 0100 010762", early),
        ("run_too_long", "01 0100 010764", "a run passes the end of its plane"),
        ("padded_varint", "01 0100 0107e300", "a varint is not in its shortest form"),
        ("vast_varint", "01 0100 0107ffffffff01", "a varint is too long"),
        ("field_of_no_bits", "01 0100 0200 010763", "a field does not have 1, 2 or 4 bits"),
        (
            "field_of_3_bits",
            "01 0100 0207" + "00" * 38 + "010063",
            "a field does not have 1, 2 or 4 bits",
        ),
        (
            "unused_code",
            "01 0100 0201" + "00" * 9 + "80000000 010063",
            "an unused code is not zero",
        ),
        (
            "passes_on_too_many",
            "01 0100 03076500" + "00" * 13 + "010064",
            "a step passes on more values than it has",
        ),
        (
            "count_too_low",
            "01 0100 03076300" + "00" * 13 + "010062",
            "a step's codes disagree with its count",
        ),
        (
            "count_too_high",
            "01 0100 03076400 01" + "00" * 12 + "010063",
            "a step's codes disagree with its count",
        ),
        (
            "too_many_steps",
            "01 0100 03070000" + "ff" * 9 + "7f" * 4 + "0201" * 32 + "00",
            "a plane has too many steps",
        ),
    ]:
        invalid(name, H(stored), 100, reason)


def valid_deltas(rng: random.Random) -> None:
    base = pack(weights(rng, 20), 2)
    valid("unchanged", H("02") + pack([zlib.crc32(base)], 4), base, base)
    valid("unchanged_empty", H("02 00000000"), b"", b"")
    valid("replaced_raw", delta(5, base, base[::-1], H("00") + base[::-1]), base[::-1], base)
    valid("replaced_planes", delta(5, base, bytes(40), H("01 0100 010027")), bytes(40), base)
    for width in (1, 2, 4, 8):
        old, half = [rng.getrandbits(8 * width) for _ in range(50)], 256**width // 2
        moves = [1, -1, half - 1, -half] + [-3] * 46
        new = pack([word + step for word, step in zip(old, moves, strict=True)], width)
        folded = pack([2 * step if step >= 0 else -2 * step - 1 for step in moves], width)
        body = bytes([width]) + planes(folded, width, 0, *[["runs"]] * width)
        valid(f"dense_{width}", delta(4, pack(old, width), new, body), new, pack(old, width))

    bfloat16 = 2, 1, 8
    old = [0x3F80, 0x3800, 0xBF80, 0x3F00, 0xB880, 0x4000, 0x3F80, 0x3800, 0x3E80, 0xBF00]
    changes("example_sparse", bfloat16, old, {1: 1, 6: -1, 7: -5}, bounds=[120], pivot=113, order=1)
    changes("no_changes", bfloat16, old, {})
    old = weights(rng, 300)
    steps = {rng.getrandbits(8): (1, -1, 3, -200)[rng.getrandbits(2)] for _ in range(90)}
    changes("eight_classes", bfloat16, old, steps, bounds=[1, *range(122, 127), 255], pivot=125)
    changes("golomb_gaps", bfloat16, old, steps, bounds=[125], code=golomb, order=1)
    changes("long_rice_gap", bfloat16, old, {0: 1, 299: -1}, order=0)
    changes("every_word", bfloat16, old[:70], dict.fromkeys(range(70), -1), order=0)
    old = [0x0000, 0x8000, 0x7F80, 0xFFFF, 0x7FC0] + [0x3F80] * 25
    changes("special_values", bfloat16, old, {0: 32768, 1: -32768, 2: 1, 3: 1, 4: -64})
    old = [word << 16 for word in weights(rng, 20)]
    changes("unit_of_65536", (4, 1, 8), old, {3: 1, 9: -32768}, bounds=[126], unit_log2=16)
    for word in [(1, 1, 4), (2, 1, 5), (2, 7, 8), (4, 0, 0), (8, 4, 8)]:
        old = [rng.getrandbits(8 * word[0]) for _ in range(100)]
        bounds = [2 ** word[2] // 3, 2 ** word[2] // 2] if word[2] else []
        steps = {at: at % 7 - 3 or 100 for at in range(2, 100, 9)}
        changes(
            "word_{}_{}_{}".format(*word),
            word,
            old,
            steps,
            bounds=bounds,
            pivot=2 ** word[2] // 64 + 2,
        )
    for pivot in (0, 511):
        changes(
            f"vast_leaps_pivot_{pivot}", (8, 0, 0), [5] * 9, {1: 2**63, 7: -(2**58)}, pivot=pivot
        )
    old = [0x10] * 70000 + [0x50] * 61072 + [0x10, 0x50] * 20
    steps = {5: 1, 69999: -1, 131071: 2, 131072: 1, 131111: -9}
    changes("two_segments", (1, 1, 4), old, steps, bounds=[5], order=15)


def invalid_deltas() -> None:
    base = pack([0x3800] * 10 + [0x3F80] * 22, 2)
    new = H("01") + base[1:]
    plain, first = bits(0, 6) + bits(0, 3), golomb(1, 6) + listed([0])
    whole = plain + first + "0" + golomb(0, 0)
    leap = first + "0" + golomb(1, 0) + listed([0]) + bits(0, 9)
    good = delta(3, base, new, sparse((2, 1, 8), whole))
    valid("one_change", good, new, base)
    invalid("wrong_base", good, base[::-1], "Mismatch")
    invalid("already_applied", good, new, "Mismatch")
    invalid("unchanged_wrong_base", H("02 00000000"), base, "Mismatch")
    invalid("replaced_wrong_base", delta(5, new, new, H("00") + new), base, "Mismatch")
    invalid("sparse_wrong_result", delta(3, base, base, good[9:]), base, "Damaged")
    invalid("dense_wrong_result", delta(4, base, new, H("01 01 0100 01003f")), base, "Damaged")
    invalid("replaced_wrong_result", delta(5, base, new, H("00") + base), base, "Damaged")
    odd, gap = "its words do not fill it", "a gap passes the end of its list"
    invalid("sparse_ragged", delta(3, base[1:], new, good[9:]), base[1:], odd)
    invalid("dense_ragged", delta(4, base[1:], new, H("02 01 0100 01003e")), base[1:], odd)
    width, exponent = "a word is not 1, 2, 4 or 8 bytes wide", "the exponent does not fit its word"
    for name, stored, reason in [
        ("compressed_as_a_delta", H("00") + new, "it is not a delta"),
        ("cut_checksum", good[:8], "it ends early"),
        ("cut_bits", good[:-1], "it ends early"),
        ("byte_after_bits", good + H("00"), "bytes follow its end"),
        ("byte_after_unchanged", H("02") + good[1:5] + H("00"), "bytes follow its end"),
        ("delta_in_a_delta", delta(5, base, new, good), "it is a delta, which needs a base"),
        ("dense_width_0", delta(4, base, base, H("00 01 0100 01003f")), width),
        (
            "dense_longer_than_raw",
            delta(4, base, base, H("01 00") + bytes(64)),
            "it is longer than raw",
        ),
        ("sparse_width_16", delta(3, base, new, sparse((16, 1, 8), whole)), width),
        ("sparse_skip_8", delta(3, base, new, sparse((2, 8, 8), whole)), exponent),
        ("exponent_of_9_bits", delta(3, base, new, sparse((2, 1, 9), whole)), exponent),
        ("exponent_below_its_word", delta(3, base, new, sparse((1, 1, 8), whole)), exponent),
    ]:
        invalid(name, stored, base, reason)
    two, order = bits(0, 6) + bits(1, 3), "a class is out of order"
    for name, string, reason in [
        ("unused_bit", whole + "1", "an unused bit is not zero"),
        ("unit_of_16_bits", bits(16, 6) + whole[6:], "a unit is wider than its word"),
        ("bound_of_0", two + bits(0, 8) + golomb(0, 6) + whole[9:], order),
        (
            "equal_bounds",
            bits(0, 6) + bits(2, 3) + bits(9, 8) * 2 + golomb(0, 6) * 2 + whole[9:],
            order,
        ),
        ("more_changes_than_words", plain + golomb(2**40, 6), "there are more changes than words"),
        ("rank_past_the_segment", plain + golomb(1, 6) + listed([32]) + "01", gap),
        (
            "rank_past_its_class",
            two + bits(120, 8) + golomb(1, 6) + listed([10]) + golomb(0, 6) + "01",
            "a change lies past the end of its class",
        ),
        ("endless_gap", plain + golomb(1, 6) + "0" * 300, "it ends early"),
        (
            "more_leaps_than_changes",
            plain + first + "0" + golomb(2, 0),
            "there are more leaps than changes",
        ),
        (
            "leap_past_its_class",
            plain + first + "0" + golomb(1, 0) + listed([1]) + bits(0, 9) + "1",
            gap,
        ),
        (
            "leap_too_large",
            plain + leap + golomb(32767, 0),
            "a leap is over half the range of its word",
        ),
        ("number_of_65_bits", plain + leap + golomb(2**64, 0), "a number has over 64 bits"),
    ]:
        invalid(name, delta(3, base, new, sparse((2, 1, 8), string)), base, reason)


if __name__ == "__main__":
    valid_compressed(random.Random(1))
    invalid_compressed()
    valid_deltas(random.Random(2))
    invalid_deltas()
    lines = (f"  {json.dumps(name)}: {json.dumps(fields)}" for name, fields in CASES.items())
    Path(__file__).with_name("vectors.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
