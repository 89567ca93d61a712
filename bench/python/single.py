"""Times the Python package on one checkpoint, against safetensors and against a bare socket.

    python bench/python/single.py [CHECKPOINT] [--rounds N] [--threads N] [--only TEXT] [--json]

The checkpoint is a safetensors file, by default the one that TENSORWIRE_CHECKPOINT names. The
systems of a row take turns, so that noise falls on all alike, and each one's result is checked.
Files are read from a warm page cache; the sender is another process, on loopback. PyTorch may use
as many threads as tensorwire.
"""

import argparse
import json
import mmap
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
import safetensors.torch
import torch
from numpy.typing import NDArray

import tensorwire

State = dict[str, Any]
Systems = dict[str, Callable[[], State | Path]]
"""The baseline first, then tensorwire. Each gives what it has loaded, or where it has saved."""

SEND_BARE, SEND_STREAM = b"b", b"s"


def as_bytes(array: Any) -> NDArray[np.uint8]:
    flat = array.reshape(-1)
    data = flat.view(torch.uint8).numpy() if torch.is_tensor(flat) else flat.view(np.uint8)
    return np.asarray(data)


def touched(state: State) -> State:
    """Reads a byte of every page, which a loader that maps has left for later."""
    for tensor in state.values():
        as_bytes(tensor)[:: mmap.PAGESIZE].max(initial=0)
    return state


def copy_into(model: State, path: Path) -> State:
    for name, tensor in safetensors.torch.load_file(path).items():
        model[name].copy_(tensor)
    return model


def save_and_sync(state: State, path: Path) -> Path:
    safetensors.torch.save_file(state, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path


def save(state: State, path: Path) -> Path:
    tensorwire.save(state, path)
    return path


def on_files(arrays: State, tensors: State, folder: Path) -> Iterator[tuple[str, Systems]]:
    ours, theirs = folder / "model.twr", folder / "model.safetensors"
    save(arrays, ours)
    save_and_sync(tensors, theirs)
    model = {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}
    rows: dict[str, tuple[Callable[[], State | Path], Callable[[], State | Path]]] = {
        "load": (lambda: safetensors.numpy.load_file(theirs), lambda: tensorwire.load(ours)),
        "load, torch": (
            lambda: touched(safetensors.torch.load_file(theirs)),
            lambda: touched(tensorwire.load(ours, "torch")),
        ),
        "load, mapped": (
            lambda: touched(safetensors.torch.load_file(theirs)),
            lambda: touched(tensorwire.load(ours, "torch", mmap=True)),
        ),
        "load into a model": (
            lambda: copy_into(model, theirs),
            lambda: tensorwire.load(ours, into=model),
        ),
        "save and sync": (
            lambda: save_and_sync(tensors, folder / "new.safetensors"),
            lambda: save(tensors, folder / "new.twr"),
        ),
    }
    for path, (peer, own) in rows.items():
        yield path, {"safetensors": peer, "tensorwire": own}


def send_on_request(checkpoint: Path, address: tuple[str, int]) -> None:
    state = safetensors.numpy.load_file(checkpoint)
    with socket.create_connection(address) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while request := link.recv(1):
            if request == SEND_STREAM:
                tensorwire.save(state, link)
            else:
                for array in state.values():
                    link.sendall(array.reshape(-1).view(np.uint8).data)


def receive_bare(link: socket.socket, like: State, into: State | None) -> State:
    link.sendall(SEND_BARE)
    state = into or {name: np.empty_like(array) for name, array in like.items()}
    for array in state.values():
        rest = array.reshape(-1).view(np.uint8).data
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


def on_loopback(checkpoint: Path, state: State) -> Iterator[tuple[str, Systems]]:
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


def comparisons(checkpoint: Path, arrays: State) -> Iterator[tuple[str, Systems]]:
    tensors = {name: it.clone() for name, it in safetensors.torch.load_file(checkpoint).items()}
    with tempfile.TemporaryDirectory() as folder:
        yield from on_files(arrays, tensors, Path(folder))
    yield from on_loopback(checkpoint, arrays)


def discard(result: State | Path) -> None:
    """Removes a saved file, so that the next save does not pay for that."""
    if isinstance(result, Path):
        result.unlink()
        os.sync()


def check(system: str, result: State | Path, expected: State) -> None:
    state = tensorwire.load(result) if isinstance(result, Path) else result
    for name, array in expected.items():
        if not np.array_equal(as_bytes(state[name]), as_bytes(array)):
            raise AssertionError(f"{system} gave other bytes for {name}")
        # The next system may fill the same arrays, and must not pass on this one's work.
        as_bytes(state[name]).fill(0)
    discard(result)


def measure(systems: Systems, expected: State, rounds: int) -> dict[str, list[float]]:
    for system, run in systems.items():
        check(system, run(), expected)
    seconds: dict[str, list[float]] = {system: [] for system in systems}
    for _ in range(rounds):
        for system, run in systems.items():
            start = time.perf_counter()
            result = run()
            seconds[system].append(time.perf_counter() - start)
            discard(result)
            del result
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = os.environ.get("TENSORWIRE_CHECKPOINT")
    parser.add_argument("checkpoint", nargs="?" if default else None, default=default, type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--only", default="", help="time only the rows with this in their names")
    parser.add_argument("--json", action="store_true", help="print seconds as JSON, and no table")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    tensorwire.set_threads(options.threads)

    state = safetensors.numpy.load_file(options.checkpoint)
    rows = []
    for path, systems in comparisons(options.checkpoint, state):
        if options.only not in path:
            continue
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
