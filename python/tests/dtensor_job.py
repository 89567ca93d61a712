"""Seven ranks under torchrun: four trainers on a 2x2 mesh, and three workers.

Rank 0 prints the name of each check that has passed on all ranks.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as c10d
from safetensors.torch import load_file
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._pytree import tree_leaves, tree_map_only

import tensorwire
import tensorwire.distributed as dist
from support import assert_same
from tensorwire.distributed import _meshes
from tensorwire.distributed._layout import holding
from tensorwire.mesh import DistArray, MeshShape

c10d.init_process_group("gloo")
TRAINERS = DeviceMesh("cpu", [[0, 1], [2, 3]], mesh_dim_names=("dp", "tp"))
WORKERS = DeviceMesh("cpu", [4, 5, 6])
PERMUTED = DeviceMesh("cpu", [[0, 3], [2, 5]])
UNSORTED = DeviceMesh("cpu", [[5, 0], [3, 2]])
job = dist.join()
is_trainer = job.rank < 4
side = job.subgroup(range(4) if is_trainer else range(4, 7))
folder = Path(sys.argv[1])


def spread(tensor, mesh, *placements):
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def on_workers(state):
    def place(tensor):
        return spread(tensor, WORKERS, Shard(tensor.ndim - 1)) if tensor.ndim else tensor

    return tree_map_only(torch.Tensor, place, state)


def blank(state):
    return tree_map_only(torch.Tensor, torch.zeros_like, state)


def assert_equal(found, expected):
    for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if isinstance(theirs, DTensor):
            ours, theirs = ours.to_local(), theirs.to_local()
        assert torch.equal(ours, theirs) if torch.is_tensor(theirs) else ours == theirs


def smollm2():
    whole = load_file(os.environ["TENSORWIRE_CHECKPOINT"])
    if is_trainer:
        state = {k: spread(v, TRAINERS, Shard(0), Shard(v.ndim - 1)) for k, v in whole.items()}
        dist.reshard(job, source=state)
        dist.save(side, state, folder / "smol", sync=False)
    else:
        expected = on_workers(whole)
        dist.reshard(job, destination=(found := blank(expected)))
        assert_equal(found, expected)
    job.barrier()
    if not is_trainer:
        assert_equal(dist.load(side, folder / "smol", blank(expected)), expected)


def build(mesh):
    """Its sizes leave FSDP uneven chunks, and one weight has two names."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 10), nn.Linear(10, 5), nn.Linear(5, 5), nn.Linear(5, 5))
    model[3].weight = model[2].weight
    if mesh.ndim == 2:
        parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    fully_shard(model, mesh=mesh["dp"] if mesh.ndim == 2 else mesh)
    return model, torch.optim.AdamW(model.parameters(), lr=0.01, foreach=False)


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def gathered(state):
    return tree_map_only(DTensor, DTensor.full_tensor, state)


def step(model, optimizer):
    model(torch.linspace(-1, 1, 20).reshape(4, 5)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def fsdp_with_tensor_parallelism():
    model, optimizer = build(TRAINERS if is_trainer else WORKERS)
    if is_trainer:
        step(model, optimizer)
        assert type(model[0].weight.placements[0]) is _StridedShard
    state = state_of(model, optimizer)
    if is_trainer:
        dist.save(side, state | {"seed": dist.PerRank([job.rank])}, folder / "fsdp")
        assert dist.load(side, folder / "fsdp", {"seed": dist.PerRank()}) == {"seed": [job.rank]}
    expected = job.broadcast(gathered(state))

    arrays = {name: np.zeros(v.shape, np.float32) for name, v in expected["model"].items()}
    dist.reshard(job, *([state["model"], None] if is_trainer else [None, arrays]))
    if not is_trainer:
        assert_same(arrays, {name: v.numpy() for name, v in expected["model"].items()})
        whole = dist.load(side, folder / "fsdp")
        assert whole["model"]["2.weight"] is whole["model"]["3.weight"]
        assert whole["seed"] == {rank: [rank] for rank in range(4)}
        with pytest.raises(tensorwire.MismatchError, match="saved by 4 ranks, not 3"):
            dist.load(side, folder / "fsdp", {"seed": dist.PerRank()})
        optimizer.param_groups[0]["lr"] = 99
        state = dist.load(side, folder / "fsdp", state_of(model, optimizer))
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        assert_equal(gathered(state_of(model, optimizer)), expected)

    step(model, optimizer)
    ours = gathered(model.state_dict())
    torch.testing.assert_close(ours, job.broadcast(ours))


def strided_and_permuted_layouts():
    whole = torch.arange(13.0 * 7).reshape(13, 7)
    layouts = [
        (TRAINERS, _StridedShard(0, split_factor=2), Shard(0)),
        (TRAINERS, _StridedShard(0, split_factor=3), _StridedShard(1, split_factor=2)),
        (PERMUTED, Shard(0), Shard(0)),
        (PERMUTED, Replicate(), Shard(1)),
        (WORKERS, _StridedShard(1, split_factor=2)),
    ]
    tensors = [spread(whole, *layout) for layout in layouts]
    for source in tensors:
        found = [spread(torch.zeros_like(whole), *layout) for layout in layouts]
        found.append(torch.zeros(7, 13).T)
        names = {str(position): "w" for position in range(len(found))}
        dist.reshard(job, {"w": source}, found, names=names, in_place=True)
        assert_equal(found, [*tensors, whole])
    dist.save(job, tensors, folder / "layouts", sync=False)
    assert_equal(dist.load(job, folder / "layouts"), [whole] * len(tensors))


def partial_is_refused():
    state = {}
    if job.rank == 2:
        state["grad"] = DTensor.from_local(torch.ones(2), TRAINERS, [Replicate(), Partial()])
    for call in (dist.reshard, lambda job, state: dist.save(job, state, folder / "partial")):
        with pytest.raises(tensorwire.UnsupportedError, match=r"rank 2: 'grad'.*Partial"):
            call(job, state)


def an_ambiguous_mesh_is_refused():
    with pytest.raises(tensorwire.UnsupportedError, match="not in increasing order"):
        dist.reshard(job, {"w": spread(torch.ones(4), UNSORTED, Shard(0), Replicate())})
    dist.reshard(job, {"w": spread(torch.ones(4), UNSORTED, Replicate(), Replicate())})


def layouts_are_grids():
    model, _ = build(TRAINERS if is_trainer else WORKERS)
    state = {"w": model[0].weight, "whole": torch.ones(3)}
    if is_trainer:
        state["tp"] = spread(torch.ones(4, 4), TRAINERS["tp"], Shard(1))
    (arrays,) = _meshes.spread(job, [(name, holding(it, ())) for name, it in state.items()])

    def grid(shape, extents, ranks, placements):
        return DistArray(
            shape, MeshShape(dict(zip("012", extents, strict=False)), ranks), placements
        )

    assert arrays[1] == grid([3], [7], range(7), "replicate")
    if is_trainer:
        assert arrays[0] == grid([10, 5], [1, 2, 2], [0, 2, 1, 3], "replicate,shard:0,shard:0")
        assert arrays[2] == grid([4, 4], [2, 2], range(4), "replicate,shard:1")
    else:
        assert arrays[0] == grid([10, 5], [1, 3], [4, 5, 6], "replicate,shard:0")


def objects_reshard_as_they_are():
    model, optimizer = build(TRAINERS if is_trainer else WORKERS)
    run = {"optimizer": optimizer, "model": model}
    run["scheduler"] = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    if is_trainer:
        step(model, optimizer)
    plan = dist.Reshard(job, *([run, None] if is_trainer else [None, run]))
    for _ in range(2):
        if is_trainer:
            step(model, optimizer)
            run["scheduler"].step()
        plan.update()
        # Without a backward pass, FSDP2 keeps its root's parameters gathered.
        with torch.no_grad():
            output = model(torch.ones(1, 5))
        torch.testing.assert_close(output + 0, job.broadcast(output + 0))
        ours = gathered([optimizer.state_dict(), run["scheduler"].state_dict()])
        assert_equal(ours, job.broadcast(ours))


def factored_state_follows_its_parameter():
    model = fully_shard(nn.Linear(5, 6), mesh=TRAINERS["dp"] if is_trainer else WORKERS)
    optimizer = torch.optim.SGD(model.parameters())
    factors = {"rows": torch.arange(6.0).view(6, 1), "columns": torch.arange(5.0).view(1, 5)}
    optimizer.state[model.weight] = factors
    dist.save(job, optimizer, folder / "factored", sync=False)
    optimizer.state.clear()
    found = dist.load(job, folder / "factored", optimizer).state[model.weight]
    assert [it.placements for it in found.values()] == [(Shard(0),), (Replicate(),)]
    assert_equal(gathered(found), factors)


def a_zero_redundancy_optimizer_resumes_on_other_ranks():
    def run(make, **options):
        torch.manual_seed(0)
        model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(3)))
        groups = [{"params": [getattr(it, name) for it in model]} for name in ("weight", "bias")]
        optimizer = make(groups, lr=1.0, **options)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    def step(parts):
        parts["model"].zero_grad()
        parts["model"](torch.ones(2)).sum().backward()
        parts["optimizer"].step()
        parts["scheduler"].step()

    adam, of_workers = torch.optim.Adam, c10d.new_group([4, 5, 6])
    plain, saved = run(adam), run(ZeroRedundancyOptimizer, optimizer_class=adam)
    for parts in (plain, saved) * 2:
        step(parts)
    dist.save(job, saved, folder / "zero", sync=False)
    with pytest.raises(tensorwire.Error, match="consolidate"):
        dist.save(side, saved, folder / "part")
    if not is_trainer:
        loaded = run(ZeroRedundancyOptimizer, optimizer_class=adam, process_group=of_workers)
        dist.load(side, folder / "zero", loaded)
        assert len(loaded["optimizer"].optim.state) == 2
        for parts in (plain, loaded) * 2:
            step(parts)
        assert_equal(loaded["model"].state_dict(), plain["model"].state_dict())


def a_kept_state_dict_reaches_what_fsdp_has_gathered():
    mesh = TRAINERS["dp"] if is_trainer else WORKERS
    model, source = fully_shard(nn.Linear(4, 2, bias=False), mesh=mesh), torch.ones(2, 4)
    plan = dist.Reshard(job, {"weight": source}, model.state_dict())
    for value in (1, 2):
        source.fill_(value)
        plan.update()
        with torch.no_grad():
            assert model(torch.ones(4)).tolist() == [4 * value] * 2


def a_fill_tells_autograd():
    weight = nn.Parameter(spread(torch.ones(4), TRAINERS, Shard(0), Replicate()))
    loss = (weight * weight).sum() if is_trainer else None
    dist.reshard(job, {"w": torch.full([4], 5.0)}, {"w": weight})
    if is_trainer:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def devices_are_staged():
    from tensorwire import _arrays

    whole = torch.arange(12.0).reshape(4, 3)
    fused = torch.ones(6, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_arrays, "on_host", lambda tensor: False)
        source = {"w": spread(whole, TRAINERS, Shard(0), Shard(1))}
        dist.reshard(job, source, {"fused": fused}, names={"fused": {"w": np.s_[2:]}})
    assert_equal(fused, torch.cat([torch.ones(2, 3), whole]))


with job:
    for name in sys.argv[2:]:
        globals()[name]()
        job.barrier()
        if job.rank == 0:
            print(name, flush=True)
c10d.destroy_process_group()
