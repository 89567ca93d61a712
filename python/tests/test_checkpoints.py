"""What a sharded load takes and leaves behind, and what a save merges."""

import numpy as np
import pytest
from ml_dtypes import int4

import tensorwire as tw
import tensorwire.distributed as twd
from support import assert_same
from tensorwire import _versions

WHOLE = np.arange(24.0).reshape(6, 4)
STORED = {
    "model": {"a": np.ones(2), "b": np.ones(2), "version": 1},
    "history": [np.ones(2), np.ones(2)],
    "mean": np.ones(2),
    "deviation": np.ones(2),
    "loss": np.float32(3),
    "step": 7,
}


@pytest.fixture
def job():
    with twd.join(0, 1) as job:
        yield job


def zeros(*names):
    return {name: np.zeros(2) for name in names}


@pytest.mark.parametrize(
    ("into", "left"),
    [
        ({"step": 0}, None),
        ({"model": zeros("a", "b") | {"version": 0}}, None),
        ({"model": None, "history": []}, None),
        (zeros("mean", "deviation"), None),
        (zeros("mean"), "'deviation'"),
        ({"model": zeros("a")}, "'model.b', 'model.version'"),
        ({"history": [np.zeros(2)]}, "'history.1'"),
    ],
)
def test_only_the_root_selects(job, tmp_path, into, left):
    twd.save(job, STORED, tmp_path, sync=False)
    if left:
        with pytest.raises(tw.MismatchError, match=f"no rank has a target for {left}:"):
            twd.load(job, tmp_path, into)
    found = twd.load(job, tmp_path, into, strict=not left)
    assert found.keys() == into.keys()
    if not left:
        assert_same(found, {key: STORED[key] for key in into})


def test_a_load_that_is_not_strict_keeps_what_is_not_stored(job, tmp_path):
    twd.save(job, STORED, tmp_path, sync=False)
    into = {"model": zeros("a", "new"), "epoch": 3}
    with pytest.raises(tw.NotFoundError, match=r"'epoch', 'model\.new'") as caught:
        twd.load(job, tmp_path, into)
    assert isinstance(caught.value, tw.MismatchError) and not into["model"]["a"].any()
    found = twd.load(job, tmp_path, into, strict=False)
    assert_same(found, {"model": {"a": np.ones(2), "new": np.zeros(2)}, "epoch": 3})


def test_names_rename_and_fuse(ranks, tmp_path):
    def main(job):
        twd.save(job, {"old": {"q": WHOLE, "k": -WHOLE, "o": WHOLE}}, tmp_path / "c", sync=False)
        half = np.zeros((6, 4))
        into = {"qk": twd.Tile(half, (12, 4), (6 * job.rank, 0)), "o": np.zeros((6, 4))}
        names = {"qk": {"old.q": np.s_[::2], "old.k": np.s_[1::2]}, "o": "old.o"}
        for spelling in (names, names.get):
            half.fill(0)
            assert_same(twd.load(job, tmp_path / "c", into, names=spelling)["o"], WHOLE)
            assert_same(half, np.stack([WHOLE, -WHOLE], 1).reshape(2, 6, 4)[job.rank])

    ranks(2, main)


def test_a_process_may_hold_several_tiles(ranks, tmp_path):
    def rows(array, first, step):
        return twd.Tiles(
            [twd.Tile(array[n : n + 1], (6, 4), (n, 0)) for n in range(first, 6, step)]
        )

    def main(job):
        twd.save(job, {"w": rows(WHOLE, job.rank, 2)}, tmp_path / "c", sync=False)
        loaded, sent = np.zeros((2, 6, 4))
        twd.load(job, tmp_path / "c", {"w": rows(loaded, job.rank, 3)})
        twd.reshard(job, {"w": rows(WHOLE, job.rank, 2)}, {"w": rows(sent, job.rank, 3)})
        expected = WHOLE * (np.arange(6) % 3 == job.rank)[:, None]
        assert_same([loaded, sent], [expected, expected])

    ranks(2, main)


def test_a_packed_target_is_filled_in_place(job, tmp_path):
    twd.save(job, {"w": np.ones(3, int4)}, tmp_path, sync=False)
    twd.load(job, tmp_path, {"w": (target := np.zeros(3, int4))})
    assert_same(target, np.ones(3, int4))


def test_pipeline_stages_merge_and_split_again(ranks, tmp_path, torch):
    def stage(layers):
        model = torch.nn.ModuleDict({str(n): torch.nn.Linear(2, 2) for n in layers})
        groups = [{"params": model[str(n)].parameters(), "lr": n + 1} for n in layers]
        return {"model": model, "optimizer": torch.optim.SGD(groups, momentum=0.9)}

    def save(job):
        state = stage([job.rank])
        for parameter in state["model"].parameters():
            parameter.grad = torch.full_like(parameter, job.rank)
        state["optimizer"].step()
        twd.save(job, state, tmp_path / "c", sync=False)

    def load(job):
        layers = [[2, 0], [1]][job.rank]
        optimizer = twd.load(job, tmp_path / "c", stage(layers))["optimizer"]
        for layer, group in zip(layers, optimizer.param_groups, strict=True):
            momenta = [optimizer.state[it]["momentum_buffer"].max() for it in group["params"]]
            assert (group["lr"], momenta) == (layer + 1, [layer, layer])
        with pytest.raises(tw.MismatchError, match=r"'model\.2\.weight'.*'optimizer\.state\.2\."):
            twd.load(job, tmp_path / "c", stage([job.rank]))

    ranks(3, save)
    ranks(2, load)


def test_only_buffers_may_differ_between_replicas(ranks, tmp_path, torch):
    def main(job):
        norm, folder = torch.nn.BatchNorm1d(1), tmp_path / "c"
        norm.running_mean.fill_(job.rank + 1)
        twd.save(job, {"norm": norm}, folder, sync=False)
        assert twd.load(job, folder)["norm"]["running_mean"] == 1
        norm.weight.data.fill_(job.rank + 5)
        with pytest.raises(tw.MismatchError, match=r"norm\.weight"):
            twd.save(job, {"norm": norm}, folder, sync=False)
        twd.save(job, {"norm": norm, "n": job.rank}, folder, replicas="first", sync=False)
        assert twd.load(job, folder, {"norm": norm, "n": None})["n"] == 0 and norm.weight == 5

    ranks(2, main)


class Loader:
    def __init__(self, position):
        self.position = position

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def test_per_rank_objects_get_their_own_state(ranks, tmp_path):
    def state(position):
        return {"data": {"loader": twd.PerRank(Loader(position)), "epoch": 1}}

    def same_ranks(job):
        twd.save(job, state(job.rank), tmp_path / "c", sync=False)
        assert twd.load(job, tmp_path / "c", state(9))["data"]["loader"].position == job.rank
        with pytest.raises(tw.MismatchError, match=r"'data\.loader'"):
            twd.load(job, tmp_path / "c", {"data": {"epoch": 0}})

    def other_ranks(job):
        with pytest.raises(tw.MismatchError, match="leave it out"):
            twd.load(job, tmp_path / "c", state(9))
        assert twd.load(job, tmp_path / "c", {"data": {"epoch": 0}}) == {"data": {"epoch": 1}}

    ranks(2, same_ranks)
    ranks(1, other_ranks)


def test_a_tensor_that_changes_during_a_save_leaves_the_old_one(job, tmp_path, torch, monkeypatch):
    weight, check = torch.ones(2), _versions.Versions.check
    twd.save(job, {"w": weight}, tmp_path, sync=False)
    monkeypatch.setattr(_versions.Versions, "check", lambda it: (weight.add_(1), check(it)))
    with pytest.raises(tw.Error, match="changed while") as caught:
        twd.save(job, {"w": weight, "new": 1}, tmp_path, sync=False)
    monkeypatch.undo()
    assert caught.value.path == ("w",)
    assert_same(twd.load(job, tmp_path), {"w": torch.ones(2)})


def test_ranks_that_name_different_folders_are_told_so(ranks, tmp_path):
    def main(job):
        with pytest.raises(OSError, match=r"rank 1.*all ranks must share the folder"):
            twd.save(job, {"w": np.ones(2)}, tmp_path / f"run-{job.rank}", sync=False)

    ranks(2, main)
