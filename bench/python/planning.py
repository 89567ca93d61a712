"""Measures what it costs a rank to plan a `Reshard` of DTensors, in jobs of several sizes.

Half of the ranks hold 1,000 matrices cut by rows, and the other half want them cut the same way, so
a rank has the same transfers at every size. The cost is the CPU time of the dearest rank, all its
threads included, since the ranks share the machine's cores.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as c10d
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard
from torch.multiprocessing.spawn import start_processes

import tensorwire.distributed as twd

TENSORS, ROUNDS = 1000, 3


def rank_main(rank: int, size: int, folder: Path) -> None:
    torch.set_num_threads(1)
    c10d.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    meshes = [DeviceMesh("cpu", half) for half in torch.arange(size).chunk(2)]
    wants = rank >= size // 2
    state = [
        DTensor.from_local(torch.ones(2, 4), meshes[wants], [Shard(0)]) for _ in range(TENSORS)
    ]
    with twd.join(rank, size, folder=folder / "ranks") as job:
        costs = []
        for _ in range(ROUNDS):
            start = time.process_time()
            twd.Reshard(job, *((None, state) if wants else (state, None)))
            costs.append(max(job.all_gather(time.process_time() - start)))
    c10d.destroy_process_group()
    if rank == 0:
        print(f"{size:3} ranks: {min(costs) * 1e3:5.0f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sizes", nargs="*", type=int, default=[4, 16], help="even numbers of ranks")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    launch: Callable[..., object] = start_processes
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            launch(rank_main, (size, Path(folder)), size, start_method="fork")


if __name__ == "__main__":
    main()
