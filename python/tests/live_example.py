"""Runs examples/live and kills a worker on the way. It needs its own network."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples/live"
model, folder = sys.argv[1], Path(sys.argv[2])


def start(script, ranks, saved):
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port=2950{ranks}"]
    launcher = ["-m", "torch.distributed.run", *flags] if ranks > 1 else []
    arguments = [EXAMPLE / script, model, "127.0.0.1:7000", "--save", folder / saved]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    process = stack.enter_context(
        subprocess.Popen([sys.executable, *launcher, *arguments], **pipes)
    )
    stack.callback(process.terminate)
    return process


def report(name, worker):
    """Passes on the version and bytes of what a worker applies next."""
    found = re.match(r"Update\(version=(\d+), bytes=(\d+)", worker.stdout.readline())
    print(name, *found.groups())


def step(**workers):
    print("Only the changes travel, from shard to shard.", file=trainer.stdin)
    for name, worker in workers.items():
        report(name, worker)


with contextlib.ExitStack() as stack:
    whole, columns = start("worker.py", 1, "logits.twr"), start("worker.py", 3, "columns")
    trainer = start("trainer.py", 2, "trained")
    step(whole=whole, columns=columns)
    step(whole=whole, columns=columns)
    whole.kill()
    step(columns=columns)
    whole = start("worker.py", 1, "logits.twr")
    report("whole", whole)
    step(whole=whole, columns=columns)
    trainer.stdin.close()
    assert [process.wait() for process in (trainer, whole, columns)] == [0, 0, 0]
