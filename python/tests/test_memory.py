"""Memory that changes, moves or is kept while a call uses it."""

import asyncio
import io
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import tensorwire as tw
from support import assert_same, beside, python
from tensorwire import _arrays, _writer, aio


def meddling(action):
    """A sink that runs `action` at each write, and the bytes that it took."""
    taken = bytearray()
    return SimpleNamespace(write=lambda data: (action(), taken.extend(data))), taken


def through_file(state, path, link):
    tw.save(state, path, sync=False)
    return tw.load(path)


def through_bytes(state, path, link):
    return tw.loads(tw.dumps(state))


def through_socket(state, path, link):
    with beside(tw.save, state, link[0]):
        return tw.load(link[1])


def through_pipe(state, path, link):
    out, into = os.pipe()
    with open(into, "wb") as sink, beside(tw.save, state, sink), open(out, "rb") as source:
        return tw.load(source)


def through_asyncio(state, path, link):
    link[0].setblocking(False)
    with beside(asyncio.run, aio.save(state, link[0])):
        return tw.load(link[1])


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize(
    "way", [through_file, through_bytes, through_socket, through_pipe, through_asyncio]
)
def test_what_changes_unseen_still_loads(way, framework, path, link, request):
    array, stop = np.zeros(1 << 19), threading.Event()
    leaf = array if framework == "numpy" else request.getfixturevalue("torch").from_numpy(array)

    def train():
        while not stop.is_set():
            np.add(array, 1, out=array)

    with beside(train):
        try:
            for _ in range(5):
                assert way({"w": leaf, "tied": leaf}, path, link)["w"].shape == array.shape
        finally:
            stop.set()


@pytest.mark.parametrize("columns", [slice(None), slice(None, None, 2)])
def test_a_change_that_pytorch_counts_aborts_the_save(torch, columns):
    weight = torch.zeros(1024, 512)
    sink, taken = meddling(lambda: weight.add_(1))
    with pytest.raises(tw.MisuseError, match="changed") as caught:
        tw.save({"a": [{}, (1,)], "model": [0, {"w": weight.detach()[:, columns]}]}, sink)
    assert caught.value.path == ("model", 1, "w")
    with pytest.raises(tw.AbortedError):
        tw.loads(taken)


def test_a_counted_change_spares_the_old_file(torch, path, monkeypatch):
    weight, payload = torch.zeros(9)[::2], _arrays.payload
    tw.save("old", path)
    monkeypatch.setattr(_arrays, "payload", lambda array, **_: payload(array.add_(1)))
    with pytest.raises(tw.MisuseError):
        tw.save({"w": weight}, path)
    assert tw.load(path) == "old"


def test_an_item_that_changed_is_withdrawn_but_a_pool_may_be_in_use(torch, monkeypatch):
    monkeypatch.setattr(_writer, "BATCH_BYTES", 1 << 19)
    pool = torch.zeros(3, 1 << 18)
    sink, taken = meddling(lambda: pool[2].add_(1))
    with tw.Writer(sink) as writer:
        with pytest.raises(tw.MisuseError, match="'pool'"):
            writer.write(pool, "pool")
        writer.write(tw.Pages(pool, [0, 1]), "pages")
    assert list(tw.loads(taken)) == ["pages"]


def test_tensors_without_an_address_are_not_tied(torch):
    first, second = torch.ones(2, 2, device="meta")[0], torch.ones(2, device="meta")
    assert _arrays.identity(first) == _arrays.identity(first) != _arrays.identity(second)


def test_a_tensor_is_filled_whole_while_other_threads_run(torch, monkeypatch):
    monkeypatch.setattr(_arrays, "STAGING_BYTES", 1000)
    source, pool = torch.randn(999), torch.zeros(3, 999)
    with beside(lambda: tw.loads(tw.dumps(source), into=pool[1])):
        pass
    assert_same(pool, torch.stack([torch.zeros(999), source, torch.zeros(999)]))


FREED = """
import asyncio, io, socket, threading, types, torch, tensorwire as tw
from concurrent.futures import ThreadPoolExecutor
from tensorwire import aio

def saving(tensor, free):
    tw.save(tensor, types.SimpleNamespace(write=lambda data: free()))

def loading(tensor, free):
    file = io.BytesIO(tw.dumps(tensor))
    def read(size):
        if file.tell() > 1 << 20:
            free()
        return file.read(size)
    tw.load(types.SimpleNamespace(read=read), into=tensor)

def saving_in_a_task(tensor, free):
    async def main():
        near, far = socket.socketpair()
        near.setblocking(False), far.setblocking(False)
        task = asyncio.create_task(aio.save(tensor, near))
        task.add_done_callback(lambda _: near.close())
        while await asyncio.get_running_loop().sock_recv(far, 1 << 20):
            free()
        await task
    asyncio.run(main())

def saving_on_a_thread(tensor, free):
    near, far = socket.socketpair()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(tw.save, tensor, near)
        future.add_done_callback(lambda _: near.close())
        while far.recv(1 << 20):
            free()
        future.result()

def loading_on_a_thread(tensor, free):
    near, far = socket.socketpair()
    blob = tw.dumps(tensor)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(tw.load, far, into=tensor)
        near.sendall(blob[: 2 << 20])
        free()
        future.add_done_callback(lambda _: far.close())
        try:
            near.sendall(blob[2 << 20 :])
        except ConnectionError:
            pass
        future.result()

for way in saving, loading, saving_in_a_task, saving_on_a_thread, loading_on_a_thread:
    for step in 1, 2:
        tensor = torch.ones(10 << 20)[::step]
        try:
            way(tensor, lambda: tensor.untyped_storage().resize_(0))
        except tw.MisuseError as error:
            print("freed" in str(error))
"""


def test_a_storage_that_is_freed_in_mid_call_is_an_error(torch):
    assert python(FREED).split() == [b"True"] * 10


def test_a_view_for_other_ranks_outlives_a_resize_and_does_not_hinder_it(torch):
    tensor = torch.ones(40 << 20, dtype=torch.uint8)
    storage = tensor.untyped_storage()
    views = [_arrays.bytes_over(tensor, tensor.shape, (1,)) for _ in range(2)]
    views.pop()
    assert storage.resize_(0).nbytes() == 0
    assert views.pop().all()
    with pytest.raises(tw.MisuseError, match="freed"):
        _arrays.mark_changed(tensor)
    storage.resize_(tensor.nbytes)
    view = _arrays.bytes_over(tensor.fill_(2), tensor.shape, (1,))
    storage.resize_(2 * tensor.nbytes)
    assert (view[-1], tensor.add_(1).min()) == (2, 3)


KEPT = """
import gc, io, numpy, tensorwire as tw

kept, state = [], numpy.ones(160 << 20, "u1")

class Keeper(io.RawIOBase):
    readable = writable = lambda self: True
    def __init__(self, data):
        self.file = io.BytesIO(data)
    def readinto(self, view):
        return self.keep(view) or self.file.readinto(view)
    def write(self, view):
        return self.keep(view) or self.file.write(view)
    def keep(self, view):
        kept.append(view[-1:])
        if self.file.tell() > 2 << 20:
            raise ConnectionResetError

def patched(raw):
    file = io.BytesIO()
    file.readinto, file.write = raw.readinto, raw.write
    return file

blob = tw.dumps(state)
for reading, writing in [(lambda raw: raw,) * 2, (io.BufferedReader, io.BufferedWriter), (patched,) * 2]:
    for call in lambda: tw.load(reading(Keeper(blob))), lambda: tw.save(state, writing(Keeper(b""))):
        try:
            call()
        except ConnectionResetError:
            print("cut")
del state, blob
gc.collect()
print(len([view[0] for view in kept]) > 6)
"""  # noqa: E501


def test_views_that_a_file_keeps_stay_valid():
    assert python(KEPT).split() == [b"cut"] * 6 + [b"True"]


def test_a_file_that_takes_little_and_keeps_it_has_the_stream():
    class Hoarder(io.RawIOBase):
        def write(self, view):
            pieces.append(view[:50_000])
            return len(pieces[-1])

    pieces, array = [], np.arange(300_000)
    tw.save(array, Hoarder())
    assert_same(tw.loads(b"".join(pieces)), array)


@pytest.mark.parametrize("count", [-1, 1 << 30, "1"])
def test_a_file_that_miscounts_is_an_error(count):
    liar = type("Liar", (io.RawIOBase,), {"readinto": lambda *_: count, "write": lambda *_: count})
    for call in (lambda: tw.load(liar()), lambda: tw.save(1, liar())):
        with pytest.raises((ValueError, TypeError, OverflowError)):
            call()
