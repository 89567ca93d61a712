"""Writes expected.json: what NumPy, SciPy and ml_dtypes make of the codec's test inputs.

Run it with no arguments. Bytes are in hexadecimal, with one narrow element to a byte.
"""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import scipy.sparse

Case = dict[str, Any]

NARROW = [
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
]

# The levels of QLoRA.
NF4 = np.array(
    [
        -1.0,
        -0.6961928009986877,
        -0.5250730514526367,
        -0.39491748809814453,
        -0.28444138169288635,
        -0.18477343022823334,
        -0.09105003625154495,
        0.0,
        0.07958029955625534,
        0.16093020141124725,
        0.24611230194568634,
        0.33791524171829224,
        0.44070982933044434,
        0.5626170039176941,
        0.7229568362236023,
        1.0,
    ],
    np.float32,
)

rng = np.random.default_rng(0)


def plain(array: np.ndarray) -> Case:
    return {"dtype": array.dtype.name, "shape": array.shape, "bytes": array.tobytes().hex()}


def checksum(array: np.ndarray) -> int:
    """The CRC-32 of the numbers as float64, with every NaN made the same."""
    wide = array.astype(np.float64)
    return zlib.crc32(np.where(np.isnan(wide), np.nan, wide).tobytes())


def floats() -> Iterator[Case]:
    """Every code of each type, and every sum of two; for 16 bits, of any code and a few others."""
    for name in [*NARROW, "float16", "bfloat16"]:
        bits = ml_dtypes.finfo(name).bits  # type: ignore[no-untyped-call]
        codes = np.arange(1 << bits, dtype=np.uint16 if bits > 8 else np.uint8)
        terms = codes if bits <= 8 else np.array([1, 0x3C01, 0x7BFF, 0xFF7F], np.uint16)
        sums = codes.view(name)[None, :] + terms.view(name)[:, None]
        yield {
            "dtype": name,
            "numbers": checksum(codes.view(name)),
            "terms": terms.tolist() if bits > 8 else None,
            "sums": checksum(sums),
        }


def sample(name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name == "bool":
        return rng.random(shape) < 0.5
    if "int" in name:
        info = ml_dtypes.iinfo(name)  # type: ignore[no-untyped-call]
        return rng.integers(max(info.min, -300), min(info.max, 300) + 1, shape).astype(name)
    if name == "float8_e8m0fnu":
        return rng.integers(100, 150, shape).astype(np.uint8).view(name)
    real, imaginary = rng.normal(size=(2, *shape)) * 2
    return np.asarray(real + 1j * imaginary if "complex" in name else real).astype(name)


def sparse() -> Iterator[Case]:
    """Unsorted entries with repeats."""
    for name in ["bool", "int8", "uint64", "float32", "float64", "complex64"]:
        for layout in ["coo", "csr", "csc"]:
            shape: tuple[int, ...] = (2, 3, 2) if layout == "coo" else (3, 4)
            values = sample(name, (10,))
            if layout == "coo":
                coordinates = tuple(rng.integers(0, extent, 10) for extent in shape)
                indices = [np.concatenate(coordinates)]
                array = scipy.sparse.coo_array((values, coordinates), shape)
            else:
                major, minor = shape if layout == "csr" else shape[::-1]
                pointers = np.array([0, *sorted(rng.integers(0, 11, major - 1)), 10])
                indices = [pointers, rng.integers(0, minor, 10)]
                array = getattr(scipy.sparse, f"{layout}_array")((values, *indices[::-1]), shape)
            yield {
                "layout": layout,
                "indices": [index.tolist() for index in indices],
                "values": plain(values),
                "dense": plain(array.toarray()),
            }


def quantized() -> Iterator[Case]:
    """Each scheme's published formula, in float32. A block of `None` is a channel."""
    cases: list[tuple[str, str, str, str | None, int | None, int | None]] = [
        ("affine", "int8", "float32", "int32", None, None),
        ("affine", "uint8", "float32", "uint8", 0, None),
        ("affine", "int16", "float16", None, 1, None),
        ("affine", "uint4", "bfloat16", "uint4", 2, 2),
        ("affine", "int2", "float16", "int32", 1, 2),
        ("affine", "float8_e4m3fn", "float32", None, 0, 4),
        ("affine", "float4_e2m1fn", "float8_e4m3fn", None, 2, 3),
        ("nf4", "uint4", "float32", None, 2, 4),
        *(("mx", name, "float8_e8m0fnu", None, 2, 2) for name in [*NARROW[5:], "int8"]),
        *(("mx", name, "float8_e8m0fnu", None, 1, 2) for name in ["float8_e4m3fn", "float8_e5m2"]),
    ]
    for scheme, name, scale_name, zero_name, axis, block in cases:
        shape = (2, 3, 5)
        elements = sample(name, shape)
        # Which parameter each index along each axis uses.
        picks = [np.arange(extent) * (block is not None) for extent in shape]
        if axis is not None:
            picks[axis] = np.arange(shape[axis]) // (block or 1)
        parameter_shape = tuple(int(pick[-1]) + 1 for pick in picks)
        parameters = [sample(of, parameter_shape) for of in [scale_name, zero_name] if of]
        scales, *zero_points = (p.astype(np.float32)[np.ix_(*picks)] for p in parameters)
        if scheme == "nf4":
            elements = (np.arange(30) % 16).reshape(shape).astype(name)
        levels = NF4[elements.astype(int)] if scheme == "nf4" else elements.astype(np.float32)
        if (scheme, name) == ("mx", "int8"):
            levels = levels / np.float32(64)
        real = scales * (levels - zero_points[0] if zero_points else levels)
        yield {
            "scheme": scheme,
            "axis": axis,
            "block": block,
            "parameters": [plain(parameter) for parameter in parameters],
            "elements": plain(elements),
            "real": [plain(real.astype(to)) for to in ["float32", "float16", "bfloat16"]],
        }


def main() -> None:
    with np.errstate(all="ignore"):
        sections = [
            f'"{section.__name__}": [\n' + ",\n".join(map(json.dumps, section())) + "\n]"
            for section in [floats, sparse, quantized]
        ]
    Path(__file__).with_name("expected.json").write_text("{" + ",\n".join(sections) + "}\n")


if __name__ == "__main__":
    main()
