"""Every call that waits for a socket or a pipe takes a `timeout`."""

import asyncio
import gzip
import io
import os
import socket

import numpy as np
import pytest

import tensorwire as tw
from support import assert_same, beside
from tensorwire import aio

BIG = np.arange(1 << 20)
posix = pytest.mark.skipif(os.name != "posix", reason="needs pipes that can be polled")


class Wrapped(socket.socket):
    """Takes the way that TLS does."""


@pytest.fixture(
    params=["socket", "wrapped", pytest.param(0, marks=posix), pytest.param(-1, marks=posix)]
)
def ends(request):
    """A sink and its source, both blocking. A number is a pipe's buffering."""
    if isinstance(request.param, int):
        out, into = os.pipe()
        sink, source = open(into, "wb", request.param), open(out, "rb", request.param)  # noqa: SIM115
    else:
        kind = Wrapped if request.param == "wrapped" else socket.socket
        sink, source = (kind(fileno=end.detach()) for end in socket.socketpair())
    yield sink, source
    source.close()
    # A buffered pipe may be left with bytes that no one will read.
    getattr(sink, "raw", sink).close()


def test_a_read_times_out_and_goes_on(ends):
    sink, source = ends
    reader = tw.Reader(source, timeout=30)
    for timeout in (0, 0.02):
        with pytest.raises(tw.TimedOutError):
            reader.read(timeout=timeout)
    with beside(lambda: tw.save([BIG, 1], sink, timeout=30)):
        assert_same(list(reader), [BIG, 1])
    assert os.name != "posix" or os.get_blocking(source.fileno())


def test_a_load_and_a_save_time_out(ends):
    for call in (tw.load, tw.verify):
        with pytest.raises(tw.TimedOutError):
            call(ends[1], timeout=0.02)
    with pytest.raises(tw.TimedOutError):
        tw.save(BIG, ends[0], timeout=0.02)


@posix
def test_a_fifo_waits_only_so_long_for_its_other_end(path):
    os.mkfifo(path)
    with pytest.raises(tw.TimedOutError):
        tw.load(path, timeout=0.02)
    with pytest.raises(tw.TimedOutError):
        tw.save(1, path, timeout=0.02)
    with beside(lambda: tw.save(BIG, path, timeout=30)):
        assert_same(tw.load(path, timeout=30), BIG)


def test_asyncio_times_out_and_goes_on(link):
    async def main():
        reader = aio.Reader(link[1], timeout=30)
        with pytest.raises(tw.TimedOutError):
            await reader.read(timeout=0.02)
        with pytest.raises(tw.TimedOutError):
            await aio.load(link[1], timeout=0.02)
        await aio.save([1], link[0], timeout=30)
        assert await reader.read() == 1
        with pytest.raises(tw.TimedOutError):
            await aio.save(BIG, link[0], timeout=0.02)

    for end in link:
        end.setblocking(False)
    asyncio.run(main())


def test_a_timeout_that_cannot_hold_is_refused(link):
    for timeout in (-1, float("nan")):
        with pytest.raises(tw.MisuseError, match="seconds"):
            tw.load(link[1], timeout=timeout)
    with pytest.raises(tw.MisuseError, match="GzipFile"):
        tw.load(gzip.GzipFile(fileobj=io.BytesIO()), timeout=1)
    assert tw.load(io.BytesIO(tw.dumps(1)), timeout=float("inf")) == 1
