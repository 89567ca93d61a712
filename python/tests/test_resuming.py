"""Runs that save to a bucket in the background, are killed, and go on with other ranks.

The launcher needs a network of its own, so the server and the check run there, as this script.
Set TENSORWIRE_KILLS for more than one kill.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import s3
from launch import isolated, lacking

SCRIPT = Path(__file__).with_name("killed_training.py")


@pytest.mark.parametrize("way", ["checkpointer", "dcp"])
def test_a_killed_run_resumes_with_the_same_losses(torch, tmp_path, way):
    if not shutil.which("minio"):
        lacking("an S3 server: conda-forge's minio-server")
    assert isolated([sys.executable, __file__, way, tmp_path]) == "resumed\n"


def check_resumes(way, folder, address):
    client = s3.client_of(f"http://{address}")
    client.create_bucket(Bucket="runs")
    env = {name: it for name, it in os.environ.items() if not name.startswith("AWS_")}
    env = {name: it for name, it in env.items() if not name.lower().endswith("_proxy")}
    env |= {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_ACCESS_KEY_ID": s3.ACCESS_KEY}
    env |= {"AWS_SECRET_ACCESS_KEY": s3.SECRET_KEY}

    def losses(size, *arguments, status=0):
        flags = [f"--nproc-per-node={size}", "--master-addr=127.0.0.1"]
        command = [sys.executable, "-m", "torch.distributed.run", *flags, SCRIPT, way, *arguments]
        run = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=env)
        assert run.returncode == status
        return {int(step): float(loss) for step, loss in map(str.split, run.stdout.splitlines())}

    root, kills = "s3://runs/run", int(os.environ.get("TENSORWIRE_KILLS", "1"))
    runs = [losses(2 + kill % 2, root, 10**6, kill, status=1) for kill in range(kills)]
    steps = max(runs[-1]) + 3
    runs.append(losses(2 + kills % 2, root, steps))
    whole = losses(1, folder / "whole", steps)
    for before, run in zip([{-1: 0}, *runs], runs, strict=False):
        # At most the save in flight and the step after it are lost.
        assert max(before) - 1 <= min(run) <= max(before) + 1
        assert run == pytest.approx({step: whole[step] for step in run}, rel=1e-9)
    if way == "checkpointer":
        keys = [it["Key"] for it in client.list_objects_v2(Bucket="runs")["Contents"]]
        assert {key.split("/")[1] for key in keys} == {f"step-{steps - n}" for n in (1, 2)}


if __name__ == "__main__":
    with s3.serving(sys.argv[2]) as server:
        check_resumes(sys.argv[1], Path(sys.argv[2]), server)
    print("resumed")
