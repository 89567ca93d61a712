"""Background saves."""

import os
import shutil
import signal
import threading
import time

import numpy as np
import pytest

import s3
import tensorwire
import tensorwire.distributed as dist
from support import python


def rows(job, value):
    return dist.Tile(np.full((1, 1 << 16), value, np.float32), (job.size, 1 << 16), (job.rank, 0))


def test_the_state_may_change_at_once_and_only_old_steps_are_removed(ranks, tmp_path):
    root = tmp_path / "run"
    strangers = ["notes.txt", "step-07/manifest.twr", "step-4/config.json", "step-x/a"]
    for name in strangers:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)

    def main(job):
        whole = tensorwire.loads(tensorwire.dumps(np.zeros(64)))
        state = {"w": rows(job, 0), "seed": dist.PerRank(whole)}
        with dist.Checkpointer(job, root, keep=2, sync=False) as checkpoints:
            assert checkpoints.latest() is None
            with pytest.raises(tensorwire.NotFoundError, match="no step"):
                checkpoints.load()
            for step in (4, 8, 12, 100):
                state["w"].array[:] = whole[:] = step
                future = checkpoints.save(step, state | {"step": step})
                state["w"].array[:] = whole[:] = -1
                job.barrier()
            assert not future.cancel()
        assert future.done() and checkpoints.steps() == [12, 100]
        for step, expected in (None, 100), (12, 12):
            found = checkpoints.load(state | {"step": 0}, step=step)
            assert found["step"] == expected
            assert (found["w"].array == expected).all() and (found["seed"] == expected).all()
        # A run that is wound back keeps what it saves, and what lies ahead.
        checkpoints.save(5, state).result()
        assert checkpoints.steps() == [5, 12, 100]

    ranks(2, main)
    assert [(root / name).read_text() for name in strangers] == strangers
    assert os.listdir(root / "step-4") == ["config.json"] and not (root / "step-8").exists()


def test_an_unfinished_step_is_never_the_latest_and_goes_with_the_next(tmp_path):
    checkpoints = dist.Checkpointer(dist.join(0, 1), tmp_path, sync=False)
    checkpoints.save(1, {"w": np.ones(3)}).result()
    shutil.copytree(tmp_path / "step-1", tmp_path / "step-2")
    (tmp_path / "step-2/manifest.twr").unlink()
    assert checkpoints.latest() == 1
    checkpoints.save(3, {"w": np.ones(3)}).result()
    assert sorted(os.listdir(tmp_path)) == ["step-1", "step-3"]


def test_a_run_starts_from_a_link_to_another_s_step_and_never_removes_that(tmp_path):
    job, root = dist.join(0, 1), tmp_path / "run"
    dist.save(job, {"step": 7}, tmp_path / "other", sync=False)
    root.mkdir()
    (root / "step-7").symlink_to("../other")
    with dist.Checkpointer(job, root, keep=1, sync=False) as checkpoints:
        assert checkpoints.latest() == 7 and checkpoints.load() == {"step": 7}
        checkpoints.save(8, {"step": 8})
    assert tensorwire.load(tmp_path / "other") == {"step": 7}


def test_a_failure_is_raised_by_the_future_and_once_more(ranks, tmp_path):
    def main(job):
        good, bad = {"w": rows(job, 1)}, {"replica": np.full(2, job.rank)}
        checkpoints = dist.Checkpointer(job, tmp_path / "run", keep=1, sync=False)
        checkpoints.save(1, good)
        for again in (lambda: checkpoints.save(3, good), checkpoints.load, checkpoints.wait):
            assert isinstance(checkpoints.save(2, bad).exception(), tensorwire.MismatchError)
            with pytest.raises(tensorwire.MismatchError, match="replica"):
                again()
        with pytest.raises(tensorwire.MismatchError, match=r"step 4.*step 3"), checkpoints:
            checkpoints.save(3 + job.rank, good)
        with pytest.raises(TypeError, match="rank 1"):
            checkpoints.save(5, {"a": object() if job.rank else 0})
        assert checkpoints.steps() == [1]
        job.barrier()
        checkpoints.save(6, good).result()
        assert checkpoints.steps() == [6]

    ranks(2, main)


def test_per_rank_state_on_other_ranks_says_how_to_go_on(ranks, tmp_path):
    def save(job):
        with dist.Checkpointer(job, tmp_path / "run", sync=False) as checkpoints:
            checkpoints.save(1, {"step": 1, "rng": dist.PerRank(job.rank)})

    ranks(2, save)
    checkpoints = dist.Checkpointer(dist.join(0, 1), tmp_path / "run")
    with pytest.raises(tensorwire.MismatchError, match="leave it out"):
        checkpoints.load({"step": 0, "rng": dist.PerRank()})
    assert checkpoints.load({"step": 0}) == {"step": 1}


def test_a_callback_may_use_the_checkpointer(tmp_path):
    checkpoints, seen = dist.Checkpointer(dist.join(0, 1), tmp_path, sync=False), threading.Event()
    checkpoints.save(1, {"a": 1}).add_done_callback(lambda _: checkpoints.latest() and seen.set())
    assert seen.wait(30)


def test_the_end_of_the_process_waits_and_a_forked_child_leaves_the_save_alone(tmp_path):
    script = """
import os, sys, numpy as np, tensorwire.distributed as dist
checkpoints = dist.Checkpointer(dist.join(0, 1), ".", sync=False)
checkpoints.save(1, {"w": np.ones(32 << 20, "u1")})
if (child := os.fork()) == 0:
    with checkpoints:
        sys.exit()
assert os.waitpid(child, 0)[1] == 0
checkpoints.save(2, {"w": np.ones(32 << 20, "u1")})
"""
    python(script, cwd=tmp_path)
    checkpoints = dist.Checkpointer(dist.join(0, 1), tmp_path)
    assert checkpoints.steps() == [1, 2] and checkpoints.load()["w"].all()


def test_a_kept_plan_follows_every_change_to_the_tensors(torch, tmp_path):
    checkpoints = dist.Checkpointer(dist.join(0, 1), tmp_path, keep=1, sync=False)
    a = torch.arange(4.0).reshape(2, 2)
    state = {"a": a, "b": a, "c": a.clone()}
    changes = [
        lambda: None,
        lambda: a.add_(1),
        lambda: state.update(b=a.clone()),
        lambda: state.update(c=a),
        lambda: state.update(a=a.T),
        lambda: state.update(b=state["b"].view(torch.int32)),
        lambda: setattr(a, "data", torch.ones(3, 1)),
        lambda: state.pop("a"),
    ]
    for step, change in enumerate(changes):
        change()
        checkpoints.save(step, state)
        found = checkpoints.load()
        assert found.keys() == state.keys()
        for name, tensor in state.items():
            assert found[name].dtype == tensor.dtype and torch.equal(found[name], tensor)
            assert (found[name] is found["c"]) == (tensor is state["c"])
    a.untyped_storage().resize_(0)
    with pytest.raises(tensorwire.Error):
        checkpoints.save(9, state)


def test_compression_shrinks_a_checkpoint_and_changes_no_bit(tmp_path):
    job, state = dist.join(0, 1), {"ids": np.arange(1 << 16)}
    dist.save(job, state, tmp_path / "step-1", compress=True, sync=False)
    with dist.Checkpointer(job, tmp_path, compress=True, sync=False) as checkpoints:
        checkpoints.save(2, state)
    for step in (1, 2):
        (shard,) = (tmp_path / f"step-{step}").glob("shard-*")
        assert shard.stat().st_size < state["ids"].nbytes / 3
        assert np.array_equal(checkpoints.load(step=step)["ids"], state["ids"])


def test_steps_are_kept_in_a_bucket_under_the_options_given(ranks, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    root, options = f"{bucket.url}/run", {"aws_secret_access_key": s3.SECRET_KEY}
    bucket.put("run/step-1/notes.txt", b"")

    def main(job):
        with pytest.raises(tensorwire.Error):
            dist.Checkpointer(job, root).latest()
        dist.save(job, {"w": rows(job, 1)}, f"{root}/step-1", storage_options=options)
        with dist.Checkpointer(job, root, keep=2, storage_options=options) as checkpoints:
            for step in (2, 3):
                checkpoints.save(step, {"w": rows(job, step)})
        assert checkpoints.steps() == [2, 3] and (checkpoints.load()["w"] == 3).all()

    ranks(2, main)
    assert [key for key in bucket.sizes() if "step-1" in key] == ["run/step-1/notes.txt"]


def test_a_save_and_a_resumption_cost_the_same_however_many_steps_are_kept(bucket):
    checkpoints, counts = dist.Checkpointer(dist.join(0, 1), f"{bucket.url}/run"), []
    for step in range(4):
        bucket.proxy.reset()
        checkpoints.save(step, {"step": step}).result()
        assert checkpoints.load()["step"] == checkpoints.latest() == step
        counts.append(len(bucket.proxy.requests))
    assert counts[1] == counts[3]


def test_a_run_s_folder_is_told_from_a_step_s(tmp_path):
    with dist.join(0, 1) as job:
        with dist.Checkpointer(job, tmp_path, sync=False) as checkpoints:
            checkpoints.save(1, {"step": 1})
        for load in (tensorwire.load, lambda root: dist.load(job, root)):
            with pytest.raises(tensorwire.NotFoundError, match="one of the step-N folders"):
                load(tmp_path)


def test_ctrl_c_at_the_end_of_the_block_gives_up_a_stalled_save(bucket):
    def stall(request):
        if request.method == "PUT":
            time.sleep(0.3)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            bucket.proxy.fault = lambda request: "stall"
            return "stall"

    bucket.proxy.fault = stall
    checkpoints = dist.Checkpointer(dist.join(0, 1), f"{bucket.url}/run")
    with pytest.raises(KeyboardInterrupt), checkpoints:
        checkpoints.save(1, {"step": 1})
    # A stalled request would be tried again after 30 seconds.
    with pytest.raises(tensorwire.AbortedError):
        checkpoints.wait(timeout=25)
