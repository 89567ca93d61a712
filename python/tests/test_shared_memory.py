"""Ranks, publishers and subscribers of one machine share memory, unless they are told not to."""

import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorwire
import tensorwire.distributed as twd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, links stay on TCP")


@pytest.fixture(autouse=True)
def logged(caplog, monkeypatch):
    monkeypatch.delenv("TENSORWIRE_SHARED_MEMORY", raising=False)
    caplog.set_level(logging.DEBUG, "tensorwire.distributed")


def pair(folder, **options):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda rank: twd.join(rank, 2, folder=folder, **options), range(2)))


def rings():
    return Path("/proc/self/maps").read_text().count("memfd:tensorwire")


@pytest.mark.parametrize(
    ("variable", "given", "links"), [("", None, 1), ("0", None, 0), ("0", True, 1), ("1", False, 0)]
)
def test_the_argument_decides_and_then_the_variable(
    tmp_path, monkeypatch, caplog, variable, given, links
):
    monkeypatch.setenv("TENSORWIRE_SHARED_MEMORY", variable)
    sender, receiver = pair(tmp_path, shared_memory=given)
    with sender, receiver:
        sender.send(np.arange(1 << 20), 1)
        assert np.array_equal(receiver.receive(0), np.arange(1 << 20))
        assert sender.shared_memory_links == receiver.shared_memory_links == links
    way = "through shared memory" if links else "over TCP, and not shared memory: it is turned off"
    assert f"reaching rank 1 {way}" in caplog.messages


def test_a_senseless_variable_is_named(monkeypatch):
    with twd.join(0, 1) as job, twd.Publisher(job, []) as publisher:
        monkeypatch.setenv("TENSORWIRE_SHARED_MEMORY", "off")
        for start in (lambda: twd.join(0, 1), lambda: twd.Subscriber(publisher.address)):
            with pytest.raises(tensorwire.InvalidError, match="TENSORWIRE_SHARED_MEMORY"):
                start()


@pytest.mark.parametrize("off", [None, "job", "publisher", "subscriber"])
def test_live_weights_share_memory_unless_either_end_says_no(caplog, off):
    weights = np.random.default_rng(0).integers(0, 256, 5 << 20, "u1")
    held, options = np.zeros_like(weights), {off: {"shared_memory": False}}
    with (
        twd.join(0, 1, **options.get("job", {})) as job,
        twd.Publisher(job, [weights], **options.get("publisher", {})) as publisher,
        twd.Subscriber(publisher.address, [held], **options.get("subscriber", {})) as subscriber,
    ):
        assert publisher.publish() == subscriber.wait(30) == subscriber.apply()
        assert np.array_equal(held, weights)
    start = f"reaching publisher {publisher.address} {'over TCP' if off else 'through shared'}"
    assert any(message.startswith(start) for message in caplog.messages)


def test_a_forked_child_holds_none_of_the_memory(tmp_path):
    sender, receiver = pair(tmp_path)
    with sender, receiver:
        assert rings() >= 4
        if not (child := os.fork()):
            os._exit(rings())
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
        sender.send(7, 1)
        assert receiver.receive(0) == 7
