"""Buckets and web servers, from Python and from the command, against a real S3 server."""

import asyncio
import itertools
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tensorwire as tw
import tensorwire.distributed as twd
from s3 import ACCESS_KEY, SECRET_KEY, client_of
from support import assert_same, python
from tensorwire import aio

COMMAND = [sys.executable, "-m", "tensorwire"]


def noise(megabytes, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (megabytes << 10, 1024), "u1")


def model(seed=0):
    values = np.random.default_rng(seed).normal(size=(4, 256, 128)).astype("f4")
    return {f"w{n}": weight for n, weight in enumerate(values)}


def command(*arguments, status=0):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def save_sharded(state, url, folder):
    with twd.join(0, 1, folder=folder) as job:
        twd.save(job, state, url)


def test_asyncio_takes_storage_options_and_a_type(bucket, monkeypatch):
    options = {"storage_options": {"aws_secret_access_key": SECRET_KEY}}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    asyncio.run(aio.save(model(), url := f"{bucket.url}/a.twr", **options))
    halved = {name: weight.astype("f2") for name, weight in model().items()}
    assert_same(asyncio.run(aio.load(url, dtype="float16", **options)), halved)


def test_a_stream_goes_up_in_parts_and_comes_back_by_ranges(bucket):
    state, url = {"big": noise(20), "small": np.arange(5), "step": 3}, f"{bucket.url}/a b+%41.twr"
    tw.save(state, url, compress=False)
    assert sum("partNumber" in it.path for it in bucket.proxy.requests) == 3
    assert list(bucket.sizes()) == ["a b+%41.twr"]
    assert_same(tw.load(url), state)
    target = {"big": np.zeros_like(state["big"]), "small": np.zeros(5, int), "step": 0}
    assert_same(tw.load(url, into=target), state)
    tw.verify(url)

    bucket.proxy.reset()
    assert np.array_equal(tw.open(url)["big"][9000:9003], state["big"][9000:9003])
    assert len(bucket.proxy.requests) <= 8 and sum(bucket.proxy.sizes) < 1 << 20
    bucket.proxy.reset()
    assert "big" in command("ls", url)
    assert sum(bucket.proxy.sizes) < 200_000


def test_what_goes_to_a_bucket_is_compressed_unless_told_otherwise(bucket, tmp_path):
    state = model()
    tw.save(state, tmp_path / "in.twr")
    for name, compress in [("on", None), ("off", False)]:
        flags = [] if compress is None else ["--no-compress"]
        tw.save(state, f"{bucket.url}/{name}/python.twr", compress=compress)
        command("convert", tmp_path / "in.twr", f"{bucket.url}/{name}/command.twr", *flags)
        command("shard", tmp_path / "in.twr", f"{bucket.url}/{name}/ckpt", "--mesh", "x=1", *flags)
    sizes = {key: size for key, size in bucket.sizes().items() if "manifest" not in key}
    assert len(sizes) == 6
    assert all((size < 4 * 256 * 128 * 4) == key.startswith("on") for key, size in sizes.items())
    for name in ["python.twr", "command.twr", "ckpt"]:
        assert_same(tw.load(f"{bucket.url}/on/{name}"), state)


def test_other_formats_and_folders(bucket, tmp_path):
    state = model()
    tw.save(state, tmp_path / "in.twr")
    for name in ["m.safetensors", "m.npz"]:
        tw.convert((tmp_path / "in.twr").as_uri(), f"{bucket.url}/{name}")
        assert_same(tw.load(f"{bucket.url}/{name}"), state)
    bucket.put("hf/config.json", b"{}")
    for size, count in [(140_000, 6), (300_000, 4), (10**9, 2)]:
        tw.convert(f"{bucket.url}/m.npz", f"{bucket.url}/hf", to="hf", max_shard_size=size)
        assert sum(key.startswith("hf/") for key in bucket.sizes()) == count
        assert_same(tw.load(f"{bucket.url}/hf/"), state)
        assert np.array_equal(tw.open(f"{bucket.url}/hf")["w3"][5:9, 3:7], state["w3"][5:9, 3:7])
    with twd.join(0, 1, folder=tmp_path / "meet") as job:
        assert_same(twd.load(job, f"{bucket.url}/hf", into=model(1)), state)
    assert command("digest", f"{bucket.url}/hf") == command("digest", tmp_path / "in.twr")


def test_ranks_need_no_shared_folder(bucket, ranks):
    weight, url = noise(12), f"{bucket.url}/run"

    def tile(job, axis, values):
        part = np.ascontiguousarray(np.array_split(values, job.size, axis)[job.rank])
        offset = [job.rank * part.shape[axis] if n == axis else 0 for n in range(2)]
        return twd.Tile(part, weight.shape, offset)

    def load(job):
        target = tile(job, 1, np.zeros_like(weight))
        assert twd.load(job, url, {"w": target, "step": 0})["step"] == 2
        return target.array

    ranks(2, lambda job: twd.save(job, {"w": tile(job, 0, weight[::-1]), "step": 1}, url))
    ranks(3, lambda job: twd.save(job, {"w": tile(job, 0, weight), "step": 2}, url))
    assert len(bucket.sizes()) == 4
    bucket.proxy.reset()
    assert np.array_equal(np.hstack(ranks(4, load)), weight)
    assert sum(bucket.proxy.sizes) <= 1.1 * sum(bucket.sizes().values()) + (4 << 20)
    command("verify", url)


@pytest.mark.parametrize("moment", ["manifest.twr", "list-type"])
@pytest.mark.parametrize("is_first", [True, False])
def test_of_two_saves_one_wins_whole(bucket, tmp_path, moment, is_first):
    url, calls = f"{bucket.url}/run", itertools.count()
    if not is_first:
        save_sharded(model(0), url, tmp_path / "a")

    def overtake(request):
        is_late = request.method == "PUT" or moment == "list-type"
        if moment in request.path and is_late and next(calls) == 0:
            save_sharded(model(2), url, tmp_path / "b")

    bucket.proxy.fault = overtake
    with pytest.raises(tw.ReplacedError):
        save_sharded(model(1), url, tmp_path / "c")
    assert_same(tw.load(url), model(2))
    assert len(bucket.sizes()) == 2


def test_a_save_that_is_cut_off_at_any_request_leaves_a_whole_checkpoint(bucket, tmp_path):
    url, standing = f"{bucket.url}/run", 0
    save_sharded({"w": noise(1, 0)[:8], "step": 0}, url, tmp_path / "meet")
    for step in range(1, 10):
        bucket.proxy.reset()
        # Nothing more gets through, as after a kill. This status is not tried again.
        bucket.proxy.fault = lambda _, n=step: 400 if len(bucket.proxy.requests) >= n else None
        try:
            save_sharded({"w": noise(1, step)[:8], "step": step}, url, tmp_path / "meet")
            standing = step
        except OSError:
            pass
        bucket.proxy.reset()
        assert_same(tw.load(url), {"w": noise(1, standing)[:8], "step": standing})
    assert standing == step and len(bucket.sizes()) > 2
    save_sharded({"step": 0}, url, tmp_path / "meet")
    assert len(bucket.sizes()) == 2


def test_a_commit_whose_reply_is_lost_is_a_success(bucket, tmp_path):
    url, faults = f"{bucket.url}/run", iter(["lost"])
    save_sharded(model(0), url, tmp_path / "meet")
    is_commit = lambda request: request.method == "PUT" and "manifest" in request.path  # noqa: E731
    bucket.proxy.fault = lambda request: next(faults, None) if is_commit(request) else None
    save_sharded(model(1), url, tmp_path / "meet")
    assert_same(tw.load(url), model(1))
    assert len(bucket.sizes()) == 2


@pytest.mark.parametrize("fault", [503, "reset", "stall", "cut"])
def test_passing_failures_are_retried(bucket, fault):
    state, url, seen = {"w": noise(9)}, f"{bucket.url}/a.twr", set()

    def once(request):
        is_new = request not in seen and (fault != "stall" or len(seen) % 4 == 1)
        seen.add(request)
        # What follows a cut is a request for the rest.
        is_spoilable = fault != "cut" or (request.method == "GET" and len(seen) < 12)
        return fault if is_new and is_spoilable else None

    bucket.proxy.fault = once
    options = {"read_timeout": "3s"} if fault == "stall" else None
    tw.save(state, url, compress=False, storage_options=options)
    assert_same(tw.load(url, storage_options=options), state)
    assert fault == "cut" or len(bucket.proxy.requests) > len(seen)


@pytest.mark.parametrize("fault", ["abort", "stall"])
def test_a_commit_and_a_deletion_that_break_off_are_retried(bucket, tmp_path, fault):
    url, faults = f"{bucket.url}/run", {"PUT": fault, "POST": fault}
    save_sharded(model(0), url, tmp_path / "meet")

    def once(request):
        if "manifest" in request.path or "delete" in request.path:
            return faults.pop(request.method, None)

    bucket.proxy.fault = once
    twd.save(twd.join(0, 1), model(1), url, storage_options={"read_timeout": "1s"})
    assert_same(tw.load(url), model(1))
    assert not faults and len(bucket.sizes()) == 2


def test_a_part_may_take_longer_than_a_stall_on_a_slow_link(bucket):
    state, url = {"w": noise(8)}, f"{bucket.url}/a.twr"
    bucket.proxy.bytes_a_second = 2 << 20
    tw.save(state, url, compress=False, storage_options={"read_timeout": "2s"})
    assert_same(tw.load(url), state)


@pytest.mark.parametrize(
    "old_size, new_size", [(10**9, 10**9), (10**9, 300_000), (300_000, 140_000)]
)
def test_an_export_that_fails_at_its_end_leaves_the_old_weights(
    bucket, tmp_path, old_size, new_size
):
    def export(seed, size):
        tw.save(model(seed), tmp_path / "in.twr")
        tw.convert(tmp_path / "in.twr", f"{bucket.url}/hf", to="hf", max_shard_size=size)

    export(0, old_size)
    last = ("/model.safetensors?uploadId", "index.json?uploadId")
    bucket.proxy.fault = lambda it: (
        403 if it.method == "POST" and any(name in it.path for name in last) else None
    )
    with pytest.raises(PermissionError):
        export(1, new_size)
    assert_same(tw.load(f"{bucket.url}/hf"), model(0))


def test_recovery_reads_and_writes_urls(bucket):
    damaged = bytearray(tw.dumps(model()))
    damaged[-100_000] ^= 1
    bucket.put("damaged.twr", bytes(damaged))
    recovery = tw.recover(f"{bucket.url}/damaged.twr", f"{bucket.url}/saved.twr")
    assert [loss.path for loss in recovery.lost] == [("w3",)]
    assert_same(tw.load(f"{bucket.url}/saved.twr"), {n: w for n, w in model().items() if n != "w3"})

    bucket.put("delta.twr", tw.dumps(model(1), base=model(0)))
    command("recover", f"{bucket.url}/delta.twr", f"{bucket.url}/saved.twr")
    assert_same(tw.load(f"{bucket.url}/saved.twr", base=model(0)), model(1))


def test_a_failed_upload_is_aborted_and_leaves_the_old_object(bucket):
    url = f"{bucket.url}/a.twr"
    tw.save({"step": 1}, url)
    with pytest.raises(ZeroDivisionError), tw.Writer(url, compress=False) as writer:
        writer.write(noise(20))
        assert bucket.uploads("a.twr")
        raise ZeroDivisionError
    bucket.proxy.fault = lambda request: 403 if "partNumber=2" in request.path else None
    with pytest.raises(PermissionError):
        tw.save({"w": noise(20)}, url, compress=False)
    assert tw.load(url) == {"step": 1} and not bucket.uploads("a.twr")


@pytest.mark.parametrize("name", ["a.twr", "a.safetensors"])
def test_an_object_that_is_replaced_while_it_is_read_is_an_error(bucket, tmp_path, name):
    def upload(seed):
        tw.save({"w": noise(2, seed)}, tmp_path / "in.twr")
        tw.convert(tmp_path / "in.twr", f"{bucket.url}/{name}")

    upload(0)
    file = tw.open(f"{bucket.url}/{name}")
    assert np.array_equal(pickle.loads(pickle.dumps(file))["w"][7], noise(2, 0)[7])
    upload(1)
    with pytest.raises(tw.ReplacedError):
        file["w"][1000]


def test_each_failure_names_its_cause_and_no_secret(bucket):
    bucket.put("empty.twr", b"")
    tw.save({"step": 1}, url := f"{bucket.url}/a.twr")
    wrong = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": "wrong-secret"}
    for source, options, kind, cause in [
        (f"{bucket.url}/none.twr", None, FileNotFoundError, "none.twr.*no object"),
        ("s3://no-such-bucket/a.twr", None, OSError, "NoSuchBucket"),
        (f"{bucket.url}/empty.twr", None, tw.Error, "empty"),
        (url, wrong, PermissionError, "refused.*SignatureDoesNotMatch"),
        (url, {"aws_session_token": "wrong-secret"}, OSError, "[Tt]oken"),
        (url, {"regoin": "wrong-secret"}, tw.MisuseError, "regoin"),
        (f"s3://me:wrong-secret@{bucket.name}/a.twr", None, tw.MisuseError, "hold no keys"),
        (f"s3://me:a/wrong-secret@{bucket.name}/a.twr", None, tw.MisuseError, "hold no keys"),
        (f"{url}?sig=wrong-secret", None, tw.MisuseError, "no query"),
    ]:
        with pytest.raises(kind, match=cause) as raised:
            tw.load(source, storage_options=options)
        assert "wrong-secret" not in str(raised.value) and SECRET_KEY not in str(raised.value)
    assert "NoSuchBucket" in command("convert", url, "s3://no-such-bucket/b.twr", status=1)


def test_missing_keys_are_named(bucket, monkeypatch):
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", bucket.proxy.url)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    bucket.proxy.fault = lambda request: 404
    with pytest.raises(OSError, match="no keys are set"):
        tw.load(f"{bucket.url}/a.twr")
    assert bucket.proxy.requests[0].path == "/latest/api/token"


def test_a_failure_is_not_asked_about_a_second_time(bucket):
    bucket.proxy.fault = lambda request: 400
    with pytest.raises(OSError, match="400"):
        tw.load(f"{bucket.url}/a.twr")
    assert len(bucket.proxy.requests) == 1


def test_storage_options_take_the_place_of_variables(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    options, url = {"aws_secret_access_key": SECRET_KEY}, f"{bucket.url}/a.twr"
    tw.save(model(), url, storage_options=options)
    tw.verify(url, storage_options=options)
    assert_same(tw.open(url, storage_options=options).read("w1"), model()["w1"])
    with pytest.raises(PermissionError):
        tw.load(url)


def test_a_web_server_is_read_and_a_signed_query_stays_secret(bucket, tmp_path):
    tw.save(model(), f"{bucket.url}/a.twr")
    parameters = {"Bucket": bucket.name, "Key": "a.twr"}
    signed = client_of(bucket.proxy.url).generate_presigned_url("get_object", parameters)
    assert_same(tw.load(signed), model())
    assert "Signature=" not in command("ls", signed)
    for arguments, cause in [
        (["ls", signed.replace("a.twr", "b.twr")], "403"),
        (["convert", signed, signed, "--to", "twr"], "can only be read"),
    ]:
        output = command(*arguments, status=1)
        assert cause in output and signed[-20:] not in output and ACCESS_KEY not in output

    allow = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    policy = {
        "Version": "2012-10-17",
        "Statement": [allow | {"Resource": f"arn:aws:s3:::{bucket.name}/*"}],
    }
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=json.dumps(policy))
    tw.convert(signed, f"{bucket.url}/hf", to="hf", max_shard_size=300_000)
    save_sharded(model(), f"{bucket.url}/run", tmp_path / "meet")
    public = f"{bucket.proxy.url}/{bucket.name}"
    for name in ["hf", "run"]:
        assert_same(tw.load(f"{public}/{name}"), model())
    bucket.proxy.fault = lambda request: "whole"
    with pytest.raises(tw.UnsupportedError, match="ranges"):
        tw.load(f"{public}/a.twr")


def test_a_forked_child_reads_and_leaves_its_parents_upload_alone(bucket):
    code = """
import os, signal, sys, numpy as np, tensorwire as tw
tw.save({"w": np.arange(1 << 18)}, sys.argv[1] + "/a.twr")
file, writer = tw.open(sys.argv[1] + "/a.twr"), tw.Writer(sys.argv[1] + "/b.twr", compress=False)
writer.write(np.ones(20 << 20, "u1"))
if (child := os.fork()) == 0:
    signal.alarm(60)
    del writer
    tw.save({"last": int(file["w"][-1])}, sys.argv[1] + "/c.twr")
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
writer.finish()
"""
    python(code, bucket.url)
    assert tw.load(f"{bucket.url}/c.twr") == {"last": (1 << 18) - 1}
    tw.verify(f"{bucket.url}/b.twr")


@pytest.mark.parametrize("who", ["load", "save", "ranks", "command"])
def test_ctrl_c_ends_a_stalled_request(bucket, tmp_path, who):
    url, stalled = f"{bucket.url}/a.twr", threading.Event()
    tw.save({"w": noise(20)}, tmp_path / "in.twr")
    tw.save({"w": noise(20)}, url, compress=False)
    calls = {
        "load": f"tw.load({url!r})",
        "save": f"tw.save(tw.load('in.twr'), {url!r}, compress=False)",
        "ranks": f"twd.save(twd.join(0, 1), tw.load('in.twr'), '{bucket.url}/run')",
    }
    code = f"import tensorwire as tw, tensorwire.distributed as twd; {calls.get(who)}"
    arguments = (
        [*COMMAND, "convert", "in.twr", url] if who == "command" else [sys.executable, "-c", code]
    )

    def stall(request):
        if "partNumber" in request.path or (who == "load" and len(bucket.proxy.requests) > 5):
            stalled.set()
            return "stall"

    bucket.proxy.reset()
    bucket.proxy.fault = stall
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            assert stalled.wait(60)
            time.sleep(0.3)
            os.kill(process.pid, signal.SIGINT)
            # A stalled request would be given up after 30 seconds.
            assert process.wait(20) == -signal.SIGINT
        finally:
            process.kill()
    assert not bucket.uploads("a.twr") and list(bucket.sizes()) == ["a.twr"]


def test_ctrl_c_in_a_read_leaves_a_save_on_another_thread_alone(bucket):
    reading, interrupted = threading.Event(), threading.Event()

    def hold(request):
        if request.method == "PUT" and "shard" in request.path:
            assert reading.wait(30)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert interrupted.wait(30)
            time.sleep(0.3)
        elif "stalled.twr" in request.path:
            reading.set()
            return "stall"

    bucket.proxy.fault = hold
    with twd.Checkpointer(twd.join(0, 1), f"{bucket.url}/run") as checkpoints:
        checkpoints.save(1, model())
        with pytest.raises(KeyboardInterrupt):
            tw.load(f"{bucket.url}/stalled.twr")
        interrupted.set()
    assert checkpoints.steps() == [1]
