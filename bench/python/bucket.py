"""Times loading a model from a bucket over a slow link, against boto3 and Run:ai's streamer.

    python bench/python/bucket.py [CHECKPOINT] [--rounds N] [--rate 1gbit]

It needs MinIO, iproute2 and boto3, and includes `runai-model-streamer-s3` if that is installed. It
runs in a network of its own, whose loopback is held to the rate. The others load the safetensors
file, and tensorwire what `convert` makes of it by default. Each result is checked.
"""

import argparse
import importlib
import importlib.util
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import tensorwire

sys.path.append(str(Path(__file__).parents[2] / "python" / "tests"))
s3: Any = importlib.import_module("s3")

State = dict[str, torch.Tensor]


def with_boto3(client: Any) -> State:
    client.download_fileobj("models", "model.safetensors", file := io.BytesIO())
    return safetensors.torch.load(file.getvalue())


def with_runai() -> State:
    with importlib.import_module("runai_model_streamer").SafetensorsStreamer() as streamer:
        streamer.stream_file("s3://models/model.safetensors")
        # Its tensors lie in a buffer that it uses again.
        return {name: tensor.clone() for name, tensor in streamer.get_tensors()}


def compare(checkpoint: str, address: str, rounds: int, rate: str) -> None:
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_ACCESS_KEY_ID": s3.ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": s3.SECRET_KEY,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
    }
    client = s3.client_of(f"http://{address}")
    client.create_bucket(Bucket="models")
    client.upload_file(checkpoint, "models", "model.safetensors")
    tensorwire.convert(checkpoint, "s3://models/model.twr")
    limit = f"tc qdisc add dev lo root tbf rate {rate} burst 1mb latency 100ms"
    subprocess.run(limit.split(), check=True)

    systems: dict[str, Callable[[], State]] = {
        "tensorwire": lambda: tensorwire.load("s3://models/model.twr", "torch"),
        "boto3": lambda: with_boto3(client),
    }
    if importlib.util.find_spec("runai_model_streamer"):
        systems["Run:ai"] = with_runai
    expected, best = safetensors.torch.load_file(checkpoint), dict.fromkeys(systems, float("inf"))
    for _ in range(rounds):
        for name, load in systems.items():
            start = time.perf_counter()
            found = load()
            best[name] = min(best[name], time.perf_counter() - start)
            if not all(torch.equal(found[key], value) for key, value in expected.items()):
                sys.exit(f"{name} gave other tensors")
    for name, seconds in best.items():
        print(f"{name:12} {seconds:6.2f} s  {seconds / best['tensorwire']:.2f} times ours")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", default=os.environ.get("TENSORWIRE_CHECKPOINT"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rate", default="1gbit")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.checkpoint:
        parser.error("name a safetensors file, or set TENSORWIRE_CHECKPOINT")
    if not given.isolated:
        isolated = importlib.import_module("launch").ISOLATED
        os.execvp(isolated[0], [*isolated, sys.executable, *sys.argv, "--isolated"])
    for name in [it for it in os.environ if it.startswith("AWS_") or it.lower().endswith("_proxy")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, s3.serving(folder) as address:
        compare(given.checkpoint, address, given.rounds, given.rate)


if __name__ == "__main__":
    main()
