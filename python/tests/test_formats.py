"""Python reads all that the command reads, and converts as it does."""

import io
import multiprocessing
import operator
import pickle

import ml_dtypes
import numpy as np
import pytest

import tensorwire as tw
import tensorwire.distributed as twd
from support import assert_same, require

STATE = {
    "embed": np.arange(24, dtype=np.float32).reshape(6, 4) / 7,
    "norm": np.ones(4, np.float16),
    "ids": np.arange(3),
}
FILES = ["twr", "safetensors", "npz", "hrry"]


@pytest.fixture(params=[*FILES, "hf", "checkpoint"])
def stored(request, tmp_path):
    kind, source = request.param, tmp_path / "source.twr"
    tw.save(STATE, source)
    target = tmp_path / f"model.{kind}"
    if kind == "checkpoint":
        with twd.join(0, 1) as job:
            twd.save(job, STATE, target, sync=False)
    elif kind == "hf":
        tw.convert(source, target, to="hf", max_shard_size="100B")
        assert len(list(target.glob("*.safetensors"))) > 1
    else:
        tw.convert(source, target)
    return target


def in_order(state):
    return {name: state[name] for name in STATE}


def test_every_format_loads(stored):
    assert_same(in_order(tw.load(stored)), STATE)
    into = {"embed": np.zeros((4, 6), np.float32).T}
    found = tw.load(stored, into=into)
    assert found["embed"] is into["embed"]
    assert_same(in_order(found), STATE)
    with pytest.raises(tw.MismatchError, match="'norm'"):
        tw.load(stored, into={"norm": np.zeros(4)})


def test_dtype_casts_the_floats(stored):
    narrow = ml_dtypes.bfloat16
    expected = {name: it if name == "ids" else it.astype(narrow) for name, it in STATE.items()}
    for dtype in ("bfloat16", narrow):
        assert_same(in_order(tw.load(stored, dtype=dtype)), expected)
    found = tw.load(stored, dtype=narrow, into={"embed": np.zeros((6, 4), narrow)})
    assert_same(in_order(found), expected)
    with pytest.raises(tw.UnsupportedError, match="int8"):
        tw.load(stored, dtype="int8")


def test_every_format_opens_and_pickles(stored):
    with tw.open(stored) as file:
        for own in (file, pickle.loads(pickle.dumps(file))):
            assert sorted(own) == sorted(STATE) and own["embed"].shape == (6, 4)
            assert_same(own["embed"][5:0:-2, 1:], STATE["embed"][5:0:-2, 1:])
            assert_same(own.read("ids"), STATE["ids"])
            assert "absent" not in own
    if stored.is_file():
        with tw.open(io.BytesIO(stored.read_bytes())) as file:
            assert_same(file["embed"][2:4], STATE["embed"][2:4])


def test_verify_says_when_there_are_no_checksums(stored, recwarn):
    tw.verify(stored)
    unchecked = stored.suffix in (".safetensors", ".hf", ".hrry")
    assert [it.category for it in recwarn] == [tw.NoChecksumsWarning] * unchecked
    files = [stored] if stored.is_file() else stored.glob("*.*")
    largest = max((it for it in files if it.suffix != ".json"), key=lambda it: it.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-9])
    with pytest.raises(tw.Error):
        tw.verify(stored)


def test_ranks_load_their_parts_of_any_format(stored, ranks):
    def main(job):
        def into(dtype):
            half = twd.Tile(np.zeros((6, 2), dtype), (6, 4), (0, 2 * job.rank))
            return {"model": {"embed": half, "norm": np.zeros(4, dtype), "ids": np.zeros(3, int)}}

        def names(name):
            return name.removeprefix("model.")

        with pytest.raises(tw.MismatchError, match=r"'model\.norm'.*cast=True"):
            twd.load(job, stored, into("f4"), names=names)
        found = twd.load(job, stored, into("f4"), names=names, cast=True)["model"]
        assert_same(found["embed"].array, STATE["embed"][:, 2 * job.rank :][:, :2])
        assert_same([found["norm"], found["ids"]], [np.ones(4, "f4"), STATE["ids"]])
        with pytest.raises(tw.MismatchError, match=r"no rank has a target for .*'ids'"):
            twd.load(job, stored, {"norm": np.zeros(4, "f2")})
        with pytest.raises(tw.MismatchError, match="'ids'"):
            twd.load(job, stored, {"ids": np.zeros(3)}, cast=True, strict=False)
        assert_same(in_order(twd.load(job, stored)), STATE)

    ranks(2, main)


def test_a_module_is_filled_from_a_checkpoint_without_a_job(tmp_path, torch):
    first, second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    with twd.join(0, 1) as job:
        state = {"run": [{}, {"model": first}], "ids": list(range(2000))}
        twd.save(job, state, tmp_path, sync=False)
    found = tw.load(tmp_path, into={"run": [None, {"model": second}]})
    assert found == {"run": [{}, {"model": second}], "ids": list(range(2000))}
    assert_same(second.state_dict(), first.state_dict())


def test_a_spawned_worker_reads_a_file_unless_it_has_changed(path):
    tw.save(STATE, path)
    with tw.open(path) as file, multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(operator.getitem, (file["embed"], 2)), STATE["embed"][2])
        tw.save({"embed": np.zeros(1)}, path)
        with pytest.raises(tw.MismatchError, match="has changed"):
            pickle.loads(pickle.dumps(file))


def test_convert_selects_and_casts_and_refuses_overflow(path, tmp_path):
    load_file = require("safetensors.numpy").load_file
    tw.save({"model": STATE | {"large": np.float32([1e30])}, "step": 1}, path)
    with pytest.raises(tw.Error, match="large"):
        tw.convert(path, tmp_path / "a.safetensors", root="model", dtype="float16")
    tw.convert(path, tmp_path / "a.safetensors", root="model", only="e*", dtype=np.float16)
    assert_same(load_file(tmp_path / "a.safetensors"), {"embed": STATE["embed"].astype("f2")})
    with pytest.raises(tw.MisuseError, match="size"):
        tw.convert(path, tmp_path / "b", to="hf", max_shard_size="large")
