"""Follows trainer.py until it closes. It may be started, killed and started again at any time.

    python worker.py EleutherAI/pythia-14m 127.0.0.1:7000
    torchrun --nproc-per-node 3 --master-port 29501 worker.py EleutherAI/pythia-14m 127.0.0.1:7000

Alone, it holds the whole model and answers a prompt with each version. Under torchrun its ranks
hold each matrix by columns, as those of a tensor-parallel engine might.
"""

import argparse
import contextlib
import os

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import tensorwire
import tensorwire.distributed as twd

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("model")
parser.add_argument("address")
parser.add_argument("--prompt", default="Only the changes")
parser.add_argument("--save", help="where to put the last logits, or under torchrun the weights")
options = parser.parse_args()

# No weights are loaded: the first version brings them all.
config = AutoConfig.from_pretrained(options.model)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def serve_whole():
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens, logits = tokenizer(options.prompt, return_tensors="pt").input_ids, None
    with twd.Subscriber(options.address, into=model) as subscriber, contextlib.suppress(EOFError):
        while True:
            subscriber.wait()  # A server would ask with timeout=0 between two batches.
            subscriber.apply()
            with torch.no_grad():
                logits = model(tokens).logits
            print(subscriber.report, repr(tokenizer.decode(logits[0, -1].argmax())), flush=True)
    if options.save:
        tensorwire.save({"tokens": tokens, "logits": logits}, options.save)


def serve_columns():
    torch.distributed.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    weights = {
        name: distribute_tensor(it, mesh, [Shard(1) if it.ndim == 2 else Replicate()])
        for name, it in model.state_dict().items()
    }
    with twd.join() as job, twd.Subscriber(options.address, into=weights, group=job) as subscriber:
        with contextlib.suppress(EOFError):
            while True:
                subscriber.wait()
                subscriber.apply()
                if job.rank == 0:
                    print(subscriber.report, flush=True)
        if options.save:
            twd.save(job, weights, options.save)
    torch.distributed.destroy_process_group()


serve_columns() if "RANK" in os.environ else serve_whole()
