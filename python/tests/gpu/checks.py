"""What must hold for tensors on a GPU: `python checks.py cuda`, or `sim` for the stand-in.

It needs only the package and PyTorch, and prints the name of each check that has passed.
"""

import asyncio
import contextlib
import gc
import io
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torch.distributed.checkpoint as dcp

import tensorwire as tw
import tensorwire.aio
import tensorwire.dcp
import tensorwire.distributed as twd
from tensorwire import _arrays, _device
from tensorwire.distributed import _staging

DEVICE = torch.device(sys.argv[1], 0) if sys.argv[1] == "cuda" else None
if DEVICE is None:
    import simulated

    DEVICE = torch.device(simulated.NAME, 0)
    _device.STREAMED.add(simulated.NAME)
RUNTIME = torch.get_device_module(DEVICE)
# Small enough that every tensor here takes many pieces and rounds, cut inside its rows.
PIECE = _arrays.STAGING_BYTES = 1 << 10
ROUND = _staging.ROUND_BYTES = 3_001
CHECKS = []
check = CHECKS.append


def weights(seed=0):
    own = torch.Generator().manual_seed(seed)  # The ranks are threads.
    return {
        "wide": torch.randn(7, 1500, generator=own),
        "deep": torch.randn(9, 11, 13, generator=own).bfloat16(),
        "ids": torch.randint(1 << 40, (501,), generator=own),
        "mask": torch.randn(33, 5, generator=own) > 0,
        "scale": torch.randn((), generator=own),
        "none": torch.empty(0, 3),
    }


def late(state):
    """Copies on the device, whose last kernels the current stream has not run yet."""
    early = {name: it.to(DEVICE) for name, it in state.items()}
    ready = blank(state)
    if DEVICE.type == "cuda":
        torch.cuda._sleep(100_000_000)
    return {name: ready[name].copy_(it) for name, it in early.items()}


def blank(state, dtype=None):
    kinds = {name: dtype if it.is_floating_point() else None for name, it in state.items()}
    return {name: torch.zeros_like(it, dtype=kinds[name]).to(DEVICE) for name, it in state.items()}


def cast(state, dtype):
    return {name: it.to(dtype) if it.is_floating_point() else it for name, it in state.items()}


def assert_holds(found, expected):
    """It reads on a stream of its own, which waits for nothing."""
    assert list(found) == list(expected)
    with RUNTIME.stream(RUNTIME.Stream(DEVICE)):
        for name, tensor in expected.items():
            host = torch.empty_like(found[name], device="cpu").copy_(found[name])
            torch.testing.assert_close(host, tensor, rtol=0, atol=0, msg=name)


@contextlib.contextmanager
def raises(kind, text):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


@contextlib.contextmanager
def staging_at_most(limit):
    """Only the stand-in counts pinned memory, but no copy at all may be whole on the host."""
    pageable, original = [0], _arrays.staging_for
    _arrays.staging_for = lambda piece: pageable.append(piece.nbytes) or original(piece)
    gc.collect()
    RUNTIME.peak = 0
    try:
        yield
    finally:
        _arrays.staging_for = original
    assert max(pageable) <= PIECE
    assert DEVICE.type == "cuda" or 0 < RUNTIME.peak <= limit, RUNTIME.peak


def ranks(folder, size, main):
    def run(rank):
        own = RUNTIME.stream(RUNTIME.Stream(DEVICE))
        with twd.join(rank, size, folder=folder / "meet") as job, own:
            return main(job)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


def cut(state, job, axis):
    """Each rank's chunk of `axis`, of the tensors that have one."""
    tiles = {}
    for name, whole in state.items():
        if whole.ndim > axis and whole.numel():
            edges = [whole.shape[axis] * n // job.size for n in (job.rank, job.rank + 1)]
            offset = [edges[0] * (n == axis) for n in range(whole.ndim)]
            own = whole.narrow(axis, edges[0], edges[1] - edges[0])
            tiles[name] = twd.Tile(own, whole.shape, offset)
    return state | tiles


def arrays(tiles):
    return {name: getattr(it, "array", it) for name, it in tiles.items()}


@check
def a_save_waits_for_the_callers_stream(folder):
    with RUNTIME.stream(RUNTIME.Stream(DEVICE)), staging_at_most(6 * PIECE):
        tw.save(late(weights()), folder / "state.twr")
    assert_holds(tw.load(folder / "state.twr"), weights())


@check
def asyncios_threads_keep_to_the_callers_device_and_stream(folder):
    class Spy(io.BytesIO):
        def write(self, data):
            devices.add(RUNTIME.current_device())
            return super().write(data)

    devices, path = set(), folder / "state.twr"
    with RUNTIME.device(DEVICE):
        asyncio.run(tw.aio.save(1, Spy()))
    assert devices == {DEVICE.index}
    with RUNTIME.stream(own := RUNTIME.Stream(DEVICE)):
        asyncio.run(tw.aio.save(late(weights()), path))
        into = late(weights(1))
        asyncio.run(tw.aio.load(path, into=into))
    own.synchronize()
    assert_holds(into, weights())


@check
def no_context_is_made_on_another_device(folder):
    RUNTIME.contexts = set()
    state = tw.loads(tw.dumps(late(weights())), device=DEVICE)
    with twd.join(0, 1) as job, twd.Publisher(job, state) as publisher:
        publisher.publish()
    del publisher
    gc.collect()
    assert DEVICE.type == "cuda" or (RUNTIME.contexts, RUNTIME.pinned) == ({DEVICE.index}, {})


@check
def a_tensor_that_is_freed_in_mid_call_is_not_copied(folder):
    def free():
        storage = tensor.untyped_storage()
        if DEVICE.type == "cuda":
            storage.resize_(0)
        else:
            storage.nbytes = lambda: 0

    class Meddler(io.BytesIO):
        def write(self, data):
            free()
            return super().write(data)

    tensor = torch.ones(100).to(DEVICE)[::2]
    with raises(tw.MisuseError, "freed"):
        tw.save([np.zeros(20 << 20, np.uint8), tensor], Meddler())
    tensor = torch.ones(100).to(DEVICE)[::2]
    buffers = _arrays.incoming(tensor)
    next(buffers)
    free()
    with raises(tw.MisuseError, "freed"):
        next(buffers)


@check
def a_load_is_over_when_it_returns(folder):
    tw.save(weights(), folder / "state.twr")
    with staging_at_most(6 * PIECE):
        assert_holds(tw.load(folder / "state.twr", device=DEVICE), weights())
        assert_holds(tw.loads(tw.dumps(weights()), into=blank(weights())), weights())


@check
def a_large_file_is_read_by_random_access(folder):
    state = {"host": torch.randn(70_000)} | weights()
    tw.save(state, path := folder / "state.twr")
    assert tw._native.Filler.open(str(path), None)
    with staging_at_most(6 * PIECE):
        assert_holds(tw.load(path, device=DEVICE), state)
        assert_holds(tw.load(path, into=blank(weights()) | {"host": torch.zeros(70_000)}), state)


@check
def a_load_overwrites_nothing_that_the_caller_still_reads(folder):
    # In this order, since to make a blank waits for the stream.
    data, copy, old = tw.dumps(weights()), blank(weights()), late(weights(1))
    for name in copy:
        copy[name].copy_(old[name])
    tw.loads(data, into=old)
    RUNTIME.current_stream(DEVICE).synchronize()
    assert_holds(copy, weights(1))
    assert_holds(old, weights())


@check
def a_failed_load_leaves_no_copy_under_way(folder):
    state = {"w": torch.ones(1 << 18)}
    target, data = blank(state), tw.dumps(state)
    with raises(tw.Error, "w"):
        tw.loads(data[: len(data) * 3 // 4], into=target)
    target["w"].copy_(torch.zeros(1 << 18))
    _device._side_stream(DEVICE).synchronize()
    assert_holds(target, {"w": torch.zeros(1 << 18)})


@check
def views_keep_their_values(folder):
    def views(state):
        wide, waves = state["wide"], state["waves"]
        lazy = {"conjugate": waves[:300].conj(), "negative": waves[300:].conj().imag}
        return {"steps": wide[1:, ::3], "turned": wide.T} | lazy

    state = {"wide": weights()["wide"], "waves": torch.randn(600, dtype=torch.complex64)}
    data, targets = tw.dumps(views(late(state))), views(blank(state))
    assert_holds(tw.loads(data), views(state))
    del targets["turned"]
    tw.loads(data, into=targets)
    assert_holds(targets, {name: views(state)[name] for name in targets})


@check
def a_load_casts_on_the_device(folder):
    tw.save(weights(), path := folder / "state.twr")
    expected = cast(weights(), torch.float16)
    with staging_at_most(12 * PIECE):
        assert_holds(tw.load(path, device=DEVICE, dtype="float16"), expected)
        assert_holds(tw.load(path, into=blank(expected), dtype="float16"), expected)


@check
def tied_and_transposed_weights_go_piece_by_piece(folder):
    wide = weights()["wide"]
    state = {"w": wide, "tied": wide, "parameter": torch.nn.Parameter(wide), "columns": wide.T}
    with staging_at_most(6 * PIECE):
        loaded = tw.loads(tw.dumps(state), device=DEVICE)
    assert_holds(loaded, state)
    assert loaded["tied"] is loaded["w"] and loaded["columns"].stride() == wide.T.stride()
    assert type(loaded["parameter"]) is torch.nn.Parameter
    assert loaded["parameter"].data_ptr() == loaded["w"].data_ptr()

    class Meddler(io.BytesIO):
        def write(self, data):
            # No counter sees this, so the two names of the tie are stored with other values.
            wide.numpy()[0] += 1
            return super().write(data)

    wide = torch.zeros(3, 1 << 20)
    _arrays.STAGING_BYTES = 4 << 20
    try:
        tw.save([wide, wide], file := Meddler())
        first, second = tw.loads(file.getvalue(), device=DEVICE)
    finally:
        _arrays.STAGING_BYTES = PIECE
    assert first.cpu()[0, 0] != second.cpu()[0, 0]


@check
def a_delta_updates_in_place(folder):
    state = late(weights(1))
    delta = tw.dumps(late(weights(2)), base=state)
    assert_holds(tw.loads(delta, base=state, into=state), weights(2))


@check
def a_checkpoint_goes_in_rounds(folder):
    def save(job):
        twd.save(job, cut(late(weights()), job, 1), folder / "checkpoint", compress=True)

    def load(job):
        # The ranks need different numbers of rounds, and one has no device.
        dtype = [None, torch.bfloat16, torch.float64][job.rank]
        expected = cast(weights(), dtype)
        into = (
            blank(expected) if job.rank else {k: torch.zeros_like(v) for k, v in expected.items()}
        )
        twd.load(job, source, cut(into, job, 0), cast=True)
        assert_holds(arrays(cut(into, job, 0)), arrays(cut(expected, job, 0)))

    with staging_at_most(2 * 6 * PIECE):
        ranks(folder, 2, save)
    assert_holds(tw.load(folder / "checkpoint"), weights())
    tw.save(weights(), folder / "state.twr")
    for source in (folder / "checkpoint", folder / "state.twr"):  # noqa: B007
        with staging_at_most(2 * 3 * ROUND):
            ranks(folder, 3, load)


@check
def pytorchs_own_calls_go_in_rounds(folder):
    into = blank(weights())
    with staging_at_most(3 * ROUND):
        dcp.save(late(weights()), storage_writer=tensorwire.dcp.Writer(folder / "c"), no_dist=True)
        dcp.load(into, storage_reader=tensorwire.dcp.Reader(folder / "c"), no_dist=True)
    assert_holds(into, weights())


@check
def a_reshard_in_place_goes_in_rounds(folder):
    def main(job):
        expected = cast(weights(), torch.bfloat16)
        whole = (
            blank(expected) if job.rank else {k: torch.zeros_like(v) for k, v in expected.items()}
        )
        into, source = cut(whole, job, 0), cut(late(weights()), job, 1)
        twd.reshard(job, source, into, cast=True, in_place=in_place, compress=job.rank == 1)
        assert_holds(arrays(into), arrays(cut(expected, job, 0)))

    in_place = True
    with staging_at_most(3 * 5 * ROUND):
        ranks(folder, 3, main)
    in_place = False
    ranks(folder, 3, main)


@check
def a_rank_whose_copy_fails_stops_the_others_in_mid_update(folder):
    def main(job):
        state = {"w": torch.ones(40_000)}
        plan = twd.Reshard(
            job, late(state) if job.rank else None, None if job.rank else blank(state)
        )
        with raises(Exception, "device"):
            try:
                plan.update(in_place=True)
            except Exception as error:
                assert (error.dirty, plan.version) == (() if job.rank else ("w",), None)
                outcomes.append(type(error))
                raise

    def failing(pinned, at, source, dtype=None):
        if source.storage_offset() > 20_000:
            raise OSError("the device is lost")
        fetch(pinned, at, source, dtype)

    outcomes, fetch, _device.Pinned.fetch = [], _device.Pinned.fetch, failing
    try:
        with contextlib.suppress(tw.Error):
            ranks(folder, 2, main)
    finally:
        _device.Pinned.fetch = fetch
    assert len(outcomes) == 2
    assert OSError in outcomes


@check
def destinations_that_overlap_are_refused(folder):
    def main(job):
        memory = torch.zeros(15).to(DEVICE)
        source, into = (
            {"a": torch.ones(10), "b": torch.ones(10)},
            {"a": memory[:10], "b": memory[5:]},
        )
        twd.save(job, source, folder / "checkpoint")
        with raises(tw.Error, "share memory"):
            twd.load(job, folder / "checkpoint", into)
        for in_place in (False, True):
            with raises(tw.Error, "share memory"):
                twd.reshard(job, source, into, in_place=in_place)
            with raises(tw.Error, "share memory"):
                twd.reshard(job, {"a": into["b"]}, {"a": into["a"]}, in_place=in_place)
        assert_holds({"all": memory}, {"all": torch.zeros(15)})

    ranks(folder, 1, main)


@check
def a_background_save_keeps_the_state_as_it_was_in_one_arena(folder):
    def main(job):
        state = blank(weights())
        with twd.Checkpointer(job, folder / "run") as checkpoints:
            for step in range(3):
                for name, tensor in late(weights(step)).items():
                    state[name].copy_(tensor)
                checkpoints.save(step, cut(state, job, 1) | {"host": torch.full((3,), step)})

    RUNTIME.registrations = 0
    ranks(folder, 2, main)
    for step in range(3):
        expected = weights(step) | {"host": torch.full((3,), step)}
        assert_holds(tw.load(folder / "run" / f"step-{step}"), expected)
    gc.collect()
    assert DEVICE.type == "cuda" or (RUNTIME.registrations, RUNTIME.pinned) == (2, {})


@check
def live_weights_go_from_device_to_device_in_three_arenas_at_most(folder):
    def main(job):
        host = {"host": np.arange(5, dtype=np.float32)}
        state, into = blank(weights()) | host, blank(weights(), torch.bfloat16)
        into["host"] = torch.zeros(5, dtype=torch.bfloat16)
        with (
            twd.Publisher(job, state, listen="127.0.0.1:0", dtype="bfloat16") as publisher,
            twd.Subscriber(publisher.address, into=into) as subscriber,
        ):
            for version in range(1, 8):
                for name, tensor in late(weights(version)).items():
                    state[name].copy_(tensor)
                publisher.publish(version)
                assert (subscriber.wait(timeout=60), subscriber.apply()) == (version, version)
                expected = weights(version) | {"host": torch.arange(5.0)}
                assert_holds(into, cast(expected, torch.bfloat16))

    RUNTIME.registrations = 0
    ranks(folder, 1, main)
    gc.collect()
    assert DEVICE.type == "cuda" or (RUNTIME.registrations in (2, 3) and not RUNTIME.pinned)


@check
def a_message_takes_no_pinned_memory_for_its_whole_length(folder):
    def main(job):
        if job.rank:
            return assert_holds(job.receive(0, device=DEVICE), weights())
        return job.send(late(weights()), 1)

    RUNTIME.peak = 0
    ranks(folder, 2, main)
    assert RUNTIME.peak <= 6 * PIECE


for function in CHECKS:
    if function.__name__ in sys.argv[2:] or not sys.argv[2:]:
        with tempfile.TemporaryDirectory() as folder:
            function(Path(folder))
        print(function.__name__, flush=True)
