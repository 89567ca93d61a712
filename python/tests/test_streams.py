"""Readers and writers over sockets, pipes and file objects."""

import gzip
import io
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import tensorwire as tw
from support import assert_same, beside

BIG = np.arange(300_000)
ITEMS = [("big", BIG), (None, {"a": [1, None]}), (7, BIG[:16384]), ("last", BIG[:5])]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and FIFOs")


def write_items(sink, items=ITEMS):
    with tw.Writer(sink, {"run": 1}) as writer:
        for key, item in items:
            writer.write(item, key)


def write_three_things(sink, send):
    write_items(sink)
    tw.save(BIG, sink)
    send(b"tail")


def read_three_things(source, receive):
    reader = tw.Reader(source)
    assert reader.metadata == {"run": 1}
    assert_same(list(reader.items()), ITEMS)
    with pytest.raises(EOFError):
        reader.read()
    assert_same(tw.load(source), BIG)
    assert receive(4) == b"tail"


@pytest.mark.parametrize("timeout", [None, 30])
def test_streams_follow_each_other_on_a_socket(link, timeout):
    near, far = link
    far.settimeout(timeout)
    with beside(write_three_things, near, near.sendall):
        read_three_things(far, far.recv)
    near.close()
    with pytest.raises(tw.EmptyError):
        tw.load(far)


@pytest.mark.parametrize("buffering", [0, -1])
def test_streams_follow_each_other_in_a_pipe(buffering):
    out, into = os.pipe()
    with open(out, "rb", buffering) as source, open(into, "wb", buffering) as sink:

        def send(data):
            sink.write(data)
            sink.flush()

        with beside(write_three_things, sink, send):
            read_three_things(source, source.read)


def test_streams_follow_each_other_in_file_objects(path):
    with gzip.open(path, "wb", 1) as sink:
        write_three_things(sink, sink.write)
    with gzip.open(path) as source:
        read_three_things(source, source.read)


@pytest.mark.parametrize("duck", [False, True])
def test_only_a_sound_end_is_an_eof_error(duck):
    """A loop that ends at `EOFError` must not take a cut for the end, though gzip raises that."""
    packed = gzip.compress(tw.dumps([1, BIG]), 1)
    for cut, cause in [(0, tw.EmptyError), (len(packed) // 2, tw.TruncatedError)]:
        file = gzip.open(io.BytesIO(packed[:cut]))  # noqa: SIM115
        reader = tw.Reader(SimpleNamespace(read=file.read) if duck else file)
        with pytest.raises(cause) as caught:
            reader.read()
            reader.read()
        assert not isinstance(caught.value, EOFError)


def test_a_write_that_returns_true_has_taken_everything():
    pieces = []
    tw.save([1], SimpleNamespace(write=lambda data: pieces.append(data) or True))
    assert tw.loads(b"".join(pieces)) == [1]


def test_an_object_with_only_write_or_read_will_do():
    pieces = []
    write_three_things(type("Sink", (), {"write": pieces.append}), pieces.append)
    file = io.BytesIO(b"".join(pieces))
    read_three_things(type("Source", (), {"read": lambda n: file.read(min(n, 999))}), file.read)


def test_streams_follow_each_other_over_tls(link, tmp_path):
    if not shutil.which("openssl") and os.environ.get("CI") != "true":
        pytest.skip("needs openssl to make a certificate")
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost".split()  # noqa: SIM905
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(certificate, key)
    client = ssl.create_default_context(cafile=certificate)

    def serve():
        with server.wrap_socket(link[0], server_side=True) as near:
            near.recv(1)
            write_three_things(near, near.sendall)

    with beside(serve), client.wrap_socket(link[1], server_hostname="localhost") as far:
        far.settimeout(0.05)
        with pytest.raises(tw.TimedOutError):
            tw.load(far)
        far.settimeout(30)
        far.sendall(b"!")
        read_three_things(far, far.recv)


@posix
def test_a_fifo_is_streamed_through(path):
    os.mkfifo(path)
    with beside(tw.save, {"w": BIG}, path):
        assert_same(tw.load(path), {"w": BIG})


def test_request_and_reply_need_no_flush(link):
    def serve(connection):
        with tw.Writer(connection) as replies:
            for request in tw.Reader(connection):
                replies.write(request + 1)

    with beside(serve, link[1]), tw.Writer(link[0]) as requests:
        replies = tw.Reader(link[0])
        for size in (1, 4096, 32768, 300_000):
            requests.write(BIG[:size])
            assert_same(replies.read(), BIG[:size] + 1)


def test_another_thread_may_ping(link):
    with beside(tw.load, link[1]) as loaded, tw.Writer(link[0]) as writer:  # noqa: SIM117
        with beside(lambda: [writer.ping() for _ in range(2000)]):
            for _ in range(10):
                writer.write(BIG)
    assert_same(loaded.result(), [BIG] * 10)


def test_an_exception_aborts_the_stream_and_spares_the_old_file(path):
    path.write_bytes(b"old")
    sink = io.BytesIO()
    for destination in (sink, path):
        with pytest.raises(ZeroDivisionError), tw.Writer(destination) as writer:
            writer.write(1)
            writer.write(1 // 0)
    reader = tw.Reader(io.BytesIO(sink.getvalue()))
    assert next(reader) == 1
    with pytest.raises(tw.AbortedError, match="ZeroDivisionError"):
        next(reader)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", [path.name])


def test_an_exception_serves_as_the_reason_to_abort():
    tw.Writer(sink := io.BytesIO()).abort(ValueError("diverged"))
    with pytest.raises(tw.AbortedError, match="diverged"):
        tw.loads(sink.getvalue())


def test_groups_are_written_member_by_member_and_can_be_cancelled(path):
    sink = io.BytesIO()
    for destination in (sink, path):
        with tw.Writer(destination) as writer:
            for key, end in [("withdrawn", writer.cancel), ("kept", writer.close_group)]:
                writer.open_group("map", key)
                writer.write(BIG, "w")
                writer.ping()
                end()
    assert_same(tw.load(path), {"kept": {"w": BIG}})
    assert_same(tw.loads(sink.getvalue()), {"kept": {"w": BIG}})
    tw.verify(io.BytesIO(sink.getvalue()))
    reader, into = tw.Reader(io.BytesIO(sink.getvalue())), {"w": np.zeros_like(BIG)}
    with pytest.raises(tw.CancelledError):
        reader.read(into)
    assert reader.read(into)["w"] is into["w"]


def test_the_stream_goes_on_after_a_mismatch():
    reader = tw.Reader(io.BytesIO(tw.dumps([{"a": BIG, "b": [BIG]}, BIG, "next"])))
    with pytest.raises(tw.MismatchError, match=r"'0\.a'"):
        reader.read({"a": np.zeros(3)})
    with pytest.raises(tw.MismatchError, match="'1'"):
        reader.read(np.zeros(3))
    assert list(reader) == ["next"]


@pytest.mark.parametrize("into", [None, np.zeros_like(BIG)])
def test_a_read_that_timed_out_can_be_repeated(link, into):
    near, far = link
    blob, reader = tw.dumps(BIG), tw.Reader(far)
    far.settimeout(0.02)
    for start, stop in [(0, 0), (0, 70), (70, 50_000)]:
        near.sendall(blob[start:stop])
        with pytest.raises(TimeoutError) as caught:
            reader.read(into)
        assert isinstance(caught.value, tw.Error)
    far.settimeout(30)
    with beside(near.sendall, blob[50_000:]):
        assert_same(reader.read(into), BIG)


def test_a_write_times_out_and_a_lost_peer_is_an_error(link):
    near, far = link
    near.settimeout(0.05)
    with pytest.raises(tw.TimedOutError):
        tw.save(BIG, near)
    near.shutdown(socket.SHUT_WR)
    with pytest.raises(tw.TruncatedError):
        tw.load(far)
    with pytest.raises(BrokenPipeError):
        tw.save(BIG, near)


@posix
@pytest.mark.parametrize(
    "blocked",
    ["tw.load(near)", "tw.load(open(os.pipe()[0], 'rb'))", "tw.save(numpy.ones(1 << 22), near)"],
)
def test_ctrl_c_interrupts_a_blocked_call(blocked):
    code = f"""
import os, socket, numpy, tensorwire as tw
near, far = socket.socketpair()
try:
    print("blocking", flush=True)
    {blocked}
except KeyboardInterrupt:
    print("interrupted")
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == b"interrupted\n"
        finally:
            child.kill()


def test_other_threads_run_during_checksums():
    """The interpreter is told never to switch threads, so only a release of the GIL can."""
    blob, go, ran = tw.dumps(np.zeros(1 << 23)), threading.Event(), []
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        with beside(lambda: go.wait() and ran.append(True)):
            go.set()
            assert any(tw.loads(blob) is not None and ran for _ in range(50))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_chosen_pages_go_from_pool_to_pool(framework, request):
    wrap = np.asarray if framework == "numpy" else request.getfixturevalue("torch").from_numpy
    pool, theirs = np.arange(50 * 4 * 256.0).reshape(50, 4, 256), np.zeros((9, 4, 256))
    blob = tw.dumps({"k": tw.Pages(wrap(pool), [7, 8, 7, 2], lengths=[6, 5])})
    assert len(blob) < 4 * pool[0].nbytes

    arrived = tw.loads(blob, into={"k": tw.Pages(wrap(theirs), [5, 0, 1, 3])})["k"]
    assert (arrived.ids, arrived.lengths) == ([5, 0, 5, 1], [6, 5])
    sent = pool[[7, 8, 7, 2]]
    sent[1, 2:] = sent[3, 1:] = 0
    assert_same(theirs[arrived.ids], sent)
    assert not theirs[[2, 3, 4, 6, 7, 8]].any()
    assert_same(tw.loads(blob)["k"], np.vstack([pool[7], pool[8, :2], pool[7], pool[2, :1]]))
    for free in (tw.Pages(theirs, [5, 0, 5]), tw.Pages(theirs[:, :2], [0, 1, 2])):
        with pytest.raises(tw.MismatchError, match="'k'"):
            tw.loads(blob, into={"k": free})


def test_wrong_endpoints_are_explained(path):
    with open(path, "w") as text, pytest.raises(TypeError, match="text mode"):
        tw.Writer(text)
    with pytest.raises(TypeError, match="loads"):
        tw.load(tw.dumps(1))
    with socket.socket(type=socket.SOCK_DGRAM) as udp, pytest.raises(ValueError, match="STREAM"):
        tw.Reader(udp)


def test_a_reader_shows_the_next_head_so_that_pages_can_be_chosen():
    pool, theirs = np.arange(24.0).reshape(4, 3, 2), np.zeros((9, 3, 2))
    with tw.Writer(sink := io.BytesIO()) as writer:
        writer.write(tw.Pages(pool, [3, 1, 3]), "keys")
        for item in ({"a": 1}, 7, np.ones(2)):
            writer.write(item)
    reader = tw.Reader(io.BytesIO(sink.getvalue()))
    assert reader.peek() == reader.peek() == ("keys", "tensor", "float64", (9, 2), 2, 3)
    assert_same(theirs[reader.read(tw.Pages(theirs, [7, 8])).ids], pool[[3, 1, 3]])
    for kind, item in [("map", {"a": 1}), ("value", 7), ("tensor", np.ones(2))]:
        assert reader.peek().kind == kind
        assert_same(next(reader), item)
    with pytest.raises(EOFError):
        reader.peek()
