"""Jobs without PyTorch. Where a process is not the point, threads stand in for the ranks."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16, int4

import tensorwire
import tensorwire.distributed as dist
from launch import mpirun
from support import assert_same, require
from tensorwire.mesh import Cart, DistGraph, Halo

WHOLE = np.arange(60, dtype=np.float32).reshape(10, 6)


def rows(job):
    step = -(-len(WHOLE) // job.size)
    start = job.rank * step
    return dist.Tile(WHOLE[start : start + step].copy(), WHOLE.shape, (start, 0))


def test_any_state_is_sent_and_received(ranks):
    large = np.arange(3 << 20, dtype=np.int32)
    state = {"a": [WHOLE, WHOLE.T, WHOLE[::-2], large[::2]], 7: (None, 2**200, b"x", np.float16(1))}

    def main(job):
        job.send("later", 1 - job.rank, tag=5)
        job.send(state, 1 - job.rank)
        found = job.receive(1 - job.rank)
        assert_same(found, state)
        assert job.receive(1 - job.rank, tag=5) == "later"
        own = tensorwire.loads(tensorwire.dumps(large))
        job.send([own, own], job.rank)
        own[:] = 0
        first, second = job.receive(job.rank)
        assert first is second and np.array_equal(first, large)
        with pytest.raises(TypeError, match=r"'a\.0'"):
            job.send({"a": [object()]}, 0)
        assert job.all_gather({"rank": job.rank}) == [{"rank": 0}, {"rank": 1}]
        assert job.broadcast(job.rank, root=1) == 1

    ranks(2, main)


def test_sparse_matrices_are_sent(ranks):
    matrix = require("scipy.sparse").csr_array(WHOLE * (WHOLE % 7 == 0))
    ranks(2, lambda job: job.send(matrix, 1) if job.rank == 0 else same(job.receive(0), matrix))


def same(found, expected):
    assert type(found) is type(expected) and (found != expected).nnz == 0


def test_sparse_neighbour_and_halo_exchange(ranks):
    def main(job):
        rank = job.rank
        found = job.exchange({2: f"from {rank}", rank: "own"} if rank < 2 else {})
        assert found == ({rank: "own"} if rank < 2 else {0: "from 0", 1: "from 1"})

        table = dist.SparseExchange(job, [(0, 4), (0, 0), (0, 8)] if rank else [], max_alloc_size=8)
        for message in table.sends:
            message.data[:] = rank
        found = [(peer, bytes(data)) for peer, data in table.run()]
        assert found == [(p, bytes([p] * n)) for p in (1, 2) for n in (4, 0, 8) if rank == 0]

        line = dist.NeighborExchange(job, Cart([3]))
        expected = [[None, (1, "-")], [(0, "+"), (2, "-")], [(1, "+"), None]]
        assert line.run([(rank, "-"), (rank, "+")]) == expected[rank]
        ring = DistGraph([([(r - 1) % 3], [(r + 1) % 3]) for r in range(3)])
        assert dist.NeighborExchange(job, ring).run([rank]) == [(rank - 1) % 3]

        halo = Halo(Cart([3], [True]), WHOLE.shape, [1])
        (own, interior), tile = halo.interior(rank), np.zeros(halo.padded_shape(rank), np.float32)
        tile[interior] = WHOLE[own]
        dist.HaloExchange(job, halo, np.float32).run(tile)
        assert_same(tile, WHOLE[np.arange(own[0].start - 1, own[0].stop + 1) % 10])

    ranks(3, main)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_plan_fills_renamed_fused_tied_and_strided_destinations(ranks, in_place):
    def main(job):
        source = {"layer": {"q": rows(job), "k": rows(job)}, "step": 3}
        tied, side_by_side = np.zeros((10, 6), ">f4"), np.zeros((10, 12), np.float32)
        fused = np.full((21, 6), -1, np.float32)
        wanted = {
            "embedding": tied,
            "head": tied,
            "fused": fused,
            "layer.q": side_by_side[::-1, :6],
            "layer.k": side_by_side[:, 6:],
        }
        names = {"embedding": "layer.q", "fused": {"layer.q": np.s_[:10], "layer.k": np.s_[-10:]}}
        plan = dist.Reshard(job, source, wanted, names=names)
        assert (plan.version, plan.update(in_place=in_place)) == (None, 1)
        source["layer"]["k"].array[:] *= 2
        assert plan.update(version=7 if job.rank else None, in_place=in_place) == plan.version == 7
        assert np.array_equal(tied, WHOLE)
        assert np.array_equal(side_by_side, np.hstack([WHOLE[::-1], 2 * WHOLE]))
        assert np.array_equal(fused, np.vstack([WHOLE, [-1] * 6, 2 * WHOLE]))
        with pytest.raises(tensorwire.MismatchError, match="not above"):
            plan.update(version=7)

    ranks(3, main)


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("wanted", "error", "words"),
    [
        (lambda: {"w": np.zeros((10, 6))}, tensorwire.MismatchError, "float64"),
        (lambda: {"w": WHOLE[:9].copy()}, tensorwire.MismatchError, r"\[9, 6\]"),
        (lambda: {"v": WHOLE.copy()}, tensorwire.NotFoundError, "'v'"),
        (lambda: {"w": "text"}, tensorwire.UnsupportedError, "'w': str"),
        (lambda: {"w": frozen(WHOLE.copy())}, tensorwire.UnsupportedError, "read-only"),
        (lambda: {"w": dist.Tile(WHOLE, (10, 6), (1, 0))}, tensorwire.InvalidError, "not lie in"),
        (lambda: {"w": (a := WHOLE.copy()), "x": a[::-1]}, tensorwire.InvalidError, "share memory"),
    ],
)
def test_one_rank_s_mistake_is_every_rank_s_error(ranks, wanted, error, words):
    def main(job):
        with pytest.raises(error, match=words) as caught:
            dist.reshard(job, {"w": rows(job), "x": rows(job)}, wanted() if job.rank == 1 else None)
        assert caught.value.rank == 1 and str(caught.value).startswith("rank 1: ")
        job.barrier()

    ranks(3, main)


def test_an_update_refuses_a_state_that_is_not_the_planned_one(ranks):
    def main(job):
        plan = dist.Reshard(job, {"w": rows(job)}, {"w": np.zeros_like(WHOLE)})
        with pytest.raises(tensorwire.MismatchError, match=r"rank 0: 'w' is .*int32"):
            plan.update(destination={"w": np.zeros((10, 6), np.float32 if job.rank else np.int32)})
        plan.update(destination={"w": (other := np.zeros_like(WHOLE))})
        assert_same(other, WHOLE)

    ranks(2, main)


PEER = """
import sys, time, tensorwire.distributed as dist
job = dist.join(1, 2, folder=sys.argv[1])
job.send("torch" in sys.modules, 0)
job.receive(0)
"""


@pytest.mark.parametrize(
    ("signal_number", "error", "words"),
    [
        (signal.SIGKILL, dist.DisconnectedError, "rank 1: "),
        (signal.SIGINT, tensorwire.AbortedError, "rank 1: .*KeyboardInterrupt"),
    ],
)
def test_a_rank_that_is_killed_or_interrupted_is_named(tmp_path, signal_number, error, words):
    with subprocess.Popen([sys.executable, "-c", PEER, tmp_path]) as peer:
        try:
            job = dist.join(0, 2, folder=tmp_path, join_timeout=60)
            assert job.receive(1) is False
            peer.send_signal(signal_number)
            assert peer.wait(30) == -signal_number
            with pytest.raises(error, match=words) as caught:
                job.receive(1)
            assert caught.value.rank == 1
        finally:
            peer.kill()


def test_ranks_join_under_mpirun(tmp_path):
    script = tmp_path / "rank.py"
    script.write_text(
        "import tensorwire.distributed as dist\n"
        "with dist.join() as job:\n"
        "    squares = job.all_gather(job.rank**2)\n"
        "    if job.rank == 2: print(squares)\n"
    )
    assert mpirun(3, script, TENSORWIRE_FOLDER=str(tmp_path / "meet")) == "[0, 1, 4]\n"


def test_a_checkpoint_keeps_nested_state_and_loads_on_other_ranks(ranks, tmp_path):
    common = {"history": [1.5, 2**200], 7: (np.float16(1), -WHOLE.T), "int4": np.ones(3, int4)}

    def save(job):
        stage = {f"stage {job.rank}": np.full(2, job.rank)}
        state = {"w": rows(job), **common, "seed": dist.PerRank({"n": job.rank}), **stage}
        dist.save(job, state, tmp_path / "saved")
        with pytest.raises(tensorwire.MismatchError):
            dist.save(job, {"replica": np.full(2, job.rank)}, tmp_path / "saved")
        with pytest.raises(tensorwire.UnsupportedError, match=r"rank 2: .*'a\.0'"):
            dist.save(job, {"a": [object() if job.rank == 2 else 0]}, tmp_path / "saved")
        found = dist.load(job, tmp_path / "saved", {"seed": dist.PerRank()})
        assert found == {"seed": {"n": job.rank}}

    def load(job):
        columns = dist.Tile(np.zeros((10, 3), np.float32), (10, 6), (0, 3 * job.rank))
        into = {"w": columns, "history": [], 7: None, "int4": None, "stage 2": np.zeros(2, int)}
        found = dist.load(job, tmp_path / "saved", into, strict=False)
        assert found.pop("w") is columns
        assert_same(columns.array, WHOLE[:, 3 * job.rank :][:, :3])
        assert_same(found, common | {"stage 2": np.full(2, 2)})
        with pytest.raises(tensorwire.NotFoundError, match=r"rank 1: .*'absent'"):
            dist.load(job, tmp_path / "saved", {"absent": 0} if job.rank else {})

    ranks(3, save)
    ranks(2, load)
    (shard,) = (f for f in (tmp_path / "saved").iterdir() if WHOLE[9].tobytes() in f.read_bytes())
    shard.write_bytes(shard.read_bytes().replace(WHOLE[9].tobytes(), WHOLE[0].tobytes()))
    with pytest.raises(tensorwire.DamagedError, match=shard.name):
        ranks(2, lambda job: dist.load(job, tmp_path / "saved", {"w": WHOLE.copy()}, strict=False))


def test_a_receive_takes_any_sender_and_fills_a_target(ranks):
    def main(job):
        group = job.subgroup([2, 1, 0])
        for turn in (1, 2):
            if group.rank == turn:
                group.send({"w": WHOLE * turn, "n": turn}, 0)
            job.barrier()
        if group.rank == 0:
            target, senders = np.zeros_like(WHOLE), set()
            for _ in range(2):
                sender, found = group.receive(None, into={"w": target})
                assert found["w"] is target and found["n"] == sender
                assert_same(target, WHOLE * sender)
                senders.add(sender)
            assert senders == {1, 2}
            with pytest.raises(dist.LeftError):
                group.receive(None)

    ranks(3, main)


@pytest.mark.parametrize("call", ["send", "exchange", "reshard", "in place"])
def test_compression_is_chosen_for_each_call_and_changes_no_bit(ranks, call):
    weights = np.random.default_rng(0).normal(0, 0.02, (601, 500)).astype(bfloat16)
    state = {"w": weights, "mask": weights[:9] > 0, "bias": weights[0, :3], "ids": np.arange(999)}

    def moved(job, compress):
        if call == "send":
            return job.receive(0) if job.rank else job.send(state, 1, compress=compress)
        if call == "exchange":
            return job.exchange({} if job.rank else {1: state}, compress=compress).get(0)
        wanted = {name: np.zeros_like(array, order="F") for name, array in state.items()}
        sides = (None, wanted) if job.rank else (state, None)
        dist.reshard(job, *sides, in_place=call == "in place", compress=compress)
        return wanted

    def main(job):
        sizes = []
        for compress in (True, False, True):
            job.barrier()
            before, found = job.bytes_sent, moved(job, compress)
            job.barrier()
            sizes.append((job.bytes_sent - before) / weights.nbytes)
            assert not job.rank or all(
                found[n].tobytes() == it.tobytes() for n, it in state.items()
            )
        return sizes

    compressed, plain, again = ranks(2, main)[0]
    assert max(compressed, again) < 0.72 and plain > 1
