"""Trains under FSDP2 from the last checkpoint, if there is one, and prints each step's loss.

Given a step, rank 1 is killed after it, before it is saved.
"""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as c10d
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tensorwire.distributed as twd

folder, fatal_step = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None
c10d.init_process_group("gloo")
job = twd.join()
# In float64, the order in which ranks add their gradients shows only in the last digits.
torch.set_default_dtype(torch.float64)
torch.manual_seed(folder.exists())

model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 50))
model[3].weight = model[0].weight
mesh = init_device_mesh("cpu", (job.size,))
fully_shard(model[1], mesh=mesh)
fully_shard(model, mesh=mesh)
matrices = [it for it in model.parameters() if it.ndim == 2]
biases = [it for it in model.parameters() if it.ndim == 1]
optimizer = torch.optim.AdamW([{"params": matrices}, {"params": biases, "weight_decay": 0}], 0.05)
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=13)
state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
if folder.exists():
    twd.load(job, folder, into=state)

for step in range(scheduler.last_epoch, 12):
    batch = torch.randint(50, [24], generator=torch.Generator().manual_seed(step))
    tokens = batch.chunk(job.size)[job.rank]
    loss = nn.functional.cross_entropy(model(tokens), (tokens + 1) % 50)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()
    mean = sum(job.all_gather(loss.item())) / job.size
    if job.rank == 0:
        print(step, repr(mean), flush=True)
    job.barrier()
    if step == fatal_step and job.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    twd.save(job, state, folder, sync=False)

job.leave()
c10d.destroy_process_group()
