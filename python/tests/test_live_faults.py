"""Live weights when peers start late, lag, stop, die, restart or are not who they should be."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tensorwire as tw
import tensorwire.distributed as twd
from support import python


@pytest.fixture
def job():
    with twd.join(0, 1) as job:
        yield job


@pytest.fixture
def weights():
    return np.random.default_rng(0).normal(size=50_000).astype("f4")


def follow(subscriber):
    assert subscriber.wait(30) is not None
    return subscriber.apply()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def relay(address, downstream):
    """The address of a tunnel to `address`. What the publisher sends goes through `downstream`."""

    def pump(source, sink, change):
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                sink.sendall(change(data))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def serve():
        with contextlib.suppress(OSError), contextlib.ExitStack() as sockets:
            while near := sockets.enter_context(listener.accept()[0]):
                far = sockets.enter_context(socket.socket())
                far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                far.connect(("127.0.0.1", int(address.rpartition(":")[2])))
                for ends in [(near, far, bytes), (far, near, downstream)]:
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_subscriber_starts_first_and_follows_restarts_with_the_same_numbers(job, weights):
    with twd.Publisher(job, []) as publisher:
        address, held = publisher.address, np.zeros_like(weights)
    with twd.Subscriber(address, [held]) as subscriber:
        assert subscriber.wait(0.05) is None
        for ending in (None, RuntimeError, RuntimeError, None):
            weights += 1
            with (
                contextlib.suppress(RuntimeError),
                twd.Publisher(job, [weights], listen=address) as it,
            ):
                until(lambda: it.subscribers)
                assert it.publish(1) == follow(subscriber) and np.array_equal(held, weights)
                # This one is never applied, and must not pass for the next run's.
                assert it.publish(2, [-weights]) == subscriber.wait(30)
                if ending:
                    raise ending
            weights += 1
            with twd.Publisher(job, [weights], listen=address) as it:
                it.publish(2)
                until(lambda: it.subscribers and subscriber.wait(0))
                until(lambda: subscriber.apply() == 2)
                assert np.array_equal(held, weights)


def test_a_version_of_a_run_that_has_been_replaced_is_not_applied(job, weights):
    held = np.zeros_like(weights)
    with twd.Publisher(job, [weights]) as publisher:
        subscriber = twd.Subscriber(publisher.address, [held])
        assert publisher.publish() == subscriber.wait(30)
    with subscriber, twd.Publisher(job, [-weights], listen=publisher.address) as publisher:
        with pytest.raises(tw.NotFoundError, match="restarted"):
            subscriber.apply(timeout=30)
        assert not held.any()
        assert publisher.publish() == subscriber.apply(timeout=30) and np.array_equal(
            held, -weights
        )


def test_the_last_version_outlives_a_close_and_only_a_close_ends_the_wait(job, weights):
    held = np.zeros_like(weights)
    with pytest.raises(RuntimeError), twd.Publisher(job, [weights]) as publisher:
        subscriber = twd.Subscriber(publisher.address, [held])
        until(lambda: publisher.subscribers)
        raise RuntimeError
    assert subscriber.wait(0.1) is None
    with twd.Publisher(job, [weights], listen=publisher.address) as publisher:
        assert publisher.publish() == follow(subscriber)
        weights[::9] = 0
        publisher.publish()
    assert follow(subscriber) == 2 and np.array_equal(held, weights)
    for timeout in (0, None):
        with pytest.raises(EOFError):
            subscriber.wait(timeout)
    with twd.Publisher(job, [weights], listen=publisher.address) as publisher:
        assert publisher.publish() == follow(subscriber) == 1


def test_a_worker_that_misses_the_last_version_is_told_so(job, weights):
    flows = threading.Event()
    flows.set()

    def gated(data):
        assert flows.wait(60)
        return data

    with (
        twd.Publisher(job, [weights]) as publisher,
        relay(publisher.address, gated) as address,
        twd.Subscriber(address) as subscriber,
    ):
        assert publisher.publish() == follow(subscriber)
        flows.clear()
        weights[:] = weights[::-1]
        publisher.publish()
        publisher.close(1)
        flows.set()
        with pytest.raises(twd.DisconnectedError, match="before its last version"):
            subscriber.wait(30)


def test_skipped_versions_are_a_chain_until_whole_is_smaller(job, weights):
    held, rng = np.zeros_like(weights), np.random.default_rng(1)
    with (
        twd.Publisher(job, [weights]) as publisher,
        twd.Subscriber(publisher.address, [held]) as sub,
    ):
        assert publisher.publish() == follow(sub)
        for count, share, most in [(20, 0.001, 0.1), (20, 0.2, 2)]:
            for _ in range(count):
                weights[rng.random(weights.size) < share] = rng.normal()
                weights[rng.random(weights.size) < share] *= rng.normal()
                version = publisher.publish()
                until(lambda version=version: sub.wait(0) == version)
            assert sub.apply() == version and np.array_equal(held, weights)
            assert sub.report.bytes < most * weights.nbytes


def test_altered_memory_is_repaired_or_left_as_it_is(job, weights):
    source, held = [weights, weights + 1], [np.zeros_like(weights) for _ in range(2)]
    with twd.Publisher(job, source) as publisher, twd.Subscriber(publisher.address, held) as sub:
        assert publisher.publish() == follow(sub)
        held[1][-1], source[0][0] = 9, 5  # The altered tensor is one that does not change.
        assert publisher.publish() == follow(sub) and np.array_equal(held, source)

        held[1][-1], source[0][0] = 9, 6
        before = np.copy(held)
        assert publisher.publish() == sub.wait(30)
        publisher.__exit__(RuntimeError, RuntimeError(), None)
        with pytest.raises(twd.DisconnectedError):
            sub.apply(timeout=30)
        assert sub.version is None and np.array_equal(held, before)


def test_a_first_transfer_that_outlasts_many_versions_catches_up(job):
    # Several batches, and more than the sockets hold, which do not compress.
    rng, flows = np.random.default_rng(0), threading.Event()
    source = [rng.integers(0, 256, 1 << 17, "u1") for _ in range(96)]
    held, count = [np.zeros_like(it) for it in source], iter(range(1 << 30))

    def stalling(data):
        assert next(count) < 8 or flows.wait(60)
        return data

    with (
        twd.Publisher(job, source) as publisher,
        relay(publisher.address, stalling) as address,
        twd.Subscriber(address, held) as subscriber,
    ):
        publisher.publish()
        until(lambda: publisher.reports[0].bytes)
        for step in range(6):
            source[-1][step] += 1
            publisher.publish()
        assert subscriber.wait(0) is None and publisher.reports[0].bytes < 96 << 17
        flows.set()
        while follow(subscriber) < 7:
            pass
        assert np.array_equal(held, source) and subscriber.bytes_received < 1.02 * (96 << 17)


def test_a_flipped_bit_costs_a_reconnection_and_no_wrong_weight(job, weights):
    held, count = np.zeros_like(weights), iter(range(1 << 30))

    def flipping(data):
        return data[:-1] + bytes([data[-1] ^ 4]) if next(count) == 20 else data

    with (
        twd.Publisher(job, [weights]) as publisher,
        relay(publisher.address, flipping) as address,
        twd.Subscriber(address, [held]) as subscriber,
    ):
        assert publisher.publish() == follow(subscriber) and np.array_equal(held, weights)
        assert publisher.reports[0].bytes == 2 * subscriber.report.bytes


FOLLOWER = """
import sys, tensorwire.distributed as twd
subscriber = twd.Subscriber(sys.argv[1])
try:
    while True:
        subscriber.wait()
        print(subscriber.apply(), dict(subscriber.changed())["0"][0], flush=True)
except KeyboardInterrupt:
    print("interrupted at", subscriber.version, flush=True)
"""


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_stopped_subscriber_is_dropped_and_comes_back(job, weights, shared_memory):
    with twd.Publisher(job, [weights], timeout=1, shared_memory=shared_memory) as publisher:
        command = [sys.executable, "-c", FOLLOWER, publisher.address]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
            try:
                weights[0] = 1
                publisher.publish()
                assert worker.stdout.readline() == "1 1.0\n"
                worker.send_signal(signal.SIGSTOP)
                until(lambda: not publisher.subscribers)
                for weights[0] in range(2, 9):
                    publisher.publish()
                worker.send_signal(signal.SIGCONT)
                assert worker.stdout.readline() == "8 8.0\n"
                worker.send_signal(signal.SIGINT)
                assert worker.stdout.readline() == "interrupted at 8\n"
            finally:
                worker.kill()


def test_the_secret_and_the_limits_are_kept(weights, monkeypatch):
    with twd.join(0, 1) as job, pytest.raises(tw.RefusedError, match="without a secret"):
        twd.Publisher(job, [], listen="192.0.2.1:0")
    many = [np.zeros(1) for _ in range(40)]
    limits = tw.Limits(max_descriptor_bytes=1000)
    with (
        twd.join(0, 1, secret="the job's", limits=limits) as job,
        twd.Publisher(job, many, max_subscribers=1) as publisher,
    ):
        publisher.publish()

        def refusal(error, words, **options):
            with (
                twd.Subscriber(publisher.address, **options) as it,
                pytest.raises(error, match=words),
            ):
                it.wait(30)

        refusal(tw.RefusedError, "same secret", secret="another")
        monkeypatch.setenv("TENSORWIRE_SECRET", "the job's")
        with pytest.raises(tw.OverLimitError), twd.Subscriber(publisher.address) as subscriber:
            subscriber.wait(30)
        until(lambda: not publisher.subscribers)
        refusal(tw.OverLimitError, "limit of 100", limits=tw.Limits(max_item_bytes=100))
        until(lambda: not publisher.subscribers)
        with twd.Subscriber(publisher.address, [np.ones(1)]) as subscriber:
            assert follow(subscriber) == 1
            refusal(tw.OverLimitError, "1 subscribers at most")


def test_a_forked_child_leaves_both_ends_alone(job, weights):
    held = np.zeros_like(weights)
    with (
        twd.Publisher(job, [weights]) as publisher,
        twd.Subscriber(publisher.address, [held]) as sub,
    ):
        assert publisher.publish() == follow(sub)
        if not (child := os.fork()):
            refused = 0
            for call in (publisher.close, sub.wait, sub.apply, sub.close):
                try:
                    call()
                except tw.Error:
                    refused += 1
            os._exit(refused)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
        weights[0] = 3
        assert publisher.publish() == follow(sub) and sub.report.bytes < 100


LONG_RUN = """
import ctypes, gc, json, os, time
import numpy as np, tensorwire.distributed as twd

class Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]
libc = ctypes.CDLL(None)
libc.mallinfo2.restype = Heap

def holdings(links):
    while publisher.subscribers != links:
        time.sleep(0.01)
    time.sleep(0.2)
    gc.collect()
    heap, resident = libc.mallinfo2().counts, open("/proc/self/statm").read().split()[1]
    entries = [len(os.listdir(f"/proc/self/{it}")) for it in ("fd", "task")]
    return [*entries, heap[4] + heap[7], len(gc.get_objects()), int(resident) * 4096]

def follow(subscriber):
    subscriber.wait(30)
    return subscriber.apply()

weights, job, marks = np.ones(2000, "f4"), twd.join(0, 1), []
publisher = twd.Publisher(job, [weights], dtype="float16")
publisher.close()
marks.append(holdings(0))
with twd.Publisher(job, [weights], dtype="float16") as publisher:
    keen, lazy = twd.Subscriber(publisher.address), twd.Subscriber(publisher.address)
    for version in range(1, 2201):
        weights[version % 7] = version % 11
        assert publisher.publish() == follow(keen) == version
        if version % 20 == 0:
            with twd.Subscriber(publisher.address) as passing:
                assert follow(passing) == version
        if version % 100 == 0:
            while follow(lazy) < version:
                pass
        if version in (200, 2200):
            marks.append(holdings(2))
keen.close(), lazy.close()
print(json.dumps([*marks, holdings(0)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_two_thousand_versions_leak_nothing():
    # What a thread's cache holds would count as in use.
    env = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    start, warm, late, end = np.array(json.loads(python(LONG_RUN, env=env)))
    print("descriptors, threads, heap, objects and resident bytes gained:", late - warm)
    assert all(late - warm <= [0, 0, 16_000, 100, 4 << 20]), late - warm
    assert all(end[:2] == start[:2])
