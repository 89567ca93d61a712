"""PyTorch's own files convert, and none can run code."""

import argparse
import io
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensorwire as tw
from support import assert_same, require

torch = require("torch")
dcp = require("torch.distributed.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def state():
    torch.manual_seed(0)
    model = {"w": torch.randn(5, 3).bfloat16(), "empty": torch.ones(0, 2), "n": torch.tensor(3)}
    groups = [{"lr": 0.1, "betas": (0.9, 0.99)}, {"m": torch.ones(2)}]
    return {"model": model, "groups": groups, "args": argparse.Namespace(seed=1), "step": 7}


def command(*arguments):
    line = [sys.executable, "-m", "tensorwire", *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=120)


def save_in(way, state, path):
    if way == "dcp":
        dcp.save(state, checkpoint_id=path, no_dist=True)
    else:
        torch.save(state, path, _use_new_zipfile_serialization=way == "zip")


@pytest.mark.parametrize("way", ["zip", "old", "dcp"])
def test_what_pytorch_saved_converts_with_the_same_digests(way, tmp_path):
    save_in(way, state(), tmp_path / "theirs")
    tw.convert(tmp_path / "theirs", tmp_path / "imported.twr")
    assert_same(tw.load(tmp_path / "imported.twr"), state())
    tw.save(state(), tmp_path / "own.twr")
    own, imported = (command("digest", tmp_path / it).stdout for it in ("own.twr", "imported.twr"))
    assert own == imported != ""
    with pytest.raises(tw.NotAStreamError, match=r"tensorwire\.convert"):
        tw.load(tmp_path / "theirs")


@pytest.mark.parametrize("way", ["zip", "old", "dcp"])
def test_numpy_s_numbers_convert_and_its_objects_do_not(way, tmp_path):
    numbers = {"best": np.float32(0.5), "rng": np.random.get_state(), "none": np.ones((0, 2), "?")}
    odd = np.arange(6, dtype=">i2").reshape(2, 3).T
    save_in(way, numbers | {"odd": odd}, tmp_path / "numbers")
    tw.convert(tmp_path / "numbers", tmp_path / "out.twr")
    assert_same(tw.load(tmp_path / "out.twr"), numbers | {"odd": odd.astype("i2")})
    save_in(way, {"objects": np.array([None])}, tmp_path / "objects")
    with pytest.raises(tw.UnsupportedError, match="is no number"):
        tw.convert(tmp_path / "objects", tmp_path / "out.twr")


def test_the_wheel_s_command_imports_too(tmp_path):
    save_in("dcp", state(), tmp_path / "theirs")
    done = command("convert", "--root", "model", tmp_path / "theirs", tmp_path / "m.safetensors")
    assert done.returncode == 0, done.stderr
    assert_same(tw.load(tmp_path / "m.safetensors", "torch")["w"], state()["model"]["w"])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("way", ["zip", "old", "dcp", "metadata"])
def test_a_pickle_that_would_run_code_is_refused(way, tmp_path):
    trap, theirs = Trap(tmp_path / "sprung"), tmp_path / "theirs"
    if way == "metadata":
        theirs.mkdir()
        (theirs / ".metadata").write_bytes(pickle.dumps(trap))
    else:
        save_in(way, {"w": torch.ones(1), "trap": trap}, theirs)
    with pytest.raises(tw.UnsupportedError, match=r"could run code.*mkdir"):
        tw.convert(theirs, tmp_path / "out.twr")
    if way == "zip":
        refused = command("convert", theirs, tmp_path / "out.twr")
        assert refused.returncode == 1 and refused.stderr.count("\n") == 1
    assert os.listdir(tmp_path) == ["theirs"]


@pytest.mark.parametrize("way", ["zip", "old", "dcp"])
def test_a_pytorch_whose_restricted_reader_is_unsafe_reads_nothing(way, tmp_path, monkeypatch):
    save_in(way, state(), tmp_path / "theirs")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cpu"))
    with pytest.raises(tw.UnsupportedError, match=r"2\.10 or later"):
        tw.convert(tmp_path / "theirs", tmp_path / "out.twr")


def test_what_the_program_has_allowed_stays_so(tmp_path):
    save_in("zip", state(), tmp_path / "theirs")
    with torch.serialization.safe_globals([argparse.Namespace]):
        tw.convert(tmp_path / "theirs", tmp_path / "out.twr")
        assert torch.load(tmp_path / "theirs")["args"].seed == 1


def test_our_own_files_are_never_taken_for_pytorch_s(tmp_path):
    save_in("dcp", {"step": 1}, tmp_path / "run")
    dcp.save({"step": 2}, storage_writer=require("tensorwire.dcp").Writer(tmp_path / "run"))
    tw.convert(tmp_path / "run", tmp_path / "out.twr")
    assert tw.load(tmp_path / "out.twr") == {"step": 2}

    torch.save(state(), inner := io.BytesIO())
    tw.save({"inner": inner.getvalue()}, tmp_path / "in.twr")
    tw.convert(tmp_path / "in.twr", tmp_path / "out.twr")
    assert tw.load(tmp_path / "out.twr") == {"inner": inner.getvalue()}


@pytest.mark.parametrize("fault", ["gap", "outside", "cut", "junk"])
def test_a_damaged_folder_is_refused(fault, tmp_path):
    save_in("dcp", {"w": torch.ones(4)}, theirs := tmp_path / "theirs")
    metadata = pickle.loads((theirs / ".metadata").read_bytes())
    if fault == "gap":
        metadata.state_dict_metadata["w"].size = torch.Size([5])
    elif fault == "outside":
        next(iter(metadata.storage_data.values())).relative_path = "../theirs/__0_0.distcp"
    elif fault == "cut":
        os.truncate(theirs / "__0_0.distcp", 100)
    (theirs / ".metadata").write_bytes(pickle.dumps([] if fault == "junk" else metadata))
    with pytest.raises(tw.InvalidError):
        tw.convert(theirs, tmp_path / "out.twr")
    assert os.listdir(tmp_path) == ["theirs"]
