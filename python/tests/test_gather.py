"""A file of large tensors fills its targets in waves, with the results and errors of any stream."""

import contextlib
import os
import threading

import numpy as np
import pytest

import tensorwire
from tensorwire import _gather, _native


@pytest.fixture(autouse=True)
def short_waves(monkeypatch):
    """They end inside blocks, and some take several tensors."""
    monkeypatch.setattr(_gather, "WAVE_BYTES", 700_001)


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def weights():
    layers = [{"w": noise(n, 300, 200 * n + 1), "b": noise(n, 7)} for n in range(4)]
    return {"layers": layers, "columns": noise(5, 400, 300).T, "empty": noise(6, 0), "step": 3}


def blank(state, zeros=np.zeros):
    if isinstance(state, dict):
        return {key: blank(member, zeros) for key, member in state.items()}
    if isinstance(state, list):
        return [blank(member, zeros) for member in state]
    return zeros(state.shape, np.float32) if isinstance(state, np.ndarray) else None


@contextlib.contextmanager
def another_thread():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("options", [{}, {"compress": True}, {"atomic": False}])
def test_every_kind_of_target_is_filled(path, options):
    state = weights()
    tensorwire.save(state, path, **options)
    assert _native.Filler.open(str(path), None)
    into = blank(state)
    into["layers"][1]["w"] = np.zeros((300, 402), np.float32)[:, ::2]
    del into["layers"][2]["w"]
    loaded = tensorwire.load(path, into=into)
    np.testing.assert_equal(loaded, state)
    assert loaded["layers"][3]["w"] is into["layers"][3]["w"]
    np.testing.assert_equal(into["layers"][1], state["layers"][1])


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize("company", [contextlib.nullcontext, another_thread])
def test_tensors_are_filled_beside_other_threads(path, torch, company, is_cached):
    state = weights()
    tensorwire.save(state, path)
    if not is_cached and hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    into = blank(state, lambda shape, _: torch.zeros(shape))
    with company():
        tensorwire.load(path, into=into)
    for found, stored in zip(into["layers"], state["layers"], strict=True):
        np.testing.assert_equal(found["w"].numpy(), stored["w"])


def test_a_storage_that_is_freed_while_it_waits_is_not_written(path, torch, monkeypatch):
    tensorwire.save({"a": noise(0, 100_000)}, path)
    into, settle = {"a": torch.zeros(100_000)}, _gather.Waves.settle

    def free_first(waves):
        into["a"].untyped_storage().resize_(0)
        settle(waves)

    monkeypatch.setattr(_gather.Waves, "settle", free_first)
    with pytest.raises(tensorwire.MisuseError):
        tensorwire.load(path, into=into)


def test_damage_anywhere_is_found_as_a_stream_finds_it(path):
    state = weights()
    tensorwire.save(state, path, sync=False)
    sound = path.read_bytes()
    ends = [*range(0, 1500, 61), *range(len(sound) - 1500, len(sound), 61)]
    for at in [*ends, *range(1500, len(sound), len(sound) // 23)]:
        damaged = bytearray(sound)
        damaged[at] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(tensorwire.Error) as streamed:
            tensorwire.loads(damaged, into=blank(state))
        with pytest.raises(streamed.type) as gathered:
            tensorwire.load(path, into=blank(state))
        assert gathered.value.path == streamed.value.path, at


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_a_tied_target_is_compared_with_what_it_was_filled_with(path, dtype):
    first, target = noise(0, 50_000), np.zeros(50_000, dtype or np.float32)
    tensorwire.save({"a": first, "b": first.copy()}, path)
    tensorwire.load(path, into={"a": target, "b": target}, dtype=dtype)
    np.testing.assert_equal(target, first.astype(target.dtype))
    tensorwire.save({"a": first, "b": first + 1}, path)
    with pytest.raises(tensorwire.MismatchError):
        tensorwire.load(path, into={"a": target, "b": target}, dtype=dtype)


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_an_object_is_built_only_of_members_that_have_been_filled(path, torch):
    stored = torch.quantize_per_tensor(torch.from_numpy(noise(0, 500, 500)), 0.05, 3, torch.qint8)
    tensorwire.save(stored, path)
    assert _native.Filler.open(str(path), None)
    assert torch.equal(tensorwire.load(path, device="cpu"), stored)
    tensorwire.save({"q": stored}, path)
    into = {"q": {"values": torch.zeros(500, 500, dtype=torch.int8)}}
    for options in ({"device": "cpu"}, {"into": into}):
        assert torch.equal(tensorwire.load(path, **options)["q"], stored)


def test_targets_that_overlap_must_agree(path):
    whole, target = noise(0, 90_000), np.zeros(90_000, np.float32)
    into = {"a": target[:60_000], "b": target[30_000:]}
    tensorwire.save({"a": whole[:60_000], "b": whole[30_000:]}, path)
    tensorwire.load(path, into=into)
    np.testing.assert_equal(target, whole)
    tensorwire.save({"a": whole[:60_000], "b": whole[:60_000] + 1}, path)
    with pytest.raises(tensorwire.MismatchError):
        tensorwire.load(path, into=into)


def test_the_limits_hold_for_a_tree_that_is_loaded_anew(path):
    tensorwire.save({"a": noise(0, 9), "tree": [noise(n, 100_000) for n in range(4)]}, path)
    limits = tensorwire.Limits(max_item_bytes=1 << 20)
    with pytest.raises(tensorwire.OverLimitError):
        tensorwire.load(path, into={"a": np.zeros(9, np.float32)}, limits=limits)


def test_a_busy_pipe_is_widened():
    fcntl = pytest.importorskip("fcntl")
    if not hasattr(fcntl, "F_GETPIPE_SZ"):
        pytest.skip("only Linux resizes pipes")
    source, sink = os.pipe()
    with open(source, "rb"), open(sink, "wb") as file:
        tensorwire.save(noise(0, 10_000), file)
        assert fcntl.fcntl(source, fcntl.F_GETPIPE_SZ) == 1 << 20
