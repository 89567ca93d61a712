"""Ranks that are late, flooded, starved, interrupted, forked, or of another job."""

import errno
import functools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorwire
import tensorwire.distributed as dist
from launch import isolated
from support import require
from tensorwire.mesh import Cart, Halo

JOIN = """
import os, resource, signal, sys, time
import numpy as np, pytest, tensorwire, tensorwire.distributed as dist
job = dist.join(join_timeout=60)
"""


def side_by_side(function, inputs):
    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(function, inputs))


def joined(size, **options):
    return side_by_side(lambda rank: dist.join(rank, size, join_timeout=30, **options), range(size))


def processes(folder, script, *environments):
    """Runs `script` as one rank for each set of variables. All must succeed."""
    common = os.environ | {"TENSORWIRE_FOLDER": str(folder)}

    def run(variables):
        env = common | {name: str(value) for name, value in variables.items()}
        subprocess.run([sys.executable, "-c", JOIN + script], env=env, timeout=120, check=True)

    side_by_side(run, environments)


def ranks_of(size, **variables):
    return [{"RANK": rank, "WORLD_SIZE": size, **variables} for rank in range(size)]


def test_a_receive_that_timed_out_can_be_repeated(tmp_path):
    sender, receiver = joined(2, folder=tmp_path)
    with pytest.raises(tensorwire.TimedOutError) as caught:
        receiver.receive(0, timeout=0.05)
    assert caught.value.rank == 0
    with pytest.raises(tensorwire.InvalidError):
        receiver.barrier(timeout=float("nan"))
    sender.send(7, 1, timeout=float("inf"))
    assert receiver.receive(0, timeout=30) == 7


LINE = Halo(Cart([2]), [4], [1])
WAITS = {
    "barrier": lambda job: job.barrier,
    "broadcast": lambda job: lambda timeout: job.broadcast(1, timeout=timeout),
    "all_gather": lambda job: lambda timeout: job.all_gather(1, timeout=timeout),
    "exchange": lambda job: lambda timeout: job.exchange({}, timeout=timeout),
    "plan": lambda job: lambda timeout: dist.SparseExchange(job, [], timeout=timeout),
    "sparse": lambda job: dist.SparseExchange(job, []).run,
    "neighbours": lambda job: functools.partial(dist.NeighborExchange(job, Cart([2])).run, [0, 0]),
    "halo": lambda job: functools.partial(dist.HaloExchange(job, LINE, "f8").run, np.zeros(4)),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_collective_that_times_out_fails_the_job_and_names_the_late_rank(tmp_path, wait):
    jobs = joined(2, folder=tmp_path)
    call, _ = side_by_side(WAITS[wait], jobs)
    for fails in (lambda: call(timeout=0.05), jobs[1].barrier):
        with pytest.raises(tensorwire.TimedOutError) as caught:
            fails()
        assert caught.value.rank == 1


def test_a_worker_that_outlives_a_trainer_fails_no_one(tmp_path):
    first, second, worker = joined(3, folder=tmp_path)
    first.leave()
    with pytest.raises(dist.LeftError), worker:
        worker.barrier()
    second.send("still at work", 1)
    assert second.receive(1) == "still at work"
    second.leave()


def test_an_exception_keeps_its_place_and_cause_on_other_ranks(tmp_path):
    class Full(dict):
        def items(self):
            raise OSError(errno.ENOSPC, "full")

    def main(job):
        with pytest.raises(dist.IoError) as caught:
            job.exchange(Full() if job.rank else {})
        assert (caught.value.rank, caught.value.errno) == (1, errno.ENOSPC)
        with pytest.raises(TypeError) as caught:
            job.all_gather({"a": [object() if job.rank else 0]})
        assert isinstance(caught.value, tensorwire.UnsupportedError)
        job.barrier()

    side_by_side(main, joined(2, folder=tmp_path))


def test_memory_that_changes_during_a_send_is_no_damage(tmp_path):
    sender, receiver = joined(2, folder=tmp_path)
    aligned = tensorwire.loads(tensorwire.dumps(np.zeros(4 << 20, np.uint8)))
    stop = threading.Event()

    def scribble():
        while not stop.is_set():
            np.add(aligned, 1, out=aligned)

    def main(job):
        side = {"source": {"w": aligned}} if job is sender else {"destination": {"w": arrived}}
        plan = dist.Reshard(job, **side)
        for _ in range(20):
            job.send(aligned, 1) if job is sender else job.receive(0)
            plan.update()
        return plan.version

    arrived, thread = np.zeros_like(aligned), threading.Thread(target=scribble)
    thread.start()
    try:
        assert side_by_side(main, [sender, receiver]) == [20, 20]
    finally:
        stop.set()
        thread.join()


def test_launches_of_one_name_share_a_folder_and_no_rank(tmp_path):
    script = "port = os.environ['MASTER_PORT']; assert job.all_gather(port) == [port, port]"
    launches = [ranks_of(2, TORCHELASTIC_RUN_ID="none", MASTER_PORT=port) for port in (1, 2)]
    processes(tmp_path, script, *launches[0], *launches[1])


@pytest.mark.parametrize(
    "starve",
    [
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize();"
        "resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))",
    ],
    ids=["memory", "descriptors"],
)
def test_the_rank_that_runs_short_is_named(tmp_path, starve):
    script = f"""
if job.rank == 1:
    {starve}
with pytest.raises(dist.IoError) as caught:
    job.barrier()
    for _ in range(100 * (job.rank == 0)):
        job.send(np.ones(1 << 20), 1)
    job.receive(2 if job.rank == 1 else 0)
assert caught.value.rank == 1, caught.value
"""
    processes(tmp_path, script, *ranks_of(3))


def test_a_forked_child_is_refused_and_leaves_the_links_alone(tmp_path):
    script = """
with job:
    if (child := os.fork()) == 0:
        signal.alarm(30)
        calls = job.barrier, job.leave, lambda: job.abort("no"), lambda: job.all_gather(0)
        for call in *calls, lambda: job.send(0, 0), lambda: job.receive(0):
            with pytest.raises(tensorwire.Error, match="forked child"):
                call()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    assert job.all_gather(job.rank) == [0, 1]
"""
    processes(tmp_path, script, *ranks_of(2))


def test_ctrl_c_loses_no_message_and_leaves_no_rank_out_of_step(tmp_path):
    script = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
for number in range(5):
    if job.rank == 0:
        process = job.receive(1)
        time.sleep(0.02)
        os.kill(process, signal.SIGALRM)
        job.send(number, 1)
    else:
        with pytest.raises(KeyboardInterrupt):
            job.send(os.getpid(), 0)
            job.receive(0)
        assert job.receive(0, timeout=30) == number

def interrupt(frame, event, step):
    if event == "c_call" and step.__name__ == "all_gather":
        raise KeyboardInterrupt

if job.rank == 1:
    # Between the steps of one call.
    sys.setprofile(interrupt)
with pytest.raises(KeyboardInterrupt if job.rank else tensorwire.AbortedError):
    job.all_gather(0, timeout=30)
with pytest.raises(tensorwire.AbortedError):
    job.barrier(timeout=30)
"""
    processes(tmp_path, script, *ranks_of(2))


def test_ranks_rejoin_through_a_store_whoever_came_before():
    store = require("torch.distributed").HashStore()
    for lone in (0, 1, 1):
        with pytest.raises(tensorwire.TimedOutError) as caught:
            dist.join(lone, 2, store=store, join_timeout=0.05)
        assert caught.value.rank == 1 - lone
        jobs = joined(2, store=store)
        assert side_by_side(lambda job: job.all_gather(job.rank), jobs) == [[0, 1]] * 2


SPAWNED = """
import os, sys, pytest, torch.distributed as c10d, tensorwire, tensorwire.distributed as dist
rank = int((child := os.fork()) == 0)
c10d.init_process_group("gloo", init_method=f"file://{sys.argv[1]}/store", rank=rank, world_size=2)
os.environ["TENSORWIRE_SECRET"] = str(rank)
with pytest.raises(tensorwire.Error):
    dist.join(join_timeout=30)
os.environ.update(TENSORWIRE_SECRET="same", RANK="0", WORLD_SIZE="1")
for way in {}, {"folder": sys.argv[1]}:
    with dist.join(join_timeout=30, **way) as job:
        assert job.all_gather(job.rank) == [0, 1] and job.rank == rank
os._exit(child and os.waitpid(child, 0)[1] != 0)
"""


def test_a_process_group_gives_the_rank_and_the_environment_the_settings(tmp_path):
    require("torch")
    isolated([sys.executable, "-c", SPAWNED, tmp_path])
