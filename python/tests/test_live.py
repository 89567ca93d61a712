"""What a subscriber is given: layouts, names, ties, types, values, and the bytes that they cost."""

import gc
import logging
import weakref
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import numpy as np
import pytest

import tensorwire as tw
import tensorwire.distributed as twd
from support import assert_same, require
from tensorwire import _arrays


@pytest.fixture
def job():
    with twd.join(0, 1) as job:
        yield job


def follow(subscriber):
    assert subscriber.wait(30) is not None
    return subscriber.apply()


def part(whole, axis, rank, size):
    """A rank's tile of `whole`, as a view."""
    edges = np.linspace(0, whole.shape[axis], size + 1).astype(int)
    offset = [0] * whole.ndim
    offset[axis] = int(edges[rank])
    return twd.Tile(np.split(whole, edges[1:-1], axis)[rank], whole.shape, offset)


@pytest.mark.parametrize(
    ("shapes", "trainers", "workers"),
    [
        ([(1024, 768)], (0, 2), (1, 3)),
        ([(1024, 768)], (1, 3), (0, 2)),
        ([(48, 96)] * 150, (0, 3), (1, 2)),
        ([(30_000, 6), (6, 30_000)], (1, 2), (1, 3)),
    ],
)
def test_a_change_costs_at_most_eight_bits_in_any_layouts(ranks, shapes, trainers, workers):
    bfloat16, rng = require("ml_dtypes").bfloat16, np.random.default_rng(0)
    masters = [rng.normal(0, 0.1, shape).astype("f4") for shape in shapes]
    held = [np.zeros(shape, bfloat16) for shape in shapes]

    def rank_main(job):
        trains = job.rank < trainers[1]
        side = job.subgroup(range(trainers[1]) if trains else range(trainers[1], job.size))
        arrays, axis = (masters, trainers[0]) if trains else (held, workers[0])
        tiles = [part(array, axis, side.rank, side.size) for array in arrays]
        publisher = twd.Publisher(side, tiles, dtype=bfloat16) if trains else None
        address = job.broadcast(publisher and publisher.address)
        with publisher or twd.Subscriber(address, into=tiles, group=side) as end:
            received, changed = [], []
            for version in range(4):
                if job.rank == 0:
                    for master in masters:
                        master += rng.normal(0, 3e-6, master.shape).astype("f4")
                    pairs = zip(masters, held, strict=True)
                    changed.append(sum(np.sum(a.astype(bfloat16) != b) for a, b in pairs))
                job.barrier()
                assert (end.publish(version) if trains else follow(end)) == version
                received.append(sum(job.all_gather(0 if trains else end.bytes_received)))
                if job.rank == 0:
                    assert_same(held, [master.astype(bfloat16) for master in masters])
            return np.diff(received), np.array(changed[1:])

    received, changed = ranks(trainers[1] + workers[1], rank_main)[0]
    assert changed / sum(map(np.size, held)) == pytest.approx(0.02, abs=0.004)
    print("bits for each changed element:", 8 * received / changed)
    assert all(received <= changed)


def test_a_module_is_cast_as_pytorch_casts_and_keeps_its_ties_and_values(torch, job):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = torch.nn.Embedding(500, 16), torch.nn.Linear(16, 500, False)
            self.head.weight, self.norm, self.extra = (
                self.embed.weight,
                torch.nn.BatchNorm1d(4),
                None,
            )

        def get_extra_state(self):
            return self.extra

        def set_extra_state(self, extra):
            self.extra = extra

    trained, served = Model(), {"model": Model().bfloat16(), "step": 0, "unsent": "mine"}
    trained.extra, trained.norm.num_batches_tracked = {"scales": [1.5]}, torch.tensor(2**40 + 1)
    edges = [1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -0.0, 1e-40, float("-inf")]
    trained.embed.weight.data[0, : len(edges)] = torch.tensor(edges)
    with (
        twd.Publisher(job, {"model": trained}, dtype=torch.bfloat16) as publisher,
        twd.Subscriber(publisher.address, into=served) as subscriber,
    ):
        publisher.publish(state={"model": trained, "step": 12})
        assert follow(subscriber) == subscriber.version == 1
    assert (served["step"], served["unsent"]) == (12, "mine")
    assert_same(served["model"].state_dict(), trained.bfloat16().state_dict())
    assert subscriber.report.bytes + subscriber.report.bytes_saved == 500 * 16 * 2 + 4 * 4 * 2 + 8


def test_targets_are_renamed_fused_strided_and_staged(job):
    source = {"q": np.arange(12.0).reshape(2, 6), "k": -np.arange(6.0)[None], "left": np.ones(3)}
    into = {"qk": np.full((4, 6), 7.0).T.copy().T, "swapped": np.zeros((2, 6), ">f8")}
    names = {"qk": {"q": np.s_[:3:2], "k": np.s_[3:]}, "swapped": "q"}
    with (
        twd.Publisher(job, source) as publisher,
        twd.Subscriber(publisher.address, into, names=names) as subscriber,
    ):
        for _ in range(3):
            source["q"][1, 2] += 1
            into["swapped"][0] = -1
            assert publisher.publish() == follow(subscriber)
            assert np.array_equal(
                into["qk"], [source["q"][0], [7] * 6, source["q"][1], *source["k"]]
            )
            assert np.array_equal(into["swapped"], source["q"])


def test_a_tied_target_takes_any_of_its_names_and_refuses_two_that_differ(job):
    source, tied = {"b": np.ones(4), "c": np.ones(4)}, np.zeros(4)
    with (
        twd.Publisher(job, source) as publisher,
        twd.Subscriber(publisher.address, dict.fromkeys("abc", tied)) as subscriber,
    ):
        assert publisher.publish() == follow(subscriber) and all(tied == 1)
        source["b"][0] = 5
        publisher.publish()
        with pytest.raises(tw.MismatchError, match="one tensor in the target"):
            follow(subscriber)
        assert subscriber.version == 1 and all(tied == 1)
        source["c"][0] = 5
        publisher.publish()
        while subscriber.wait(30) < 3:
            pass
        assert subscriber.apply() == 3 and tied.tolist() == [5, 1, 1, 1]


def test_a_buffer_is_the_lowest_ranks(torch, ranks):
    addresses, served = Queue(), torch.nn.BatchNorm1d(3)

    def rank_main(job):
        model = torch.nn.BatchNorm1d(3)
        model.running_mean += job.rank + 1
        model.running_var += job.rank + 1
        with twd.Publisher(job, model) as publisher:
            addresses.put(publisher.address)
            publisher.publish()
            if job.rank == 0:
                with twd.Subscriber(publisher.address, served) as subscriber:
                    follow(subscriber)
            job.barrier()

    ranks(3, rank_main)
    assert len({addresses.get() for _ in range(3)}) == 1
    assert (served.running_mean.tolist(), served.running_var.tolist()) == ([1] * 3, [2] * 3)


def test_an_engine_is_given_what_changed_until_it_has_taken_it(job):
    source = {"a": np.zeros(5, "f4"), "b": np.zeros((2, 2), "i2"), "c": np.zeros(5, "f4")}
    source["twin"] = source["a"]
    with (
        twd.Publisher(job, source) as publisher,
        twd.Subscriber(publisher.address, framework="numpy") as subscriber,
    ):
        assert publisher.publish() == follow(subscriber)
        assert_same(dict(subscriber.changed()), source)
        source["a"][3] = 1
        assert publisher.publish() == follow(subscriber)
        assert next(subscriber.changed())[0] == "a"
        source["b"][1] = 2
        assert publisher.publish() == follow(subscriber)
        assert_same(dict(subscriber.changed()), {name: source[name] for name in ("a", "b", "twin")})
        assert publisher.publish() == follow(subscriber) and not [*subscriber.changed()]


@pytest.mark.parametrize(
    ("into", "error", "words"),
    [
        ({"v": np.zeros(4)}, tw.NotFoundError, 'no tensor called "v"'),
        ({"w": np.zeros(5)}, tw.MismatchError, r"shape \[4\] to shape \[5\]"),
        ({"w": np.zeros(4, "f4")}, tw.MismatchError, "wants float32, but float64"),
    ],
)
def test_targets_that_the_publisher_cannot_fill_are_named(job, into, error, words):
    with (
        twd.Publisher(job, {"w": np.ones(4)}) as publisher,
        twd.Subscriber(publisher.address, into) as subscriber,
        pytest.raises(error, match=words),
    ):
        subscriber.wait(30)


def test_misuse_is_refused_and_changes_nothing(job):
    source, into = {"w": np.ones(4)}, {"w": np.zeros(4)}
    for address in ("host", ":1", "host:0", "tcp://host:1"):
        with pytest.raises(tw.InvalidError, match="HOST:PORT"):
            twd.Subscriber(address)
    with pytest.raises(TypeError):
        twd.Publisher(job, object())
    with pytest.raises(tw.UnsupportedError):
        twd.Publisher(job, source, dtype="int8")
    with twd.Publisher(job, source) as publisher, twd.Subscriber(publisher.address, into) as sub:
        assert sub.wait(0) is None
        with pytest.raises(tw.NotFoundError, match="no newer version"):
            sub.apply()
        assert publisher.publish(5) == sub.wait(30)
        with pytest.raises(tw.MismatchError, match="not above"):
            publisher.publish(5)
        with pytest.raises(tw.MismatchError, match="in the plan"):
            publisher.publish(6, {"w": np.ones(5)})
        into["w"], kept = np.zeros(5), into["w"]
        with pytest.raises(tw.MismatchError, match="in the plan"):
            sub.apply()
        into["w"] = kept
        assert sub.apply() == 5 and all(kept)
    for call in (publisher.publish, sub.wait):
        with pytest.raises(tw.InvalidError, match="closed"):
            call()


def test_one_rank_that_cannot_apply_holds_back_its_whole_worker(job, ranks):
    with twd.Publisher(job, {"w": np.ones(4)}) as publisher:
        publisher.publish()

        def rank_main(worker):
            own = np.zeros(2)
            into = {"w": twd.Tile(own, [4], [2 * worker.rank])}
            with twd.Subscriber(publisher.address, into, group=worker) as subscriber:
                own.flags.writeable = worker.rank == 0
                with pytest.raises(TypeError, match="read-only"):
                    follow(subscriber)
                assert subscriber.version is None and not own.any()
                own.flags.writeable = True
                assert follow(subscriber) == 1 and own.all()

        ranks(2, rank_main)


def test_an_apply_that_has_begun_outlasts_ctrl_c(job, monkeypatch):
    into = [np.zeros(2, ">f8") for _ in range(4)]
    assign, calls = _arrays.assign, iter(range(99))

    def every_other_time(*arrays):
        if next(calls) % 2:
            raise KeyboardInterrupt
        assign(*arrays)

    with (
        twd.Publisher(job, [np.ones(2) for _ in range(4)]) as publisher,
        twd.Subscriber(publisher.address, into) as subscriber,
    ):
        assert publisher.publish(5) == subscriber.wait(30)
        monkeypatch.setattr(_arrays, "assign", every_other_time)
        with pytest.raises(KeyboardInterrupt):
            subscriber.apply()
        assert subscriber.version == 5 and np.all(into)


def test_subscribers_share_the_coding_and_both_sides_report(job, caplog):
    weights = np.random.default_rng(0).normal(size=100_000).astype("f4")
    caplog.set_level(logging.INFO, "tensorwire.live")
    with twd.Publisher(job, [weights]) as publisher, ThreadPoolExecutor(8) as pool:
        subscribers = [twd.Subscriber(publisher.address, framework="numpy") for _ in range(8)]
        for version in (1, 2, 3):
            weights[version::500] *= 2
            publisher.publish()
            assert {*pool.map(follow, subscribers)} == {version}
        assert publisher.subscribers == 8
    sent, (version, size, saved, *seconds) = publisher.reports[-1], subscribers[0].report
    assert (version, size + saved) == (3, weights.nbytes) and size < 1000 and min(seconds) > 0
    assert sent[:3] == (3, 8 * size, 8 * saved) and min(sent[3:]) > 0
    for start in ("published version=3", "served version=2", f"applied version=3 bytes={size}"):
        assert any(message.startswith(start) for message in caplog.messages)


def test_a_reshard_casts_on_request_and_shows_its_traffic(torch, ranks):
    source = {"w": torch.randn(40, 30).T, "n": torch.arange(3)}

    def rank_main(job):
        kind = [None, torch.bfloat16, torch.float64][job.rank]
        into = kind and {"w": torch.zeros(30, 40, dtype=kind), "n": torch.zeros(3, dtype=int)}
        sides = (None, {str(job.rank): into}) if kind else (source, None)
        names = lambda name: name[2:]  # noqa: E731
        with pytest.raises(tw.MismatchError, match="no cast was asked for"):
            twd.Reshard(job, *sides, names=names)
        plan = twd.Reshard(job, *sides, names=names, cast=job.rank > 0)
        for in_place in (False, True):
            kind and into["w"].zero_()
            plan.update(in_place=in_place)
            assert not kind or torch.equal(into["w"], source["w"].to(kind))
        with pytest.raises(tw.MismatchError, match="wants float32, but rank 0 has int64;"):
            twd.reshard(job, sides[0], kind and {"n": torch.zeros(3)}, cast=True)
        return str(plan)

    (drawing,) = {*ranks(3, rank_main)}
    assert drawing.splitlines()[1].startswith("from 0  ·· ▒▒ ██")


def test_a_published_state_is_freed_without_a_collection(job):
    with twd.Publisher(job, {"w": np.zeros(4)}) as publisher:
        gc.disable()  # As training loops do.
        try:
            watched = weakref.ref(gathered := np.ones(4))
            publisher.publish(state={"w": gathered})
            del gathered
            assert watched() is None
        finally:
            gc.enable()
