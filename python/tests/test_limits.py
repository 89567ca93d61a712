"""`max_item_bytes` bounds real memory, and a lack of memory is an error."""

import sys

import numpy as np
import pytest

import tensorwire as tw
from support import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LIMIT = 8 << 20
PRELUDE = """
import resource, sys, numpy as np, tensorwire as tw
def size(name):
    return int(open("/proc/self/status").read().split(name)[1].split()[0]) << 10
path = sys.argv[1]
READS = {
    "file": lambda **options: tw.load(path, **options),
    "stream": lambda **options: tw.load(open(path, "rb"), **options),
    "heads": lambda **options: tw.load(open(path, "rb"), into={"w": np.zeros(1)}, **options),
}
"""
PEAK = f"""{PRELUDE}
before = size("RssAnon:")
try:
    READS[sys.argv[2]](limits=tw.Limits(max_item_bytes={LIMIT}))
    outcome = "read"
except tw.OverLimitError:
    outcome = "refused"
# Code that was paged in does not count.
print(outcome, size("VmHWM:") - size("RssFile:") - before)
"""
CAPPED = f"""{PRELUDE}
resource.setrlimit(resource.RLIMIT_AS, (size("VmSize:") + (12 << 20),) * 2)
for read in READS.values():
    try:
        read()
    except MemoryError:
        print("refused")
"""
TREES = {
    "few tensors": (lambda: {str(i): np.full(1, i) for i in range(5_000)}, "read"),
    "tensors": (lambda: {str(i): np.full(1, i) for i in range(30_000)}, "refused"),
    "empty lists": (lambda: [[] for _ in range(60_000)], "refused"),
    "few ints": (lambda: list(range(300_000)), "read"),
    "ints": (lambda: list(range(1_000_000)), "refused"),
    "bytes": (lambda: b"x" * (LIMIT - (1 << 20)), "read"),
    "wide text": (lambda: "x" * (LIMIT - 9) + "\U0001f9ee", "refused"),
}


@pytest.mark.parametrize("name", TREES)
def test_a_load_stays_within_twice_the_limit(tmp_path, name):
    tree, expected = TREES[name]
    tw.save({"w": np.ones(1), "tree": tree()}, tmp_path / "a.twr", sync=False)
    for read in "file", "stream", "heads":
        outcome, peak = python(PEAK, tmp_path / "a.twr", read, text=True).split()
        assert (outcome, int(peak) < 2 * LIMIT + (1 << 20)) == (expected, True), (read, peak)
    tw.verify(tmp_path / "a.twr", limits=tw.Limits(max_item_bytes=LIMIT))


@pytest.mark.parametrize("name", ["tensors", "ints", "wide text"])
def test_a_lack_of_memory_is_an_error(tmp_path, name):
    tw.save({"w": np.ones(1), "tree": TREES[name][0]()}, tmp_path / "a.twr", sync=False)
    assert python(CAPPED, tmp_path / "a.twr").split() == [b"refused"] * 3


CODING = f"""{PRELUDE}
old = np.random.default_rng(0).random(2 << 20, np.float32)
new, target, way = old + 1, old.copy(), sys.argv[2]
if way == "apply":
    tw.save(new, path, base=old, sync=False)
for spare in range(1, 200, 2):
    resource.setrlimit(resource.RLIMIT_AS, (size("VmSize:") + (spare << 20), -1))
    try:
        if way == "apply":
            tw.load(path, base=target, into=target)
        else:
            tw.save(new, path, compress=True, base=old if way == "delta" else None, sync=False)
        break
    except MemoryError:
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        assert (target == old).all()
print(1 < spare < 199)
"""


@pytest.mark.parametrize("way", ["compress", "delta", "apply"])
def test_coding_is_refused_until_there_is_memory_for_it(tmp_path, way):
    assert python(CODING, tmp_path / "a.twr", way, text=True) == "True\n"


SERVING = f"""{PRELUDE}
import contextlib, tensorwire.distributed as twd
resource.setrlimit(resource.RLIMIT_AS, (size("VmSize:") + (600 << 20), -1))
with twd.join(0, 1) as job, twd.Publisher(job, [np.ones(9)]) as publisher:
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(twd.Subscriber(publisher.address)) for _ in range(12)]
        publisher.publish()
        print([worker.wait(10) for worker in workers] == [1] * 12)
"""


def test_threads_leave_room_under_a_limit_on_addresses(tmp_path):
    assert python(SERVING, tmp_path, text=True) == "True\n"
