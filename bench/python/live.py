"""Times a live update against a dense Reshard, between two network namespaces at 1 Gbit/s.

A trainer keeps float32 masters of a checkpoint, and each step adds noise that changes 1 to 2% of
their bfloat16 roundings. Both systems move those from the trainer's bfloat16 tensors to a worker's,
in turns. A time runs from a barrier until the worker has them, and every result is checked outside
it. It needs `unshare`, `ip` and `tc`, and no privilege.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from weights import NOISE, widened

import tensorwire.distributed as twd

HOSTS = ["192.0.2.1", "192.0.2.2"]
SECRET = "between two namespaces"
Figures = dict[str, float]


class Rank:
    """The trainer, which is rank 0, or the worker."""

    def __init__(self, rank: int, checkpoint: Path) -> None:
        addresses = [f"{host}:7000" for host in HOSTS]
        self.job = twd.join(rank, 2, addresses=addresses, secret=SECRET)
        self.trains = rank == 0
        self.weights = {name: it.bfloat16().clone() for name, it in load_file(checkpoint).items()}
        self.masters = {name: widened(it) for name, it in self.weights.items() if self.trains}
        self.noise = {name: torch.randn_like(it) * NOISE for name, it in self.masters.items()}
        self.dense = {name: it.clone() for name, it in self.weights.items() if not self.trains}
        self.plan = twd.Reshard(
            self.job, *((self.weights, {}) if self.trains else ({}, self.dense))
        )
        self.publisher = None
        if self.trains:
            alone = self.job.subgroup([0]) or self.job
            self.publisher = twd.Publisher(alone, self.weights, listen=f"{HOSTS[0]}:0")
        self.address = self.job.broadcast(self.publisher and self.publisher.address)
        self.subscribers: list[twd.Subscriber] = []

    def subscribe(self, count: int) -> None:
        """Has `count` subscribers follow, of which the first fills the worker's weights."""
        while not self.trains and len(self.subscribers) < count:
            is_first = not self.subscribers
            into = {name: it if is_first else it.clone() for name, it in self.weights.items()}
            self.subscribers.append(twd.Subscriber(self.address, into, secret=SECRET))

    def step(self) -> int:
        """Returns how many elements have changed."""
        changed = 0
        for name, master in self.masters.items():
            rounded = master.add_(self.noise[name]).bfloat16()
            changed += int((rounded != self.weights[name]).count_nonzero())
            self.weights[name].copy_(rounded)
        return int(self.job.broadcast(changed))

    def update(self) -> None:
        version = self.job.broadcast(self.publisher and self.publisher.publish())
        for subscriber in self.subscribers:
            while subscriber.version != version:
                subscriber.wait()
                subscriber.apply()

    def timed(self, work: Callable[[], object], filled: dict[str, torch.Tensor]) -> list[float]:
        """The seconds until both are done, and the trainer's seconds of CPU."""
        self.job.barrier()
        start, cpu = time.monotonic(), time.process_time()
        work()
        starts, ends = zip(*self.job.all_gather((start, time.monotonic())), strict=True)
        cpu = self.job.broadcast(time.process_time() - cpu)
        tensors = (self.weights if self.trains else filled).values()
        sums = [zlib.crc32(it.flatten().view(torch.uint8).numpy().data) for it in tensors]
        if self.job.broadcast(sums) != sums:
            raise AssertionError("the worker holds other weights than the trainer")
        return [max(ends) - min(starts), cpu]

    def round(self, *, with_dense: bool) -> Figures:
        changed, before = self.step(), self.received()
        seconds, cpu = self.timed(self.update, self.weights)
        figures = {"live": seconds, "cpu": cpu, "bits": 8 * (self.received() - before) / changed}
        figures["changed"] = changed / sum(it.numel() for it in self.weights.values())
        if with_dense:
            figures["dense"], _ = self.timed(lambda: self.plan.update(in_place=True), self.dense)
        return figures

    def received(self) -> int:
        return int(self.job.broadcast(self.subscribers and self.subscribers[0].bytes_received, 1))


def measure(own: Rank, rounds: int) -> Figures:
    for tensor in () if own.trains else own.weights.values():
        tensor.zero_()
    own.subscribe(1)
    first, _ = own.timed(own.update, own.weights)
    _warm_up, *one = [own.round(with_dense=True) for _ in range(1 + rounds)]
    own.subscribe(8)
    _warm_up, *eight = [own.round(with_dense=False) for _ in range(1 + rounds)]
    return {
        "changed_share": statistics.mean(it["changed"] for it in one),
        "bits_per_change": statistics.mean(it["bits"] for it in one),
        "dense_seconds": min(it["dense"] for it in one),
        "first_seconds": first,
        "live_seconds": min(it["live"] for it in one),
        "cpu_seconds_for_1": statistics.median(it["cpu"] for it in one),
        "cpu_seconds_for_8": statistics.median(it["cpu"] for it in eight),
    }


def report(figures: Figures) -> None:
    changed, bits, dense, first, live, one, eight = figures.values()
    print(f"{changed:.2%} of the elements change, and each costs {bits:.2f} bits")
    for name, seconds in [
        ("dense Reshard", dense),
        ("first version", first),
        ("live update", live),
    ]:
        print(f"{name:16}{seconds * 1e3:7.0f} ms ({dense / seconds:.2f}x)")
    print(f"trainer's CPU for 1 subscriber {one * 1e3:.0f} ms, for 8 {eight * 1e3:.0f} ms", end=" ")
    print(f"({eight / one:.2f} times as much)")


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = os.environ.get("TENSORWIRE_CHECKPOINT")
    parser.add_argument("checkpoint", nargs="?" if default else None, default=default, type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    again = [sys.executable, __file__, *sys.argv[1:], "--rank"]
    if options.rank is None:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *again, "0"])

    with contextlib.ExitStack() as stack:
        if options.rank == 0:
            worker = stack.enter_context(subprocess.Popen(["unshare", "--net", *again, "1"]))
            stack.callback(worker.kill)
            while "wire" not in Path("/proc/self/net/dev").read_text() and worker.poll() is None:
                time.sleep(0.05)
        else:
            run(f"ip link add name wire type veth peer name wire netns {os.getppid()}")
        run(f"ip address add {HOSTS[options.rank]}/24 dev wire")
        run("ip link set dev wire up")
        run("tc qdisc add dev wire root tbf rate 1gbit burst 256kb latency 20ms")
        torch.set_num_threads(1)  # As torchrun does.
        torch.manual_seed(0)
        own = Rank(options.rank, options.checkpoint)
        with own.job, own.publisher or contextlib.nullcontext():
            figures = measure(own, options.rounds)
    if options.rank == 0:
        print(json.dumps(figures, indent=1)) if options.json else report(figures)


if __name__ == "__main__":
    main()
