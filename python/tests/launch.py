"""Starts ranks as users do. Launchers listen on every address, so each gets its own network."""

import os
import shutil
import subprocess
import sys

import pytest

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def lacking(what):
    """Skips the test, except in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def isolated(command, cwd=None, status=0, **variables):
    """The standard output of a launcher, which ends its ranks if it is told to stop."""
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        lacking("network namespaces and iproute2")
    env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | variables
    command = [*ISOLATED, *map(str, command)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env, cwd=cwd) as launcher:
        try:
            output = launcher.communicate(timeout=300)[0]
        finally:
            launcher.terminate()
    assert launcher.returncode == status
    return output


def torchrun(size, script, *arguments, restarts=0, **options):
    flags = [f"--nproc-per-node={size}", "--master-addr=127.0.0.1", f"--max-restarts={restarts}"]
    launcher = [sys.executable, "-m", "torch.distributed.run"]
    return isolated([*launcher, *flags, script, *arguments], **options)


def mpirun(size, script, **options):
    if not shutil.which("mpirun"):
        lacking("Open MPI")
    flags = ["--allow-run-as-root", "--oversubscribe", "-n", size]
    return isolated(["mpirun", *flags, sys.executable, script], **options)
