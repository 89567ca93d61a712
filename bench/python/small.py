"""Times the Python package on small items, against pickle, safetensors and torch.save.

    python bench/python/small.py [--only TEXT] [--rounds N] [--json]

The systems of a row take turns, so that noise falls on all alike, and each one's result is checked.
A message is a 256-byte array and a number; its times are for one message. Every save syncs its
file, and files are read from a warm page cache. The peer on the socket is another process.
"""

import argparse
import json
import multiprocessing
import os
import pickle
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

import tensorwire

TENSORS, TARGETS, INTS, MESSAGES = 100_000, 10_000, 1_000_000, 1000
FRAMEWORKS: dict[str, Any] = {"numpy": safetensors.numpy, "torch": safetensors.torch}


class System(NamedTuple):
    run: Callable[[], Any]
    read_back: Callable[[Any], Any] = lambda result: result
    """Makes the state of what `run` gave or wrote."""


class Row(NamedTuple):
    path: str
    expected: Any
    systems: dict[str, System]
    """The baseline first, then tensorwire."""
    calls: int = 1


def small(framework: str, first: int = 0) -> Any:
    array = np.arange(first, first + 64, dtype=np.float32)
    return array if framework == "numpy" else torch.tensor(array)


def synced(save: Callable[[Any, Path], object], state: object, path: Path) -> None:
    save(state, path)
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def message_rows(framework: str) -> Iterator[Row]:
    message = {"x": small(framework), "step": 7}
    pickled, stream = pickle.dumps(message), tensorwire.dumps(message)
    dumping = {
        "pickle": System(lambda: pickle.dumps(message), pickle.loads),
        "tensorwire": System(lambda: tensorwire.dumps(message), tensorwire.loads),
    }
    yield Row("dumps", message, dumping, MESSAGES)
    loading = {
        "pickle": System(lambda: pickle.loads(pickled)),
        "tensorwire": System(lambda: tensorwire.loads(stream)),
    }
    yield Row("loads", message, loading, MESSAGES)


def echo(address: tuple[str, int], system: str) -> None:
    with socket.create_connection(address) as link:
        send, receive = ends(link, system)
        while (message := receive()) is not None:
            send(message)
        send(None)


def ends(link: socket.socket, system: str) -> tuple[Callable[[Any], object], Callable[[], Any]]:
    """How to send a message on a socket, and how to receive one."""
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if system == "tensorwire":
        writer = tensorwire.Writer(link)

        def send(message: object) -> None:
            writer.write(message)
            if message is None:
                writer.finish()

        return send, tensorwire.Reader(link).read
    file = link.makefile("rb")
    return lambda message: link.sendall(pickle.dumps(message)), lambda: pickle.load(file)


def socket_rows(framework: str) -> Iterator[Row]:
    message, peers = {"x": small(framework), "step": 7}, {}
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        for system in "pickle", "tensorwire":
            arguments = server.getsockname(), system
            multiprocessing.Process(target=echo, args=arguments, daemon=True).start()
            peers[system] = ends(server.accept()[0], system)

    def asking(send: Callable[[Any], object], receive: Callable[[], Any]) -> System:
        return System(lambda: (send(message), receive())[1])

    try:
        systems = {system: asking(*peer) for system, peer in peers.items()}
        yield Row("tcp round trip", message, systems, MESSAGES)
    finally:
        for send, receive in peers.values():
            send(None)
            receive()


def saving_and_loading(what: str, state: Any, path: Path, peer: dict[str, System]) -> Iterator[Row]:
    """The `peer` saves `state` to a file of its own, and its `read_back` loads that."""
    ours = System(lambda: tensorwire.save(state, path), lambda _: tensorwire.load(path))
    saving = peer | {"tensorwire": ours}
    yield Row(f"save {what}", state, saving)
    for system in saving.values():
        system.run()
    loading = {name: System(partial(it.read_back, None)) for name, it in saving.items()}
    yield Row(f"load {what}", state, loading)


def file_rows(framework: str, folder: Path) -> Iterator[Row]:
    peer, ours, theirs = FRAMEWORKS[framework], folder / "many.twr", folder / "many.safetensors"
    state = {f"layers.{n}.bias": small(framework, n) for n in range(TENSORS)}
    other = System(lambda: synced(peer.save_file, state, theirs), lambda _: peer.load_file(theirs))
    yield from saving_and_loading(f"{TENSORS:,} tensors", state, ours, {"safetensors": other})


def filling_rows(framework: str) -> Iterator[Row]:
    peer, copy = FRAMEWORKS[framework], np.copyto if framework == "numpy" else torch.Tensor.copy_
    state = {f"layers.{n}.bias": small(framework, n) for n in range(TARGETS)}
    ours, theirs = ({name: small(framework, -1) for name in state} for _ in range(2))
    stream, data = tensorwire.dumps(state), peer.save(state)

    def load_and_copy() -> Any:
        for name, array in peer.load(data).items():
            copy(theirs[name], array)

    filling = {
        "safetensors": System(load_and_copy, lambda _: theirs),
        "tensorwire": System(lambda: tensorwire.loads(stream, into=ours), lambda _: ours),
    }
    yield Row(f"loads into {TARGETS:,} tensors", state, filling)


def list_rows(folder: Path) -> Iterator[Row]:
    state = {"ids": np.random.default_rng(0).permutation(INTS).tolist()}
    ours, theirs = folder / "ids.twr", folder / "ids.pt"
    other = System(lambda: synced(torch.save, state, theirs), lambda _: torch.load(theirs))
    yield from saving_and_loading(f"{INTS:,}", state, ours, {"torch": other})


def workloads(folder: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    for framework in FRAMEWORKS:
        yield f"{framework} message", message_rows(framework)
        yield f"{framework} socket", socket_rows(framework)
        yield f"{framework} file", file_rows(framework, folder)
        yield f"{framework} targets", filling_rows(framework)
    yield "list of ints", list_rows(folder)


def picture(state: dict[str, Any]) -> dict[str, Any]:
    """A state in a form that compares."""
    return {
        name: (type(it), it.dtype, it.tolist()) if hasattr(it, "dtype") else it
        for name, it in state.items()
    }


def measure(row: Row, rounds: int) -> dict[str, list[float]]:
    expected = picture(row.expected)
    for name, system in row.systems.items():
        if picture(system.read_back(system.run())) != expected:
            raise AssertionError(f"{name} gave another state for {row.path}")
    del expected
    seconds: dict[str, list[float]] = {name: [] for name in row.systems}
    for _ in range(rounds):
        for name, system in row.systems.items():
            start = time.perf_counter()
            for _ in range(row.calls):
                result = system.run()
            seconds[name].append((time.perf_counter() - start) / row.calls)
            del result
    return seconds


def shown(seconds: float) -> str:
    return f"{seconds * 1e6:7.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:7.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="run the workloads with this in their name")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", action="store_true", help="print seconds as JSON, and no table")
    options = parser.parse_args()

    multiprocessing.set_start_method("spawn")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        chosen = (it for it in workloads(Path(folder)) if options.only in it[0])
        for workload, row in ((workload, row) for workload, rows in chosen for row in rows):
            seconds = measure(row, options.rounds)
            baseline = next(iter(seconds.values()))
            for system, times in seconds.items():
                best, median = min(times), statistics.median(times)
                labels = {"workload": workload, "path": row.path, "system": system}
                results.append(labels | {"best": best, "median": median})
                if not options.json:
                    print(
                        f"{workload:15}{row.path:27}{system:13}"
                        f"best {shown(best)} ({min(baseline) / best:5.2f}x) "
                        f"median {shown(median)} ({statistics.median(baseline) / median:5.2f}x)"
                    )
    if options.json:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
