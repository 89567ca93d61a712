"""Times loads, saves and publications of a GPU's tensors, and the host memory that they stage in.

    python bench/python/gpu.py [--gigabytes N] [--rounds N] [--device DEVICE]

The weights are generated. Systems take turns, each one's result is checked, and a ratio is of
medians. Files are read from a warm page cache. `--device cpu` only shows that the script runs.
"""

import argparse
import mmap
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch

import tensorwire
import tensorwire.distributed as twd

State = dict[str, torch.Tensor]
SHAPES = [(4096, 4096), (1024, 4096), (14336, 4096), (4096,)]
"""Those of an attention and a feed-forward block of a model of 8 billion weights, and a norm."""


def generated(size: float, device: torch.device) -> State:
    state: State = {}
    while size > 0:
        tensor = 0.02 * torch.randn(SHAPES[len(state) % 4], dtype=torch.bfloat16, device=device)
        state[f"layer.{len(state)}"], size = tensor, size - tensor.nbytes
    return state


def check(found: State, expected: State) -> None:
    if not all(torch.equal(found[name].to(it.device), it) for name, it in expected.items()):
        raise SystemExit("the tensors differ")


def seconds(call: Callable[[], object], device: torch.device) -> float:
    runtime = torch.get_device_module(device)
    runtime.synchronize(device)
    start = time.perf_counter()
    call()
    runtime.synchronize(device)
    return time.perf_counter() - start


def growth(call: Callable[[], object]) -> float:
    """How many MiB resident memory grows by during the call, as a thread sees it."""

    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    samples, is_over = [resident()], threading.Event()

    def watch() -> None:
        while not is_over.wait(0.002):
            samples.append(resident())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        call()
    finally:
        is_over.set()
        watcher.join()
    return (max(*samples, resident()) - samples[0]) / 2**20


def report_memory(job: twd.Job, state: State, folder: Path) -> None:
    """Each figure is on top of the pinned buffers that earlier calls left in PyTorch's pool."""
    into = {name: torch.zeros_like(it) for name, it in state.items()}
    calls: dict[str, Callable[[], object]] = {
        "save": lambda: tensorwire.save(state, folder / "model.twr"),
        "load": lambda: tensorwire.load(folder / "model.twr", into=into),
        "sharded save": lambda: twd.save(job, state, folder / "checkpoint"),
        "sharded load": lambda: twd.load(job, folder / "checkpoint", into),
        "Reshard in place": lambda: twd.reshard(job, state, into, in_place=True),
    }
    for name, call in calls.items():
        print(f"{name:17} adds {growth(call):5.0f} MiB of host memory")
        if "save" not in name:
            check(into, state)
            torch._foreach_zero_(list(into.values()))


def report_times(job: twd.Job, state: State, folder: Path, rounds: int) -> None:
    device = next(iter(state.values())).device
    safetensors.torch.save_file(state, theirs := folder / "model.safetensors")
    check(tensorwire.load(folder / "model.twr", device=device), state)
    check(safetensors.torch.load_file(theirs, device=str(device)), state)
    is_gpu = device.type == "cuda"
    pinned = [torch.empty_like(it, device="cpu", pin_memory=is_gpu) for it in state.values()]

    def one_copy() -> None:
        for host, tensor in zip(pinned, state.values(), strict=True):
            host.copy_(tensor, non_blocking=True)

    with (
        twd.Checkpointer(job, folder / "run", keep=1, sync=False) as checkpoints,
        twd.Publisher(job, state, listen="127.0.0.1:0") as publisher,
    ):
        calls: dict[str, Callable[[], object]] = {
            "safetensors": lambda: safetensors.torch.load_file(theirs, device=str(device)),
            "load": lambda: tensorwire.load(folder / "model.twr", device=device),
            "one copy": one_copy,
            "publish": publisher.publish,
            "background save": lambda: checkpoints.save(0, state),
        }
        times: dict[str, list[float]] = {name: [] for name in calls}
        # The first three publications each pin a snapshot.
        for _ in range(3 + rounds):
            for name, call in calls.items():
                times[name].append(seconds(call, device))
            checkpoints.wait()
        with twd.Subscriber(publisher.address) as subscriber:
            subscriber.wait()
            subscriber.apply()
            check(dict(subscriber.changed()), state)
    check(tensorwire.load(folder / "run" / "step-0"), state)
    ms = {name: 1e3 * statistics.median(found[3:]) for name, found in times.items()}
    peers = {"load": "safetensors", "background save": "one copy", "publish": "one copy"}
    for ours, peer in peers.items():
        print(f"{ours:17} {ms[ours]:7.1f} ms, {peer} {ms[peer]:.1f} ms: {ms[peer] / ms[ours]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.0)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    arguments = parser.parse_args()
    state = generated(arguments.gigabytes * 1e9, arguments.device)
    with tempfile.TemporaryDirectory() as folder, twd.join(0, 1) as job:
        report_memory(job, state, Path(folder))
        report_times(job, state, Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
