"""Trains for ten steps and saves after five, or resumes from there. Prints each loss exactly."""

import random
import sys

import numpy as np
import torch

import tensorwire

path, resuming = sys.argv[1], sys.argv[2] == "resume"
torch.set_num_threads(1)
torch.manual_seed(resuming)
random.seed(int(resuming))
batches = np.random.default_rng(int(resuming))

embedding, head = torch.nn.Embedding(50, 16), torch.nn.Linear(16, 50)
head.weight = embedding.weight
model = torch.nn.Sequential(embedding, torch.nn.BatchNorm1d(16), torch.nn.Dropout(0.2), head)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 7])
parts = {"model": model, "optimizer": optimizer, "schedule": schedule}

first = 0
if resuming:
    state = tensorwire.load(path)
    assert state["model"]["0.weight"] is state["model"]["3.weight"]
    for name, part in parts.items():
        part.load_state_dict(state[name])
    torch.set_rng_state(state["torch"])
    random.setstate(state["python"])
    batches.bit_generator.state = state["numpy"]
    first = state["step"]

for step in range(first, 10):
    if step == 5 and not resuming:
        state = {name: part.state_dict() for name, part in parts.items()}
        state |= {"torch": torch.get_rng_state(), "python": random.getstate()}
        tensorwire.save(state | {"numpy": batches.bit_generator.state, "step": step}, path)
    tokens = torch.from_numpy(batches.integers(50, size=random.randint(8, 16)))
    loss = torch.nn.functional.cross_entropy(model(tokens), (tokens + 1) % 50)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    print(loss.item().hex())
