"""Compression and deltas."""

import asyncio
import copy
import dataclasses
import io
import os
import socket

import ml_dtypes
import numpy as np
import pytest

import tensorwire as tw
from support import assert_same, beside, picture, require
from tensorwire import _arrays, _update, _writer, aio


def weights(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.02, shape).astype(ml_dtypes.bfloat16)


def stepped(array):
    """A copy in which one element in fifty has moved by a unit in the last place."""
    new = array.copy(order="K")
    new.view(np.uint16)[np.random.default_rng(1).random(array.shape) < 0.02] += 1
    return new


@pytest.fixture
def pair():
    """A state and the next, with an item of every fate."""
    old = {
        "model": {"w": weights(700, 500), "frozen": weights(9000), "columns": weights(90, 70).T},
        "list": [weights(3000), np.array([np.nan, np.inf, 0.0, -0.0] * 600)],
        "reshaped": weights(4, 600),
        "dropped": weights(5000),
        "step": 1,
    }
    new = {
        "model": old["model"] | {key: stepped(old["model"][key]) for key in ("w", "columns")},
        "list": [stepped(old["list"][0]), -old["list"][1]],
        "reshaped": weights(600, 4),
        "added": weights(5000),
        "step": 2,
    }
    return old, copy.deepcopy(new)


def through_file(state, path, options, **reading):
    tw.save(state, path, sync=False, **options)
    return tw.load(path, **reading)


def through_pipe(state, path, options, **reading):
    out, into = os.pipe()
    with (
        open(into, "wb") as sink,
        beside(lambda: tw.save(state, sink, **options)),
        open(out, "rb") as source,
    ):
        return tw.load(source, **reading)


def through_tcp(state, path, options, **reading):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname(), 60) as near,
        beside(lambda: tw.save(state, near, **options)),
        server.accept()[0] as far,
    ):
        return tw.load(far, timeout=60, **reading)


def through_asyncio(state, path, options, **reading):
    async def main():
        near, far = socket.socketpair()
        with near, far:
            near.setblocking(False)
            far.setblocking(False)
            saving = aio.save(state, near, timeout=60, **options)
            return (await asyncio.gather(saving, aio.load(far, timeout=60, **reading)))[1]

    return asyncio.run(main())


WAYS = [through_file, through_pipe, through_tcp, through_asyncio]


@pytest.mark.parametrize("way", WAYS)
def test_both_codings_come_back_bit_for_bit(way, pair, path):
    old, new = pair
    before = picture(old)
    assert_same(way(new, path, {"compress": True}), new)
    assert_same(way(new, path, {"base": old}, base=old), new)
    assert picture(old) == before


def test_each_coding_is_smaller_than_the_last():
    old = weights(1 << 19)
    new = stepped(old)
    plain, compressed = len(tw.dumps(new)), len(tw.dumps(new, compress=True))
    delta = tw.dumps(new, base=old)
    assert compressed < 0.7 * plain and len(delta) < 0.02 * plain
    assert_same(tw.loads(delta, base=old), new)


def test_convert_compresses_and_the_result_opens(path):
    array, compressed = weights(600, 500), path.with_name("compressed.twr")
    tw.save({"w": array}, path)
    tw.convert(path, compressed, compress=True)
    assert compressed.stat().st_size < 0.7 * path.stat().st_size
    with tw.open(compressed) as file:
        assert_same(file["w"][300:310], array[300:310])


def test_the_bytes_depend_on_neither_threads_nor_memory(monkeypatch):
    old = weights(1500, 1000)
    new = stepped(old)
    expected = tw.dumps(new, compress=True), tw.dumps(new, base=old)
    monkeypatch.setattr(_writer, "BATCH_BYTES", 700_001)
    monkeypatch.setattr(_arrays, "STAGING_BYTES", 300_000)
    for count in (1, 3):
        tw.set_threads(count)
        strided = np.repeat(old, 2, axis=1)[:, ::2]
        assert (tw.dumps(new, compress=True), tw.dumps(new, base=strided)) == expected
    with pytest.raises(tw.MisuseError):
        tw.set_threads(0)


def test_a_delta_verifies_alone_but_loads_only_with_its_base(pair):
    old, new = pair
    delta, target = tw.dumps({"added": new["added"]} | new, base=old), np.zeros_like(new["added"])
    tw.verify(io.BytesIO(delta))
    for into in (None, {"added": target}):
        with pytest.raises(tw.UnsupportedError, match="base"):
            tw.loads(delta, into=into)
    assert not target.any()


@pytest.mark.parametrize("wrong", [None, weights(3000, seed=5), weights(2999), np.zeros(3000)])
def test_a_wrong_base_is_refused_by_tensor(pair, wrong):
    old, new = pair
    delta = tw.dumps(new, base=old)
    old["list"][0] = wrong
    with pytest.raises(tw.MismatchError) as caught:
        tw.loads(delta, base=old)
    assert caught.value.path == ("list", 0)


@pytest.mark.parametrize("layout", ["contiguous", "strided", "overlapping", "torch", "elsewhere"])
def test_an_update_in_place_happens_once(layout, request):
    first, second = weights(400, 400), weights(50, 90)
    if layout == "strided":
        first = np.repeat(first, 2, axis=1)[:, ::2]
    state = {"a": first, "tied": first, "b": first[:50] if layout == "overlapping" else second.T}
    new = {"a": (moved := stepped(first)), "tied": moved}
    new["b"] = moved[:50] if layout == "overlapping" else stepped(second.T)
    delta = tw.dumps(new, base=state)
    if layout == "torch":
        request.getfixturevalue("torch")
        state, new = (tw.loads(tw.dumps(it), "torch") for it in (state, new))
    into = copy.deepcopy(state) if layout == "elsewhere" else state
    assert tw.loads(delta, base=state, into=into)["a"] is into["a"]
    assert_same(into, new)
    with pytest.raises(tw.MismatchError, match="'a'"):
        tw.loads(delta, base=into, into=into)
    assert_same(into, new)


def test_tied_targets_must_be_updated_alike():
    old = weights(5000)
    state = [old.copy()] * 2
    with pytest.raises(tw.MismatchError, match="one tensor"):
        tw.loads(tw.dumps([stepped(old), old], base=state), base=state, into=state)
    assert_same(state, [old, old])


def test_no_cut_and_no_flipped_bit_changes_the_state():
    state = {"a": weights(2100), "small": np.zeros(2), "b": weights(2100, seed=1)}
    new = {"a": stepped(state["a"]), "small": np.ones(2), "b": stepped(state["b"])}
    before, delta = picture(state), tw.dumps(new, base=state)
    for at in range(len(delta)):
        flipped = bytearray(delta)
        flipped[at] ^= 1 << at % 8
        for damaged in (delta[:at], flipped):
            with pytest.raises(tw.Error):
                tw.loads(damaged, base=state, into=state)
    assert picture(state) == before


@dataclasses.dataclass
class Progress:
    step: int


class Counter:
    def __init__(self, count):
        self.count = count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]
        if self.count < 0:
            raise ArithmeticError


@pytest.mark.parametrize("failure", [tw.MismatchError, ArithmeticError, KeyboardInterrupt])
def test_a_late_failure_leaves_the_state_as_it_was(failure, monkeypatch):
    def state_of(array, number):
        arrays = {"a": array, "strided": array.repeat(2)[::2], "z": array.copy()}
        return {"counter": Counter(number), "progress": Progress(number), **arrays}

    def interrupted(array, change):
        in_place(array, change)
        if array is state["z"] and change.__name__ == "apply":
            raise KeyboardInterrupt

    state = state_of(weights(200_000), 1) | {"retyped": np.zeros(3)}
    before = tw.dumps(state)
    new = state_of(stepped(state["a"]), -1 if failure is ArithmeticError else 2)
    new = {"retyped": np.ones(4 if failure is tw.MismatchError else 3)} | new
    delta, in_place = tw.dumps(new, base=state | {"retyped": None}), _update._in_place
    if failure is KeyboardInterrupt:
        monkeypatch.setattr(_update, "_in_place", interrupted)
    with pytest.raises(failure):
        tw.loads(delta, base=state, into=state)
    assert tw.dumps(state) == before


def test_a_writer_and_a_reader_find_each_items_base_by_its_path():
    old = [weights(9000), {"x": [weights(9000, seed=1), weights(9000, seed=2)]}, weights(8000)]
    new = [stepped(old[0]), {"x": [*map(stepped, old[1]["x"])]}, stepped(old[2])]
    with tw.Writer(sink := io.BytesIO(), base=old) as writer:
        writer.write(new[0])
        writer.open_group("map")
        writer.open_group("list", "x")
        for member in new[1]["x"]:
            writer.write(member)
        writer.close_group()
        writer.close_group()
        writer.open_group()
        writer.cancel()
        writer.write(new[2])
    assert sink.tell() < 4000
    assert_same(tw.loads(sink.getvalue(), base=old), new)
    reader = tw.Reader(io.BytesIO(sink.getvalue()), base=old)
    assert reader.read(into=old[0]) is old[0]
    assert_same([old[0], *reader], new)


def test_a_base_that_changes_during_a_save_is_an_error(torch, monkeypatch):
    old, payload = torch.zeros(5000), _arrays.payload
    monkeypatch.setattr(_arrays, "payload", lambda array, **_: (old.add_(1), payload(array))[1])
    with pytest.raises(tw.MisuseError, match="changed"):
        tw.dumps(torch.ones(5000), base=old)


@pytest.fixture(scope="module")
def smollm2():
    if not os.environ.get("TENSORWIRE_CHECKPOINT") and os.environ.get("CI") != "true":
        pytest.skip("needs SmolLM2's model.safetensors in TENSORWIRE_CHECKPOINT")
    require("torch")
    return require("safetensors.torch").load_file(os.environ["TENSORWIRE_CHECKPOINT"])


def assert_same_bits(found, expected):
    torch = require("torch")
    assert list(found) == list(expected)
    for name, tensor in expected.items():
        assert torch.equal(found[name].view(torch.int16), tensor.view(torch.int16)), name


@pytest.mark.parametrize("way", WAYS[:3])
def test_smollm2_goes_compressed(way, smollm2, path):
    assert_same_bits(way(smollm2, path, {"compress": True}), smollm2)
    if way is through_file:
        assert path.stat().st_size <= 0.672 * sum(tensor.nbytes for tensor in smollm2.values())


def test_five_real_steps_of_adamw_apply_exactly(smollm2, torch):
    """The first two layers of SmolLM2 train in float32, and are published in bfloat16."""
    transformers = require("transformers")
    folder = os.path.dirname(os.environ["TENSORWIRE_CHECKPOINT"])
    config = transformers.AutoConfig.from_pretrained(folder, num_hidden_layers=2)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    model.load_state_dict(smollm2, strict=False)
    optimizer = torch.optim.AdamW(model.model.layers.parameters(), lr=1e-5)
    model.model.embed_tokens.requires_grad_(False)
    tokens = torch.randint(config.vocab_size, (5, 1, 32), generator=torch.manual_seed(0))

    def published():
        return {name: it.bfloat16() for name, it in model.model.layers.state_dict().items()}

    old, follower = published(), published()
    for batch in tokens:
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        new = published()
        changed = sum(int((new[name] != old[name]).sum()) for name in new)
        delta = tw.dumps(new, base=old)
        assert changed and len(delta) < len(tw.dumps(new, compress=True)) / 10
        tw.loads(delta, base=follower, into=follower)
        assert_same_bits(follower, new)
        old = new
