"""Times compression against ZipNN, and deltas against XOR with zstd, on one core.

Ours codes a whole bfloat16 checkpoint as a stream, with framing and every checksum: from Rust, by
`bench/examples/codings.rs`, and from Python. The peers get its bytes in the pieces that suit them
best, and verify nothing. The systems take turns, and results are checked outside the timing. The
peers install with `pip install --no-deps zipnn zstandard`.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import zstandard
from numpy.typing import NDArray
from safetensors.torch import load_file
from weights import NOISE, widened
from zipnn import ZipNN

import tensorwire

State = dict[str, torch.Tensor]
Row = dict[str, Any]

Trial = Callable[[], float]
"""Does a job once, and gives its seconds."""

ZIPNN_PIECE, ZSTD_PIECE = 1 << 20, 256 << 10
CARGO_RUN = ["cargo", "run", "-q", "--release", "-p", "tensorwire-bench", "--example", "codings"]


def timed(
    work: Callable[[Any], object],
    prepare: Callable[[], object] = lambda: None,
    expected: State | None = None,
) -> Trial:
    """`work` is given what `prepare` makes, and must leave that equal to `expected`."""

    def trial() -> float:
        given: Any = prepare()
        start = time.perf_counter()
        work(given)
        seconds = time.perf_counter() - start
        if expected is not None and not equal(given, expected):
            raise AssertionError("a system gave other bytes")
        return seconds

    return trial


@contextlib.contextmanager
def rust_side(command: list[str], base: State, new: State) -> Iterator[Callable[[str], float]]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/base.twr", f"{folder}/new.twr"]
        for state, path in zip([base, new], paths, strict=True):
            tensorwire.save(state, path, sync=False)
        pipe = subprocess.PIPE
        with subprocess.Popen([*command, *paths], stdin=pipe, stdout=pipe, text=True) as child:

            def run(job: str) -> float:
                assert child.stdin and child.stdout
                print(job, file=child.stdin, flush=True)
                return float(child.stdout.readline())

            yield run


def pieces(state: State, length: int) -> Iterator[NDArray[np.uint8]]:
    for tensor in state.values():
        data = tensor.flatten().view(torch.uint8).numpy()
        yield from (data[start : start + length] for start in range(0, len(data), length))


def cloned(state: State) -> State:
    return {name: tensor.clone() for name, tensor in state.items()}


def equal(first: State, second: State) -> bool:
    return all(map(np.array_equal, pieces(first, ZIPNN_PIECE), pieces(second, ZIPNN_PIECE)))


def discard(state: State, **options: Any) -> None:
    with open(os.devnull, "wb") as sink:
        tensorwire.save(state, sink, **options)


def compression(state: State) -> tuple[dict[str, int], dict[str, dict[str, Trial]]]:
    """The size that each system makes, and its trials for each job."""
    zipnn = ZipNN(input_format="byte", bytearray_dtype="bfloat16", threads=1)

    def copies() -> list[bytearray]:
        # ZipNN reorders its input in place.
        return [bytearray(piece.data) for piece in pieces(state, ZIPNN_PIECE)]

    def zeros() -> State:
        return {name: torch.zeros_like(tensor) for name, tensor in state.items()}

    theirs = [bytes(zipnn.compress(piece)) for piece in copies()]
    ours = tensorwire.dumps(state, compress=True)
    if [bytearray(zipnn.decompress(piece)) for piece in theirs] != copies():
        raise AssertionError("ZipNN gave other bytes")
    return {"zipnn": sum(map(len, theirs)), "tensorwire": len(ours)}, {
        "compress": {
            "zipnn": timed(lambda given: sum(len(zipnn.compress(it)) for it in given), copies),
            "python": timed(lambda _: discard(state, compress=True)),
        },
        "decompress": {
            "zipnn": timed(lambda _: sum(len(zipnn.decompress(it)) for it in theirs)),
            "python": timed(lambda into: tensorwire.loads(ours, into=into), zeros, state),
        },
    }


def deltas(base: State, new: State) -> tuple[dict[str, int], dict[str, dict[str, Trial]]]:
    """As `compression`. Both systems apply theirs in place."""
    packer, unpacker = zstandard.ZstdCompressor(level=1), zstandard.ZstdDecompressor()
    scratch = np.empty(ZSTD_PIECE, np.uint8)

    def xor_and_pack(_: object) -> list[bytes]:
        pairs = zip(pieces(base, ZSTD_PIECE), pieces(new, ZSTD_PIECE), strict=True)
        return [packer.compress(np.bitwise_xor(a, b, out=scratch[: len(a)]).data) for a, b in pairs]

    def unpack_and_xor(state: State) -> None:
        for piece, packed in zip(pieces(state, ZSTD_PIECE), theirs, strict=True):
            np.bitwise_xor(piece, np.frombuffer(unpacker.decompress(packed), np.uint8), out=piece)

    theirs, ours = xor_and_pack(None), tensorwire.dumps(new, base=base)
    fresh = partial(cloned, base)
    return {"xor-zstd": sum(map(len, theirs)), "tensorwire": len(ours)}, {
        "make a delta": {
            "xor-zstd": timed(xor_and_pack),
            "python": timed(lambda _: discard(new, base=base)),
        },
        "apply a delta": {
            "xor-zstd": timed(unpack_and_xor, fresh, new),
            "python": timed(lambda it: tensorwire.loads(ours, base=it, into=it), fresh, new),
        },
    }


def race(path: str, trials: dict[str, Trial], rounds: int, length: int) -> Iterator[Row]:
    """The first system is the baseline."""
    by_round = [[trial() for trial in trials.values()] for _ in range(rounds)]
    baseline = min(seconds[0] for seconds in by_round)
    for system, times in zip(trials, zip(*by_round, strict=True), strict=True):
        best = min(times)
        figures = {"best": best, "median": statistics.median(times), "ratio": baseline / best}
        yield {"path": path, "system": system, "GB/s": length / best / 1e9} | figures


def measure(base: State, options: argparse.Namespace) -> Iterator[Row]:
    noise = {name: options.noise * torch.randn(it.shape) for name, it in base.items()}
    new = {name: (widened(it) + noise.pop(name)).bfloat16() for name, it in base.items()}
    length = sum(it.nbytes for it in base.values())
    changes = sum(int((new[name] != it).count_nonzero()) for name, it in base.items())
    (sizes, jobs), (delta_sizes, delta_jobs) = compression(base), deltas(base, new)
    for system, size in sizes.items():
        yield {"path": "size", "system": system, "percent": 100 * size / length}
    for system, size in delta_sizes.items():
        figures = {"percent changed": 200 * changes / length, "bits a change": 8 * size / changes}
        yield {"path": "delta size", "system": system} | figures
    with rust_side([options.rust] if options.rust else CARGO_RUN, base, new) as rust:
        for job, trials in (jobs | delta_jobs).items():
            yield from race(job, trials | {"rust": partial(rust, job)}, options.rounds, length)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = os.environ.get("TENSORWIRE_CHECKPOINT")
    parser.add_argument("checkpoint", nargs="?" if default else None, default=default, type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--noise", type=float, default=NOISE, help="the deviation of a step")
    parser.add_argument("--rust", metavar="PROGRAM", help="the example, if it is built already")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options = parser.parse_args()
    tensorwire.set_threads(1)
    torch.set_num_threads(1)
    torch.manual_seed(0)

    state = {name: it.bfloat16().clone() for name, it in load_file(options.checkpoint).items()}
    rows = list(measure(state, options))
    if options.json:
        print(json.dumps(rows, indent=1))
        return
    for row in rows:
        labels = f"{row.pop('path'):15}{row.pop('system'):12}"
        print(labels + "  ".join(f"{name} {figure:.3f}" for name, figure in row.items()))


if __name__ == "__main__":
    main()
