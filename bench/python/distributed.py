"""Times resharding and sharded checkpoints against PyTorch's own ways, on seven local ranks.

Four trainers hold a checkpoint's tensors as DTensors on a 2x2 mesh, and three workers want them
sharded another way. Systems take turns. A time runs from a barrier until the last rank is done, and
every result is checked outside it. Checkpoints are read from the page cache.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as c10d
from safetensors.torch import load_file
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.state_dict_loader import load as dcp_load
from torch.distributed.checkpoint.state_dict_saver import async_save
from torch.distributed.checkpoint.state_dict_saver import save as dcp_save
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.multiprocessing.spawn import start_processes

import tensorwire.dcp
import tensorwire.distributed as twd

TRAINERS, WORKERS = [0, 1, 2, 3], [4, 5, 6]
DCP, PLUGIN = "torch-dcp", "tensorwire-in-dcp"


class Rank:
    """One process's share of every system's work."""

    def __init__(self, rank: int, checkpoint: Path, folder: Path) -> None:
        size = len(TRAINERS + WORKERS)
        c10d.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
        self.job = twd.join(rank, size, folder=folder / "ranks")
        self.rank, self.folder, self.trains = rank, folder, rank in TRAINERS
        meshes = (
            DeviceMesh("cpu", [TRAINERS[:2], TRAINERS[2:]]),
            DeviceMesh("cpu", WORKERS),
        )
        groups = [c10d.new_group(ranks) for ranks in (TRAINERS, WORKERS, [0, *WORKERS])]
        self.torch_side, self.audience = groups[not self.trains], groups[2]
        side: Any = self.job.subgroup(TRAINERS if self.trains else WORKERS)
        self.side: twd.Group = side

        def place(tensor: torch.Tensor) -> Any:
            across = Shard(1) if tensor.ndim > 1 else Replicate()
            placements = [Shard(0), across] if self.trains else [Shard(0)]
            return distribute_tensor(
                tensor, meshes[not self.trains], placements, src_data_rank=None
            )

        self.expected = {name: place(tensor) for name, tensor in load_file(checkpoint).items()}
        self.state = {name: tensor.clone() for name, tensor in self.expected.items()}
        sides = (self.state, None) if self.trains else (None, self.state)
        self.plan = twd.Reshard(self.job, *sides)
        largest = max(tensor.nbytes for tensor in self.state.values())
        self.landing = torch.empty(largest, dtype=torch.uint8)
        self.checkpoints = twd.Checkpointer(self.side, folder / "run", keep=1, sync=False)
        self.warm = [tensor.to_local().clone() for tensor in self.state.values() if self.trains]
        self.saving: Any = None

    def gather_and_broadcast(self) -> None:
        for tensor in self.state.values():
            if self.trains:
                whole = tensor.full_tensor()
                if self.rank == 0:
                    c10d.broadcast(whole, 0, self.audience)
            else:
                whole = self.landing[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
                c10d.broadcast(whole, 0, self.audience)
                tensor.to_local().copy_(whole.chunk(len(WORKERS))[self.side.rank])

    def save(self, system: str, sync: bool) -> None:
        folder = self.folder / system
        if self.trains and system in (DCP, PLUGIN):
            writer = (
                FileSystemWriter(folder, sync_files=sync)
                if system == DCP
                else tensorwire.dcp.Writer(folder, sync=sync)
            )
            dcp_save(self.state, storage_writer=writer, process_group=self.torch_side)
        elif self.trains:
            twd.save(self.side, self.state, folder, sync=sync)

    def load(self, system: str) -> None:
        folder = self.folder / system
        if not self.trains and system in (DCP, PLUGIN):
            reader = FileSystemReader(folder) if system == DCP else tensorwire.dcp.Reader(folder)
            dcp_load(self.state, storage_reader=reader, process_group=self.torch_side)
        elif not self.trains:
            twd.load(self.side, folder, self.state)

    def pause(self, system: str) -> None:
        """What holds training up for a save in the background."""
        if self.trains and system == DCP:
            writer = FileSystemWriter(self.folder / "async", sync_files=False)
            self.saving = async_save(
                self.state, storage_writer=writer, process_group=self.torch_side
            )
        elif self.trains and system == "tensorwire":
            self.saving = self.checkpoints.save(0, self.state)
        elif self.trains:
            for copy, tensor in zip(self.warm, self.state.values(), strict=True):
                copy.copy_(tensor.to_local())

    def timed(self, work: Callable[..., object], *arguments: object, **options: object) -> float:
        self.job.barrier()
        start = time.monotonic()
        work(*arguments, **options)
        starts, ends = zip(*self.job.all_gather((start, time.monotonic())), strict=True)
        return float(max(ends) - min(starts))

    def filled(self, work: Callable[..., object], *arguments: object, **options: object) -> float:
        """Times work that must give the workers their tensors."""
        for tensor in () if self.trains else self.state.values():
            tensor.to_local().zero_()
        seconds = self.timed(work, *arguments, **options)
        for name, tensor in self.state.items():
            if not torch.equal(tensor.to_local(), self.expected[name].to_local()):
                raise AssertionError(f"{work.__name__}{arguments} gave other values for {name}")
        return seconds

    def round(self) -> dict[tuple[str, str], float]:
        """Seconds by path and system. The first system of each path is its baseline."""
        seconds = {
            ("reshard", "gather-broadcast"): self.filled(self.gather_and_broadcast),
            ("reshard", "tensorwire"): self.filled(self.plan.update),
            ("reshard", "tensorwire-in-place"): self.filled(self.plan.update, in_place=True),
        }
        for path, sync in [("sharded-save", False), ("sharded-save-fsync", True)]:
            for system in (DCP, "tensorwire", PLUGIN):
                seconds[path, system] = self.timed(self.save, system, sync)
                seconds["sharded-load", system] = self.filled(self.load, system)
                if self.rank == 0:
                    shutil.rmtree(self.folder / system)
        for system in ("one-copy", DCP, "tensorwire"):
            seconds["save-pause", system] = self.timed(self.pause, system)
            if self.saving is not None:
                self.saving.result()
        if self.rank == 0:
            shutil.rmtree(self.folder / "async")
        return seconds


def rank_main(rank: int, options: argparse.Namespace, folder: Path) -> None:
    torch.set_num_threads(1)  # As torchrun does.
    own = Rank(rank, options.checkpoint, folder)
    with own.job:
        _warm_up, *rounds = [own.round() for _ in range(1 + options.rounds)]
    c10d.destroy_process_group()
    if rank == 0:
        report(rounds, options)


def report(rounds: list[dict[tuple[str, str], float]], options: argparse.Namespace) -> None:
    rows: list[dict[str, Any]] = []
    for path, system in sorted(rounds[0], key=lambda key: key[0]):
        times = [seconds[path, system] for seconds in rounds]
        labels = {"workload": options.checkpoint.stem, "path": path, "system": system}
        rows.append(labels | {"best": min(times), "median": statistics.median(times)})
    if options.json:
        print(json.dumps(rows, indent=1), flush=True)
        return
    for row in rows:
        baseline = next(other for other in rows if other["path"] == row["path"])
        cells = (
            f"{name} {row[name] * 1e3:7.1f} ms ({baseline[name] / row[name]:.2f}x)"
            for name in ("best", "median")
        )
        print(f"{row['path']:20}{row['system']:21}", "   ".join(cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = os.environ.get("TENSORWIRE_CHECKPOINT")
    parser.add_argument("checkpoint", nargs="?" if default else None, default=default, type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where checkpoints go (default: the temporary folder)")
    parser.add_argument("--json", action="store_true", help="print seconds as JSON, and no table")
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        arguments = options, Path(folder).absolute()
        launch: Callable[..., object] = start_processes
        launch(rank_main, arguments, len(TRAINERS + WORKERS), start_method="fork")


if __name__ == "__main__":
    main()
