"""The asyncio interface, over streams and over non-blocking sockets."""

import asyncio
import io

import numpy as np
import pytest

import tensorwire as tw
from support import assert_same
from tensorwire import aio
from test_streams import BIG, ITEMS, write_items


@pytest.fixture(params=["streams", "sockets"])
def run(request, link):
    """Runs `test(sink, source)` on the two ends of a connection."""

    async def main(test):
        for end in link:
            end.setblocking(False)
        if request.param == "sockets":
            return await test(*link)
        (_, sink), (source, back) = [await asyncio.open_connection(sock=end) for end in link]
        await test(sink, source)
        sink.close()
        back.close()

    return lambda test: asyncio.run(asyncio.wait_for(main(test), 30))


async def send_items(sink):
    async with aio.Writer(sink, {"run": 1}) as writer:
        for key, item in ITEMS:
            await writer.write(item, key)


def test_streams_follow_each_other(run):
    async def send(sink):
        await send_items(sink)
        await aio.save({"w": BIG}, sink)

    async def test(sink, source):
        sending, reader = asyncio.create_task(send(sink)), aio.Reader(source)
        assert await reader.metadata() == {"run": 1}
        assert_same([entry async for entry in reader.items()], ITEMS)
        assert_same(await aio.load(source), {"w": BIG})
        await sending

    run(test)


def test_the_bytes_are_those_of_the_blocking_writer(link):
    async def main():
        link[0].setblocking(False)
        with link[1].makefile("rb") as file:
            reading = asyncio.to_thread(file.read, len(expected.getvalue()))
            return (await asyncio.gather(reading, send_items(link[0])))[0]

    write_items(expected := io.BytesIO())
    assert asyncio.run(main()) == expected.getvalue()


@pytest.mark.parametrize("in_place", [False, True])
def test_a_read_can_be_cancelled_at_every_turn(run, in_place):
    async def test(sink, source):
        sending, reader = asyncio.create_task(aio.save([{"w": BIG}], sink)), aio.Reader(source)
        into, cancelled = {"w": np.zeros_like(BIG)} if in_place else None, 0
        while True:
            reading = asyncio.create_task(reader.read(into))
            await asyncio.sleep(0)
            if not reading.cancel():
                break
            cancelled += 1
            await asyncio.wait([reading])
        assert cancelled > 2
        assert_same(reading.result(), {"w": BIG})
        assert [item async for item in reader] == []
        await sending

    run(test)


def test_a_cancelled_write_is_withdrawn_and_an_exception_aborts(run):
    async def send(sink, stalled):
        with pytest.raises(KeyError):
            async with aio.Writer(sink) as writer:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(writer.write(np.zeros(1 << 21)), 0.05)
                stalled.set()
                await writer.write("kept")
                raise KeyError("gone")

    async def test(sink, source):
        stalled, reader = asyncio.Event(), aio.Reader(source)
        sending = asyncio.create_task(send(sink, stalled))
        await stalled.wait()
        assert await reader.read() == "kept"
        with pytest.raises(tw.AbortedError, match="gone"):
            await reader.read()
        await sending

    run(test)


def test_an_abort_waits_for_another_tasks_write(run):
    async def send(sink):
        with pytest.raises(KeyError):
            async with aio.Writer(sink) as writer:
                writing = asyncio.create_task(writer.write(np.zeros(1 << 21)))
                await asyncio.sleep(0)
                raise KeyError("gone")
        with pytest.raises(tw.MisuseError):
            await writing

    async def test(sink, source):
        sending = asyncio.create_task(send(sink))
        with pytest.raises(tw.AbortedError, match="gone"):
            await aio.load(source)
        await sending

    run(test)


def test_a_with_block_closes_the_reader(run):
    async def test(sink, source):
        await aio.save([1, 2], sink)
        async with aio.Reader(source) as reader:
            assert await reader.read() == 1
        with pytest.raises(tw.MisuseError, match="closed"):
            await reader.read()

    run(test)


def test_paths_and_files_are_saved_and_loaded_on_a_thread(path):
    asyncio.run(aio.save({"w": BIG}, path))
    assert_same(asyncio.run(aio.load(path)), {"w": BIG})
    asyncio.run(aio.save({"w": BIG}, file := io.BytesIO()))
    assert_same(asyncio.run(aio.load(io.BytesIO(file.getvalue()))), {"w": BIG})
