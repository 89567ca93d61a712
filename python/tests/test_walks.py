"""The extension's walks, where they meet Python's hooks, threads and signals."""

import io
import select
import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given

import tensorwire as tw
from support import assert_same, beside
from tensorwire import _arrays, _filling, _writer
from test_state import STATES


def stateful(state_dict):
    return SimpleNamespace(state_dict=state_dict, load_state_dict=print)


@given(STATES)
def test_the_bytes_do_not_depend_on_the_sink_or_the_batches(state):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_writer, "BATCH_BYTES", 7)
        tw.save(state, file := io.BytesIO(), {"run": 1})
    assert file.getvalue() == tw.dumps(state, {"run": 1})


def test_a_container_that_a_hook_changes_is_saved_as_it_was():
    inner = [0, 1]
    state = {"a": inner, "z": 2}
    inner.insert(0, stateful(lambda: inner.clear() or state.clear()))
    assert tw.loads(tw.dumps(state)) == {"a": [None, 0, 1], "z": 2}


def test_the_deepest_state_fits_a_small_stack():
    nested = np.ones(1)
    for _ in range(64):
        nested = {"in": nested}
    usual = threading.stack_size(1 << 20)
    try:
        with beside(lambda: tw.loads(tw.dumps([nested]))) as loaded:
            assert_same(loaded.result(), [nested])
    finally:
        threading.stack_size(usual)


@pytest.mark.parametrize("size", [1000, 300_000])
def test_a_staged_piece_is_used_up_before_the_next_is_made(monkeypatch, size):
    def reusing(array, kept):
        staged = np.empty(size, np.uint8)
        for row in array:
            staged[:] = row
            yield staged

    monkeypatch.setattr(_arrays, "payload", reusing)
    strided = np.random.default_rng(0).integers(256, size=(2, 5, 2 * size), dtype="u1")[..., ::2]
    assert_same(tw.loads(tw.dumps(list(strided))), list(strided))


@pytest.mark.parametrize("count", [3, 5])
def test_a_payload_of_another_size_is_withdrawn(monkeypatch, count):
    monkeypatch.setattr(_arrays, "payload", lambda array, kept: [bytes(count)])
    with tw.Writer(file := io.BytesIO()) as writer:
        with pytest.raises(tw.MisuseError, match="size"):
            writer.write(np.zeros(8, "u1")[::2])
        writer.write("next")
    assert tw.loads(file.getvalue()) == ["next"]


def test_an_interrupt_in_a_hook_is_not_taken_for_a_pause(monkeypatch):
    """To go on from there would skip the member whose head has been read."""

    def interrupted(filling, path):
        if path == (0, "b"):
            raise KeyboardInterrupt
        return take(filling, path)

    take, into = _filling.Filling.take, {"a": np.zeros(1)}
    monkeypatch.setattr(_filling.Filling, "take", interrupted)
    reader = tw.Reader(io.BytesIO(tw.dumps([{"a": np.ones(1), "b": 1, "c": 2}])))
    with pytest.raises(KeyboardInterrupt):
        reader.read(into)
    with pytest.raises(tw.MisuseError, match="middle of an item"):
        reader.read(into)


def test_a_small_target_that_is_freed_while_a_read_waits_is_an_error(torch, link):
    target, blob = torch.zeros(1000), tw.dumps([torch.ones(1000)])
    reader = tw.Reader(link[1])
    link[0].sendall(blob[:2000])
    with pytest.raises(tw.TimedOutError):
        reader.read(target, timeout=0.01)
    target.untyped_storage().resize_(0)
    link[0].sendall(blob[2000:])
    with pytest.raises(tw.MisuseError, match="freed"):
        reader.read(target)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs signals")
def test_ctrl_c_gets_through_a_long_walk():
    """A walk that ignored the signal would raise it only in the hook for the last key."""
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    alarm = stateful(lambda: signal.setitimer(signal.ITIMER_REAL, 0.001))
    state = [alarm, [[None] * 1000] * 1000, {np.nan: 0}]
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            tw.dumps(state)
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert "member_key" not in [entry.name for entry in caught.traceback]


@pytest.mark.parametrize("into", [None, {"x": np.zeros(3)}])
def test_a_socket_is_readable_exactly_while_it_has_unread_items(link, into):
    writer, reader = tw.Writer(link[0]), tw.Reader(link[1])
    for step in range(3):
        writer.write({"x": np.ones(3), "step": step})
    for step in range(3):
        assert select.select([link[1]], [], [], 30)[0]
        assert reader.read(into)["step"] == step
    assert not select.select([link[1]], [], [], 0)[0]
    writer.finish()
