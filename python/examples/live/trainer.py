"""Fine-tunes a language model under FSDP2 in float32, and publishes each step in bfloat16.

    torchrun --nproc-per-node 2 trainer.py EleutherAI/pythia-14m 127.0.0.1:7000 < text

Each line of the input stands in for a batch of rollouts.
"""

import argparse
import sys

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer

import tensorwire.distributed as twd

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("model")
parser.add_argument("address")
parser.add_argument("--save", help="a folder for the trained weights")
options = parser.parse_args()

torch.distributed.init_process_group("gloo")
tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
fully_shard(model, mesh=init_device_mesh("cpu", (torch.distributed.get_world_size(),)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)

with twd.join() as job:
    with twd.Publisher(job, model, listen=options.address, dtype="bfloat16") as publisher:
        while line := job.broadcast(sys.stdin.readline() if job.rank == 0 else None):
            tokens = tokenizer(line, return_tensors="pt").input_ids
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            publisher.publish()
    if options.save:
        twd.save(job, model, options.save)
torch.distributed.destroy_process_group()
