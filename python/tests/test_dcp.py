"""The storage plug-in for `torch.distributed.checkpoint`."""

import argparse
import enum
import gc
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import s3
import tensorwire
import tensorwire.distributed as dist
from launch import torchrun
from support import require

torch = require("torch")
dcp, plugin = require("torch.distributed.checkpoint"), require("tensorwire.dcp")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


def save(state, folder, **options):
    dcp.save(state, storage_writer=plugin.Writer(folder, sync=False), **options)


def load(state, folder, **options):
    dcp.load(state, storage_reader=plugin.Reader(folder), **options)
    return state


def cause(call, *arguments):
    with pytest.raises(dcp.CheckpointException) as caught:
        call(*arguments)
    return caught.value.failures[0][0]


def sample(n):
    tied = torch.full((3, 2), n, dtype=torch.bfloat16)
    return {
        "model": {"a.weight": tied, "head": tied, "t": (torch.arange(6).reshape(2, 3) * n).T},
        "layers": [torch.tensor(n * 1.5), {"empty": torch.zeros(0, 3), "n": n}, None],
        "flags": [{"flag": torch.tensor([bool(n)])}],
        "step": n,
        "betas": (0.9, n),
        "seen": [[n], {n}, "é" * n],
        "config": argparse.Namespace(rate=n / 2, size=torch.Size([n])),
        "opaque": io.BytesIO(b"x" * n),
        "numpy": np.arange(3) * n,
    }


def same(found, expected):
    assert type(found) is type(expected)
    if isinstance(found, dict | list):
        assert len(found) == len(expected)
        for key in found if isinstance(found, dict) else range(len(found)):
            same(found[key], expected[key])
    elif isinstance(found, io.BytesIO):
        assert found.getvalue() == expected.getvalue()
    elif hasattr(found, "dtype"):
        assert found.dtype == expected.dtype and found.tolist() == expected.tolist()
    else:
        assert found == expected


def test_every_kind_of_item_comes_back_and_keeps_its_nesting(tmp_path):
    save(sample(1) | {"gap": [{}, {"n": 1}]}, tmp_path)
    same(load(sample(0), tmp_path), sample(1))
    subprocess.run([sys.executable, "-m", "tensorwire", "verify", tmp_path], check=True)
    found = dist.load(dist.join(0, 1), tmp_path)
    same(found["model"], sample(1)["model"])
    assert (found["step"], found["betas"], found["gap"][0]) == (1, (0.9, 1), {})


def test_planners_options_hold(tmp_path):
    state = {"w": torch.arange(4.0), "n": 3}
    dcp.save(state, storage_writer=plugin.Writer(), checkpoint_id=tmp_path)
    wanted = {"w": torch.zeros(4, dtype=torch.float64), "extra": 1}
    assert "extra" in str(cause(load, wanted, tmp_path))
    load(wanted, tmp_path, planner=dcp.DefaultLoadPlanner(allow_partial_load=True))
    assert wanted["w"].tolist() == [0, 1, 2, 3]
    assert "Size mismatch" in str(cause(load, {"w": torch.zeros(5)}, tmp_path))

    save(state, tmp_path, planner=dcp.DefaultSavePlanner(flatten_state_dict=False))
    flat = dcp.DefaultLoadPlanner(flatten_state_dict=False)
    same(load({"w": torch.zeros(4)}, tmp_path, planner=flat)["w"], state["w"])
    for n in range(3):
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        save(state | {"n": n}, tmp_path, planner=planner)
        assert load({"n": None}, tmp_path) == {"n": n}


def test_an_asynchronous_save_takes_the_state_as_it_was(tmp_path):
    state = {"w": torch.ones(1 << 16), "n": 1}
    future = dcp.async_save(state, storage_writer=plugin.Writer(tmp_path), no_dist=True)
    state["w"].zero_()
    future.result()
    assert load(state, tmp_path)["w"].all()


def test_what_cannot_be_stored_is_refused_by_name_and_the_old_checkpoint_stands(tmp_path):
    save({"n": 1}, tmp_path)
    for bad in print, (1, Mode.FAST):
        error = cause(save, {"n": 2, "more": {"bad": bad}}, tmp_path)
        assert isinstance(error, TypeError) and "more.bad" in str(error)
    assert load({"n": 0}, tmp_path) == {"n": 1}


def test_a_bucket_serves_under_the_options_given(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    place, options = f"{bucket.url}/saved", {"aws_secret_access_key": s3.SECRET_KEY}
    dcp.save(sample(1), storage_writer=plugin.Writer(place, storage_options=options))
    dcp.load(found := sample(0), storage_reader=plugin.Reader(place, storage_options=options))
    same(found, sample(1))


def test_tied_weights_load_as_one_and_are_exported_once(tmp_path):
    weight = torch.rand(4, 2)
    save({"embed": weight, "lm_head": weight.detach(), "twin": weight.clone()}, tmp_path / "c")
    found = tensorwire.load(tmp_path / "c")
    assert found["embed"] is found["lm_head"] is not found["twin"]
    tensorwire.convert(tmp_path / "c", tmp_path / "hf", to="hf")
    assert list(tensorwire.load(tmp_path / "hf")) == ["embed", "twin"]


def test_a_flipped_bit_is_an_error(tmp_path):
    save({"w": torch.ones(1 << 16)}, tmp_path)
    (shard,) = tmp_path.glob("shard-*")
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)
    error = cause(load, {"w": torch.zeros(1 << 16)}, tmp_path)
    assert isinstance(error, tensorwire.DamagedError) and error.path == ("w",)


def test_the_reader_takes_what_distributed_save_wrote(tmp_path):
    from torch.distributed.checkpoint.state_dict import get_state_dict

    def run(seed):
        torch.manual_seed(seed)
        model = torch.nn.Linear(2, 3)
        optimizer = torch.optim.AdamW(model.parameters(), lr=seed / 10)
        model(torch.rand(2)).sum().backward()
        optimizer.step()
        return model, optimizer

    model, optimizer = run(1)
    dist.save(dist.join(0, 1), {"m": model, "o": optimizer, "log": {"l": [1, 2]}}, tmp_path)
    found = load(dict(zip("mo", get_state_dict(*run(2)), strict=True), log={"l": []}), tmp_path)
    same([found["m"], found["o"]], list(get_state_dict(model, optimizer)))
    assert found["log"] == {"l": [1, 2]}


JOB = """
import itertools, torch, torch.distributed as c10d, torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate as R, Shard as S, distribute_tensor
import tensorwire.dcp, tensorwire.distributed as twd

c10d.init_process_group("gloo")
rank, job = c10d.get_rank(), twd.join()
line, square = DeviceMesh("cpu", [0, 1, 2, 3]), DeviceMesh("cpu", [[0, 1], [2, 3]])
layouts = [(line, [S(0)]), (line, [S(1)]), (line, [R()]), (DeviceMesh("cpu", [1, 3]), [S(1)])]
layouts += [(square, it) for it in ([S(0), S(1)], [S(0), S(0)], [R(), S(1)])]
wholes = {str(n): torch.arange(n * 7.0).reshape(n, 7) for n in (1, 5, 10)}

def placed(layout, scale):
    return {
        name: distribute_tensor(it * scale, *layout, src_data_rank=None)
        for name, it in wholes.items()
    }

for number, layout in enumerate(layouts):
    state = {"w": placed(layout, 1), "own": {f"rank {rank}": (rank, "x")}}
    writer = tensorwire.dcp.Writer("saved", sync=False)
    if number % 2:
        dcp.async_save(state, storage_writer=writer).result()
    else:
        dcp.save(state, storage_writer=writer, planner=dcp.DefaultSavePlanner())
    for other in layouts:
        found = {"w": placed(other, 0), "own": {"rank 2": None}}
        dcp.load(found, storage_reader=tensorwire.dcp.Reader("saved"))
        assert found["own"] == {"rank 2": (2, "x")}
        for name, expected in placed(other, 1).items():
            assert torch.equal(found["w"][name].to_local(), expected.to_local())
    assert all(torch.equal(it, wholes[name]) for name, it in twd.load(job, "saved")["w"].items())
print("done", end="")
job.leave()
c10d.destroy_process_group()
"""


def test_any_layout_loads_onto_any_other(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    assert torchrun(4, "job.py", cwd=tmp_path) == "done" * 4
    subprocess.run([sys.executable, "-m", "tensorwire", "verify", tmp_path / "saved"], check=True)


def test_a_reader_that_is_kept_holds_no_file_open(tmp_path):
    save(sample(1), tmp_path)
    reader = plugin.Reader(tmp_path)
    gc.disable()  # As training loops do.
    try:
        dcp.load(sample(0), storage_reader=reader)
        held = [os.path.realpath(it) for it in Path("/proc/self/fd").iterdir()]
    finally:
        gc.enable()
    assert not [it for it in held if it.startswith(str(tmp_path))]


def test_a_folder_of_pytorch_s_own_is_called_so(tmp_path):
    dcp.save({"w": torch.ones(1)}, checkpoint_id=tmp_path)
    with pytest.raises(tensorwire.NotFoundError, match="PyTorch wrote this folder"):
        plugin.Reader(tmp_path).read_metadata()


@pytest.mark.parametrize("way", ["one", "ranks"])
def test_objects_get_the_integer_keys_that_pytorch_has_made_text(tmp_path, way):
    def training():
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.AdamW(model.parameters())
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 50])
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    saved, loaded = training(), training()
    saved["model"](torch.ones(2)).sum().backward()
    saved["optimizer"].step()
    dcp.save(saved, storage_writer=plugin.Writer(tmp_path, sync=False))
    if way == "one":
        tensorwire.load(tmp_path, into=loaded)
    else:
        dist.load(dist.join(0, 1), tmp_path, loaded)
    assert loaded["scheduler"].milestones == {2: 1, 50: 1}
    found, expected = (it["optimizer"].state_dict()["state"] for it in (loaded, saved))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
