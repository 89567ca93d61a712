"""Trains under FSDP2 from the latest step under a root, saves each step, and prints the losses.

Usage: killed_training.py checkpointer|dcp ROOT STEPS [SEED]. Given a seed, one rank is killed at a
random moment after the first step, which is most often in a save.
"""

import os
import random
import signal
import sys
import threading
import time

import torch
import torch.distributed as c10d
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tensorwire.dcp
import tensorwire.distributed as twd

way, root, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])
c10d.init_process_group("gloo")
job = twd.join()
checkpoints = twd.Checkpointer(job, root, keep=2)
latest = checkpoints.latest()
# In float64, the order in which ranks add their gradients shows only in the last digits.
torch.set_default_dtype(torch.float64)
torch.manual_seed(latest is not None)
model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 50))
fully_shard(model, mesh=init_device_mesh("cpu", (job.size,)))
optimizer = torch.optim.AdamW(model.parameters(), 0.003)


class App:
    """The wrapper from PyTorch's recipe."""

    def state_dict(self):
        return dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))

    def load_state_dict(self, state):
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"]
        )


state = {"app": App()} if way == "dcp" else {"model": model, "optimizer": optimizer}
if latest is not None and way == "dcp":
    dcp.load(state, storage_reader=tensorwire.dcp.Reader(f"{root}/step-{latest}"))
elif latest is not None:
    checkpoints.load(state)

first = 0 if latest is None else latest + 1
saver, saving = c10d.new_group(), None
for step in range(first, steps):
    start = time.monotonic()
    batch = torch.randint(50, [24], generator=torch.Generator().manual_seed(step))
    tokens = batch.chunk(job.size)[job.rank]
    loss = nn.functional.cross_entropy(model(tokens), (tokens + 1) % 50)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    mean = sum(job.all_gather(loss.item())) / job.size
    if job.rank == 0:
        print(step, repr(mean), flush=True)
    if way == "dcp":
        saving and saving.result()
        writer = tensorwire.dcp.Writer(f"{root}/step-{step}")
        saving = dcp.async_save(state, storage_writer=writer, process_group=saver)
    else:
        saving = checkpoints.save(step, state)
    if step == first + 2 and sys.argv[4:]:
        dice = random.Random(sys.argv[4])
        delay = dice.uniform(0, 2 * (time.monotonic() - start))
        if dice.randrange(job.size) == job.rank:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()

saving.result()
job.leave()
c10d.destroy_process_group()
