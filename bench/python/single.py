"""Times the Python package on one checkpoint, against safetensors and against a bare socket.

    python bench/python/single.py [CHECKPOINT] [--rounds N] [--json]

The checkpoint is a safetensors file, by default the one that TENSORWIRE_CHECKPOINT names. The
systems of a row take turns, so that noise falls on all alike, and each one's result is checked.
Files are read from a warm page cache; the sender is another process, on loopback.
"""

import argparse
import json
import multiprocessing
import os
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

import tensorwire

State = dict[str, NDArray[Any]]
Systems = dict[str, Callable[[], State]]
"""The baseline first, then tensorwire."""

SEND_BARE, SEND_STREAM = b"b", b"s"


def as_bytes(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def send_on_request(checkpoint: Path, address: tuple[str, int]) -> None:
    state = safetensors.numpy.load_file(checkpoint)
    with socket.create_connection(address) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while request := link.recv(1):
            if request == SEND_STREAM:
                tensorwire.save(state, link)
            else:
                for array in state.values():
                    link.sendall(as_bytes(array))


def receive_bare(link: socket.socket, like: State, into: State | None) -> State:
    link.sendall(SEND_BARE)
    state = into or {name: np.empty_like(array) for name, array in like.items()}
    for array in state.values():
        rest = as_bytes(array)
        while rest:
            count = link.recv_into(rest)
            if count == 0:
                raise ConnectionError("the sender has gone")
            rest = rest[count:]
    return state


def receive_stream(link: socket.socket, into: State | None) -> State:
    link.sendall(SEND_STREAM)
    state: State = tensorwire.load(link, into=into)
    return state


def comparisons(checkpoint: Path, state: State) -> Iterator[tuple[str, Systems]]:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "model.twr"), Path(folder, "model.safetensors")
        tensorwire.save(state, ours)
        safetensors.numpy.save_file(state, theirs)
        yield (
            "load",
            {
                "safetensors": lambda: safetensors.numpy.load_file(theirs),
                "tensorwire": lambda: tensorwire.load(ours),
            },
        )

    with socket.create_server(("127.0.0.1", 0)) as server:
        arguments = checkpoint, server.getsockname()
        spawner = multiprocessing.get_context("spawn")
        spawner.Process(target=send_on_request, args=arguments, daemon=True).start()
        server.settimeout(120)
        link, _ = server.accept()
    with link:
        existing = {name: np.zeros_like(array) for name, array in state.items()}
        yield (
            "tcp, existing arrays",
            {
                "bare": lambda: receive_bare(link, state, existing),
                "tensorwire": lambda: receive_stream(link, existing),
            },
        )
        yield (
            "tcp, new arrays",
            {
                "bare": lambda: receive_bare(link, state, None),
                "tensorwire": lambda: receive_stream(link, None),
            },
        )


def measure(systems: Systems, expected: State, rounds: int) -> dict[str, list[float]]:
    for system, run in systems.items():
        result = run()
        for name, array in expected.items():
            if not np.array_equal(as_bytes(result[name]), as_bytes(array)):
                raise AssertionError(f"{system} gave other bytes for {name}")
            # The next system may fill the same arrays, and must not pass on this one's work.
            result[name].fill(0)
        del result
    seconds: dict[str, list[float]] = {system: [] for system in systems}
    for _ in range(rounds):
        for system, run in systems.items():
            start = time.perf_counter()
            result = run()
            seconds[system].append(time.perf_counter() - start)
            del result
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = os.environ.get("TENSORWIRE_CHECKPOINT")
    parser.add_argument("checkpoint", nargs="?" if default else None, default=default, type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", action="store_true", help="print seconds as JSON, and no table")
    options = parser.parse_args()

    state = safetensors.numpy.load_file(options.checkpoint)
    rows = []
    for path, systems in comparisons(options.checkpoint, state):
        seconds = measure(systems, state, options.rounds)
        baseline = next(iter(seconds.values()))
        for system, times in seconds.items():
            best, median = min(times), statistics.median(times)
            labels = {"workload": options.checkpoint.stem, "path": path, "system": system}
            rows.append(labels | {"best": best, "median": median})
            if not options.json:
                print(
                    f"{path:22}{system:13}best {best * 1e3:7.1f} ms ({min(baseline) / best:.2f}x) "
                    f"median {median * 1e3:7.1f} ms ({statistics.median(baseline) / median:.2f}x)"
                )
    if options.json:
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
