"""A job under a real Slurm, whose two nodes are network namespaces."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from launch import lacking

PRIVATE = ["unshare", "--net", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc"]
RANK = """
import socket

import numpy as np
import tensorwire.distributed as twd

whole = np.arange(12 * 6000, dtype=np.float32).reshape(12, 6000)
with twd.join() as job:
    hosts, rows, columns = job.all_gather(socket.gethostname()), 12 // job.size, 6000 // job.size
    own = twd.Tile(whole[rows * job.rank :][:rows], whole.shape, (rows * job.rank, 0))
    at = columns * job.rank
    wanted = twd.Tile(np.zeros((12, columns), np.float32), whole.shape, (0, at))
    checkpoints = twd.Checkpointer(job, "run")
    if checkpoints.latest() is None:
        twd.reshard(job, {"w": own}, {"w": wanted})
        checkpoints.save(1, {"w": own}).result()
    else:
        checkpoints.load({"w": wanted})
    agreed = job.all_gather(bool((wanted.array == whole[:, at : at + columns]).all()))
    if job.rank == 0:
        print(*hosts, all(agreed))
"""


def test_one_step_reshards_and_saves_and_the_next_loads_on_other_ranks(tmp_path):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "srun", "ip", "unshare"))):
        lacking("Slurm and iproute2")
    if subprocess.run([*PRIVATE, "true"]).returncode:
        lacking("root, for a cluster in namespaces")
    (tmp_path / "rank.py").write_text(RANK)
    steps = 'srun -N 2 -n 4 "$0" rank.py && srun -N 2 -n 2 "$0" rank.py'
    command = [*PRIVATE, Path(__file__).parent / "slurm.sh", "sh", "-c", steps, sys.executable]
    settings = {"FOLDER": str(tmp_path / "meet"), "LISTEN": "0.0.0.0:0", "SECRET": "of two nodes"}
    env = os.environ | {f"TENSORWIRE_{name}": value for name, value in settings.items()}
    options = {"stdout": subprocess.PIPE, "text": True, "timeout": 240, "check": True}
    output = subprocess.run(command, cwd=tmp_path, env=env, **options).stdout
    assert output.splitlines() == ["one one two two True", "one two True"]
